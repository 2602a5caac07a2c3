// SPDX-License-Identifier: BSD-3-Clause
#include "verbs/queue_pair.hpp"

#include "verbs/ip_group.hpp"

#include <fmt/format.h>

namespace rdmadev::verbs {

QueuePair::QueuePair(common::ibverbs::Device& device, const driver::QueuePairSetup& setup)
    : common::ibverbs::QueuePair(device, setup), send_(setup.send, create(setup), device.is_siw()) {
    if (setup.receive.depth != 0) {
        receive_.emplace(setup.receive, handle(), device.is_siw());
    }
    initialise();
}

ibv_qp* QueuePair::create(const driver::QueuePairSetup& setup) {
    ibv_qp_cap sizes = common::sizes_of(setup);
    if (setup.srq == nullptr && setup.receive.depth == 0) { // not every provider can do without a receive queue
        sizes.max_recv_wr = sizes.max_recv_sge = 1;
    }
    ibv_qp_init_attr_ex wanted = description(setup, sizes);
    adopt(ibv_create_qp_ex(wanted.pd->context, &wanted), setup);
    return handle();
}

// rxe receives through the IP stack, which drops a group's packets unless the host is a member; and attaching a QP does
// not make it one (rxe_mcast_add in Linux's rxe_mcast.c).
void QueuePair::attach(const Endpoint& group, bool member) {
    base::Descriptor membership;
    if (member && device().kernel().driver_id == RDMA_DRIVER_RXE) {
        membership = join_ip_group(group.gid, device().kernel().interface(device().port_number()));
    }
    common::ibverbs::QueuePair::attach(group, member);
    if (membership) {
        ip_groups_.insert_or_assign(group.gid, std::move(membership));
    } else {
        ip_groups_.erase(group.gid);
    }
}

std::size_t QueuePair::ring_bytes() const noexcept {
    return send_.ring_bytes() + (receive_ ? receive_->ring_bytes() : 0);
}

std::string QueuePair::dump() const {
    return fmt::format("not yet given to libibverbs: {} sends, {} receives\n", send_.waiting(),
                       receive_ ? receive_->waiting() : 0);
}

// qedr's provider leaves a destroyed QP's CQEs in the CQ, and each points to its freed memory (qelr_destroy_qp in
// rdma-core's providers/qedr/qelr_verbs.c). RESET silences it too, and the destructor comes after the last CQE.
void QueuePair::destroy() noexcept {
    if (device().kernel().driver_id == RDMA_DRIVER_QEDR) {
        ibv_qp_attr reset{.qp_state = IBV_QPS_RESET};
        if (ibv_modify_qp(handle(), &reset, IBV_QP_STATE) == 0) {
            return;
        }
    }
    common::ibverbs::QueuePair::destroy();
}

} // namespace rdmadev::verbs
