// SPDX-License-Identifier: BSD-3-Clause
#include "common/uverbs/queues.hpp"

#include <unistd.h>

#include <cstring>

namespace rdmadev::common::uverbs {
namespace {

template <class Request>
Request membership(std::uint32_t qp, const Endpoint& group) noexcept {
    Request request{.qp_handle = qp, .mlid = group.lid};
    std::memcpy(request.gid, group.gid.data(), group.gid.size());
    return request;
}

} // namespace

CompletionQueue::CompletionQueue(Device& device, const driver::CompletionQueueSetup& setup)
    : driver::CompletionQueue(setup), file_(device.file()),
      route_(device.events(), [this](ibv_event_type event) { report_cq_event(host(), event); }), vector_(setup.vector),
      channel_(static_cast<int>(file_.run("cannot create a CQ's channel", ib_uverbs_create_comp_channel{}).fd)) {
    set_nonblocking(channel_.get());
}

std::uint32_t CompletionQueue::create(std::uint32_t entries, const PrivateParts& parts) {
    const ib_uverbs_create_cq request{
        .user_handle = route_.number(), .cqe = entries, .comp_vector = vector_, .comp_channel = channel_.get()};
    const auto response = file_.run("cannot create a CQ", request, parts);
    handle_ = file_.own(response.cq_handle, ib_uverbs_destroy_cq{.cq_handle = response.cq_handle}, {parts.rings});
    return response.cqe;
}

void CompletionQueue::consume_wakeups() const noexcept {
    for (ib_uverbs_comp_event_desc event{}; read(channel_.get(), &event, sizeof event) > 0;) {
    }
}

SharedReceiveQueue::SharedReceiveQueue(Device& device, const driver::SharedReceiveQueueSetup& setup)
    : common::SharedReceiveQueue(device, setup.receive, 0), file_(device.file()),
      domain_(static_cast<Domain&>(setup.domain).handle()) {}

void SharedReceiveQueue::create(std::uint32_t depth, std::uint32_t max_scatter, const PrivateParts& parts) {
    const ib_uverbs_create_srq request{
        .user_handle = event_number(), .pd_handle = *domain_, .max_wr = depth, .max_sge = max_scatter};
    const auto response = file_.run("cannot create an SRQ", request, parts);
    handle_ = file_.own(response.srq_handle, ib_uverbs_destroy_srq{.srq_handle = response.srq_handle},
                        {domain_, parts.rings});
}

void SharedReceiveQueue::write_limit(std::uint32_t limit) {
    file_.run("cannot set an SRQ's limit",
              ib_uverbs_modify_srq{.srq_handle = *handle_, .attr_mask = IBV_SRQ_LIMIT, .srq_limit = limit});
}

std::uint32_t SharedReceiveQueue::read_limit() {
    return file_.run("cannot query an SRQ", ib_uverbs_query_srq{.srq_handle = *handle_}).srq_limit;
}

void QueuePair::create(const driver::QueuePairSetup& setup, const ibv_qp_cap& sizes, const PrivateParts& parts) {
    const Handle& domain = static_cast<Domain&>(setup.domain).handle();
    const Handle& cq = static_cast<CompletionQueue&>(setup.cq).handle();
    const Handle shared = setup.srq != nullptr ? static_cast<SharedReceiveQueue*>(setup.srq)->handle() : nullptr;
    const auto response = file_.run("cannot create a QP",
                                    ib_uverbs_create_qp{.user_handle = event_number(),
                                                        .pd_handle = *domain,
                                                        .send_cq_handle = *cq,
                                                        .recv_cq_handle = *cq,
                                                        .srq_handle = shared ? *shared : 0,
                                                        .max_send_wr = sizes.max_send_wr,
                                                        .max_recv_wr = sizes.max_recv_wr,
                                                        .max_send_sge = sizes.max_send_sge,
                                                        .max_recv_sge = sizes.max_recv_sge,
                                                        .max_inline_data = sizes.max_inline_data,
                                                        .qp_type = static_cast<std::uint8_t>(type()),
                                                        .is_srq = shared != nullptr},
                                    parts);
    handle_ = file_.own(response.qp_handle, ib_uverbs_destroy_qp{.qp_handle = response.qp_handle},
                        {domain, cq, shared, parts.rings});
    number_ = response.qpn;
}

void QueuePair::apply(const ibv_qp_attr& attributes, int mask) {
    const ibv_ah_attr& route = attributes.ah_attr;
    ib_uverbs_modify_qp request{.dest = {.flow_label = route.grh.flow_label,
                                         .dlid = route.dlid,
                                         .sgid_index = route.grh.sgid_index,
                                         .hop_limit = route.grh.hop_limit,
                                         .traffic_class = route.grh.traffic_class,
                                         .sl = route.sl,
                                         .src_path_bits = route.src_path_bits,
                                         .static_rate = route.static_rate,
                                         .is_global = route.is_global,
                                         .port_num = route.port_num},
                                .qp_handle = handle(),
                                .attr_mask = static_cast<std::uint32_t>(mask),
                                .qkey = attributes.qkey,
                                .rq_psn = attributes.rq_psn,
                                .sq_psn = attributes.sq_psn,
                                .dest_qp_num = attributes.dest_qp_num,
                                .qp_access_flags = attributes.qp_access_flags,
                                .pkey_index = attributes.pkey_index,
                                .qp_state = static_cast<std::uint8_t>(attributes.qp_state),
                                .path_mtu = static_cast<std::uint8_t>(attributes.path_mtu),
                                .max_rd_atomic = attributes.max_rd_atomic,
                                .max_dest_rd_atomic = attributes.max_dest_rd_atomic,
                                .min_rnr_timer = attributes.min_rnr_timer,
                                .port_num = attributes.port_num,
                                .timeout = attributes.timeout,
                                .retry_cnt = attributes.retry_cnt,
                                .rnr_retry = attributes.rnr_retry};
    std::memcpy(request.dest.dgid, route.grh.dgid.raw, sizeof route.grh.dgid.raw);
    NoResponse nothing;
    if (const int error = file_.attempt(request, nothing); error != 0) {
        throw explain_apply(attributes, mask, error);
    }
}

ibv_qp_attr QueuePair::read_attributes() {
    const auto qp = file_.run("cannot query a QP", ib_uverbs_query_qp{.qp_handle = handle(), .attr_mask = queried});
    return {.path_mtu = static_cast<ibv_mtu>(qp.path_mtu & 7), .qkey = qp.qkey, .min_rnr_timer = qp.min_rnr_timer};
}

void QueuePair::attach(const Endpoint& group, bool member) {
    if (member) {
        file_.run("cannot join " + to_string(group.gid), membership<ib_uverbs_attach_mcast>(handle(), group));
    } else {
        file_.run("cannot leave " + to_string(group.gid), membership<ib_uverbs_detach_mcast>(handle(), group));
    }
}

void QueuePair::destroy() noexcept {
    leave_groups();
    handle_.reset();
}

} // namespace rdmadev::common::uverbs
