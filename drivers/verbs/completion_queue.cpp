// SPDX-License-Identifier: BSD-3-Clause
#include "verbs/completion_queue.hpp"

#include "common/ordering.hpp"
#include "common/quirks.hpp"
#include "verbs/descriptors.hpp"
#include "verbs/queue_pair.hpp"

#include <endian.h>

#include <array>

namespace rdmadev::verbs {
namespace {

driver::Arrival arrival_of(const ibv_wc& completion, bool datagram) noexcept {
    driver::Arrival arrival{.length = completion.byte_len, .source_qp = datagram ? completion.src_qp : 0};
    if ((completion.wc_flags & IBV_WC_WITH_IMM) != 0) {
        arrival.immediate = be32toh(completion.imm_data);
        arrival.opcode =
            completion.opcode == IBV_WC_RECV_RDMA_WITH_IMM ? Opcode::write_immediate : Opcode::send_immediate;
    } else if ((completion.wc_flags & IBV_WC_WITH_INV) != 0) {
        arrival.immediate = completion.invalidated_rkey;
        arrival.opcode = Opcode::send_invalidate;
    }
    return arrival;
}

[[gnu::cold]] void end_badly(driver::Sink& sink, QueuePair& qp, const ibv_wc& completion) noexcept {
    if ((completion.wr_id & receive_mark) == 0) {
        return qp.send_queue().fail_request(sink, completion);
    }
    const auto [status, detail] = common::receive_failure(completion.status, qp.device().kernel().driver_id);
    if (qp.srq() != nullptr) {
        qp.srq()->fail_slot(sink, completion.wr_id & ~receive_mark, &qp.host(), status, detail, completion.vendor_err);
    } else if (qp.receive_queue() != nullptr) {
        qp.receive_queue()->fail_next(sink, status, detail, completion.vendor_err);
    }
}

[[gnu::always_inline]] inline void deliver(driver::Sink& sink, QueuePair& qp, const ibv_wc& completion) noexcept {
    if (completion.status != IBV_WC_SUCCESS) [[unlikely]] {
        return end_badly(sink, qp, completion);
    }
    if ((completion.wr_id & receive_mark) == 0) {
        return qp.send_queue().complete_request(sink, completion);
    }
    const driver::Arrival arrival = arrival_of(completion, qp.transport() == Transport::ud);
    if (qp.receive_queue() != nullptr) {
        qp.receive_queue()->complete_on_trust(sink, arrival);
    } else if (qp.srq() != nullptr) {
        qp.srq()->complete(sink, completion.wr_id & ~receive_mark, qp.host(), arrival);
    }
}

} // namespace

CompletionQueue::CompletionQueue(common::ibverbs::Device& device, const driver::CompletionQueueSetup& setup)
    : common::ibverbs::CompletionQueue(device, setup), knows_solicited_(!device.is_siw()) {
    const ibv_cq_init_attr_ex wanted = description(setup.depth);
    adopt(ibv_create_cq(device.context().get(), static_cast<int>(wanted.cqe), wanted.cq_context, wanted.channel,
                        static_cast<int>(wanted.comp_vector)),
          setup.depth);
}

void CompletionQueue::poll(driver::Sink& sink, std::uint32_t budget) noexcept {
    std::array<ibv_wc, 32> batch;
    while (budget != 0) {
        const int asked = static_cast<int>(std::min<std::size_t>(budget, batch.size()));
        const int found = ibv_poll_cq(handle().get(), asked, batch.data());
        if (found < 0) [[unlikely]] {
            return host().fail_all(Status::device_fault, "libibverbs could not poll the CQ");
        }
        for (const ibv_wc& completion : std::span(batch.data(), found)) {
            if (auto* qp = find<QueuePair>(completion.qp_num)) [[likely]] {
                deliver(sink, *qp, completion);
            }
        }
        budget = found == asked ? budget - found : 0;
    }
}

bool CompletionQueue::arm(Wake wake) noexcept {
    consume_wakeups();
    const bool armed = ibv_req_notify_cq(handle().get(), wake == Wake::solicited && knows_solicited_ ? 1 : 0) == 0;
    common::order_store_then_load();
    return armed;
}

void CompletionQueue::resize(std::uint32_t depth) {
    common::ibverbs::check(ibv_resize_cq(handle().get(), static_cast<int>(depth)), "cannot resize a CQ");
}

} // namespace rdmadev::verbs
