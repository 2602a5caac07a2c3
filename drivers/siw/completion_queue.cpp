// SPDX-License-Identifier: BSD-3-Clause
#include "siw/completion_queue.hpp"

#include "common/codes.hpp"
#include "common/ordering.hpp"
#include "common/quirks.hpp"
#include "siw/queue_pair.hpp"

#include <array>

namespace rdmadev::siw {
namespace {

/// An entry's flags, opcode and status, in one load.
[[gnu::always_inline]] inline std::uint32_t outcome_of(const siw_cqe& entry) noexcept {
    using Word [[gnu::may_alias]] = std::uint32_t;
    // Pairs with the kernel's store of the flags, which comes last, in siw_sqe_complete and siw_rqe_complete.
    return __atomic_load_n(reinterpret_cast<const Word*>(&entry.flags), __ATOMIC_ACQUIRE);
}

constexpr std::uint32_t success_of(siw_opcode opcode) noexcept {
    return SIW_WQE_VALID | opcode << 8 | SIW_WC_SUCCESS << 16;
}

constexpr bool is_good_send(std::uint32_t outcome) noexcept {
    return outcome == success_of(SIW_OP_WRITE) || outcome == success_of(SIW_OP_SEND);
}

[[gnu::always_inline]] inline void give_to_kernel(siw_cqe& entry) noexcept {
    base::store_release(entry.flags, __u8{0}); // pairs with the kernel's test for a free slot
}

/// By `siw_wc_status`.
constexpr std::array wc_statuses{
    IBV_WC_SUCCESS,      IBV_WC_LOC_LEN_ERR,    IBV_WC_LOC_PROT_ERR,   IBV_WC_LOC_QP_OP_ERR,   IBV_WC_WR_FLUSH_ERR,
    IBV_WC_BAD_RESP_ERR, IBV_WC_LOC_ACCESS_ERR, IBV_WC_REM_ACCESS_ERR, IBV_WC_REM_INV_REQ_ERR, IBV_WC_GENERAL_ERR};
static_assert(wc_statuses.size() == SIW_NUM_WC_STATUS);

[[gnu::cold]] void end_badly(driver::Sink& sink, QueuePair& qp, const siw_cqe& entry) noexcept {
    const std::uint16_t code = entry.status;
    const ibv_wc_status wc_status = code < wc_statuses.size() ? wc_statuses[code] : IBV_WC_FATAL_ERR;
    if (entry.opcode != SIW_OP_RECEIVE) {
        const Status status = common::from_wc_status(wc_status);
        SendQueue& queue = qp.send_queue();
        return queue.order().fail(queue, sink, qp.host(), entry.id, status, common::SiwOrder::detail(status), code);
    }
    const auto [status, detail] = common::receive_failure(wc_status, RDMA_DRIVER_SIW);
    if (qp.srq() != nullptr) {
        qp.srq()->fail_slot(sink, entry.id, &qp.host(), status, detail, code);
    } else if (qp.receive_queue() != nullptr) {
        qp.receive_queue()->fail_next(sink, status, detail, code);
    }
}

[[gnu::always_inline]] inline void deliver(driver::Sink& sink, QueuePair& qp, const siw_cqe& entry) noexcept {
    if (entry.status != SIW_WC_SUCCESS) [[unlikely]] {
        end_badly(sink, qp, entry);
    } else if (entry.opcode <= SIW_OP_SEND_REMOTE_INV) {
        SendQueue& queue = qp.send_queue();
        queue.order().complete(queue, sink, entry.id, entry.opcode == SIW_OP_READ);
    } else if (entry.opcode != SIW_OP_RECEIVE) {
        qp.host().fail(Status::device_fault, "a CQE has an unknown opcode", entry.opcode);
    } else if (qp.receive_queue() != nullptr) {
        qp.receive_queue()->complete_on_trust(sink, {.length = entry.bytes});
    } else if (qp.srq() != nullptr) {
        qp.srq()->complete(sink, entry.id, qp.host(), {.length = entry.bytes});
    }
}

} // namespace

CompletionQueue::CompletionQueue(common::uverbs::Device& device, const driver::CompletionQueueSetup& setup)
    : common::uverbs::CompletionQueue(device, setup), ring_(create_ring(setup.depth)), next_(&ring_[0]),
      end_(next_ + ring_.size()) {}

Ring<siw_cqe> CompletionQueue::create_ring(std::uint32_t depth) {
    siw_uresp_create_cq created{};
    create(depth, {.response = common::uverbs::response_part(created)});
    return {file(), created.cq_key, created.num_cqe, depth, sizeof(siw_cq_ctrl)};
}

[[gnu::always_inline]] inline bool CompletionQueue::has_entry() const noexcept {
    return (outcome_of(*next_) & SIW_WQE_VALID) != 0;
}

[[gnu::always_inline]] inline void CompletionQueue::free_entry(siw_cqe& entry) noexcept {
    give_to_kernel(entry);
    next_ = &entry + 1 != end_ ? &entry + 1 : &ring_[0];
}

// One CQE often stands for a whole burst of sends, so that case has a short path.
void CompletionQueue::poll(driver::Sink& sink, std::uint32_t budget) noexcept {
    siw_cqe& entry = *next_;
    const std::uint32_t outcome = outcome_of(entry);
    if ((outcome & SIW_WQE_VALID) == 0 || budget == 0) {
        return;
    }
    if (is_good_send(outcome)) {
        auto* qp = find<QueuePair>(static_cast<std::uint32_t>(entry.qp_id));
        if (qp != nullptr && qp->send_queue().order().complete_quickly(qp->send_queue(), sink, entry.id)) [[likely]] {
            free_entry(entry);
            if (--budget == 0 || !has_entry()) {
                return;
            }
        }
    }
    poll_any(sink, budget);
}

void CompletionQueue::poll_any(driver::Sink& sink, std::uint32_t budget) noexcept {
    while (budget != 0 && has_entry()) {
        siw_cqe& entry = *next_;
        if (auto* qp = find<QueuePair>(static_cast<std::uint32_t>(entry.qp_id))) [[likely]] {
            if (const std::uint32_t count = budget > 1 ? complete_alike(sink, *qp, budget) : 0; count != 0) {
                budget -= count;
                continue;
            }
            deliver(sink, *qp, entry);
        }
        free_entry(entry);
        --budget;
    }
}

/// Takes the next CQE and those behind it, while they are plain successes of the same queue. Returns how many.
[[gnu::always_inline]] inline std::uint32_t CompletionQueue::complete_alike(driver::Sink& sink, QueuePair& qp,
                                                                            std::uint32_t budget) noexcept {
    const auto most = static_cast<std::uint32_t>(std::min<std::ptrdiff_t>(budget, end_ - next_));
    if (outcome_of(*next_) != success_of(SIW_OP_RECEIVE)) {
        return complete_sends(sink, qp.send_queue(), most);
    }
    return qp.takes_runs() ? complete_arrivals(sink, *qp.receive_queue(), most) : 0;
}

/// They come back as one completion, though every READ has a CQE. A position that makes no sense is left to `deliver`.
std::uint32_t CompletionQueue::complete_sends(driver::Sink& sink, SendQueue& queue, std::uint32_t most) noexcept {
    siw_cqe* entry = next_;
    const auto qp_id = entry->qp_id;
    const std::uint64_t tail = queue.ledger().tail();
    const std::uint32_t outstanding = queue.ledger().outstanding();
    common::SiwOrder order = queue.order();
    std::uint64_t newest = tail - 1;
    for (const siw_cqe* const end = entry + most; entry != end; give_to_kernel(*entry++)) {
        const std::uint32_t outcome = outcome_of(*entry);
        const bool read = outcome == success_of(SIW_OP_READ);
        if ((!read && !is_good_send(outcome)) || entry->qp_id != qp_id ||
            static_cast<std::uint32_t>(entry->id - tail) >= outstanding) {
            break;
        }
        if (std::uint64_t tag = entry->id; order.admit(tag, read)) {
            newest = tag;
        }
    }
    queue.order() = order;
    queue.complete(sink, queue.ledger().widen(static_cast<std::uint32_t>(newest + 1)));
    const auto count = static_cast<std::uint32_t>(entry - next_);
    next_ = entry != end_ ? entry : &ring_[0];
    return count;
}

std::uint32_t CompletionQueue::complete_arrivals(driver::Sink& sink, driver::ReceiveQueue& queue,
                                                 std::uint32_t most) noexcept {
    siw_cqe* entry = next_;
    const auto qp_id = entry->qp_id;
    const std::uint32_t count = queue.complete_run(sink, most, [&](driver::Arrival& arrival) {
        if (outcome_of(*entry) != success_of(SIW_OP_RECEIVE) || entry->qp_id != qp_id) [[unlikely]] {
            return false;
        }
        arrival.length = entry->bytes;
        give_to_kernel(*entry++);
        return true;
    });
    next_ = entry != end_ ? entry : &ring_[0];
    return count;
}

// No receive counts as solicited (siw_rqe_complete in Linux's siw_qp.c), so every completion has to wake us.
bool CompletionQueue::arm(Wake /*wake*/) noexcept {
    consume_wakeups();
    auto* control = reinterpret_cast<siw_cq_ctrl*>(end_);
    base::store_relaxed(control->flags, __u32{SIW_NOTIFY_SOLICITED | SIW_NOTIFY_NEXT_COMPLETION});
    common::order_store_then_load();
    return true;
}

} // namespace rdmadev::siw
