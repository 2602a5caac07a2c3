// SPDX-License-Identifier: BSD-3-Clause
// One device's examination, and the driver that it gets.
#include "common/device_facts.hpp"
#include "common/isolation.hpp"
#include "doctor/checks.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <sstream>

namespace rdmadev::doctor {
namespace {

Finding describe_device(const DeviceInfo& info) {
    std::string text = apps::nature_of(info);
    for (const auto& [name, value] : {std::pair("kernel driver", &info.kernel_driver),
                                      std::pair("PCI", &info.pci_address), std::pair("firmware", &info.firmware)}) {
        text += value->empty() ? "" : fmt::format(", {} {}", name, *value);
    }
    return {"device", Level::ok, text};
}

Finding explain_driver(const DeviceInfo& info) {
    const std::vector<DeviceInfo> all = Device::list();
    const auto listed = std::ranges::find(all, info.name, &DeviceInfo::name);
    const std::string kernel = info.kernel_driver.empty() ? "this kernel driver" : info.kernel_driver;
    if (listed != all.end() && listed->driver != info.driver) {
        return {"driver", Level::note, fmt::format("{}, because it was asked for", info.driver),
                fmt::format("Leave 'driver=' out to get the {} PMD.", listed->driver)};
    }
    if (info.driver == "verbs") {
        return {"driver", Level::note, fmt::format("verbs, because this build has no PMD for {}", kernel),
                "None is needed: it runs through libibverbs. If rdmadev has a PMD for it, add that to -Ddrivers."};
    }
    if (info.driver == "shm") {
        return {"driver", Level::ok, "shm, which needs no kernel driver"};
    }
    return {"driver", Level::ok,
            fmt::format("{}, the PMD for {}{}", info.driver, kernel,
                        info.route.empty() ? "" : fmt::format(", by the {} route", info.route))};
}

/// mlx5 falls back from DEVX in silence, and says why only to those who insist.
void explain_route(const Patient& patient, const DeviceInfo& info, const Report& report) {
    if (info.route != "verbs" || patient.argument("route")) {
        return;
    }
    try {
        (void)Device::open(patient.device + ",route=mixed");
    } catch (const Error& error) {
        report({"driver", Level::note, std::string(error.cause()),
                "None is needed: the data path is the same. Newer firmware and a newer kernel offer DEVX."});
    }
}

void run_checks(const Patient& patient, const Step& step, const Report& report) {
    const char* check = "open";
    try {
        step("opening the device");
        const Device device = Device::open(patient.device);
        report(describe_device(device.info()));
        report(explain_driver(device.info()));
        explain_route(patient, device.info(), report);
        check = "port";
        step("querying the port");
        const bool usable = check_port(patient, device, report);
        check_placement(device.info(), report);
        if (usable) {
            run_self_tests(patient, device, step, report);
        }
        step("closing the device");
    } catch (const Error& error) {
        report(fault_of(check, error));
    }
}

} // namespace

void examine(const Patient& patient, const Report& report) {
    // The child writes a line of JSON for each step, which is a string, and for each finding.
    const apps::Isolated child = apps::run_isolated(patient.deadline, [&](int output) {
        const auto send = [output](const apps::Json& value) { dprintf(output, "%s\n", apps::to_line(value).c_str()); };
        run_checks(patient, send, [&](const Finding& finding) { send(to_json(finding)); });
        return 0;
    });

    std::string step = "starting";
    std::istringstream lines(child.output);
    for (std::string line; std::getline(lines, line);) {
        const apps::Json value = apps::Json::parse(line, nullptr, false);
        if (value.is_string()) {
            step = value.get<std::string>();
        } else if (value.is_object()) {
            report(from_json(value));
        }
    }
    if (child.status != 0) {
        report({"self-test", Level::fault, fmt::format("it {}, at: {}", child.ending, step),
                child.timed_out ? "See dmesg for the device's own complaints. On a busy machine, raise --timeout."
                                : "Please report this, with the file that rdmadev-conformance writes."});
    }
}

} // namespace rdmadev::doctor
