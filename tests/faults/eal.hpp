// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include <rdmadev/runtime.hpp>

#include <sched.h>

#include <optional>

namespace rdmadev::faults {

/// A process can start the EAL once, so the tests that need it come first, and share it.
inline std::optional<Runtime> shared_eal;

/// With no hugepages, whose heap a forked child would share, and with the CPUs that it had.
struct NeedsEal {
    NeedsEal() {
        if (!shared_eal) {
            cpu_set_t cpus;
            sched_getaffinity(0, sizeof cpus, &cpus);
            CommandLine line;
            line.eal_options = {"--no-huge"};
            shared_eal.emplace(line);
            sched_setaffinity(0, sizeof cpus, &cpus);
        }
    }
};

} // namespace rdmadev::faults
