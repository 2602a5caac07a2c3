// SPDX-License-Identifier: BSD-3-Clause
#include "common/errors.hpp"

#include "rdmadev/base/errors.hpp"
#include "rdmadev/base/memory.hpp"
#include "rdmadev/support/fork_protection.hpp"

#include <fmt/format.h>
#include <linux/capability.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <fstream>
#include <optional>
#include <string>

namespace rdmadev::common {
namespace {

/// siw charges the limit under VmLck, and other drivers under VmPin.
std::size_t bytes_locked() {
    std::ifstream status("/proc/self/status");
    std::size_t kibibytes = 0;
    for (std::string line; std::getline(status, line);) {
        if (line.starts_with("VmLck:") || line.starts_with("VmPin:")) {
            kibibytes = std::max<std::size_t>(kibibytes, std::strtoull(&line[sizeof "VmLck"], nullptr, 10));
        }
    }
    return kibibytes * 1024;
}

std::optional<Error> explain_memlock(std::string_view action, std::size_t bytes) {
    rlimit limit{};
    if (bytes == 0 || getrlimit(RLIMIT_MEMLOCK, &limit) != 0) {
        return std::nullopt;
    }
    const std::size_t locked = bytes_locked();
    if (locked + bytes <= limit.rlim_cur) {
        return std::nullopt;
    }
    return Error(ErrorCode::limit_exceeded,
                 fmt::format("{}: it needs {} bytes of locked memory, beside {} already locked, and the memlock limit "
                             "is {} bytes",
                             action, bytes, locked, limit.rlim_cur),
                 "Raise it: 'ulimit -l unlimited', memlock in /etc/security/limits.conf, systemd's LimitMEMLOCK or "
                 "docker's --ulimit memlock=-1.");
}

/// qedr hides the memlock limit behind EFAULT and EINVAL (qedr_reg_user_mr and qedr_create_cq in Linux's qedr/verbs.c).
/// So the limit comes before `otherwise`, if it binds this process.
Error memlock_or(const Error& otherwise, std::string_view action, std::size_t bytes) {
    __user_cap_header_struct header{.version = _LINUX_CAPABILITY_VERSION_3};
    std::array<__user_cap_data_struct, _LINUX_CAPABILITY_U32S_3> sets{};
    const bool exempt = syscall(SYS_capget, &header, sets.data()) == 0 && (sets[0].effective >> CAP_IPC_LOCK & 1) != 0;
    return exempt ? otherwise : explain_memlock(action, bytes).value_or(otherwise);
}

} // namespace

Error explain_command(std::string_view action, int number, std::size_t bytes) {
    if (number == ENOMEM || number == EPERM) {
        if (auto error = explain_memlock(action, bytes)) {
            return std::move(*error);
        }
    }
    if (const std::optional<Error> forks = support::fork_protection_error(); forks && bytes != 0 && number == EINVAL) {
        return {forks->code(), fmt::format("{}: {}", action, forks->cause()), forks->remedy()};
    }
    switch (number) {
    case EFAULT:
        return memlock_or({ErrorCode::invalid_argument, fmt::format("{}: the kernel cannot pin those pages", action),
                           "Map the whole range, and give Access::read_only for memory that is not writable."},
                          action, bytes);
    case EINVAL:
        return memlock_or(base::system_error(action, number), action, bytes);
    case EACCES:
        return {ErrorCode::permission_denied,
                fmt::format("{}: the process's credentials have changed since it opened the device", action),
                "Drop privileges first, and then start threads and open devices."};
    case EIO:
        return {ErrorCode::no_device, fmt::format("{}: the device has failed or been removed", action),
                "See 'rdma link' and the kernel's log, then open it again."};
    default:
        return base::system_error(action, number);
    }
}

std::size_t pinned_size(std::span<const std::byte> memory) noexcept {
    const std::size_t page = base::page_size();
    return base::round_up(reinterpret_cast<std::uintptr_t>(memory.data()) % page + memory.size(), page);
}

} // namespace rdmadev::common
