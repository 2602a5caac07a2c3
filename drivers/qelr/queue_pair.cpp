// SPDX-License-Identifier: BSD-3-Clause
#include "qelr/queue_pair.hpp"

#include "rdmadev/base/log.hpp"

namespace rdmadev::qelr {

QueuePair::Rings::Rings(const driver::QueuePairSetup& setup)
    : send(SendQueue::make_ring(setup.send)),
      receive(setup.srq != nullptr ? std::nullopt : std::optional(ReceiveQueue::make_ring(setup.receive))) {}

QueuePair::QueuePair(Device& device, const driver::QueuePairSetup& setup)
    : common::uverbs::QueuePair(device, setup), rings_(std::make_shared<Rings>(setup)), id_(device.next_qp_id()),
      created_(create_rings(device, setup)), send_(setup.send, rings_->send, device.doorbells(), created_),
      window_(device.lease_window(setup.cq)) {
    if (setup.receive.depth != 0) {
        queue_for_runs_ = &receive_.emplace(setup.receive, *rings_->receive, device, created_);
    }
    initialise();
}

qedr_create_qp_uresp QueuePair::create_rings(const Device& device, const driver::QueuePairSetup& setup) {
    qedr_create_qp_ureq request{.qp_handle_lo = id_, .sq_addr = rings_->send.address(), .sq_len = rings_->send.bytes()};
    if (rings_->receive) {
        request.rq_addr = rings_->receive->address();
        request.rq_len = rings_->receive->bytes();
    }
    qedr_create_qp_uresp created{};
    create(setup, common::sizes_of(setup),
           {common::uverbs::request_part(request), common::uverbs::response_part(created), ring_bytes(), rings_});
    if (device.has_atomics() && created.atomic_supported == 0) {
        throw Error(ErrorCode::unsupported, "the kernel reports atomics for the device, but not for its QP",
                    "Open the device with driver=verbs.");
    }
    base::log(base::Level::debug, "%s: qelr QP %u has handle %u, icids %#x and %#x, and %s doorbell recovery",
              device.kernel().name.c_str(), number(), id_, created.sq_icid, created.rq_icid,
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
        const auto source = common::read_gid(device().kernel(), device().port_number(), route.sgid_index);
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
    queue_for_runs_ = nullptr;
    send_.use({});
    common::uverbs::QueuePair::halt();
    if (receive_) {
        receive_->catch_up();
    }
}

// On RoCE nothing is there to flush receives before RTR.
driver::Flush QueuePair::flushes() const noexcept {
    return reached_rtr_ || device().fabric() == Fabric::iwarp ? common::uverbs::QueuePair::flushes()
                                                              : driver::Flush::nothing;
}

std::size_t QueuePair::ring_bytes() const noexcept {
    return rings_->send.bytes() + (rings_->receive ? rings_->receive->bytes() : 0);
}

std::string QueuePair::dump() const {
    return send_.dump() + (receive_ ? receive_->dump() : "");
}

} // namespace rdmadev::qelr
