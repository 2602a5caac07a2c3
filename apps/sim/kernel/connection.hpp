// SPDX-License-Identifier: BSD-3-Clause
// One rdma_cm identifier, and the handshakes between two of them (Linux drivers/infiniband/core/cma.c).
#pragma once

#include "engine/engine.hpp"
#include "engine/file.hpp"

#include <netinet/in.h>
#include <rdma/rdma_user_cm.h>

namespace sim {

class CmId;

// The values of rdma_cm_event_type, whose header cannot be included beside the kernel's.
enum class CmEvent : uint32_t {
    address_resolved = 0,
    address_error = 1,
    route_resolved = 2,
    connect_request = 4,
    connect_response = 5,
    connect_error = 6,
    unreachable = 7,
    rejected = 8,
    established = 9,
    disconnected = 10,
    device_removal = 11,
    multicast_join = 12,
};

// One open /dev/infiniband/rdma_cm.
class CmChannel : public EventFile {
public:
    void write(Bytes bytes) override;
    size_t read(MutableBytes) override { refuse(EINVAL, "rdma_cm events come by GET_EVENT, not by read"); }
    dev_t device_number() const override;
    void closed() override;

private:
    void run_command(uint32_t command, Bytes request, size_t response_size);
    void get_event(MutableBytes response);
    uint32_t destroy(uint32_t handle);
    uint32_t migrate(CmId& id);
    CmId& owned(uint32_t handle) const;
};

struct CmMessage {
    enum class Kind : uint32_t { request, reply, ready, reject, disconnect, disconnected };

    Kind kind;
    uint32_t from; // handles
    uint32_t to;
    uint32_t psn;
    int32_t status;
    uint16_t port_space;
    uint8_t mtu;         // of the path, which the request sets for both ends
    sockaddr_in6 source; // either family
    sockaddr_in6 destination;
    rdma_ucm_conn_param parameters;
};

class CmId : Counted {
public:
    CmId(CmChannel& owner, uint64_t user_id, uint16_t port_space, uint8_t qp_type);
    ~CmId();

    const uint32_t handle;
    CmChannel* channel;
    uint32_t events_reported = 0;
    uint8_t traffic_class = 0;
    uint8_t ack_timeout = 14;
    // For a passive id whose request the program has not read: the listener that it goes with.
    const CmId* unclaimed_from = nullptr;
    // Events reported for each multicast group joined, by its handle.
    std::map<uint32_t, uint32_t> groups;

    void bind(const sockaddr_in6& address);
    void resolve_address(const sockaddr_in6& source, const sockaddr_in6& destination);
    void resolve_route();
    void listen();
    void connect(const rdma_ucm_conn_param& parameters);
    void accept(uint64_t user_id, const rdma_ucm_conn_param& parameters);
    void reject(Bytes private_data);
    void establish();
    void disconnect();
    uint32_t join(uint64_t user_id, const sockaddr_in6& group);
    rdma_ucm_query_route_resp route() const;
    ib_uverbs_qp_attr qp_attributes(uint32_t state) const;

    bool listens_for(const CmMessage& request) const;
    void take_request(Node from, const CmMessage& request);
    void receive(Node from, const CmMessage& message);
    void node_lost(Node node);
    void device_removed();
    void tick();

private:
    enum class State {
        idle,
        bound,
        address_resolved,
        route_resolved,
        listening,
        connecting, // active: the request is out
        replied,    // active: the reply is in
        requested,  // passive: the request is in
        accepted,   // passive: the reply is out
        connected,
        disconnecting,
        disconnected_by_peer,
        closed,
    };

    bool datagram() const { return qp_type_ == IBV_QPT_UD; }
    bool uses_datagram_ports() const { return port_space_ == RDMA_PS_UDP || port_space_ == RDMA_PS_IPOIB; }
    ib_uverbs_ah_attr address_vector() const;
    rdma_ucm_event_resp event(CmEvent type, int32_t status = 0) const;
    rdma_ucm_event_resp event_from(CmEvent type, const CmMessage& message) const;
    void report(const rdma_ucm_event_resp& happened) const;
    void send(CmMessage::Kind kind, const rdma_ucm_conn_param& parameters = {}, int32_t status = 0) const;
    void time_out(uint64_t user_id);
    void take_reply(const CmMessage& reply);
    void peer_left(const CmMessage& message);
    void attach_qp();
    void detach_qp(bool orderly = false);

    uint64_t user_id_;
    uint16_t port_space_;
    uint8_t qp_type_;
    State state_ = State::idle;
    sockaddr_in6 source_{};
    sockaddr_in6 destination_{};
    bool owns_port_ = false;
    bool has_device_ = false;
    bool passive_ = false;
    Node peer_ = 0;
    uint32_t peer_handle_ = 0;
    uint32_t own_psn_;
    uint32_t peer_psn_ = 0;
    uint8_t mtu_;
    rdma_ucm_conn_param own_{};
    rdma_ucm_conn_param peers_{};
    bool qp_attached_ = false; // iWARP
    uint64_t give_up_time_ = 0;
};

// This process's identifiers.
class ConnectionManager : Observer {
public:
    std::map<uint32_t, std::unique_ptr<CmId>> ids; // by handle, which is never reused
    uint32_t last_handle = 0;

    CmId& create(CmChannel& channel, uint64_t user_id, uint16_t port_space, uint8_t qp_type);

private:
    void connection_message(Node from, Bytes bytes) override;
    void node_lost(Node node) override;
    void device_removed() override;
    void tick() override;
};

ConnectionManager& connection_manager();

} // namespace sim
