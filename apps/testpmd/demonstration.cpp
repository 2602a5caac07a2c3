// SPDX-License-Identifier: BSD-3-Clause
#include "testpmd/demonstration.hpp"

#include "common/program.hpp"
#include "common/text.hpp"
#include "testpmd/display.hpp"

#include <fmt/core.h>

#include <array>

namespace rdmadev::testpmd {
namespace {

using apps::format_count;
using apps::format_rate;
using apps::say;

struct Scene {
    Mode mode;
    std::uint32_t size;
    std::uint32_t burst;
    std::uint32_t depth;
};

constexpr double seconds_a_scene = 0.25;
constexpr std::array scenes{Scene{Mode::send, 64, 32, 512},  Scene{Mode::send, 64 << 10, 4, 16},
                            Scene{Mode::write, 64, 32, 512}, Scene{Mode::read, 4 << 10, 32, 64},
                            Scene{Mode::atomic, 8, 32, 512}, Scene{Mode::echo, 8, 1, 1}};
constexpr const char* scene_layout = "  {:<7}{:>7}{:>7}{:>13}{:>13}{:>12}{:>12}{:>9}{:>8}";

void introduce(const Session& session, const Run& run) {
    const DeviceInfo& device = session.device().info();
    say(fmt::format("rdmadev {}: bursts from DPDK mempools over {} ({} driver)", version(), device.name,
                    device.driver));
    say(fmt::format("One process: {}. Every byte is checked, which costs speed.\n", describe_placement(run)));
    say(fmt::format(scene_layout, "mode", "size", "burst", "operations", "rate", "payload", "doorbells", "one way",
                    "errors"));
}

} // namespace

void demonstrate(Session& session) {
    session.quiet = true;
    for (const Scene& scene : scenes) {
        session.settings = {.mode = scene.mode,
                            .size = scene.size,
                            .burst = scene.burst,
                            .depth = scene.depth,
                            .duration = seconds_a_scene,
                            .verify = true};
        session.start();
        session.wait();
        if (apps::stop_requested()) {
            return;
        }
        const Run& run = *session.latest_run();
        if (&scene == &scenes.front()) {
            introduce(session, run);
        }
        const Totals totals = run.totals();
        const std::optional<double> latency = one_way_latency(run, totals);
        say(fmt::format(scene_layout, to_string(scene.mode), apps::format_size(scene.size), scene.burst,
                        format_count(totals.operations),
                        format_rate(per_second(totals.operations, totals.seconds), "op/s"),
                        format_rate(per_second(totals.bytes, totals.seconds), "B/s"), format_count(totals.doorbells),
                        latency ? format_latency(*latency) : "", totals.errors));
    }
    if (!session.failure()) {
        say("\nAll of it arrived whole and in order, and every buffer is back in its pool.");
        say("Next: add '-i' to this command for a shell, or '--help' for examples.");
    }
}

} // namespace rdmadev::testpmd
