// SPDX-License-Identifier: BSD-3-Clause
// The transport: RC, UC and UD. A front end derives from QueuePair and supplies the requests from its own rings.
#pragma once

#include "engine/objects.hpp"

namespace sim {

struct QpConfig {
    ibv_qp_type type;
    std::shared_ptr<Domain> domain;
    std::shared_ptr<CompletionQueue> send_cq;
    std::shared_ptr<CompletionQueue> receive_cq;
    std::shared_ptr<SharedReceiveQueue> srq; // null for none
    ibv_qp_cap capacity;                     // as CREATE_QP and QUERY_QP report it
    bool signal_all;                         // only recorded: a front end applies it if its device does
};

struct QpAttributes {
    Path path;
    uint32_t remote_qp = 0;
    uint32_t send_psn = 0;
    uint32_t receive_psn = 0;
    uint32_t qkey = 0;
    uint32_t access = 0; // ibv_access_flags
    uint8_t mtu = IBV_MTU_4096;
    uint8_t reads_out = 0;
    uint8_t reads_in = 0;
    uint8_t rnr_timer = 0;
    uint8_t ack_timeout = 0;
    uint8_t retries = 0;
    uint8_t rnr_retries = 0;
};

class QueuePair : public Object {
public:
    explicit QueuePair(QpConfig initial);
    ~QueuePair() override;

    const uint32_t number;
    QpConfig config;
    QpAttributes attributes;
    std::vector<Gid> groups;          // multicast
    std::function<void()> on_hang_up; // iWARP: closes the connection when the QP leaves RTS

    ibv_qp_state state() const { return state_; }
    // Moves without any check. Flushing follows in progress().
    void set_state(ibv_qp_state next);
    // MODIFY_QP, held to the transitions and masks of the InfiniBand specification.
    virtual void modify(const ib_uverbs_modify_qp& command);
    // iWARP: the connection has ended, by this side's rdma_disconnect if `orderly`.
    virtual void connection_ended(bool /*orderly*/) { set_state(IBV_QPS_ERR); }

    // Fetches, transmits and flushes what it can, and returns whether there was any. Call it on a doorbell; the device
    // thread also calls it on every pass.
    bool progress();

    // For the engine.
    void receive(const Packet& packet, Bytes payload);
    void node_lost(Node node);
    void halt() { halted_ = true; }
    bool halted() const { return halted_; }
    uint64_t resume_time() const { return resume_time_; }

protected:
    // The next request that the device knows of, if any. Sends are fetched in RTS, SQE and ERR; receives when a message
    // needs one, and in ERR.
    virtual bool fetch_send(SendRequest& request) = 0;
    virtual bool fetch_receive(ReceiveRequest& request) = 0;

    // Every send comes here as it ends, signalled or not, before its completion is written.
    virtual void send_finished(SendRequest&, ibv_wc_status) {}
    virtual void state_changed(ibv_qp_state /*previous*/) {}
    // Whether arriving data goes into the completion instead of the buffer.
    virtual bool completion_carries(bool /*is_receive*/, size_t /*length*/) const { return false; }
    // Whether work in that queue is flushed now. Asked on every pass in ERR.
    virtual bool flushes(bool /*receives*/) { return true; }
    // A request failed here with `status`. The default moves to ERR, or to SQE on UC and UD.
    virtual void send_failed(ibv_wc_status status);

    // An RC peer's request was refused here. The default fails with `event`.
    virtual void request_refused(Operation, ibv_event_type event) { fail(event); }

    // Moves to ERR with an asynchronous event.
    void fail(ibv_event_type event);
    // iWARP: drops the connection but keeps the state. Nothing more is sent, received or flushed until ERR.
    void hang_up();

    bool last_wqe_owed_ = false;

private:
    struct Outstanding {
        SendRequest request;
        uint32_t length;
        uint32_t psn;
    };

    // requester.cpp
    bool run_requester();
    bool fetch_next();
    bool transmit_next();
    bool transmit(const Outstanding& work, Bytes payload);
    void take_answer(const Packet& answer, Bytes payload);
    void finish_send(size_t index, ibv_wc_status status, Bytes carried = {});
    void retry_after_timeout();
    void rewind(uint64_t delay);
    bool flush_sends();

    // responder.cpp
    void respond(const Packet& request, Bytes payload);
    bool accepts(const Packet& request) const;
    void execute(const Packet& request, Bytes payload);
    void access_memory(const Packet& request, Bytes payload);
    void deliver(const Packet& request, Bytes payload);
    bool take_receive(const Packet& request, ReceiveRequest& receive);
    void acknowledge(const Packet& request, Bytes payload = {});
    void reject(const Packet& request, ibv_wc_status status);
    bool flush_receives();

    // queue_pair.cpp
    void apply(const ib_uverbs_modify_qp& command);
    void complete(const Completion& completion);
    uint32_t packets_in(uint32_t length) const;
    static ibv_wc_status scatter(const Domain& domain, std::span<const Segment> segments, Bytes data, bool check_only,
                                 size_t skip = 0);

    ibv_qp_state state_ = IBV_QPS_RESET;
    bool halted_ = false;
    bool hung_up_ = false;
    bool heard_from_peer_ = false;
    bool drained_event_owed_ = false;
    std::optional<ReceiveRequest> kept_receive_; // taken for a datagram that did not fit

    std::deque<Outstanding> outstanding_; // fetched, in order
    size_t transmitted_ = 0;              // how many of them await an answer
    uint32_t reads_in_flight_ = 0;
    uint32_t attempt_ = 0;
    uint32_t timeouts_ = 0;
    uint32_t not_ready_answers_ = 0;
    uint64_t resume_time_ = 0; // 0 when not waiting
    bool out_of_retries_ = false;
    Node peer_ = 0;
};

// Tells the requester that nothing here will act on its request.
void ignore(const Packet& request);

// Checks an address as the kernel does when it resolves one.
Path resolve_path(const ib_uverbs_ah_attr& address);

} // namespace sim
