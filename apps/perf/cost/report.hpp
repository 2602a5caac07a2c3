// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "common/json.hpp"

namespace rdmadev::perf::cost {

/// The report of `cost`, as a table for people.
void print_survey(const apps::Json& report);

} // namespace rdmadev::perf::cost
