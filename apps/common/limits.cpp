// SPDX-License-Identifier: BSD-3-Clause
#include "common/limits.hpp"

#include "common/device_facts.hpp"

#include <rdmadev/error.hpp>

#include <fmt/core.h>
#include <linux/capability.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>

namespace rdmadev::apps {

void check_range(std::string_view setting, std::uint64_t value, std::uint64_t least, std::uint64_t most,
                 std::string_view whose) {
    if (value < least || value > most) {
        throw Error(ErrorCode::limit_exceeded, fmt::format("{} {} is out of range for {}", setting, value, whose),
                    least == most ? fmt::format("Set {} to {}.", setting, least)
                                  : fmt::format("Set {} to between {} and {}.", setting, least, most));
    }
}

void check_memory(std::uint64_t bytes, std::string_view remedy) {
    const std::uint64_t most = static_cast<std::uint64_t>(sysconf(_SC_PHYS_PAGES)) * sysconf(_SC_PAGESIZE) / 2;
    if (bytes > most) {
        throw Error(ErrorCode::no_memory,
                    fmt::format("the run needs {} MiB; the limit is {}, half of memory", bytes >> 20, most >> 20),
                    remedy);
    }
}

// The capability counts only in the first user namespace, which maps every id.
bool may_lock_without_limit() {
    __user_cap_header_struct header{_LINUX_CAPABILITY_VERSION_3, 0};
    std::array<__user_cap_data_struct, _LINUX_CAPABILITY_U32S_3> sets{};
    const std::string users = first_line_of("/proc/self/uid_map");
    return syscall(SYS_capget, &header, sets.data()) == 0 && (sets[0].effective & CAP_TO_MASK(CAP_IPC_LOCK)) != 0 &&
           (users.empty() || users.ends_with(" 4294967295"));
}

} // namespace rdmadev::apps
