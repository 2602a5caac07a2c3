// SPDX-License-Identifier: BSD-3-Clause
#pragma once

// Whether a run fits, asked before anything is built.

#include <cstdint>
#include <string_view>

namespace rdmadev::apps {

/// Throws "`setting` `value` is out of range for `whose`".
void check_range(std::string_view setting, std::uint64_t value, std::uint64_t least, std::uint64_t most,
                 std::string_view whose);

/// Throws if `bytes` are over half of the machine's memory.
void check_memory(std::uint64_t bytes, std::string_view remedy);

/// Whether CAP_IPC_LOCK frees this process of RLIMIT_MEMLOCK. Root in a container may lack it, and any user may have
/// it.
[[nodiscard]] bool may_lock_without_limit();

} // namespace rdmadev::apps
