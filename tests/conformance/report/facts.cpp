// SPDX-License-Identifier: BSD-3-Clause
// What a report says of the machine and the device. Nothing here tells one machine from another of its kind.
#include "common/device_facts.hpp"
#include "report/report.hpp"

#include <dlfcn.h>
#include <fmt/core.h>
#include <rte_version.h>
#include <sys/resource.h>
#include <sys/utsname.h>

#include <filesystem>
#include <fstream>
#include <thread>

namespace rdmadev::conformance {
namespace {

template <class Value>
std::string row(std::string_view name, const Value& value) {
    const std::string text = fmt::format("{}", value);
    return fmt::format("{:<20}{}\n", name, text.empty() ? "none" : text);
}

/// The rest of the first line that starts with `key`, without the punctuation around it.
std::string value_in(const char* path, std::string_view key) {
    std::ifstream file(path);
    for (std::string line; std::getline(file, line);) {
        const std::size_t start = line.find_first_not_of(" \t:=\"", key.size());
        if (line.starts_with(key) && start != std::string::npos) {
            return line.substr(start, line.find('"', start) - start);
        }
    }
    return "unknown";
}

/// Only the name of its file has the version.
std::string libibverbs_in_use() {
    Dl_info library{};
    std::error_code unreadable;
    const void* const function = dlsym(RTLD_DEFAULT, "ibv_get_device_list");
    return function != nullptr && dladdr(function, &library) != 0
               ? std::filesystem::canonical(library.dli_fname, unreadable).filename().string()
               : "";
}

} // namespace

std::string describe_software_and_machine() {
    utsname system{};
    uname(&system);
    rlimit memlock{};
    getrlimit(RLIMIT_MEMLOCK, &memlock);
#if defined(__clang__)
    const char* const compiler = __VERSION__;
#else
    const char* const compiler = "g++ " __VERSION__;
#endif
    return row("rdmadev", fmt::format("{}{}", version(), RDMADEV_CHECKING != 0 ? ", checking build" : "")) +
           row("DPDK", rte_version()) + row("libibverbs", libibverbs_in_use()) + row("compiler", compiler) +
           row("system", value_in("/etc/os-release", "PRETTY_NAME")) +
           row("kernel", fmt::format("{} {}", &system.release[0], &system.machine[0])) +
           row("processor",
               fmt::format("{} x {}", std::thread::hardware_concurrency(), value_in("/proc/cpuinfo", "model name"))) +
           row("memlock", memlock.rlim_cur == RLIM_INFINITY ? "unlimited" : std::to_string(memlock.rlim_cur)) +
           row("device", options().device) + row("seed", options().seed) + row("scale", options().scale) +
           row("patience", fmt::format("{} s", options().patience.count()));
}

std::string describe_device(const Device& device) {
    const DeviceInfo& info = device.info();
    const PortInfo port = device.port();
    const Capabilities& can = device.capabilities();
    const auto id = [&](const char* name) {
        return apps::first_line_of(apps::sysfs(fmt::format("class/infiniband/{}/device/{}", info.name, name)));
    };
    return row("nature", apps::nature_of(info)) +
           row("PCI ids", id("vendor").empty() ? "" : id("vendor") + " " + id("device")) +
           row("firmware", info.firmware) + row("kernel driver", info.kernel_driver) + row("driver", info.driver) +
           row("route", info.route) +
           row("port", fmt::format("{}, {}, {}, MTU {}", port.number, to_string(port.fabric), port.up ? "up" : "down",
                                   port.mtu)) +
           row("has", apps::list_features(can, true)) + row("lacks", apps::list_features(can, false)) +
           row("max_send_depth", can.max_send_depth) + row("max_receive_depth", can.max_receive_depth) +
           row("max_srq_depth", can.max_srq_depth) + row("max_cq_depth", can.max_cq_depth) +
           row("max_gather", can.max_gather) + row("max_read_scatter", can.max_read_scatter) +
           row("max_scatter", can.max_scatter) + row("max_inline", can.max_inline) +
           row("max_message", can.max_message) + row("max_read_depth", can.max_read_depth) +
           row("max_regions", can.max_regions) + row("max_region_size", can.max_region_size) +
           row("max_private_data", can.max_private_data) + row("completion_vectors", can.completion_vectors);
}

} // namespace rdmadev::conformance
