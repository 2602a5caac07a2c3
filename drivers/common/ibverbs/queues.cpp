// SPDX-License-Identifier: BSD-3-Clause
#include "common/ibverbs/queues.hpp"

#include "common/private_file.hpp"
#include "common/quirks.hpp"

#include <cstring>

namespace rdmadev::common::ibverbs {
namespace {

/// Providers do not tell what their rings pin. This is near enough to recognise the memlock limit.
std::size_t ring_estimate(std::size_t entries) noexcept {
    return base::round_up(entries * 128, base::page_size());
}

std::shared_ptr<ibv_srq> srq_of(const driver::QueuePairSetup& setup) noexcept {
    return setup.srq != nullptr ? static_cast<SharedReceiveQueue*>(setup.srq)->handle() : nullptr;
}

} // namespace

CompletionQueue::CompletionQueue(Device& device, const driver::CompletionQueueSetup& setup)
    : driver::CompletionQueue(setup),
      route_(device.events(), [this](ibv_event_type event) { report_cq_event(host(), event); }), vector_(setup.vector),
      channel_(own(ibv_create_comp_channel(device.context().get()), ibv_destroy_comp_channel,
                   "cannot create a CQ's channel", {device.context()})) {
    set_nonblocking(channel_->fd);
}

ibv_cq_init_attr_ex CompletionQueue::description(std::uint32_t entries) const noexcept {
    return {.cqe = entries,
            .cq_context = reinterpret_cast<void*>(route_.number()),
            .channel = channel_.get(),
            .comp_vector = vector_};
}

void CompletionQueue::adopt(ibv_cq* cq, std::uint32_t entries, const std::shared_ptr<ibv_pd>& parent) {
    handle_ = own(cq, ibv_destroy_cq, "cannot create a CQ", {channel_, parent}, ring_estimate(entries));
}

unsigned CompletionQueue::consume_wakeups() const noexcept {
    unsigned count = 0;
    ibv_cq* cq = nullptr;
    for (void* context = nullptr; ibv_get_cq_event(channel_.get(), &cq, &context) == 0; ++count) {
        ibv_ack_cq_events(cq, 1);
    }
    return count;
}

SharedReceiveQueue::SharedReceiveQueue(Device& device, const driver::SharedReceiveQueueSetup& setup,
                                       std::uint32_t slots, const std::shared_ptr<ibv_pd>& parent)
    : common::SharedReceiveQueue(device, setup.receive, slots) {
    const auto& domain = parent ? parent : static_cast<Domain&>(setup.domain).handle();
    const std::uint32_t size = srq_size_for(setup.receive.depth, device.kernel().driver_id);
    ibv_srq_init_attr description{.srq_context = reinterpret_cast<void*>(event_number()),
                                  .attr = {size, setup.receive.max_scatter}};
    handle_ = own(ibv_create_srq(domain.get(), &description), ibv_destroy_srq, "cannot create an SRQ", {domain},
                  ring_estimate(setup.receive.depth));
}

void SharedReceiveQueue::write_limit(std::uint32_t limit) {
    ibv_srq_attr attributes{.srq_limit = limit};
    check(ibv_modify_srq(handle_.get(), &attributes, IBV_SRQ_LIMIT), "cannot set an SRQ's limit");
    limit_ = limit;
}

std::uint32_t SharedReceiveQueue::read_limit() {
    ibv_srq_attr attributes{};
    const int result = ibv_query_srq(handle_.get(), &attributes);
    if (result == EOPNOTSUPP) { // as siw's provider says
        return limit_;
    }
    check(result, "cannot query an SRQ");
    return attributes.srq_limit;
}

ibv_qp_init_attr_ex QueuePair::description(const driver::QueuePairSetup& setup,
                                           const ibv_qp_cap& sizes) const noexcept {
    ibv_cq* const cq = static_cast<CompletionQueue&>(setup.cq).handle().get();
    return {.qp_context = reinterpret_cast<void*>(event_number()),
            .send_cq = cq,
            .recv_cq = cq,
            .srq = srq_of(setup).get(),
            .cap = sizes,
            .qp_type = type(),
            .comp_mask = IBV_QP_INIT_ATTR_PD,
            .pd = static_cast<Domain&>(setup.domain).handle().get()};
}

void QueuePair::adopt(ibv_qp* qp, const driver::QueuePairSetup& setup, const std::shared_ptr<ibv_pd>& parent) {
    handle_ = own(qp, ibv_destroy_qp, "cannot create a QP",
                  {parent ? parent : static_cast<Domain&>(setup.domain).handle(),
                   static_cast<CompletionQueue&>(setup.cq).handle(), srq_of(setup)},
                  ring_estimate(2 * setup.send.depth + setup.receive.depth));
    number_ = qp->qp_num;
}

void QueuePair::apply(const ibv_qp_attr& attributes, int mask) {
    ibv_qp_attr copy = attributes;
    if (const int error = ibv_modify_qp(handle(), &copy, mask); error != 0) {
        throw explain_apply(attributes, mask, std::abs(error));
    }
}

ibv_qp_attr QueuePair::read_attributes() {
    ibv_qp_attr attributes{};
    ibv_qp_init_attr unused{};
    check(ibv_query_qp(handle(), &attributes, queried, &unused), "cannot query a QP");
    return attributes;
}

void QueuePair::attach(const Endpoint& group, bool member) {
    ibv_gid gid{};
    std::memcpy(gid.raw, group.gid.data(), group.gid.size());
    check((member ? ibv_attach_mcast : ibv_detach_mcast)(handle(), &gid, group.lid),
          (member ? "cannot join " : "cannot leave ") + to_string(group.gid));
}

void QueuePair::destroy() noexcept {
    leave_groups();
    handle_.reset();
}

} // namespace rdmadev::common::ibverbs
