// SPDX-License-Identifier: BSD-3-Clause
#pragma once

// rdmavt's queues (Linux include/uapi/rdma/rvt-abi.h). The send queue is the kernel's alone.
#include "kernel/front_end.hpp"
#include "kernel/mappings.hpp"

namespace sim::ipath {

// A producer's index, a consumer's index, and slots of which one always stays empty. Unless it is `shared`, the kernel
// keeps it to itself and serves both ends by command.
class Ring {
public:
    Ring(MappingTable& table, const char* rule, uint32_t depth, size_t stride, bool is_shared);

    uint32_t count() const { return (index(head) + slots_ - index(tail)) % slots_; }
    uint32_t depth() const { return slots_ - 1; }
    uint64_t offset() const { return memory_->offset; }
    // Returns false if it is full.
    bool push(Bytes entry);
    // Takes the slot at the tail, whatever the head says.
    Buffer pop();
    void clear();
    // Moves what is pending to the start of new memory.
    void resize(uint32_t depth);

    const bool shared;

private:
    enum Index : size_t { head = 0, tail = 4 };
    static constexpr size_t first_slot = 8;

    void allocate(uint32_t depth);
    uint32_t index(Index which) const;
    void set_index(Index which, uint32_t value);
    MutableBytes slot(uint32_t at) const { return {&memory_->at<uint8_t>(first_slot + at * stride_), stride_}; }

    MappingTable& table_;
    const char* rule_;
    size_t stride_;
    uint32_t slots_ = 0;
    std::unique_ptr<KernelMemory> memory_;
    mutable bool reported_ = false;
};

// What an RQ and an SRQ share.
class Receives {
public:
    Receives(MappingTable& table, uint32_t depth, uint32_t max_segments, bool shared);

    // For POST_RECV and POST_SRQ_RECV.
    void post(uint64_t id, std::span<const Segment> segments);
    // For a message.
    bool fetch(ReceiveRequest& request, const char* event, uint32_t queue);
    // For a flush, which leaves the cached count as it is.
    bool drop(ReceiveRequest& request);
    void resize(uint32_t depth);

    Ring ring;

private:
    uint32_t max_segments_;
    uint32_t cached_count_ = 0;
    uint32_t fetched_ = 0;
};

class Cq final : public CompletionQueue {
public:
    Cq(MappingTable& table, uint32_t depth, bool shared) : ring(table, "cq", depth, sizeof(ib_uverbs_wc), shared) {}

    Ring ring;

private:
    bool write(const Completion& completion) override;
    void overrun() override;
};

class Srq final : public SharedReceiveQueue {
public:
    Srq(MappingTable& table, SrqConfig initial, bool shared)
        : SharedReceiveQueue(std::move(initial)), receives(table, config.depth, config.max_segments, shared) {}

    Receives receives;

private:
    bool fetch(ReceiveRequest& request) override { return receives.fetch(request, "shared_receive", number); }
    uint32_t available() override { return receives.ring.count(); }
};

class Qp final : public QueuePair {
public:
    Qp(MappingTable& table, QpConfig initial, bool shared);

    // Each takes one request of a list, or refuses it. `address` is for UD.
    void post_send(const ib_uverbs_send_wr& work, std::span<const Segment> segments, const AddressHandle* address);
    void post_receive(uint64_t id, std::span<const Segment> segments);

    void modify(const ib_uverbs_modify_qp& command) override;

    std::optional<Receives> receives;

private:
    bool fetch_send(SendRequest& request) override;
    bool fetch_receive(ReceiveRequest& request) override;
    void send_finished(SendRequest&, ibv_wc_status) override { --unfinished_; }
    void state_changed(ibv_qp_state previous) override;
    bool flushes(bool receive_queue) override { return !receive_queue || std::exchange(receive_flush_owed_, false); }
    // qib and hfi1 ignore rvt_error_qp's word that the last-WQE event is due.
    void send_failed(ibv_wc_status status) override {
        QueuePair::send_failed(status);
        last_wqe_owed_ = false;
    }
    // The responder raises no event.
    void request_refused(Operation, ibv_event_type) override { set_state(IBV_QPS_ERR); }

    void check(const SendRequest& request) const;

    std::deque<SendRequest> sends_;
    uint32_t unfinished_ = 0;
    uint32_t posted_ = 0;
    bool receive_flush_owed_ = false;
};

} // namespace sim::ipath
