// SPDX-License-Identifier: BSD-3-Clause
#include "common/device_facts.hpp"
#include "common/options.hpp"
#include "common/program.hpp"
#include "common/text.hpp"
#include "doctor/checks.hpp"

#include <fmt/core.h>

namespace rdmadev::doctor {
namespace {

constexpr int status_with_warnings = 2;
constexpr int status_with_faults = 3;

constexpr const char* examples = R"(  rdmadev-doctor                                every port of every device
  rdmadev-doctor --device mlx5_0,port=2 --json  one port, for a script
  taskset -c 2-5 rdmadev-doctor                 as a program on those CPUs would find things

Exit status: 0 if all is well, 2 with warnings, 3 with faults, and 1 if the doctor itself could not run.)";

struct Settings {
    std::vector<std::string> devices;
    std::chrono::duration<double> deadline{20};
    bool json = false;
};

std::optional<Settings> read_settings(const CommandLine& command_line) {
    Settings settings;
    apps::Options options(
        "rdmadev-doctor",
        "Checks this machine and its RDMA devices, and says how to fix what is wrong. It changes "
        "nothing,\nand connects each device only to itself. Run it as the user who will run your program.",
        examples);
    options.without_eal();
    options.values("-d,--device", "NAME[,ARGS]", "Examine only this device; may be repeated",
                   [&](const std::string& device) { settings.devices.push_back(device); });
    options.value("--timeout", "SECONDS", "The deadline for each port (20)", [&](const std::string& text) {
        settings.deadline = std::chrono::duration<double>(apps::parse_seconds(text));
        if (settings.deadline.count() < 0.1 || settings.deadline.count() > 3600) {
            throw apps::bad_input(fmt::format("{} is out of range", text), "Give 0.1 to 3600 seconds.");
        }
    });
    options.flag("--json", "Print one JSON object", [&] { settings.json = true; });
    if (!command_line.eal_options.empty()) {
        throw apps::bad_input("it starts no EAL, and takes nothing before '--'", "--help lists the options.");
    }
    return options.parse(command_line.options) ? std::optional(settings) : std::nullopt;
}

std::vector<Patient> choose_patients(const Settings& settings, std::span<const DeviceInfo> devices) {
    std::vector<Patient> patients;
    for (const std::string& device : settings.devices) {
        patients.push_back({device, true, settings.deadline});
    }
    if (!patients.empty()) {
        return patients;
    }
    for (const DeviceInfo& device : devices) {
        patients.push_back({device.name, false, settings.deadline});
        for (const std::string& port : names_in(apps::sysfs(fmt::format("class/infiniband/{}/ports", device.name)))) {
            if (port != "0" && port != "1") {
                patients.push_back({fmt::format("{},port={}", device.name, port), false, settings.deadline});
            }
        }
    }
    return patients;
}

int examine_all(const CommandLine& command_line) {
    const std::optional<Settings> settings = read_settings(command_line);
    if (!settings) {
        return 0;
    }
    std::vector<Finding> findings;
    const auto about = [&](const std::string& subject) {
        return [&, subject](Finding finding) {
            finding.subject = subject;
            if (!settings->json) {
                print_finding(finding, findings.empty() ? nullptr : &findings.back());
            }
            findings.push_back(std::move(finding));
        };
    };
    const std::vector<DeviceInfo> devices = Device::list();
    check_host(devices, about("host"));
    for (const Patient& patient : choose_patients(*settings, devices)) {
        examine(patient, about(patient.device));
    }

    const std::size_t faults = count_at(findings, Level::fault);
    const std::size_t warnings = count_at(findings, Level::warning);
    if (settings->json) {
        apps::Json all = apps::Json::array();
        for (const Finding& finding : findings) {
            all.push_back(to_json(finding));
        }
        apps::print_json({{"version", version()}, {"faults", faults}, {"warnings", warnings}, {"findings", all}});
    } else {
        apps::say(fmt::format("\nFaults: {}. Warnings: {}.", faults, warnings));
    }
    return faults != 0 ? status_with_faults : warnings != 0 ? status_with_warnings : 0;
}

int run(const CommandLine& command_line) {
    return apps::with_json_failure(command_line, examine_all);
}

} // namespace
} // namespace rdmadev::doctor

int main(int argc, char** argv) {
    return rdmadev::apps::run_program(argc, argv, rdmadev::doctor::run);
}
