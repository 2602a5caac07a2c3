// SPDX-License-Identifier: BSD-3-Clause
#include "mlx5/devx/queue_pair.hpp"

#include "mlx5/devx/queues.hpp"
#include "mlx5/verbs_route.hpp"

#include <fmt/format.h>

namespace rdmadev::mlx5::devx {
namespace {

/// An RQ is never smaller than a block, since the send ring follows it directly.
RingLayout receive_shape(const driver::ReceiveQueueSetup& setup) noexcept {
    const std::uint32_t stride = ReceiveRing::stride_for(setup, ReceiveRing::cyclic);
    return {.count = setup.depth == 0 ? 0 : std::max(std::bit_ceil(setup.depth), block_size / stride),
            .stride = stride};
}

void set_global_route(Command& command, const ibv_global_route& route) {
    command.set_bytes(ads::rgid_rip, route.dgid.raw)
        .set(ads::src_addr_index, route.sgid_index)
        .set(ads::hop_limit, route.hop_limit)
        .set(ads::tclass, route.traffic_class)
        .set(ads::flow_label, route.flow_label);
}

void set_infiniband_path(Command& command, const ibv_ah_attr& route) {
    command.set(ads::rlid, route.dlid).set(ads::mlid, route.src_path_bits).set(ads::sl, route.sl);
    if (route.is_global != 0) {
        set_global_route(command.set(ads::grh, 1), route.grh);
    }
}

/// Switches spread flows over their links by this port, so without a flow label each pair of QPs gets its own.
std::uint16_t udp_port_of(std::uint32_t flow_label, std::uint64_t local_qp, std::uint64_t remote_qp) noexcept {
    const auto mixed = static_cast<std::uint32_t>(local_qp * remote_qp * 0x9e3779b97f4a7c15 >> 44);
    return ibv_flow_label_to_udp_sport(flow_label != 0 ? flow_label : mixed);
}

std::string mac_text(std::span<const std::uint8_t, 6> mac) {
    return fmt::format("{:02x}:{:02x}:{:02x}:{:02x}:{:02x}:{:02x}", mac[0], mac[1], mac[2], mac[3], mac[4], mac[5]);
}

} // namespace

QueuePair::QueuePair(Device& device, const driver::QueuePairSetup& setup)
    : common::QueuePair(device, setup), device_(device), context_(device.firmware_context()),
      uar_(uar_of(dynamic_cast<Registers&>(setup.cq), context_)),
      layout_{.send = {.ring = {.count = device.send_blocks(setup), .stride = block_size}},
              .receive = receive_shape(setup.receive),
              .use_avx2 = device.options().avx2},
      memory_(context_, layout_.receive.bytes() + layout_.send.ring.bytes(), setup.send.numa_node) {
    layout_.receive.entries = memory_.entries();
    layout_.receive.record = &memory_.records()[MLX5_RCV_DBR];
    layout_.send.ring.entries = memory_.entries() + layout_.receive.bytes();
    layout_.send.ring.record = &memory_.records()[MLX5_SND_DBR];
    const bool exclusive = dynamic_cast<Registers&>(setup.cq).uar_is_exclusive;
    layout_.send.doorbell = device.doorbell_at(uar_->reg_addr, exclusive ? context_.abilities().blueflame_size : 0);
    create(setup);
    layout_.send.qp_number = number();
    context_.subscribe(object_, {Event::qp_fatal, Event::invalid_request, Event::access_error, Event::last_wqe_reached},
                       event_number());
}

void QueuePair::create(const driver::QueuePairSetup& setup) {
    const auto& cq = dynamic_cast<CompletionRing&>(setup.cq);
    const std::uint32_t pd_number = dynamic_cast<DomainNumber&>(setup.domain).pd_number;
    Command command = memory_.command(create_qp, qpc::memory);
    command.set(qpc::st, transport() == Transport::rc ? qpc::rc : qpc::uc)
        .set(qpc::pm_state, qpc::migrated)
        .set(qpc::pd, pd_number)
        .set(qpc::uar_page, uar_->page_id)
        .set(qpc::cqn_snd, cq.cq_number())
        .set(qpc::cqn_rcv, cq.cq_number())
        .set(qpc::log_sq_size, log2_of(layout_.send.ring.count))
        .set(qpc::ts_format, context_.abilities().real_time)
        .set(qpc::user_index, number_mask); // none: a CQE's last word has the QP's number
    if (setup.srq != nullptr) {
        command.set(qpc::rq_type, qpc::shared_rq)
            .set(qpc::srqn_rmpn_xrqn, dynamic_cast<SharedRing&>(*setup.srq).number);
    } else if (layout_.receive.count != 0) {
        command.set(qpc::log_rq_size, log2_of(layout_.receive.count))
            .set(qpc::log_rq_stride, log2_of(layout_.receive.stride / segment_size));
    } else {
        command.set(qpc::rq_type, qpc::no_rq);
    }
    if (device_.options().scatter_to_cqe && context_.abilities().scatter_to_cqe) {
        command.set(qpc::cs_res, cq.cqe_size() / sizeof(mlx5_cqe64)); // 1 for 32 bytes, 2 for 64
    }
    object_ = command.create(context_.get());
    description_ = fmt::format("mlx5 QP {:#x} by DEVX: PD {:#x}, CQ {:#x}, umem {:#x}, UAR page {:#x} at {}\n",
                               number(), pd_number, cq.cq_number(), memory_.umem_id(), uar_->page_id, uar_->base_addr);
}

void QueuePair::apply(const ibv_qp_attr& attributes, int mask) {
    if (attributes.qp_state == IBV_QPS_INIT) {
        enter_init(attributes);
    } else if (attributes.qp_state == IBV_QPS_RTR) {
        enter_ready_to_receive(attributes, mask);
    } else if (attributes.qp_state == IBV_QPS_ERR) {
        Command(to_error_qp).modify(object_);
    } else if ((mask & IBV_QP_SQ_PSN) != 0) {
        enter_ready_to_send(attributes);
    } else if ((mask & IBV_QP_MIN_RNR_TIMER) != 0) {
        Command(rts2rts_qp)
            .set(qpc::opt_param_mask, qpc::with_min_rnr_nak)
            .set(qpc::min_rnr_nak, attributes.min_rnr_timer)
            .modify(object_);
    }
}

void QueuePair::enter_init(const ibv_qp_attr& attributes) {
    Command(rst2init_qp)
        .set(qpc::pm_state, qpc::migrated)
        .set(ads::vhca_port_num, attributes.port_num)
        .set(ads::pkey_index, attributes.pkey_index)
        .set(qpc::rre, (attributes.qp_access_flags & IBV_ACCESS_REMOTE_READ) != 0)
        .set(qpc::rwe, (attributes.qp_access_flags & IBV_ACCESS_REMOTE_WRITE) != 0)
        .modify(object_);
    serves_atomics_ = (attributes.qp_access_flags & IBV_ACCESS_REMOTE_ATOMIC) != 0;
}

void QueuePair::enter_ready_to_receive(const ibv_qp_attr& attributes, int mask) {
    Command command(init2rtr_qp);
    command.set(qpc::mtu, attributes.path_mtu)
        .set(qpc::log_msg_max, context_.abilities().log_max_message)
        .set(qpc::remote_qpn, attributes.dest_qp_num)
        .set(qpc::next_rcv_psn, attributes.rq_psn)
        .set(ads::vhca_port_num, device_.port_number());
    if (transport() == Transport::rc) {
        // Rounded up, as the peer may count on all that it was promised.
        command.set(qpc::log_rra_max, log2_of(std::bit_ceil<std::size_t>(attributes.max_dest_rd_atomic)))
            .set(qpc::min_rnr_nak, attributes.min_rnr_timer);
    }
    if (serves_atomics_) {
        command.set(qpc::opt_param_mask, qpc::with_rae).set(qpc::rae, 1).set(qpc::atomic_mode, qpc::standard_atomics);
    }
    if ((mask & IBV_QP_PKEY_INDEX) != 0) {
        command.set(qpc::opt_param_mask, qpc::with_pkey_index).set(ads::pkey_index, attributes.pkey_index);
    }
    if (device_.fabric() == Fabric::roce) {
        set_roce_path(command, attributes);
    } else {
        set_infiniband_path(command, attributes.ah_attr);
    }
    command.modify(object_);
}

void QueuePair::set_roce_path(Command& command, const ibv_qp_attr& attributes) {
    const ibv_ah_attr& route = attributes.ah_attr;
    const RoceAddress source = context_.roce_address(route.grh.sgid_index);
    const mlx5_wqe_av resolved = verbs_route::vector_of(*device_.spare_domain().create_handle(route));
    set_global_route(command.set_bytes(ads::rmac, resolved.rmac).set(ads::eth_prio, route.sl % 8), route.grh);
    if (source.version_2) {
        command.set(ads::dscp, route.grh.traffic_class / 4)
            .set(ads::udp_sport, udp_port_of(route.grh.flow_label, number(), attributes.dest_qp_num));
    }
    source_ = fmt::format("  RoCE v{} from GID {} and MAC {} to MAC {}\n", source.version_2 ? 2 : 1,
                          common::to_string(source.gid), mac_text(source.mac), mac_text(resolved.rmac));
    has_source_.store(true, std::memory_order_release);
}

void QueuePair::enter_ready_to_send(const ibv_qp_attr& attributes) {
    Command command(rtr2rts_qp);
    command.set(qpc::next_send_psn, attributes.sq_psn);
    if (transport() == Transport::rc) {
        // Rounded down, as the peer may serve no more.
        command.set(qpc::log_sra_max, log2_of(std::bit_floor(attributes.max_rd_atomic | 1U)))
            .set(qpc::retry_count, attributes.retry_cnt)
            .set(qpc::rnr_retry, attributes.rnr_retry)
            .set(ads::ack_timeout, attributes.timeout)
            .set(qpc::log_ack_req_freq, qpc::usual_ack_frequency);
    }
    command.modify(object_);
}

ibv_qp_attr QueuePair::read_attributes() {
    Command command(query_qp);
    command.query(object_);
    return {.path_mtu = static_cast<ibv_mtu>(command.get(qpc::mtu)),
            .min_rnr_timer = static_cast<std::uint8_t>(command.get(qpc::min_rnr_nak))};
}

std::string QueuePair::describe() const {
    return description_ + (has_source_.load(std::memory_order_acquire) ? source_ : "");
}

} // namespace rdmadev::mlx5::devx
