// SPDX-License-Identifier: BSD-3-Clause
#include "qelr/queue_pair.hpp"

#include "rdmadev/base/log.hpp"

namespace rdmadev::qelr {

QueuePair::QueuePair(Device& device, const driver::QueuePairSetup& setup)
    : QueuePairMemory{SendQueue::make_ring(setup.send),
                      setup.srq != nullptr ? std::nullopt : std::optional(ReceiveQueue::make_ring(setup.receive))},
      common::uverbs::QueuePair(device, setup), nic_(device), id_(device.next_qp_id()), created_(create_rings(setup)),
      send_(setup.send, send_ring, device.doorbells(), created_), window_(device.lease_window(setup.cq)),
      takes_runs_(setup.receive.depth != 0) {
    if (setup.receive.depth != 0) {
        receive_.emplace(setup.receive, *receive_ring, device, created_);
    }
    initialise();
}

qedr_create_qp_uresp QueuePair::create_rings(const driver::QueuePairSetup& setup) {
    qedr_create_qp_ureq request{.qp_handle_lo = id_, .sq_addr = send_ring.address(), .sq_len = send_ring.bytes()};
    if (receive_ring) {
        request.rq_addr = receive_ring->address();
        request.rq_len = receive_ring->bytes();
    }
    qedr_create_qp_uresp created{};
    create(setup, common::sizes_of(setup),
           {common::uverbs::request_part(request), common::uverbs::response_part(created), ring_bytes()});
    if (nic_.has_atomics() && created.atomic_supported == 0) {
        throw Error(ErrorCode::unsupported, "the kernel reports atomics for the device, but not for its QP",
                    "Open the device with driver=verbs.");
    }
    base::log(base::Level::debug, "%s: qelr QP %u has handle %u, icids %#x and %#x, and %s doorbell recovery",
              nic_.kernel().name.c_str(), number(), id_, created.sq_icid, created.rq_icid,
              created.sq_db_rec_addr != 0 ? "has" : "lacks");
    return created;
}

void QueuePair::apply(const ibv_qp_attr& attributes, int mask) {
    common::uverbs::QueuePair::apply(attributes, mask);
    if ((mask & IBV_QP_STATE) == 0 || attributes.qp_state != IBV_QPS_RTR) {
        return;
    }
    reached_rtr_ = true;
    if (receive_) {
        receive_->open();
    }
    if (window_) {
        const ibv_global_route& route = attributes.ah_attr.grh;
        const auto source = common::read_gid(nic_.kernel(), nic_.port_number(), route.sgid_index);
        loops_back_ = !source || std::equal(source->gid.begin(), source->gid.end(), std::begin(route.dgid.raw));
    }
}

void QueuePair::start() noexcept {
    if (receive_) {
        receive_->catch_up();
    }
    if (window_) {
        DirectPackets packets = window_->packets;
        packets.enhanced = packets.enhanced && !loops_back_; // qelr_modify_qp in rdma-core
        send_.use(packets);
    }
}

void QueuePair::halt() noexcept {
    takes_runs_ = false;
    send_.use({});
    common::uverbs::QueuePair::halt();
    if (receive_) {
        receive_->catch_up();
    }
}

// On RoCE nothing is there to flush receives before RTR.
driver::Flush QueuePair::flushes() const noexcept {
    return reached_rtr_ || nic_.fabric() == Fabric::iwarp ? common::uverbs::QueuePair::flushes()
                                                          : driver::Flush::nothing;
}

std::size_t QueuePair::ring_bytes() const noexcept {
    return send_ring.bytes() + (receive_ring ? receive_ring->bytes() : 0);
}

std::string QueuePair::dump() const {
    return send_.dump() + (receive_ ? receive_->dump() : "");
}

} // namespace rdmadev::qelr
