// SPDX-License-Identifier: BSD-3-Clause
// What all devices share: the kernel's support, locked memory and hugepages.
#include "common/device_facts.hpp"
#include "common/limits.hpp"
#include "common/text.hpp"
#include "doctor/checks.hpp"
#include "rdmadev/support/fork_protection.hpp"
#include "rdmadev/support/hugepages.hpp"

#include <rdmadev/runtime.hpp>

#include <dirent.h>
#include <fmt/format.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <filesystem>
#include <memory>

namespace rdmadev::doctor {
namespace {

constexpr std::size_t min_memory = RuntimeConfig{}.min_memory;

/// The RDMA module for a network function of a vendor that we have a PMD for; empty for any other.
std::string rdma_module_for(const std::string& function) {
    const auto attribute = [&](const char* name) { return apps::first_line_of(function + "/" + name); };
    const std::string vendor = attribute("vendor");
    const std::string part = attribute("device");
    const std::string kind = attribute("class");
    // The parts are those that rdma-core's providers match (mlx4/mlx4.c and qedr/qelr_main.c).
    if (vendor == "0x15b3" && kind.starts_with("0x02")) {
        return part < "0x1011" || part.starts_with("0x6") ? "mlx4_ib" : "mlx5_ib";
    }
    if (vendor == "0x1077" && kind.starts_with("0x0c06")) {
        return "ib_qib";
    }
    if (vendor == "0x1077" && kind.starts_with("0x0200")) {
        constexpr std::array later_parts{"0x8070", "0x8090", "0x8170", "0x8190"};
        return part.starts_with("0x16") || std::ranges::count(later_parts, part) != 0 ? "qedr" : "";
    }
    if (vendor == "0x15ad" && part == "0x0820") {
        return "vmw_pvrdma";
    }
    return vendor == "0x8086" && (part == "0x24f0" || part == "0x24f1") ? "hfi1" : "";
}

void check_idle_nics(Level level, const Report& report) {
    for (const std::string& address : names_in(apps::sysfs("bus/pci/devices"))) {
        const std::string function = apps::sysfs("bus/pci/devices/" + address);
        const std::string module = rdma_module_for(function);
        if (module.empty() || !names_in(function + "/infiniband").empty()) {
            continue;
        }
        std::error_code unbound;
        const std::string driver = std::filesystem::read_symlink(function + "/driver", unbound).filename();
        if (driver == "vfio-pci" || driver.find("uio") != std::string::npos) {
            report({"devices", level, fmt::format("the NIC at {} is bound to {}, so it has no RDMA", address, driver),
                    fmt::format("Give it back to its kernel driver with dpdk-devbind.py, and run 'modprobe {}'.",
                                module)});
        } else {
            report({"devices", level, fmt::format("the NIC at {} has no RDMA device", address),
                    fmt::format("Run 'modprobe {}'. If that is loaded, see dmesg, and enable RDMA in the firmware.",
                                module)});
        }
    }
}

void check_devices(std::span<const DeviceInfo> devices, bool any_nic, const Report& report) {
    std::vector<std::string> names;
    for (const DeviceInfo& device : devices) {
        names.push_back(device.name);
    }
    const std::string classes = apps::sysfs("class/infiniband");
    const std::vector<std::string> in_kernel = names_in(classes);
    if (any_nic) {
        report({"devices", Level::ok, fmt::format("{}", fmt::join(names, ", "))});
    } else if (in_kernel.empty()) {
        report({"devices", Level::note,
                fmt::format("no NIC is set up for RDMA: {}", access(classes.c_str(), F_OK) == 0
                                                                 ? "the kernel has ib_core, but no device"
                                                                 : "the kernel has not loaded ib_core"),
                "shm0 and rdmadev-sim need none. On any Ethernet interface, 'rdma link add siw0 type siw netdev "
                "INTERFACE' makes one in software."});
    }
    for (const std::string& name : in_kernel) {
        if (std::ranges::find(names, name) == names.end()) {
            report({"devices", Level::warning, fmt::format("sysfs has {}, but no driver of this build finds it", name),
                    "If 'rdma link' shows it, build with 'verbs' in -Ddrivers. If not, enter its network namespace, "
                    "and allow netlink sockets."});
        }
    }
    check_idle_nics(any_nic ? Level::note : Level::warning, report);
}

Finding check_memlock(bool any_nic) {
    rlimit limit{};
    getrlimit(RLIMIT_MEMLOCK, &limit);
    if (limit.rlim_cur == RLIM_INFINITY) {
        return {"memlock", Level::ok, "unlimited"};
    }
    const std::string size = apps::format_size(limit.rlim_cur);
    if (apps::may_lock_without_limit()) {
        return {"memlock", Level::ok, fmt::format("{}, which CAP_IPC_LOCK lifts", size)};
    }
    if (limit.rlim_cur >= min_memory) {
        return {"memlock", Level::ok, fmt::format("{}, for all of a process's pools and queues", size)};
    }
    const std::string hard = limit.rlim_max == RLIM_INFINITY ? "unlimited" : std::to_string(limit.rlim_max / 1024);
    return {"memlock", any_nic ? Level::warning : Level::note,
            fmt::format("only {} may be locked, and a NIC locks every pool and queue{}", size,
                        any_nic ? "" : "; shm0 locks none"),
            limit.rlim_max >= min_memory
                ? fmt::format("Run 'ulimit -l {}', which needs no privilege.", hard)
                : "Set memlock to unlimited: in /etc/security/limits.conf, with systemd's LimitMEMLOCK=infinity, or "
                  "with docker's --ulimit memlock=-1."};
}

Finding check_hugepages(bool any_hardware) {
    const std::string obstacle = support::hugepage_obstacle(min_memory);
    if (obstacle.empty()) {
        return {"hugepages", Level::ok, fmt::format("at least {} are free", apps::format_size(min_memory))};
    }
    return {"hugepages", any_hardware ? Level::warning : Level::note,
            fmt::format("{}, so programs will use ordinary pages", obstacle),
            obstacle.find('/') != std::string::npos ? "Let this user read that mount, with chmod or its mode= option."
                                                    : "As root, run 'dpdk-hugepages.py -p 2M --reserve 1G'."};
}

} // namespace

void check_host(std::span<const DeviceInfo> devices, const Report& report) {
    const bool any_nic = std::ranges::any_of(devices, [](const DeviceInfo& each) { return each.driver != "shm"; });
    check_devices(devices, any_nic, report);
    report(check_memlock(any_nic));
    report(check_hugepages(std::ranges::any_of(
        devices, [](const DeviceInfo& each) { return apps::nature_of(each) == std::string_view("hardware"); })));
    if (const std::optional<Error> forks = support::fork_protection_error(); forks && any_nic) {
        report({"hugepages", Level::warning, std::string(forks->cause()), std::string(forks->remedy())});
    }
}

std::vector<std::string> names_in(const std::string& directory) {
    const std::unique_ptr<DIR, int (*)(DIR*)> entries(opendir(directory.c_str()), closedir);
    std::vector<std::string> names;
    while (const dirent* entry = entries ? readdir(entries.get()) : nullptr) {
        if (entry->d_name[0] != '.') {
            names.emplace_back(&entry->d_name[0]);
        }
    }
    // Shorter first, which puts numbers in order.
    std::ranges::sort(names, {}, [](const std::string& name) { return std::pair(name.size(), name); });
    return names;
}

} // namespace rdmadev::doctor
