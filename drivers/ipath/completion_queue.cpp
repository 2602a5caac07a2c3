// SPDX-License-Identifier: BSD-3-Clause
#include "ipath/completion_queue.hpp"

#include "common/quirks.hpp"
#include "ipath/queue_pair.hpp"

#include <endian.h>

namespace rdmadev::ipath {
namespace {

bool is_good_send(const CompletionEntry& entry) noexcept {
    return entry.status == IBV_WC_SUCCESS && entry.opcode <= IBV_WC_FETCH_ADD;
}

/// rdmavt fills in the opcode of a failed request too.
bool is_receive(const CompletionEntry& entry) noexcept {
    return entry.opcode == IBV_WC_RECV || entry.opcode == IBV_WC_RECV_RDMA_WITH_IMM;
}

driver::Arrival arrival_of(const CompletionEntry& entry, bool datagram) noexcept {
    driver::Arrival arrival{.length = entry.byte_len, .source_qp = datagram ? entry.src_qp : 0};
    if ((entry.wc_flags & IBV_WC_WITH_IMM) != 0) {
        arrival.immediate = be32toh(entry.ex.imm_data);
        arrival.opcode = entry.opcode == IBV_WC_RECV ? Opcode::send_immediate : Opcode::write_immediate;
    } else if ((entry.wc_flags & with_invalidate) != 0) {
        arrival.immediate = entry.ex.invalidate_rkey;
        arrival.opcode = Opcode::send_invalidate;
    }
    return arrival;
}

[[gnu::cold]] void fail_receive(driver::Sink& sink, QueuePair& qp, const CompletionEntry& entry) noexcept {
    const auto [status, detail] = common::receive_failure(entry.status, RDMA_DRIVER_QIB);
    if (qp.srq() != nullptr) {
        qp.srq()->fail_slot(sink, entry.wr_id, &qp.host(), status, detail, entry.vendor_err);
    } else if (qp.receive_queue() != nullptr) {
        qp.receive_queue()->fail_next(sink, status, detail, entry.vendor_err);
    }
}

[[gnu::noinline]] void deliver_any(driver::Sink& sink, QueuePair& qp, const CompletionEntry& entry) noexcept {
    if (is_good_send(entry)) {
        return qp.send_queue().complete_request(sink, entry.wr_id);
    }
    if (!is_receive(entry)) {
        if (entry.opcode > IBV_WC_FETCH_ADD) {
            return qp.host().fail(Status::device_fault, "a CQE has an unknown opcode", entry.opcode);
        }
        return qp.send_queue().fail_request(sink, entry);
    }
    if (entry.status != IBV_WC_SUCCESS) {
        return fail_receive(sink, qp, entry);
    }
    const driver::Arrival arrival = arrival_of(entry, qp.transport() == Transport::ud);
    if (qp.receive_queue() != nullptr) {
        qp.receive_queue()->complete_on_trust(sink, arrival);
    } else if (qp.srq() != nullptr) {
        qp.srq()->complete(sink, entry.wr_id, qp.host(), arrival);
    }
}

} // namespace

CompletionQueue::CompletionQueue(common::uverbs::Device& device, const driver::CompletionQueueSetup& setup, bool mapped)
    : common::uverbs::CompletionQueue(device, setup) {
    RingOffset offset(mapped);
    const std::uint32_t depth = create(setup.depth, offset.parts());
    if (mapped) {
        ring_ = Ring(file(), offset, depth + 1, sizeof(CompletionEntry));
    }
}

[[gnu::always_inline]] inline void CompletionQueue::deliver(driver::Sink& sink,
                                                            std::span<const CompletionEntry> entries) noexcept {
    while (!entries.empty()) {
        std::size_t done = 0;
        if (auto* const qp = find<QueuePair>(entries[0].qp_num)) [[likely]] {
            if (is_receive(entries[0]) && qp->takes_runs()) {
                done = qp->receive_queue()->complete_arrivals(sink, entries);
            }
            if (done == 0) {
                deliver_any(sink, *qp, entries[0]);
            }
        }
        entries = entries.subspan(std::max<std::size_t>(done, 1));
    }
}

[[gnu::always_inline]] inline std::uint32_t CompletionQueue::load_head() const noexcept {
    return base::load_acquire(ring_.indices().head); // pairs with the store in rvt_cq_enter
}

[[gnu::always_inline]] inline void CompletionQueue::free_slots() const noexcept {
    base::store_release(ring_.indices().tail, tail_); // pairs with its test for room
}

// Sends that succeeded need no call, so they are taken here. The indices share a cache line with the kernel, so an idle
// poll stores nothing.
void CompletionQueue::poll(driver::Sink& sink, std::uint32_t budget) noexcept {
    const std::uint32_t head = load_head();
    if (head >= ring_.slots() || !refusals_.empty()) [[unlikely]] {
        return poll_any(sink, budget);
    }
    if (head == tail_) {
        return;
    }
    do {
        const CompletionEntry& entry = entries()[tail_];
        if (!is_good_send(entry)) {
            return poll_any(sink, budget);
        }
        auto* const qp = find<QueuePair>(entry.qp_num);
        if (qp == nullptr || !qp->send_queue().complete_quickly(sink, entry.wr_id)) [[unlikely]] {
            return poll_any(sink, budget);
        }
        if (++tail_ == ring_.slots()) [[unlikely]] {
            tail_ = 0;
        }
    } while (budget-- > 1 && tail_ != head);
    free_slots();
}

void CompletionQueue::poll_any(driver::Sink& sink, std::uint32_t budget) noexcept {
    const std::uint32_t head = load_head();
    if (head >= ring_.slots()) [[unlikely]] {
        return host().fail_all(Status::device_fault, "the CQ's head is outside its ring");
    }
    while (tail_ != head && budget != 0) {
        const CompletionEntry* const first = entries() + tail_;
        const std::uint32_t count = std::min(budget, (head > tail_ ? head : ring_.slots()) - tail_);
        budget -= count;
        tail_ = tail_ + count == ring_.slots() ? 0 : tail_ + count;
        deliver(sink, {first, count});
        free_slots();
    }
    refusals_.report(sink);
}

void UnmappedCompletionQueue::poll(driver::Sink& sink, std::uint32_t budget) noexcept {
    struct {
        std::uint32_t count;
        std::array<CompletionEntry, 64> entries;
    } found;
    struct {
        ib_uverbs_cmd_hdr header;
        ib_uverbs_poll_cq poll;
    } command{{IB_USER_VERBS_CMD_POLL_CQ, sizeof command / 4, sizeof found / 4},
              {.response = reinterpret_cast<std::uint64_t>(&found), .cq_handle = *handle()}};
    static_assert(sizeof found == sizeof(ib_uverbs_poll_cq_resp) + sizeof found.entries);

    while (budget != 0) {
        command.poll.ne = std::min<std::uint32_t>(budget, found.entries.size());
        const bool failed = ::write(file().descriptor(), &command, sizeof command) < 0;
        if (failed && errno == EIO) {
            return; // the control thread reports the removal
        }
        if (failed || found.count > command.poll.ne) {
            return host().fail_all(Status::device_fault, "the kernel would not poll the CQ");
        }
        deliver(sink, {found.entries.data(), found.count});
        budget = found.count == command.poll.ne ? budget - found.count : 0;
    }
    refusals().report(sink);
}

// The kernel arms under the lock that it adds entries under, so the next poll needs no fence.
bool CompletionQueue::arm(Wake wake) noexcept {
    consume_wakeups();
    const bool solicited_only = wake == Wake::solicited && refusals_.empty(); // a refusal waits for a plain success
    common::uverbs::NoResponse nothing;
    return file().attempt(ib_uverbs_req_notify_cq{*handle(), solicited_only}, nothing) == 0;
}

// The kernel moves what is pending to the start of a new ring.
void CompletionQueue::resize(std::uint32_t depth) {
    RingOffset offset(static_cast<bool>(ring_));
    const auto response =
        file().run("cannot resize a CQ", ib_uverbs_resize_cq{.cq_handle = *handle(), .cqe = depth}, offset.parts());
    if (!ring_) {
        return;
    }
    try {
        ring_ = Ring(file(), offset, response.cqe + 1, sizeof(CompletionEntry));
        tail_ = 0;
    } catch (...) { // the old ring is still mapped, but dead
        tail_ = base::load_relaxed(ring_.indices().head);
        common::report_cq_event(host(), IBV_EVENT_CQ_ERR);
        throw;
    }
}

} // namespace rdmadev::ipath
