// SPDX-License-Identifier: BSD-3-Clause
// The options of `rate`, `bandwidth` and `latency`, which differ only in their defaults and in what they time.
#include "common/program.hpp"
#include "common/text.hpp"
#include "perf/commands.hpp"
#include "perf/traffic/machine.hpp"
#include "perf/traffic/meeting.hpp"
#include "perf/traffic/report.hpp"

#include <fmt/core.h>

namespace rdmadev::perf {
namespace traffic {
namespace {

constexpr std::array summaries{
    "Requests a second, with every send queue kept full.", "Bytes a second, with every send queue kept full.",
    "The time of one request at a time: one way for send and write, as half of a ping-pong,\n"
    "and the round trip for read and atomic."};

constexpr const char* examples = R"(  rdmadev-perf rate --mode write --burst 32 --nb-cores 2
  rdmadev-perf bandwidth -d mlx5_0 -s 1M --verbs --verify
  rdmadev-perf -l 0 -- latency -d siw0 --listen 192.0.2.1:7471
  rdmadev-perf -l 1 -- latency -d siw0 --connect 192.0.2.1:7471 --mode read --json)";

enum class Responder : std::uint8_t { own, same };

struct Invocation {
    Plan plan{.lcores = 1};
    std::optional<std::uint32_t> size, burst, depth, max_inline, qps;
    Schedule schedule;
    bool duration_given = false;
    std::string device = "shm0";
    std::optional<std::string> listen, connect;
    Numa numa = Numa::near;
    std::optional<Responder> responder;
    bool check_only = false;
    Format format = Format::table;
};

void add_traffic_options(apps::Options& options, Invocation& given) {
    const auto count = [](auto& field, std::uint64_t most) {
        return [&field, most](auto& text) { field = static_cast<std::uint32_t>(apps::parse_count(text, 1, most)); };
    };
    const auto bytes = [](auto& field, std::uint64_t least) {
        return
            [&field, least](auto& text) { field = static_cast<std::uint32_t>(apps::parse_size(text, least, 1 << 30)); };
    };
    Plan& plan = given.plan;
    options.heading("Traffic (a listener takes these from its connector)");
    options.value("--mode", "MODE", "send (the default), write, read or atomic", [&](auto& text) {
        plan.operation =
            static_cast<Operation>(apps::parse_choice(text, {operation_names.begin(), operation_names.end()}, "mode"));
    });
    options.value("-s,--size", "BYTES", "Of a message (rate 64, bandwidth 64K, latency 8)", bytes(given.size, 1));
    if (plan.test != Test::latency) {
        options.value("-l,--burst", "N", "Requests a post (rate 32, bandwidth 1)", count(given.burst, 1 << 15));
        options.value("-t,--depth", "N", "Requests in flight on a QP (rate 512, bandwidth 16)",
                      count(given.depth, 1 << 15));
    }
    options.value("-I,--inline-size", "BYTES", "The longest message to inline (32; latency 220; at most the device's)",
                  bytes(given.max_inline, 0));
    options.value("-q,--qps", "N", "QPs in all (one for each lcore)", count(given.qps, 1 << 16));
    options.value("--nb-cores", "N", "Lcores that post, each with a CQ of its own (1)", count(plan.lcores, 128));
    options.flag("--verify", "Check every payload, which costs speed", [&] { plan.verify = 1; });
    options.flag("--no-share", "On shm, keep the buffers private", [&] { plan.share = 0; });
    options.flag("--verbs", "Run tuned libibverbs too, in alternate rounds", [&] { plan.with_verbs = 1; });
    options.value("--rounds", "N", "Measured rounds, after one to warm up (5)", count(given.schedule.rounds, 10'000));
    options.value("-D,--duration", "SECONDS", "Of a round (0.2)", [&](auto& text) {
        given.schedule.seconds = apps::parse_seconds(text);
        given.duration_given = true;
        if (given.schedule.seconds == 0) {
            throw apps::bad_input("a round cannot take no time", "Give more than 0.");
        }
    });
    options.value("-n,--iters", "N", "Requests on each QP in a round, in place of a duration",
                  [&](auto& text) { given.schedule.iterations = apps::parse_count(text, 1, 1'000'000'000'000); });
}

std::optional<Invocation> parse(Test test, const CommandLine& command_line) {
    const auto index = static_cast<std::size_t>(test);
    Invocation given;
    given.plan.test = test;
    apps::Options options(fmt::format("rdmadev-perf {}", test_names[index]), summaries[index], examples);
    options.heading("Connection (both ends are in this process by default)");
    options.value("-d,--device", "NAME", "Such as shm0 (the default) or mlx5_0",
                  [&](auto& text) { given.device = text; });
    options.value("--listen", "ADDRESS", "Respond to one connector; HOST:PORT, or a name on shm",
                  [&](auto& text) { given.listen = text; });
    options.value("--connect", "ADDRESS", "Measure against a listener", [&](auto& text) { given.connect = text; });
    options.value("--numa", "WHERE", "Lcores near the device (the default), far from it, or spread", [&](auto& text) {
        given.numa = static_cast<Numa>(apps::parse_choice(text, {numa_names.begin(), numa_names.end()}, "placement"));
    });
    options.value("--responder", "LCORES", "In one process: own (if there are enough) or same", [&](auto& text) {
        given.responder = static_cast<Responder>(apps::parse_choice(text, {"own", "same"}, "placement"));
    });
    add_traffic_options(options, given);
    add_format_options(options, given.format);
    options.flag("--check", "Only say whether the run fits this machine", [&] { given.check_only = true; });
    if (!options.parse(command_line.options)) {
        return std::nullopt;
    }
    if (given.listen && (given.connect || given.check_only || given.format == Format::csv)) {
        throw apps::bad_input("--listen excludes --connect, --check and --csv", "The connector has the figures.");
    }
    if (given.responder && (given.listen || given.connect)) {
        throw apps::bad_input("--responder is for a run in one process", "Place a listener with the EAL's -l.");
    }
    if (given.duration_given && given.schedule.iterations) {
        throw apps::bad_input("--duration and --iters exclude each other", "Give one of them.");
    }
    return given;
}

Plan complete_plan(const Invocation& given, const Capabilities& can) {
    struct Defaults {
        std::uint32_t size, burst, depth, longest_inline;
    };
    constexpr std::array<Defaults, 3> by_test{{{64, 32, 512, 32}, {65536, 1, 16, 32}, {8, 1, 1, 220}}};
    Plan plan = given.plan;
    const Defaults& usual = by_test[static_cast<std::size_t>(plan.test)];
    plan.size = given.size.value_or(plan.operation == Operation::atomic ? 8 : usual.size);
    plan.depth = given.depth.value_or(std::max(usual.depth, given.burst.value_or(1)));
    plan.burst = given.burst.value_or(std::min(usual.burst, plan.depth));
    plan.qps = given.qps.value_or(plan.lcores);
    // No more than is used, since room for inline data lengthens the rings.
    const bool inlines =
        plan.operation <= Operation::write && plan.size <= std::min(usual.longest_inline, can.max_inline);
    plan.max_inline = given.max_inline.value_or(inlines ? plan.size : 0);
    return plan;
}

Placement place(const Invocation& given, const Plan& plan, const Capabilities& can,
                const std::vector<unsigned>& ranked) {
    const bool polled_memory = can.progress_needs_poll && !(plan.share && can.shares_memory);
    const bool responds = !given.connect && (plan.credits() || plan.ping_pong() || polled_memory);
    const bool own =
        responds &&
        given.responder.value_or(ranked.size() >= 2 * plan.lcores ? Responder::own : Responder::same) == Responder::own;
    const std::size_t needed = plan.lcores * (own ? 2 : 1);
    if (needed > ranked.size()) {
        throw Error(
            ErrorCode::limit_exceeded, fmt::format("the run needs {} lcores, and has {}", needed, ranked.size()),
            own ? "Lower --nb-cores, or give --responder same." : "Lower --nb-cores, or give the EAL more with -l.");
    }
    // An initiator and its responder are neighbours, and so share what caches they can.
    Placement placement;
    const bool pairs = own && given.numa != Numa::spread;
    for (std::size_t index = 0; index < plan.lcores; ++index) {
        placement.initiators.push_back(ranked[pairs ? 2 * index : index]);
        if (responds) {
            placement.responders.push_back(ranked[pairs ? 2 * index + 1 : own ? plan.lcores + index : index]);
        }
    }
    return placement;
}

int measure(apps::Launcher& launcher, const Invocation& given) {
    const Device device = Device::open(given.device);
    const std::vector<unsigned> ranked = rank_lcores(launcher.runtime(), device, given.numa);
    if (given.listen) {
        const Plan plan = serve_connector(launcher, device, *given.listen, ranked);
        apps::say(plan.verify ? "The run has ended, with every payload right." : "The run has ended.");
        if (given.format == Format::json) {
            apps::print_json(describe_run(device, plan));
        }
        return 0;
    }

    const Plan plan = complete_plan(given, device.capabilities());
    plan.check(device, given.connect ? 1 : 2);
    const Placement placement = place(given, plan, device.capabilities(), ranked);
    apps::Json report = describe_run(device, plan);
    add_placement(report, placement, !given.connect);
    report["numa"] = numa_names[static_cast<std::size_t>(given.numa)];
    report["lcores_available"] = ranked.size();
    if (!given.check_only) {
        add_results(report, plan, run_rounds(launcher, device, plan, given.schedule, placement, given.connect));
    }
    print_report(report, given.format, print_run);
    return 0;
}

} // namespace
} // namespace traffic

int run_traffic(traffic::Test test, const CommandLine& command_line) {
    const std::optional<traffic::Invocation> given = traffic::parse(test, command_line);
    if (!given) {
        return 0;
    }
    apps::Launcher launcher(command_line, {});
    return launcher.serve([&] { return traffic::measure(launcher, *given); });
}

} // namespace rdmadev::perf
