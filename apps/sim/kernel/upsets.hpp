// SPDX-License-Identifier: BSD-3-Clause
#pragma once
// Changes to the device that a test makes under a running program. Only its own process sees all of one.

#include <string_view>

namespace sim {

// Under the lock. False if `action` names none.
bool upset(std::string_view action);

} // namespace sim
