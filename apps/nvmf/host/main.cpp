// SPDX-License-Identifier: BSD-3-Clause
#include "common/json.hpp"
#include "common/options.hpp"
#include "common/program.hpp"
#include "common/text.hpp"
#include "nvmf/host/load.hpp"
#include "nvmf/words.hpp"

#include <fmt/core.h>

namespace rdmadev::nvmf {
namespace {

constexpr const char* summary = "Reads or overwrites an NVMe over Fabrics namespace from one lcore, and measures it.";

constexpr const char* examples = R"(  rdmadev-nvmf-load --connect demo --nqn nqn.2025-01.com.example:disk --mode write
  rdmadev-nvmf-load --connect demo --nqn nqn.2025-01.com.example:disk --mode randread --duration 5 --verify)";

struct Invocation {
    std::string device = "shm0";
    HostSettings host{.keep_alive_ms = 60'000};
    Workload workload;
    bool json = false;
};

/// False if there is nothing more to do.
bool read_options(const std::vector<std::string>& arguments, Invocation& asked) {
    using Text = const std::string&;
    const auto number = [](std::uint32_t& field, std::uint32_t least, std::uint32_t most) {
        return [&field, least, most](Text text) {
            field = static_cast<std::uint32_t>(apps::parse_count(text, least, most));
        };
    };
    Workload& work = asked.workload;
    apps::Options options("rdmadev-nvmf-load", summary, examples);
    options.flag("--json", "Print one JSON object, and all else on standard error", [&] { asked.json = true; });
    options.value("--device", "NAME", "shm0 by default", [&](Text text) { asked.device = text; });
    options.value("--connect", "ADDRESS", "HOST:PORT, or a name on shm", [&](Text text) { asked.host.address = text; });
    options.value("--nqn", "NQN", "The subsystem", [&](Text text) { asked.host.subsystem_nqn = parse_nqn(text); });
    options.value("--host-nqn", "NQN", "By default " + asked.host.host_nqn,
                  [&](Text text) { asked.host.host_nqn = parse_nqn(text); });
    options.value("--namespace", "N", "1 by default", number(work.nsid, 1, all_namespaces - 1));

    options.heading("Workload (as many commands as cover the namespace once, by default)");
    options.value("--mode", "MODE", "randread (the default), read, randwrite or write", [&](Text text) {
        const std::size_t mode = apps::parse_choice(text, {"randread", "read", "randwrite", "write"}, "mode");
        work.random = mode % 2 == 0;
        work.writes = mode >= 2;
    });
    options.value("--size", "BYTES", "Of each command; 4K by default",
                  [&](Text text) { work.size = static_cast<std::uint32_t>(apps::parse_size(text, 512, 8 << 20)); });
    options.value("--depth", "N", "Commands outstanding on a queue; 64 by default", number(work.depth, 1, 1023));
    options.value("--queues", "N", "1 by default", number(work.queues, 1, 128));
    options.value("--count", "N", "Commands in all",
                  [&](Text text) { work.count = apps::parse_count(text, 1, INT64_MAX); });
    options.value("--duration", "SECONDS", "Stop after this",
                  [&](Text text) { work.seconds = apps::parse_seconds(text); });
    options.value("--seed", "N", "Of the places and the data; 1 by default", number(work.seed, 0, UINT32_MAX));
    options.flag("--fua", "Make each write durable", [&] { work.durable = true; });
    options.flag("--verify", "Check reads against what writes with this seed left", [&] { work.verify = true; });
    if (!options.parse(arguments)) {
        return false;
    }
    if (asked.host.address.empty() || asked.host.subsystem_nqn.empty()) {
        throw apps::bad_input("there is no target to connect to", "Give both --connect and --nqn.");
    }
    if (work.verify && work.writes) {
        throw apps::bad_input("--verify checks reads, not writes", "Write first, then read with the same --seed.");
    }
    return true;
}

void drive(Runtime& runtime, const Invocation& asked, Tally& tally, apps::Json& report) {
    const Device device = Device::open(asked.device);
    report["driver"] = device.info().driver;
    runtime.on_workers_near(device, 1, [&](Lcore& lcore) {
        apps::accept_stop_signals();
        Association association(device, asked.host);
        Load load(association, asked.workload);
        try {
            load.run([&](bool worked) {
                lcore.end_turn(worked);
                return !apps::stop_requested();
            });
        } catch (const Error&) {
            tally = load.tally();
            throw;
        }
        tally = load.tally();
    });
}

int run(const CommandLine& command_line) {
    Invocation asked{.json = apps::asks_for_json(command_line)};
    Tally tally;
    apps::Json report;
    try {
        if (!read_options(command_line.options, asked)) {
            return 0;
        }
        apps::catch_stop_signals();
        Runtime runtime(command_line);
        drive(runtime, asked, tally, report);
    } catch (const std::exception& error) {
        apps::report_error(error);
        apps::add_failure(report, error);
    }
    const double rate = tally.seconds > 0 ? static_cast<double>(tally.operations) / tally.seconds : 0;
    if (asked.json) {
        report["operations"] = tally.operations;
        report["bytes"] = tally.operations * asked.workload.size;
        report["in_order"] = tally.in_order;
        report["seconds"] = tally.seconds;
        report["iops"] = rate;
        apps::print_json(report);
    } else if (tally.operations != 0) {
        apps::say(fmt::format("{} commands of {} in {:.2f} s: {}, {}", apps::format_count(tally.operations),
                              apps::format_size(asked.workload.size), tally.seconds, apps::format_rate(rate, "IOPS"),
                              apps::format_rate(rate * asked.workload.size, "B/s")));
    }
    return report.contains("error") ? 1 : 0;
}

} // namespace
} // namespace rdmadev::nvmf

int main(int argc, char** argv) {
    return rdmadev::apps::run_program(argc, argv, rdmadev::nvmf::run);
}
