// SPDX-License-Identifier: BSD-3-Clause
#include "qelr/completion_queue.hpp"

#include "common/quirks.hpp"
#include "qelr/queue_pair.hpp"

#include <poll.h>

#include <array>

namespace rdmadev::qelr {
namespace {

using common::Failure;

constexpr Failure key_operation{Status::local_operation, "a memory key could not be invalidated"};

// The two kinds of CQE number their statuses differently, from 1.
constexpr std::array<Failure, 13> send_failures{{
    {Status::bad_response},
    {Status::local_length},
    {Status::local_operation},
    {Status::local_protection},
    key_operation,
    {Status::remote_invalid_request},
    {Status::remote_access},
    {Status::remote_operation},
    {Status::receiver_not_ready},
    {Status::retry_exceeded},
    {Status::flushed},
    {Status::device_fault, "the device reported an XRC violation"},
    {Status::device_fault, "the device reported a signature error"},
}};
constexpr std::array<Failure, 7> receive_failures{{
    {Status::local_protection, "the peer's WRITE with immediate data had no access"},
    {Status::local_length},
    {Status::local_operation},
    {Status::local_protection},
    key_operation,
    {Status::remote_invalid_request},
    {Status::flushed},
}};

Failure failure_of(std::span<const Failure> table, std::uint32_t code) noexcept {
    return code - 1 < table.size() ? table[code - 1]
                                   : Failure{Status::device_fault, "a CQE has an undefined status, flags or slot"};
}

/// One CQE may flush any number of requests, or none.
template <class Queue>
void flush_up_to(driver::Sink& sink, QueuePair& qp, Queue& queue, std::uint16_t finished) noexcept {
    const std::uint64_t end = queue.ledger().widen(finished);
    if (end > queue.ledger().head()) {
        qp.host().fail(Status::device_fault, "the device flushed a request that is not outstanding");
    } else {
        qp.host().fail(Status::disconnected);
        queue.flush(sink, end);
    }
}

[[gnu::cold]] void end_badly(driver::Sink& sink, QueuePair& qp, const Cqe& entry) noexcept {
    const unsigned source = entry.outcome & source_bits;
    const std::uint32_t code = entry.outcome >> 8;
    const auto [status, detail] =
        source == from_sq ? failure_of(send_failures, code) : failure_of(receive_failures, code);
    if (source == from_sq) {
        SendQueue& queue = qp.send_queue();
        const auto finished = static_cast<std::uint16_t>(entry.cookie);
        if (status == Status::flushed) {
            flush_up_to(sink, qp, queue, finished);
        } else {
            queue.fail_at(sink, queue.ledger().widen(finished) - 1, status, detail, code);
        }
    } else if (source == from_srq && qp.srq() != nullptr) {
        qp.srq()->fail_slot(sink, entry.cookie, &qp.host(), status, detail, code);
    } else if (source != from_rq || qp.receive_queue() == nullptr) {
        qp.host().fail(Status::device_fault, "a CQE is for a kind of queue that the QP lacks", entry.outcome);
    } else if (status == Status::flushed) {
        flush_up_to(sink, qp, *qp.receive_queue(), entry.receives_finished);
    } else if (!qp.host().out_of_step) {
        qp.receive_queue()->fail_next(sink, status, detail, code);
    }
}

/// False if no receive has such flags.
[[gnu::always_inline]] inline bool read_flags(const Cqe& entry, driver::Arrival& arrival) noexcept {
    const unsigned flags = entry.outcome & arrival_bits;
    arrival.immediate = flags == 0 ? 0 : entry.immediate;
    arrival.opcode = flags == with_immediate                ? Opcode::send_immediate
                     : flags == (with_immediate | by_write) ? Opcode::write_immediate
                     : flags == with_invalidate             ? Opcode::send_invalidate
                                                            : Opcode::send;
    return flags == 0 || arrival.opcode != Opcode::send;
}

/// A CQE from an SQ covers every request before it, signalled or not, so it comes back as one run.
[[gnu::always_inline]] inline void deliver(driver::Sink& sink, QueuePair& qp, const Cqe& entry) noexcept {
    const unsigned kind = entry.outcome & (status_bits | source_bits);
    driver::Arrival arrival{.length = entry.length};
    SendQueue& sends = qp.send_queue();
    const std::uint64_t sends_end = sends.ledger().widen(static_cast<std::uint16_t>(entry.cookie));
    if (kind == from_sq && sends_end <= sends.ledger().head()) {
        sends.complete(sink, sends_end);
    } else if (kind == from_srq && qp.srq() != nullptr && read_flags(entry, arrival)) {
        qp.srq()->complete(sink, entry.cookie, qp.host(), arrival);
    } else if (kind == from_rq && qp.receive_queue() != nullptr && read_flags(entry, arrival)) {
        qp.receive_queue()->complete_on_trust(sink, arrival);
    } else {
        end_badly(sink, qp, entry);
    }
}

/// Whether it is new, and for a SEND that an RQ has received with nothing else to tell. `fresh` is this lap's toggle.
[[gnu::always_inline]] inline bool is_plain_receive(const Cqe& entry, unsigned fresh) noexcept {
    return (base::load_relaxed(entry.outcome) & (status_bits | arrival_bits | source_bits | toggle)) ==
           (from_rq | fresh);
}

/// Delivers such CQEs for as long as they are one QP's. Returns how many.
[[gnu::noinline]] std::uint32_t complete_arrivals(driver::Sink& sink, ReceiveQueue& queue, const Cqe* entry,
                                                  std::uint32_t most, unsigned fresh) noexcept {
    const std::uint64_t handle = entry->qp_handle;
    return queue.complete_run(sink, most, [&](driver::Arrival& arrival) {
        if (!is_plain_receive(*entry, fresh)) {
            return false;
        }
        common::order_after_loads();
        arrival.length = entry->length;
        return entry++->qp_handle == handle;
    });
}

[[gnu::cold]] bool readable(int descriptor) noexcept {
    pollfd watched{.fd = descriptor, .events = POLLIN};
    return ::poll(&watched, 1, 0) > 0;
}

} // namespace

std::uint32_t CompletionQueue::deepest(std::uint32_t entries) noexcept {
    const auto per_page = static_cast<std::uint32_t>(base::page_size() / sizeof(Cqe));
    return std::max((entries + 1) / per_page * per_page, spare_entries) - spare_entries;
}

CompletionQueue::CompletionQueue(Device& device, const driver::CompletionQueueSetup& setup)
    : common::uverbs::CompletionQueue(device, setup),
      ring_(std::make_shared<base::Memory>(
          base::Memory::pages((setup.depth + spare_entries) * sizeof(Cqe), setup.numa_node))),
      first_(reinterpret_cast<const Cqe*>(ring_->data())), next_(first_), end_(first_ + ring_->size() / sizeof(Cqe)),
      created_(create_ring()), rung_{.icid = created_.icid},
      doorbell_(device.doorbells(), created_.db_offset, created_.db_rec_addr) {}

// The kernel sizes the queue as the count plus one, in whole pages, and never compares that with the length.
qedr_create_cq_uresp CompletionQueue::create_ring() {
    const qedr_create_cq_ureq request{.addr = reinterpret_cast<std::uint64_t>(first_), .len = ring_->size()};
    qedr_create_cq_uresp created{};
    create(static_cast<std::uint32_t>(end_ - first_ - 1),
           {common::uverbs::request_part(request), common::uverbs::response_part(created), ring_->size(), ring_});
    return created;
}

void CompletionQueue::poll(driver::Sink& sink, std::uint32_t budget) noexcept {
    if (!has_news()) {
        return;
    }
    if (has_finished_sends()) {
        poll_sends(sink, budget);
    } else {
        poll_any(sink, budget);
    }
}

[[gnu::always_inline]] inline void CompletionQueue::step(std::uint32_t count) noexcept {
    consumed_ += count;
    next_ += count;
    if (next_ == end_) [[unlikely]] {
        next_ = first_;
        fresh_ ^= toggle;
    }
}

// Calls nothing, and so has few registers to save. It leaves all that is not an SQ's success to `poll_any`.
[[gnu::noinline]] void CompletionQueue::poll_sends(driver::Sink& sink, std::uint32_t budget) noexcept {
    for (; budget != 0 && has_finished_sends(); --budget) {
        common::order_after_loads(); // the device writes the toggle last
        auto* const qp = find<QueuePair>(static_cast<std::uint32_t>(next_->qp_handle));
        if (qp == nullptr) [[unlikely]] {
            break;
        }
        const driver::Ledger& ledger = qp->send_queue().ledger();
        const std::uint64_t end = ledger.widen(static_cast<std::uint16_t>(next_->cookie));
        if (end - ledger.tail() - 1 >= ledger.outstanding()) [[unlikely]] {
            break;
        }
        qp->send_queue().complete(sink, end);
        step(1);
    }
    if (owes_doorbell() || (budget != 0 && has_news())) {
        poll_any(sink, budget);
    }
}

[[gnu::noinline]] void CompletionQueue::poll_any(driver::Sink& sink, std::uint32_t budget) noexcept {
    while (budget != 0 && has_news()) {
        common::order_after_loads(); // the device writes the toggle last
        const Cqe& entry = *next_;
        std::uint32_t count = 0;
        if (auto* const qp = find<QueuePair>(static_cast<std::uint32_t>(entry.qp_handle))) [[likely]] {
            if (is_plain_receive(entry, fresh_) && qp->queue_for_runs() != nullptr) {
                const auto most = static_cast<std::uint32_t>(std::min<std::size_t>(budget, end_ - next_));
                count = complete_arrivals(sink, *qp->queue_for_runs(), next_, most, fresh_);
            }
            if (count == 0) {
                deliver(sink, *qp, entry);
            }
        }
        count = std::max(count, 1U);
        budget -= count;
        step(count);
    }
    if (owes_doorbell()) {
        acknowledge();
    }
}

// Nothing says that a doorbell without the arming flags leaves the CQ armed, so each repeats them, as rdma-core's does.
// That ends with the event, or a program that has gone back to polling would get an interrupt for every doorbell.
void CompletionQueue::acknowledge() noexcept {
    if (rung_.arming != Arming::none && readable(descriptor())) {
        rung_.arming = Arming::none;
    }
    ring_doorbell();
}

void CompletionQueue::ring_doorbell() noexcept {
    rung_.consumed = consumed_;
    common::order_after_loads(); // the device may then overwrite those CQEs
    doorbell_.ring(std::bit_cast<std::uint64_t>(rung_));
}

bool CompletionQueue::arm(Wake wake) noexcept {
    consume_wakeups();
    rung_.arming = wake == Wake::solicited ? Arming::solicited : Arming::next;
    ring_doorbell();
    common::order_store_then_load();
    return true;
}

} // namespace rdmadev::qelr
