// SPDX-License-Identifier: BSD-3-Clause
#include "testpmd/flow.hpp"

#include "common/pattern.hpp"
#include "common/program.hpp"
#include "testpmd/touch.hpp"

#include <fmt/core.h>
#include <rte_mempool.h>

#include <utility>

namespace rdmadev::testpmd {
namespace {

// Up to this size, a driver that can put the payload in the descriptor saves the device a fetch.
constexpr std::uint32_t largest_inline = 64;

Buffer slice(const Buffer& whole, std::uint32_t offset, std::uint32_t length) {
    return {static_cast<std::byte*>(whole.address) + offset, length, whole.key};
}

} // namespace

Flow::Flow(const FlowSetup& setup, Side side)
    : setup_(setup), plan_(setup.plan), shape_(plan_.shape(side)), side_(side) {
    const bool small = plan_.size <= std::min(largest_inline, setup.device.capabilities().max_inline);
    qp_ = setup.device.create_qp({.cq = setup.cq,
                                  .transport = plan_.transport,
                                  .send_depth = shape_.send_depth,
                                  .receive_depth = shape_.receive_depth,
                                  .max_inline = small ? plan_.size : 0,
                                  .context = reinterpret_cast<std::uintptr_t>(this)});
}

std::vector<Buffer> Flow::borrow(std::uint32_t count, std::uint32_t length) {
    std::vector<void*> objects(count);
    if (rte_mempool_get_bulk(setup_.pool.mempool(), objects.data(), count) != 0) {
        throw std::logic_error("the pool is smaller than the plan");
    }
    borrowed_.insert(borrowed_.end(), objects.begin(), objects.end());
    std::vector<Buffer> buffers;
    for (void* object : objects) {
        touch({static_cast<std::byte*>(object), length}, std::byte{0x5a});
        buffers.push_back(setup_.pool.keys().buffer(object, length).value());
    }
    return buffers;
}

std::vector<Buffer> Flow::target_buffers() const {
    touch(setup_.target, std::byte{0x5a});
    std::vector<Buffer> buffers;
    for (std::size_t offset = 0; offset != setup_.target.size(); offset += plan_.stride()) {
        buffers.push_back({&setup_.target[offset], plan_.size, setup_.target_key});
    }
    return buffers;
}

std::vector<Buffer> Flow::control_buffers() const {
    std::vector<Buffer> buffers;
    for (std::uint32_t slot = 0; slot < Plan::control_depth; ++slot) {
        buffers.push_back(slice(setup_.control, (Plan::control_depth + slot) * control_slot, control_slot));
    }
    return buffers;
}

RequestRing Flow::ring_of_receives(std::vector<Buffer> buffers) const {
    return {std::move(buffers), shape_.receive_depth,
            [](const Buffer& buffer, std::uint32_t) { return Receive{buffer}; }};
}

RequestRing Flow::ring_of_sends(std::vector<Buffer> buffers) const {
    if (plan_.transport == Transport::ud) {
        return {std::move(buffers), plan_.burst, [&](const Buffer& buffer, std::uint32_t) {
                    return Request{.buffers = buffer, .destination = peer_.destination};
                }};
    }
    return {std::move(buffers), plan_.burst, [](const Buffer& buffer, std::uint32_t) { return Send{buffer}; }};
}

bool Flow::send_control(std::span<const std::byte> message) {
    if (qp_.send_room() == 0) {
        return false;
    }
    const Buffer buffer = slice(setup_.control, controls_sent_ % Plan::control_depth * control_slot,
                                static_cast<std::uint32_t>(message.size()));
    std::copy(message.begin(), message.end(), static_cast<std::byte*>(buffer.address));
    const Request request{.buffers = message.empty() ? BufferList() : buffer, .destination = peer_.destination};
    const std::uint32_t sent = taken(qp_.post(std::span(&request, 1)));
    controls_sent_ += sent;
    return sent != 0;
}

void Flow::handle_unusual(const Completion& completion) {
    switch (completion.kind) {
    case Kind::send:
    case Kind::receive:
        returned_ += completion.count;
        discard(completion);
        break;
    case Kind::failed:
        if (std::exchange(open_, false) && !outcome_.first_error) {
            outcome_.failed = Clock::now();
        }
        break;
    case Kind::closed:
        on_closed();
        break;
    default:
        break;
    }
}

// A failure is judged only now, since the peer's last message may be reported behind its disconnect.
void Flow::on_closed() {
    open_ = false;
    closed_ = true;
    end_timing();
    if (!settled_) {
        count_error(qp_.error().value_or(bad_peer("an early end")));
    }
    const QueueCounters counters = qp_.counters();
    if (returned_ != counters.sends + counters.receives) {
        count_error(
            {ErrorCode::system,
             fmt::format("the QP took {} requests and returned {}", counters.sends + counters.receives, returned_),
             "This is a fault in the driver."});
    } else if (!borrowed_.empty()) {
        rte_mempool_put_bulk(setup_.pool.mempool(), borrowed_.data(), static_cast<unsigned>(borrowed_.size()));
    }
}

void Flow::abandon(const std::optional<Error>& why) {
    if (!open_) {
        return;
    }
    if (why && !settled_) {
        count_error(*why);
    }
    settle();
    close();
}

void Flow::force_error() {
    if (std::exchange(open_, false)) {
        outcome_.failed = outcome_.first_error ? outcome_.failed : Clock::now();
        qp_.fail();
    }
}

void Flow::close() noexcept {
    open_ = false;
    qp_.close();
}

void Flow::refused(Stop why) {
    abandon(Error(ErrorCode::invalid_argument, fmt::format("a request was refused ({})", to_string(why)),
                  why == Stop::bad_request ? qp_.refusal() : ""));
}

void Flow::check_payload(const void* payload, std::uint64_t operation, std::uint64_t message) {
    if (const auto offset = apps::Pattern(connection(), message).mismatch(payload, plan_.size)) [[unlikely]] {
        count_error({ErrorCode::system, fmt::format("operation {} is wrong at byte {}", operation + 1, *offset),
                     "Data was changed or reordered on its way."});
    }
}

void Flow::count_error(const Error& error, std::uint64_t count) {
    progress_.errors += count;
    if (!outcome_.first_error) {
        outcome_.first_error = plan_.qps == 1 ? error : apps::at(fmt::format("connection {}", connection()), error);
        outcome_.failed = open_ ? Clock::now() : outcome_.failed;
    }
}

void Flow::begin_timing() {
    early_doorbells_ = qp_.counters().send_doorbells;
    outcome_.began = Clock::now();
}

void Flow::end_timing() {
    if (outcome_.began && !outcome_.ended) {
        outcome_.ended = Clock::now();
        outcome_.doorbells = qp_.counters().send_doorbells - early_doorbells_;
    }
}

Error Flow::bad_peer(std::string_view what) {
    return {ErrorCode::connection_failed, fmt::format("the peer broke the protocol with {}", what),
            "Run the same version of rdmadev-testpmd at both ends."};
}

} // namespace rdmadev::testpmd
