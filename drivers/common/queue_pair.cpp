// SPDX-License-Identifier: BSD-3-Clause
#include "common/queue_pair.hpp"

#include "common/codes.hpp"
#include "common/errors.hpp"
#include "common/quirks.hpp"
#include "rdmadev/base/errors.hpp"
#include "rdmadev/base/log.hpp"

#include <fmt/format.h>
#include <sys/random.h>

#include <algorithm>

namespace rdmadev::common {
namespace {

constexpr std::uint32_t psn_mask = 0xffffff;

/// Random, so that packets of an earlier connection with this number are not taken for ours.
std::uint32_t random_psn() {
    std::uint32_t psn = 0;
    base::check_call(getrandom(&psn, sizeof psn, 0), "cannot draw a packet sequence number");
    return psn & psn_mask;
}

ibv_mtu mtu_of(std::uint32_t bytes) {
    for (const ibv_mtu mtu : {IBV_MTU_256, IBV_MTU_512, IBV_MTU_1024, IBV_MTU_2048, IBV_MTU_4096}) {
        if (mtu_bytes(mtu) == bytes) {
            return mtu;
        }
    }
    throw Error(ErrorCode::invalid_argument,
                fmt::format("the peer's mtu is {}, not a power of two from 256 to 4096", bytes),
                "Pass on the peer's QueuePair::endpoint unchanged.");
}

} // namespace

QueuePair::QueuePair(Device& device, const driver::QueuePairSetup& setup)
    : driver::QueuePair(setup), device_(device),
      route_(device.events(), [this](ibv_event_type event) { report_qp_event(host(), event); }), qkey_(setup.qkey),
      first_psn_(random_psn()) {}

ibv_qp_type QueuePair::type() const noexcept {
    return transport() == Transport::rc ? IBV_QPT_RC : transport() == Transport::uc ? IBV_QPT_UC : IBV_QPT_UD;
}

void QueuePair::initialise() {
    ibv_qp_attr attributes{.qp_state = IBV_QPS_INIT, .port_num = device_.port_number()};
    const int mask = IBV_QP_STATE | IBV_QP_PORT | (device_.fabric() == Fabric::iwarp ? 0 : IBV_QP_PKEY_INDEX);
    if (transport() == Transport::ud) {
        attributes.qkey = qkey_;
        apply(attributes, mask | IBV_QP_QKEY);
        apply({.qp_state = IBV_QPS_RTR}, IBV_QP_STATE);
        apply({.qp_state = IBV_QPS_RTS, .sq_psn = first_psn_}, IBV_QP_STATE | IBV_QP_SQ_PSN);
        ready_ = true;
        return;
    }
    // The QP allows all that its transport has, and each region decides for itself.
    attributes.qp_access_flags = IBV_ACCESS_REMOTE_WRITE;
    if (transport() == Transport::rc) {
        attributes.qp_access_flags |= IBV_ACCESS_REMOTE_READ;
        attributes.qp_access_flags |= device_.attributes().atomic_cap != IBV_ATOMIC_NONE ? IBV_ACCESS_REMOTE_ATOMIC : 0;
    }
    apply(attributes, mask | IBV_QP_ACCESS_FLAGS);
}

Endpoint QueuePair::endpoint() {
    const ibv_port_attr port = device_.active_port();
    advertised_gid_ = device_.source_gid(advertised_gid_).gid;
    return {.gid = *advertised_gid_,
            .qp_number = number(),
            .first_psn = first_psn_,
            .lid = port.lid,
            .mtu = static_cast<std::uint16_t>(mtu_bytes(port.active_mtu)),
            .read_depth = device_.max_read_depth()};
}

driver::Agreement QueuePair::connect(const Endpoint& peer, const PathOptions& path) {
    const Endpoint own = endpoint();
    const std::uint32_t reads = std::min({path.read_depth, own.read_depth, peer.read_depth});
    return make_ready({.route = device_.route_to(peer, path, own.gid),
                       .mtu = std::min(mtu_of(own.mtu), mtu_of(peer.mtu)),
                       .qp_number = peer.qp_number,
                       .receive_psn = peer.first_psn & psn_mask,
                       .send_psn = first_psn_,
                       .reads_in = static_cast<std::uint8_t>(own.read_depth), // what the endpoint promised
                       .reads_out = static_cast<std::uint8_t>(reads)},
                      path);
}

driver::Agreement QueuePair::make_ready(const Peer& peer, const PathOptions& path) {
    const bool reliable = transport() == Transport::rc;
    const std::uint8_t rnr_code = rnr_code_of(path.rnr_delay);
    apply({.qp_state = IBV_QPS_RTR,
           .path_mtu = peer.mtu,
           .rq_psn = peer.receive_psn,
           .dest_qp_num = peer.qp_number,
           .ah_attr = peer.route,
           .pkey_index = peer.pkey_index,
           .max_dest_rd_atomic = peer.reads_in,
           .min_rnr_timer = rnr_code},
          IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
              (peer.pkey_index != 0 ? IBV_QP_PKEY_INDEX : 0) |
              (reliable ? IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER : 0));
    apply({.qp_state = IBV_QPS_RTS,
           .sq_psn = peer.send_psn,
           .max_rd_atomic = peer.reads_out,
           .timeout = ack_timeout_code_of(path.ack_timeout),
           .retry_cnt = path.retries,
           .rnr_retry = path.rnr_retries},
          IBV_QP_STATE | IBV_QP_SQ_PSN |
              (reliable ? IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC : 0));
    ready_ = true;
    return {.mtu = mtu_bytes(peer.mtu),
            .read_depth = reliable ? peer.reads_out : 0U,
            .rnr_delay = reliable ? rnr_delay_of(rnr_code) : std::chrono::microseconds(0),
            .peer = fmt::format("QP {} at {}", peer.qp_number, to_string(peer.route)),
            .path = fmt::format("{}, with MTU {} and traffic class {}", device_.describe_ends(peer.route),
                                mtu_bytes(peer.mtu), peer.route.grh.traffic_class)};
}

void QueuePair::modify(const QueuePairChanges& changes) {
    ibv_qp_attr attributes{.qp_state = IBV_QPS_RTS};
    int mask = IBV_QP_STATE;
    if (changes.rnr_delay) {
        attributes.min_rnr_timer = rnr_code_of(*changes.rnr_delay);
        mask |= IBV_QP_MIN_RNR_TIMER;
    }
    if (changes.qkey) {
        attributes.qkey = *changes.qkey;
        mask |= IBV_QP_QKEY;
    }
    apply(attributes, mask);
}

void QueuePair::query(QueuePairInfo& info) {
    if (!ready_) {
        return;
    }
    const ibv_qp_attr attributes = read_attributes();
    if (transport() == Transport::ud) {
        info.qkey = attributes.qkey;
        return;
    }
    info.mtu = mtu_bytes(attributes.path_mtu);
    if (transport() == Transport::rc) {
        info.rnr_delay = rnr_delay_of(attributes.min_rnr_timer);
    }
}

void QueuePair::set_multicast(const Endpoint& group, bool member) {
    groups_.reserve(groups_.size() + 1); // a group that we have no record of would keep the QP from being destroyed
    attach(group, member);
    std::erase_if(groups_, [&](const Endpoint& joined) { return joined.gid == group.gid; });
    if (member) {
        groups_.push_back(group);
    }
}

void QueuePair::leave_groups() noexcept {
    for (; !groups_.empty(); groups_.pop_back()) {
        try {
            attach(groups_.back(), false);
        } catch (const std::exception& error) {
            base::log(base::Level::debug, "%s", error.what());
        }
    }
}

void QueuePair::stop() noexcept {
    ready_ = false;
    try {
        apply({.qp_state = IBV_QPS_ERR}, IBV_QP_STATE);
    } catch (const std::exception& error) {
        base::log(base::Level::debug, "%s", error.what()); // a removed device refuses, and has stopped
    }
}

driver::Flush QueuePair::flushes() const noexcept {
    if (device_.is_siw()) { // what it flushes at all, it has flushed when `stop` returns
        return driver::Flush::nothing;
    }
    return raises_last_wqe(device_.kernel().driver_id) ? driver::Flush::requests_and_last_receive
                                                       : driver::Flush::requests;
}

Error QueuePair::explain_apply(const ibv_qp_attr& attributes, int mask, int number) const {
    const std::string& name = device_.kernel().name;
    if ((mask & IBV_QP_AV) != 0 && (number == ETIMEDOUT || number == ENETUNREACH || number == EHOSTUNREACH)) {
        return {ErrorCode::connection_failed,
                fmt::format("{} finds no way {}", name, device_.describe_ends(attributes.ah_attr)),
                "Ping the peer through that interface, or choose another address with gid_index."};
    }
    constexpr std::array states{"RESET", "INIT", "RTR", "RTS", "SQD", "SQE", "ERR", "another state"};
    return explain_command(fmt::format("{} cannot take a QP to {}", name, states.at(attributes.qp_state)), number);
}

} // namespace rdmadev::common
