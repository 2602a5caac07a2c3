// SPDX-License-Identifier: BSD-3-Clause
#include "perf/traffic/plan.hpp"

#include "common/device_facts.hpp"
#include "common/limits.hpp"

#include <fmt/core.h>
#include <sys/resource.h>

#include <algorithm>

namespace rdmadev::perf::traffic {
namespace {

using apps::check_range;

constexpr std::uint32_t batches = 4;
constexpr std::size_t working_set = 256 << 10; // of a QP's buffers, unless each request needs its own

/// Raises the limit as far as it goes.
void check_limit(decltype(RLIMIT_NOFILE) resource, std::uint64_t needed, const char* what, const char* option) {
    rlimit limit{};
    getrlimit(resource, &limit);
    limit.rlim_cur = limit.rlim_max;
    setrlimit(resource, &limit);
    if (needed > limit.rlim_max) {
        throw Error(ErrorCode::limit_exceeded,
                    fmt::format("the run needs {} {}; the limit is {}", needed, what, limit.rlim_max),
                    fmt::format("Raise ulimit {}, or lower --qps.", option));
    }
}

void check_machine(const Plan& plan, const Device& device, unsigned ends) {
    const bool shm = device.port().fabric == Fabric::shared_memory;
    std::array<std::uint64_t, 2> bytes{};
    for (const Side side : {Side::initiator, Side::responder}) {
        const Shape shape = plan.shape(side);
        const std::uint64_t rings = shm ? std::clamp(shape.send_depth * 640U, 48U << 10, 320U << 10) : 16 << 10;
        const std::uint64_t slots = std::uint64_t{shape.send_depth + shape.window} * 384;
        bytes[static_cast<std::size_t>(side)] =
            (rings + slots + (shape.outbox + shape.inbox) * plan.stride()) * plan.qps * (plan.with_verbs ? 2 : 1);
    }
    const std::uint64_t needed = ends == 2 ? bytes[0] + bytes[1] : std::max(bytes[0], bytes[1]);
    apps::check_memory(needed, "Lower --size, --depth or --qps.");
    if (shm) {
        check_limit(RLIMIT_NOFILE, std::uint64_t{ends} * plan.qps + 8 * plan.lcores + 64, "descriptors", "-n");
    } else if (!apps::simulated() && !apps::may_lock_without_limit()) {
        check_limit(RLIMIT_MEMLOCK, needed, "bytes of locked memory", "-l");
    }
}

} // namespace

void Plan::check(const Device& device, unsigned ends) const {
    const Capabilities& can = device.capabilities();
    const std::string& name = device.info().name;
    check_range("test", static_cast<unsigned>(test), 0, test_names.size() - 1, "this version");
    check_range("--mode", static_cast<unsigned>(operation), 0, operation_names.size() - 1, "this version");
    if (operation == Operation::atomic && !can.atomics) {
        throw Error(ErrorCode::unsupported, name + " has no atomics", "Choose send, write or read.");
    }
    if (with_verbs && device.port().fabric == Fabric::shared_memory) {
        throw Error(ErrorCode::unsupported, "libibverbs cannot drive " + name, "Leave out --verbs, or name a NIC.");
    }
    if (verify && ping_pong() && operation == Operation::write) {
        throw Error(ErrorCode::unsupported, "latency watches a WRITE's last byte, which says nothing of the others",
                    "Leave out --verify, or verify WRITEs with rate.");
    }
    if (operation == Operation::atomic) {
        check_range("--size", size, 8, 8, "an atomic");
    }
    check_range("--size", size, 1, std::min(can.max_message, 1U << 30), name);
    check_range("--inline-size", max_inline, 0, can.max_inline, name);
    check_range("--depth", depth, 1, std::min(can.max_send_depth, can.max_receive_depth) / 2 - 1, name);
    check_range("--burst", burst, 1, test == Test::latency ? 1 : depth, fmt::format("a depth of {}", depth));
    check_range("--nb-cores", lcores, 1, 128, "DPDK");
    check_range("--qps", qps, lcores, 1 << 16, fmt::format("{} lcores", lcores));
    for (const Side side : {Side::initiator, Side::responder}) {
        const std::uint64_t each = shape(side).send_depth + shape(side).window;
        check_range("--qps", qps, 1, can.max_cq_depth / each * lcores, fmt::format("{}'s CQs at this depth", name));
    }
    check_machine(*this, device, ends);
}

Shape Plan::shape(Side side) const noexcept {
    const auto buffers = [&](std::uint32_t slots) {
        return verify ? slots : static_cast<std::uint32_t>(std::clamp<std::size_t>(working_set / stride(), 1, slots));
    };
    if (ping_pong()) {
        const bool sends = operation == Operation::send;
        return {batches, batches, sends ? batches : 0, 1, sends, batches, sends ? buffers(batches) : 1};
    }
    const std::uint32_t bursts = depth / burst;
    const std::uint32_t requests = bursts * burst;
    if (side == Side::initiator) {
        return {requests, requests + (notices() ? bursts : 0), credits() ? batches : 0, 1, false, buffers(requests)};
    }
    if (operation == Operation::send) {
        const std::uint32_t batch = (requests + 1) / 2;
        return {0, batches, batches * batch, batch, true, 0, buffers(batches * batch)};
    }
    return {0,
            batches,
            notices() ? std::min(bursts, batches) : 0,
            1,
            false,
            0,
            operation == Operation::atomic ? 1 : buffers(requests)};
}

} // namespace rdmadev::perf::traffic
