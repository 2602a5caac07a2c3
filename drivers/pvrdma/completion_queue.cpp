// SPDX-License-Identifier: BSD-3-Clause
#include "pvrdma/completion_queue.hpp"

#include "common/codes.hpp"
#include "pvrdma/queue_pair.hpp"

#include <endian.h>

namespace rdmadev::pvrdma {
namespace {

[[gnu::always_inline]] inline bool is_good_send(const pvrdma_cqe& entry) noexcept {
    return (entry.wr_id & receive_mark) == 0 && outcome_of(entry) <= PVRDMA_WC_FETCH_ADD;
}

[[gnu::cold]] void end_badly(driver::Sink& sink, QueuePair& qp, const pvrdma_cqe& entry) noexcept {
    const Status status = common::from_wc_status(entry.status);
    ReceiveQueue* const receives = qp.receive_queue();
    if (entry.status == PVRDMA_WC_SUCCESS) {
        qp.host().fail(Status::device_fault, "the device wrote a completion that fits no outstanding request");
    } else if ((entry.wr_id & receive_mark) == 0) {
        qp.send_queue().fail_at(sink, entry.wr_id, status, nullptr, entry.vendor_err);
    } else if (qp.srq() != nullptr) {
        qp.srq()->fail_slot(sink, entry.wr_id & ~receive_mark, &qp.host(), status, nullptr, entry.vendor_err);
    } else if (receives != nullptr && entry.wr_id == receives->oldest_id()) {
        receives->fail_next(sink, status, nullptr, entry.vendor_err);
    } else {
        // Out of turn, so the device may still hold the receives before it: they all come back with the close.
        qp.host().fail(status == Status::flushed ? Status::disconnected : status, nullptr, entry.vendor_err);
    }
}

/// The flags are not libibverbs's, which has invalidation and the checksum the other way round.
[[gnu::always_inline]] inline driver::Arrival arrival_of(const pvrdma_cqe& entry, bool datagram) noexcept {
    driver::Arrival arrival{.length = entry.byte_len, .source_qp = datagram ? entry.src_qp : 0};
    if ((entry.wc_flags & PVRDMA_WC_WITH_IMM) != 0) {
        arrival.immediate = be32toh(entry.imm_data);
        arrival.opcode =
            entry.opcode == PVRDMA_WC_RECV_RDMA_WITH_IMM ? Opcode::write_immediate : Opcode::send_immediate;
    } else if ((entry.wc_flags & PVRDMA_WC_WITH_INVALIDATE) != 0) {
        arrival.immediate = entry.imm_data;
        arrival.opcode = Opcode::send_invalidate;
    }
    return arrival;
}

/// A receive, or anything that has gone wrong.
[[gnu::noinline]] void deliver_other(driver::Sink& sink, QueuePair& qp, const pvrdma_cqe& entry) noexcept {
    const bool datagram = qp.transport() == Transport::ud;
    const bool sound = (entry.wr_id & receive_mark) != 0 && (outcome_of(entry) | 1) == PVRDMA_WC_RECV_RDMA_WITH_IMM &&
                       (!datagram || entry.byte_len >= driver::routing_header_size);
    ReceiveQueue* const receives = qp.receive_queue();
    if (sound && receives != nullptr && entry.wr_id == receives->oldest_id()) [[likely]] {
        receives->complete(sink, arrival_of(entry, datagram));
    } else if (sound && qp.srq() != nullptr) {
        qp.srq()->complete(sink, entry.wr_id & ~receive_mark, qp.host(), arrival_of(entry, datagram));
    } else {
        end_badly(sink, qp, entry);
    }
}

/// Returns how many of `most` entries it has dealt with: at least one.
[[gnu::always_inline]] inline std::uint32_t deliver(driver::Sink& sink, QueuePair& qp, const pvrdma_cqe* entry,
                                                    std::uint32_t most) noexcept {
    if (is_good_send(*entry)) {
        qp.send_queue().complete(sink, entry->wr_id + 1);
        return 1;
    }
    if (most > 1 && entry[1].wr_id == entry->wr_id + 1 && qp.receive_queue() != nullptr &&
        qp.transport() == Transport::rc) {
        if (const std::uint32_t count = qp.receive_queue()->complete_arrivals(sink, {entry, most}); count != 0) {
            return count;
        }
    }
    deliver_other(sink, qp, *entry);
    return 1;
}

} // namespace

CompletionQueue::CompletionQueue(common::uverbs::Device& device, const driver::CompletionQueueSetup& setup,
                                 std::byte* doorbells, std::uint32_t idle_polls)
    : common::uverbs::CompletionQueue(device, setup), size_(std::bit_ceil(setup.depth)),
      memory_(size_ * sizeof(pvrdma_cqe), setup.numa_node), indices_(memory_.header().receive),
      entries_(reinterpret_cast<const pvrdma_cqe*>(memory_.entries())), doorbells_(doorbells), number_(create_ring()),
      idle_polls_(idle_polls), idle_polls_left_(idle_polls) {}

std::uint32_t CompletionQueue::create_ring() {
    const pvrdma_create_cq request{.buf_addr = memory_.address(), .buf_size = memory_.size()};
    pvrdma_create_cq_resp created{};
    if (create(size_, memory_.parts(request, created)) != size_) {
        throw Error(ErrorCode::unsupported, "the device made a CQ of another size than that of the ring it was given",
                    "Try a greater depth.");
    }
    return created.cqn;
}

void CompletionQueue::poll(driver::Sink& sink, std::uint32_t budget) noexcept {
    std::uint32_t producer = base::load_relaxed(indices_.producer);
    if (producer == consumer_) {
        if (--idle_polls_left_ != 0) {
            return;
        }
        idle_polls_left_ = idle_polls_;
        poll_doorbell(*this).ring();
        producer = base::load_relaxed(indices_.producer);
        if (producer == consumer_) {
            return;
        }
    }
    common::order_after_loads();
    const std::uint32_t index_mask = 2 * size_ - 1;
    const std::uint32_t ready = (producer - consumer_) & index_mask;
    if (producer > index_mask || ready > size_) [[unlikely]] {
        return host().fail_all(Status::device_fault, "the device's index in the CQ is out of range");
    }
    const std::uint32_t count = std::min(ready, budget);
    // A lone send of the last QP seen, as at the end of a burst, is spared a search and the setting up of a loop.
    const pvrdma_cqe& entry = entries_[consumer_ & (size_ - 1)];
    if (count == 1 && is_good_send(entry) && (entry.qp & qp_id_mask) == recent_id_) {
        const std::uint64_t end = entry.wr_id + 1;
        free_up_to((consumer_ + 1) & index_mask);
        return recent_->send_queue().complete(sink, end);
    }
    poll_any(sink, count);
}

[[gnu::always_inline]] inline void CompletionQueue::free_up_to(std::uint32_t index) noexcept {
    consumer_ = index;
    common::order_after_loads();
    base::store_relaxed(indices_.consumer, index);
}

[[gnu::noinline]] void CompletionQueue::poll_any(driver::Sink& sink, std::uint32_t count) noexcept {
    for (std::uint32_t left = count; left != 0;) {
        const std::uint32_t slot = consumer_ & (size_ - 1);
        const pvrdma_cqe* const entry = &entries_[slot];
        const auto id = static_cast<std::uint32_t>(entry->qp & qp_id_mask);
        std::uint32_t done = 1;
        if (auto* const qp = find<QueuePair>(id)) [[likely]] {
            recent_id_ = id;
            recent_ = qp;
            done = deliver(sink, *qp, entry, std::min(left, size_ - slot));
        }
        consumer_ += done;
        left -= done;
    }
    free_up_to(consumer_ & (2 * size_ - 1));
}

// What the device was keeping back raises no event, so it must be in the ring for the poll that follows.
bool CompletionQueue::arm(Wake wake) noexcept {
    consume_wakeups();
    doorbell(wake == Wake::solicited ? PVRDMA_UAR_CQ_ARM_SOL : PVRDMA_UAR_CQ_ARM).ring();
    poll_doorbell(*this).ring();
    idle_polls_left_ = idle_polls_ + 1; // that poll need not ring again
    common::order_store_then_load();
    return true;
}

} // namespace rdmadev::pvrdma
