// SPDX-License-Identifier: BSD-3-Clause
#include "testpmd/plan.hpp"

#include "common/limits.hpp"
#include "common/program.hpp"

#include <fmt/core.h>

#include <algorithm>

namespace rdmadev::testpmd {
namespace {

using apps::bad_input;
using apps::check_range;

constexpr std::uint32_t default_burst = 32;
constexpr std::uint32_t default_depth = 512;
constexpr std::uint32_t default_bytes_in_flight = 512 << 20;
constexpr std::uint32_t default_bytes_verified = 8 << 20;
constexpr std::uint32_t least_fragment = 64;
constexpr std::uint32_t most_fragment = 32 << 10;

void require(bool present, const Device& device, std::string_view feature) {
    if (!present) {
        throw Error(ErrorCode::unsupported, fmt::format("{} does not support {}", device.info().name, feature),
                    "'show device' in the shell (-i) lists what it can do.");
    }
}

std::uint32_t deepest(Mode mode, const Capabilities& device) {
    const std::uint32_t depth = std::min({device.max_send_depth, device.max_receive_depth, most_depth});
    return mode == Mode::echo ? depth / 2 : depth;
}

void check_transport(const Plan& plan, const Device& device) {
    const Capabilities& can = device.capabilities();
    require(plan.mode != Mode::atomic || can.atomics, device, "mode atomic");
    require(plan.transport != Transport::uc || can.uc, device, "transport uc");
    require(plan.transport != Transport::ud || can.ud, device, "transport ud");
    if (plan.transport != Transport::rc && plan.one_sided() &&
        (plan.transport == Transport::ud || plan.mode != Mode::write)) {
        throw bad_input(fmt::format("transport {} has no mode {}", transport_names()[static_cast<int>(plan.transport)],
                                    to_string(plan.mode)),
                        "Use transport rc.");
    }
    if (plan.transport == Transport::ud) {
        check_range("size", plan.size, 1, device.port().mtu, "a datagram on " + device.info().name);
    }
    if (!plan.credits && !can.waits_for_receiver) {
        throw bad_input(fmt::format("{} needs --credits", device.info().name), "Give that option to the connector.");
    }
}

void check_footprint(const Plan& plan) {
    std::uint64_t buffers = 0;
    std::uint64_t slots = 0;
    for (const Side side : {Side::initiator, Side::responder}) {
        const Shape shape = plan.shape(side);
        buffers += shape.send_buffers + shape.receive_buffers + shape.target_buffers;
        slots += shape.send_depth + shape.receive_depth;
    }
    constexpr std::uint64_t bytes_a_slot = 256; // for a descriptor, its records and our prebuilt request
    apps::check_memory(plan.qps * (buffers * plan.stride() + slots * bytes_a_slot),
                       "Lower the size, the depth or the qps.");
}

} // namespace

Plan Plan::from(const Settings& settings, const Device& device, std::optional<CaptureFormat> capture) {
    Plan plan{.mode = settings.mode,
              .transport = settings.transport,
              .qps = settings.qps.value_or(settings.lcores),
              .lcores = settings.lcores,
              .working_set = settings.working_set,
              .verify = settings.verify,
              .share = settings.share,
              .credits =
                  settings.credits || settings.transport != Transport::rc || !device.capabilities().waits_for_receiver,
              .capture = capture,
              .count = settings.count,
              .corrupt = settings.corrupt};
    const std::uint32_t fragment = plan.transport == Transport::ud ? std::max(device.port().mtu, 1U) : 2048;
    plan.size = plan.mode == Mode::atomic ? 8 : settings.size.value_or(capture ? fragment : 64);

    // What is in flight must finish before a run can stop, and verifying takes a buffer for each request.
    const std::uint32_t affordable =
        std::max((plan.verify ? default_bytes_verified : default_bytes_in_flight) / plan.size, 2U);
    const std::uint32_t usual = std::max(std::min(default_depth, affordable), settings.burst.value_or(1));
    plan.depth = settings.depth.value_or(std::min(usual, deepest(plan.mode, device.capabilities())));
    plan.burst = settings.burst.value_or(std::min(default_burst, plan.depth));
    plan.check(device);
    return plan;
}

void Plan::check(const Device& device) const {
    const std::string& name = device.info().name;
    check_range("mode", static_cast<unsigned>(mode), 0, mode_names().size() - 1, "this version");
    check_transport(*this, device);
    check_range("size", size, 1, std::min(device.capabilities().max_message, most_size), name);
    if (mode == Mode::atomic) {
        check_range("size", size, 8, 8, "an atomic");
    }
    check_range("depth", depth, 1, deepest(mode, device.capabilities()), mode == Mode::echo ? "echo on " + name : name);
    check_range("burst", burst, 1, depth, fmt::format("a depth of {}", depth));
    check_range("nb-cores", lcores, 1, most_lcores, "DPDK");
    check_range("qps", qps, lcores, most_qps, fmt::format("nb-cores {}", lcores));
    if (capture) {
        if (mode != Mode::send || qps != 1) {
            throw bad_input("a capture travels in mode send on one QP, to keep its order",
                            "Leave out --mode, --qps and --nb-cores.");
        }
        check_range("size", size, least_fragment, most_fragment, "the fragments of a capture");
    }
    if (corrupt != 0 && !verify) {
        throw bad_input("corrupt has no effect without verify", "Add --verify.");
    }
    if (corrupt != 0 && count != 0) {
        check_range("corrupt", corrupt, 1, (count + qps - 1) / qps, "the first connection's share of the count");
    }
    check_footprint(*this);
}

Shape Plan::shape(Side side) const noexcept {
    const auto buffers = [&](std::uint32_t slots) {
        return verify || capture ? slots : std::clamp(working_set / stride(), 1U, slots);
    };
    if (mode == Mode::echo) {
        // With twice the slots, a message can go out before the slots of the last one are seen to. With credits, the
        // responder's short send queue holds an echo back until there is a receive for the message that it will cause.
        const std::uint32_t twice = 2 * depth;
        return side == Side::initiator ? Shape{twice, twice, buffers(twice), buffers(twice)}
                                       : Shape{credits ? depth : twice, twice, 0, buffers(twice)};
    }
    if (side == Side::initiator) {
        return {depth, control_depth, buffers(depth)};
    }
    return mode == Mode::send ? Shape{control_depth, depth, 0, buffers(depth)}
                              : Shape{control_depth, control_depth, 0, 0, mode == Mode::atomic ? 1 : buffers(depth)};
}

} // namespace rdmadev::testpmd
