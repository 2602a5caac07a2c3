// SPDX-License-Identifier: BSD-3-Clause
#include "kernel/connection.hpp"

#include "engine/queue_pair.hpp"
#include "engine/run.hpp"
#include "kernel/addresses.hpp"
#include "kernel/nodes.hpp"

namespace sim {
namespace {

using Kind = CmMessage::Kind;

constexpr uint32_t datagram_qkey = 0x01234567;
constexpr int32_t no_such_service = 8, consumer_reject = 28; // InfiniBand reject reasons

bool iwarp() {
    return device().link == Link::iwarp;
}

// Where iWARP drivers differ, siw's ways are those of Linux drivers/infiniband/sw/siw/siw_cm.c.
bool is_siw() {
    return device().driver_id == RDMA_DRIVER_SIW;
}

// An Omni-Path fabric's paths take 10 KiB, a code above that of any MTU which its ports report.
uint8_t path_mtu() {
    return run().has_profile("large-mtu") ? 7 : device().port.active_mtu;
}

// InfiniBand messages have a fixed size, so the receiver gets the private data padded to these lengths.
uint8_t private_data_room(Kind kind, bool datagram) {
    if (iwarp())
        return is_siw() ? UINT8_MAX - 4 : UINT8_MAX; // siw counts MPA's own four bytes in the same byte
    if (datagram)
        return kind == Kind::request ? 180 : 136;
    return kind == Kind::request ? 56 : kind == Kind::reply ? 196 : 148;
}

void require_room(Kind kind, bool datagram, size_t length) {
    require(length <= private_data_room(kind, datagram), EINVAL, "the private data is too long for this message");
}

void send_message(Node to, const CmMessage& message) {
    engine().wire.send(to, {.kind = Packet::Kind::connection}, bytes_of(message));
}

} // namespace

CmId::CmId(CmChannel& owner, uint64_t user_id, uint16_t port_space, uint8_t qp_type)
    : handle(++connection_manager().last_handle), channel(&owner), user_id_(user_id), port_space_(port_space),
      qp_type_(qp_type), own_psn_(random_number() & mask24), mtu_(path_mtu()) {}

CmId::~CmId() {
    detach_qp();
    if (state_ >= State::connecting && state_ <= State::accepted)
        send(Kind::reject, {}, consumer_reject);
    else if (state_ == State::connected)
        send(Kind::disconnect);
    else if (state_ == State::disconnected_by_peer)
        send(Kind::disconnected);
    if (owns_port_)
        engine().directory.release_port(uses_datagram_ports(), be16toh(source_.sin6_port));
}

void CmId::bind(const sockaddr_in6& address) {
    require(state_ == State::idle, EINVAL, "the id is bound already");
    require_internet(address);
    require(is_wildcard(address) || is_loopback(address), EADDRNOTAVAIL, "the device has only loopback addresses");
    require(is_wildcard(address) || !run().removed(), ENODEV, "the device was removed");
    const uint16_t port = engine().directory.claim_port(uses_datagram_ports(), be16toh(address.sin6_port));
    source_ = address;
    source_.sin6_port = htobe16(port);
    owns_port_ = true;
    has_device_ = !is_wildcard(address);
    state_ = State::bound;
}

void CmId::resolve_address(const sockaddr_in6& source, const sockaddr_in6& destination) {
    require_internet(destination);
    if (state_ == State::idle)
        bind(source.sin6_family != 0 ? source : sockaddr_in6{.sin6_family = destination.sin6_family});
    require(state_ == State::bound && source_.sin6_family == destination.sin6_family, EINVAL,
            "the id cannot resolve that address now");
    if (run().removed() || !(is_loopback(destination) || is_wildcard(destination) || is_group(destination)))
        return report(event(CmEvent::address_error, -ENODEV));
    destination_ = is_wildcard(destination) ? loopback_like(destination) : destination;
    if (is_wildcard(source_))
        source_ = loopback_like(source_);
    has_device_ = true;
    state_ = State::address_resolved;
    report(event(CmEvent::address_resolved));
}

void CmId::resolve_route() {
    require(state_ == State::address_resolved, EINVAL, "resolve the address first");
    state_ = State::route_resolved;
    report(event(CmEvent::route_resolved));
}

void CmId::listen() {
    if (state_ == State::idle)
        bind({.sin6_family = AF_INET});
    require(state_ == State::bound || state_ == State::listening, EINVAL, "the id cannot listen now");
    state_ = State::listening;
    ++run().listens;
}

void CmId::connect(const rdma_ucm_conn_param& parameters) {
    require(state_ == State::route_resolved && parameters.valid != 0, EINVAL, "resolve the route first");
    require_room(Kind::request, datagram(), parameters.private_data_len);
    require(!iwarp() || engine().find_qp(parameters.qp_num) != nullptr, EINVAL, "the process has no such QP");
    peer_ = engine().directory.find_port(uses_datagram_ports(), be16toh(destination_.sin6_port));
    require(peer_ != 0 || !is_siw(), ECONNREFUSED, "nothing listens on that port"); // TCP connects inside the call
    own_ = parameters;
    state_ = State::connecting;
    if (peer_ == 0)
        peer_left({.kind = Kind::reject, .status = no_such_service});
    else
        send(Kind::request, parameters);
}

void CmId::accept(uint64_t user_id, const rdma_ucm_conn_param& parameters) {
    if (state_ == State::replied) { // the active side's last word
        state_ = State::connected;
        return send(Kind::ready);
    }
    require(state_ == State::requested && parameters.valid != 0, EINVAL, "the id has no request to accept");
    require_room(Kind::reply, datagram(), parameters.private_data_len);
    if (iwarp() && run().has_profile("mpa-timeout"))
        return time_out(user_id);
    own_ = parameters;
    if (is_siw()) { // it serves as many READs as it is asked to
        own_.initiator_depth = std::min(own_.initiator_depth, peers_.responder_resources);
        own_.responder_resources = std::max(own_.responder_resources, peers_.initiator_depth);
    }
    if (iwarp())
        attach_qp();
    user_id_ = user_id;
    send(Kind::reply, own_);
    state_ = datagram() ? State::closed : State::accepted;
    if (iwarp())
        establish();
}

// qed tells both ends EBUSY, and qedr_iw_passive_complete passes that on in the event of a success.
void CmId::time_out(uint64_t user_id) {
    user_id_ = user_id;
    state_ = State::closed;
    send(Kind::reject, {}, -EBUSY);
    report(event(CmEvent::established, -EBUSY));
    report(event(CmEvent::disconnected, -EBUSY));
}

void CmId::reject(Bytes private_data) {
    require(state_ == State::requested || state_ == State::replied, EINVAL, "the id has nothing to reject");
    require_room(Kind::reject, datagram(), private_data.size());
    rdma_ucm_conn_param parameters{.private_data_len = static_cast<uint8_t>(private_data.size())};
    store(parameters.private_data, private_data);
    send(Kind::reject, parameters, consumer_reject);
    state_ = State::closed;
}

void CmId::establish() {
    require(state_ == State::accepted, state_ == State::connected ? EISCONN : EINVAL, "the id has not just accepted");
    state_ = State::connected;
    report(event(CmEvent::established));
}

void CmId::disconnect() {
    require(state_ >= State::connecting, EINVAL, "the id was never connected");
    if (state_ == State::disconnected_by_peer) {
        send(Kind::disconnected);
        state_ = State::closed;
    } else if (state_ == State::connected) {
        detach_qp(true);
        send(Kind::disconnect);
        // InfiniBand waits for the peer's program to disconnect too, or for a timeout.
        state_ = State::disconnecting;
        give_up_time_ = iwarp() ? 0 : now() + 2000 * millisecond;
        tick();
    }
}

void CmId::tick() {
    if (state_ != State::disconnecting || now() < give_up_time_)
        return;
    state_ = State::closed;
    report(event(CmEvent::disconnected, iwarp() ? 0 : -ETIMEDOUT));
}

uint32_t CmId::join(uint64_t user_id, const sockaddr_in6& group) {
    require(has_device_ && datagram() && state_ <= State::route_resolved && is_group(group), EINVAL,
            "joining needs a bound UD id and a multicast address");
    constexpr Gid infiniband_prefix = {0xff, 0x12, 0x40, 0x1b, 0xff, 0xff};
    Gid gid = device().link == Link::roce ? loopback_gid : infiniband_prefix;
    store(MutableBytes(gid).last(4), bytes_of(htobe32(ipv4_of(group))));
    if (group.sin6_family == AF_INET6)
        gid = load<Gid>(bytes_of(group.sin6_addr));

    rdma_ucm_event_resp joined = event(CmEvent::multicast_join);
    joined.uid = user_id;
    joined.id = ++connection_manager().last_handle;
    joined.param.ud = {.qp_num = mask24, .qkey = datagram_qkey, .ah_attr = address_vector()};
    joined.param.ud.ah_attr.is_global = 1;
    joined.param.ud.ah_attr.dlid = device().link == Link::infiniband ? 0xc001 : 0;
    store(joined.param.ud.ah_attr.grh.dgid, gid);
    groups[joined.id] = 0;
    report(joined);
    return joined.id;
}

ib_uverbs_ah_attr CmId::address_vector() const {
    ib_uverbs_ah_attr address{.dlid = device().port.lid, .is_global = device().link == Link::roce, .port_num = 1};
    address.grh.sgid_index = gid_index_of(source_);
    address.grh.hop_limit = 64;
    address.grh.traffic_class = traffic_class;
    store(address.grh.dgid, device().gids[gid_index_of(destination_)].gid);
    return address;
}

rdma_ucm_query_route_resp CmId::route() const {
    rdma_ucm_query_route_resp response{.src_addr = source_, .dst_addr = destination_};
    if (!has_device_)
        return response;
    response.node_guid = htobe64(node_guid);
    response.port_num = 1;
    response.ibdev_index = device_index;
    response.num_paths = state_ >= State::route_resolved && state_ != State::listening && !iwarp() ? 1 : 0;
    ib_user_path_rec& path = response.ib_route[0];
    store(path.sgid, device().gids[gid_index_of(source_)].gid);
    store(path.dgid, device().gids[gid_index_of(destination_)].gid);
    path.dlid = path.slid = htobe16(device().port.lid);
    path.reversible = 1;
    path.mtu = mtu_;
    path.pkey = 0xffff;
    path.hop_limit = 64;
    path.traffic_class = traffic_class;
    return response;
}

// Linux drivers/infiniband/core/cm.c and iwcm.c. The RNR timer stays 0, which means 655 ms, as it does there.
ib_uverbs_qp_attr CmId::qp_attributes(uint32_t state) const {
    require(has_device_, EINVAL, "the id has no device yet");
    ib_uverbs_qp_attr attributes{.qp_state = state, .port_num = 1};
    if (iwarp()) {
        require(state >= IBV_QPS_INIT && state <= IBV_QPS_RTS, EINVAL, "no attributes for that state");
        attributes.qp_attr_mask = IBV_QP_PORT | (state == IBV_QPS_RTS ? 0 : IBV_QP_STATE | IBV_QP_ACCESS_FLAGS);
        attributes.qp_access_flags = IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ;
        return attributes;
    }
    if (datagram() || state_ < State::connecting || state == IBV_QPS_INIT) {
        attributes.qp_attr_mask =
            IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | (datagram() ? IBV_QP_QKEY : IBV_QP_ACCESS_FLAGS);
        attributes.qkey = datagram_qkey;
        if (state_ >= State::connecting)
            attributes.qp_access_flags =
                IBV_ACCESS_REMOTE_WRITE |
                (peers_.initiator_depth != 0 ? IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC : 0);
        return attributes;
    }
    require(state_ > State::connecting && state_ <= State::connected && (state == IBV_QPS_RTR || state == IBV_QPS_RTS),
            EINVAL, "no attributes for that state now");
    const auto reliable = [&](uint32_t mask) { return qp_type_ == IBV_QPT_RC ? mask : 0; };
    if (state == IBV_QPS_RTR) {
        attributes.qp_attr_mask = IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                                  reliable(IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER);
        attributes.ah_attr = address_vector();
        attributes.path_mtu = mtu_;
        attributes.dest_qp_num = peers_.qp_num;
        attributes.rq_psn = peer_psn_;
        attributes.max_dest_rd_atomic = peers_.initiator_depth;
    } else {
        attributes.qp_attr_mask =
            IBV_QP_STATE | IBV_QP_SQ_PSN |
            reliable(IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC);
        attributes.sq_psn = own_psn_;
        attributes.timeout = ack_timeout;
        attributes.retry_cnt = std::min<uint8_t>((passive_ ? peers_ : own_).retry_count, 7);
        attributes.rnr_retry = std::min<uint8_t>(peers_.rnr_retry_count, 7);
        attributes.max_rd_atomic = peers_.responder_resources;
    }
    return attributes;
}

rdma_ucm_event_resp CmId::event(CmEvent type, int32_t status) const {
    return {
        .uid = user_id_, .id = handle, .event = static_cast<uint32_t>(type), .status = static_cast<uint32_t>(status)};
}

rdma_ucm_event_resp CmId::event_from(CmEvent type, const CmMessage& message) const {
    rdma_ucm_event_resp happened = event(type, message.status);
    const rdma_ucm_conn_param& sent = message.parameters;
    const uint8_t length = iwarp() ? sent.private_data_len : private_data_room(message.kind, datagram());
    if (datagram()) {
        happened.param.ud = {sent.qp_num, datagram_qkey, address_vector(), {}, length};
        store(happened.param.ud.private_data, Bytes(sent.private_data).first(sent.private_data_len));
    } else {
        happened.param.conn = sent;
        happened.param.conn.private_data_len = length;
        if (!iwarp() || message.kind != Kind::reply) // siw and qed turn a reply's round once too often
            std::swap(happened.param.conn.initiator_depth, happened.param.conn.responder_resources);
    }
    return happened;
}

// Until it accepts, the program has not named a passive id, and hears nothing of it.
void CmId::report(const rdma_ucm_event_resp& happened) const {
    if (happened.uid != 0)
        channel->push(this, bytes_of(happened));
}

void CmId::send(Kind kind, const rdma_ucm_conn_param& parameters, int32_t status) const {
    send_message(peer_,
                 {kind, handle, peer_handle_, own_psn_, status, port_space_, mtu_, source_, destination_, parameters});
}

bool CmId::listens_for(const CmMessage& request) const {
    const sockaddr_in6& wanted = request.destination;
    const bool family_fits = source_.sin6_family == wanted.sin6_family;
    const bool address_fits =
        is_wildcard(source_) ? family_fits || source_.sin6_family == AF_INET6
                             : family_fits && (wanted.sin6_family == AF_INET6 || ipv4_of(source_) == ipv4_of(wanted));
    return state_ == State::listening && port_space_ == request.port_space && source_.sin6_port == wanted.sin6_port &&
           address_fits;
}

void CmId::take_request(Node from, const CmMessage& request) {
    CmId& child = connection_manager().create(*channel, 0, port_space_, qp_type_);
    child.state_ = State::requested;
    child.has_device_ = child.passive_ = true;
    child.unclaimed_from = this;
    child.source_ = request.destination;
    child.destination_ = request.source;
    child.peer_ = from;
    child.peer_handle_ = request.from;
    child.peer_psn_ = request.psn;
    child.mtu_ = request.mtu;
    child.peers_ = request.parameters;
    child.traffic_class = traffic_class;
    rdma_ucm_event_resp happened = child.event_from(CmEvent::connect_request, request);
    happened.uid = user_id_;
    report(happened);
}

void CmId::receive(Node from, const CmMessage& message) {
    // A request that is withdrawn before its reply cannot name the passive id.
    if (from != peer_ || (message.to == 0 ? message.from != peer_handle_ : message.to != handle))
        return;
    if (message.kind == Kind::reply && state_ == State::connecting)
        take_reply(message);
    else if (message.kind == Kind::ready && state_ == State::accepted)
        establish();
    else if (message.kind >= Kind::reject)
        peer_left(message);
}

void CmId::take_reply(const CmMessage& reply) {
    peer_handle_ = reply.from;
    peer_psn_ = reply.psn;
    peers_ = reply.parameters;
    state_ = datagram() ? State::closed : iwarp() ? State::connected : State::replied;
    report(event_from(state_ == State::replied ? CmEvent::connect_response : CmEvent::established, reply));
    try {
        if (iwarp())
            attach_qp();
    } catch (const Refusal&) { // the QP went while the request was out
        disconnect();
    }
}

void CmId::peer_left(const CmMessage& message) {
    if (state_ < State::connecting || state_ >= State::disconnected_by_peer)
        return;
    if (state_ >= State::connected) {
        const bool owes_answer = state_ == State::connected && message.kind == Kind::disconnect && !iwarp();
        state_ = owes_answer ? State::disconnected_by_peer : State::closed;
        detach_qp();
        return report(event(CmEvent::disconnected));
    }
    state_ = State::closed;
    if (message.status == -EBUSY)
        return report(event(CmEvent::connect_error, -EBUSY));
    rdma_ucm_event_resp happened = event_from(datagram() ? CmEvent::unreachable : CmEvent::rejected, message);
    if (iwarp()) { // siw's rejection is a reset and its closed port a refusal; qed has them the other way round
        const bool resets = (message.status == consumer_reject) != (device().driver_id == RDMA_DRIVER_QEDR);
        happened.status = static_cast<uint32_t>(resets ? -ECONNRESET : -ECONNREFUSED);
    }
    report(happened);
}

// The kernel closes a dead process's ids, so its peers hear what they would from rdma_destroy_id.
void CmId::node_lost(Node node) {
    if (node == peer_)
        peer_left({.kind = Kind::reject, .status = consumer_reject});
}

void CmId::device_removed() {
    if (!std::exchange(has_device_, false))
        return;
    report(event(CmEvent::device_removal));
    if (state_ >= State::connecting && state_ < State::closed)
        send(Kind::reject, {}, consumer_reject);
    state_ = State::closed;
    detach_qp();
}

void CmId::attach_qp() {
    QueuePair* qp = engine().find_qp(own_.qp_num);
    require(qp != nullptr && qp->state() < IBV_QPS_RTS, EINVAL, "the process has no such unconnected QP");
    qp->attributes.remote_qp = peers_.qp_num;
    qp->attributes.reads_out = std::min(own_.initiator_depth, peers_.responder_resources);
    qp->attributes.reads_in = own_.responder_resources;
    qp->set_state(IBV_QPS_RTS);
    qp->on_hang_up = [this] {
        qp_attached_ = false;
        disconnect();
    };
    qp_attached_ = true;
}

void CmId::detach_qp(bool orderly) {
    if (!std::exchange(qp_attached_, false))
        return;
    QueuePair& qp = *engine().find_qp(own_.qp_num);
    qp.on_hang_up = {};
    qp.connection_ended(orderly);
    qp.progress();
}

CmId& ConnectionManager::create(CmChannel& channel, uint64_t user_id, uint16_t port_space, uint8_t qp_type) {
    auto id = std::make_unique<CmId>(channel, user_id, port_space, qp_type);
    const uint32_t handle = id->handle;
    return *(ids[handle] = std::move(id));
}

void ConnectionManager::connection_message(Node from, Bytes bytes) {
    const auto message = load<CmMessage>(bytes);
    for (const auto& [handle, id] : ids) {
        if (message.kind != Kind::request)
            id->receive(from, message);
        else if (id->listens_for(message) && !run().removed())
            return id->take_request(from, message);
    }
    if (message.kind == Kind::request)
        send_message(from, {.kind = Kind::reject, .to = message.from, .status = no_such_service});
}

void ConnectionManager::node_lost(Node node) {
    for (const auto& [handle, id] : ids)
        id->node_lost(node);
}

void ConnectionManager::device_removed() {
    for (const auto& [handle, id] : ids)
        id->device_removed();
}

void ConnectionManager::tick() {
    for (const auto& [handle, id] : ids)
        id->tick();
}

// One for each engine, and like it never destroyed.
ConnectionManager& connection_manager() {
    static auto* managers = new std::map<Node, ConnectionManager>;
    return (*managers)[engine().directory.self()];
}

} // namespace sim
