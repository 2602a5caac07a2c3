// SPDX-License-Identifier: BSD-3-Clause
#pragma once

// The queues of a FastLinQ, and the doorbell region that all those of a context share.

#include "kernel/front_end.hpp"
#include "qelr/layout.hpp"

#include <rdma/qedr-abi.h>

#include <pthread.h>

namespace sim::qelr {

namespace rule {
constexpr const char* command = "command";
constexpr const char* wqe = "wqe";
constexpr const char* receive = "receive";
constexpr const char* cq = "cq";
constexpr const char* doorbell = "doorbell";
constexpr const char* recovery = "recovery";
constexpr const char* dpm = "dpm";
} // namespace rule

// The run's profiles.
struct Traits {
    bool iwarp, enhanced_dpm, legacy_dpm, old_dpm, recovery, drops_doorbells, pedantic;
    bool traps; // otherwise the recovery records stand in for the doorbells

    uint32_t max_inline() const { return iwarp ? 128 : 256; }
};
const Traits& traits();

// Elements in the program's memory. An entry may wrap at any of them.
class Ring {
public:
    Ring() = default;
    Ring(uint64_t address, uint64_t length, uint64_t max_pages);

    Buffer read(uint64_t position, size_t count) const;
    uint64_t size() const { return size_; }

private:
    uint64_t address_ = 0;
    uint64_t size_ = 0;
};

class Cq;
class Qp;

// One context's doorbell region, and the recovery records that it can map.
class DoorbellRegion : Pinned {
public:
    static constexpr size_t size = page_size;

    explicit DoorbellRegion(const qedr_alloc_ucontext_req& request);

    const qedr_alloc_ucontext_resp terms;
    const bool keeps_records;
    const std::shared_ptr<DeviceMemory> page;
    std::map<uint64_t, std::shared_ptr<DeviceMemory>> records; // by offset
    std::map<uint16_t, Qp*> send_queues, receive_queues;       // by icid
    std::map<uint16_t, Cq*> completion_queues;

    // A direct packet must be whole before its thread does anything else.
    void end_packet();

private:
    void take_store(size_t offset, Bytes value);
    void take_packet_word(size_t offset, Bytes value);

    Buffer packet_;
    pthread_t packet_writer_{};
    bool packet_refused_ = false; // and reported
};

// One queue's recovery record, and the doorbell that the device dropped, if it did.
class Recovery : Pinned {
public:
    explicit Recovery(DoorbellRegion& region);
    ~Recovery();

    uint64_t offset() const { return offset_; }
    // Whether the device gets this doorbell.
    bool passes(Bytes doorbell);
    // A doorbell to take from the record: a dropped one, or any new one if stores are not trapped.
    std::optional<Buffer> replay();
    void forget();
    // The queue is going, so the record has had its last chance.
    void check_recovered() const;

private:
    uint64_t* word() const { return reinterpret_cast<uint64_t*>(page_->data()); }
    bool covers(Bytes doorbell) const;

    DoorbellRegion& region_;
    uint64_t offset_ = 0;
    std::shared_ptr<DeviceMemory> page_;
    Buffer dropped_;
};

class Cq : public CompletionQueue {
public:
    Cq(std::shared_ptr<DoorbellRegion> region, uint64_t address, uint32_t entries);
    ~Cq() override;

    uint16_t icid() const { return static_cast<uint16_t>(0x8000 + number); }
    uint64_t record_offset() const { return recovery_.offset(); }
    void ring(Bytes value);
    void scan() override;

    std::set<Qp*> coalescing; // those that owe it an entry

private:
    void take_doorbell(Bytes value);
    void recover();
    bool write(const Completion& completion) override;
    bool wants_event(const Completion& completion) override;
    void overrun() override;
    void destroying() override { recovery_.check_recovered(); }

    const std::shared_ptr<DoorbellRegion> region_;
    Recovery recovery_;
    const uint64_t address_;
    const uint32_t entries_;
    uint64_t produced_ = 0;
    uint32_t consumed_ = 0;
    uint8_t arming_ = 0;
};

// The WQEs that doorbells have announced, as they were then, until the device is done with them.
class WorkQueue {
public:
    struct Entry {
        uint64_t position;
        Buffer bytes;
    };
    using Measure = size_t (*)(Bytes first_element);

    WorkQueue(DoorbellRegion& region, const Ring& work, const char* rule, Measure measure)
        : recovery(region), ring_(work), rule_(rule), measure_(measure) {}

    // Takes in all up to a doorbell's count, and returns how many that is.
    size_t announce(Bytes doorbell);
    // The next entry in the ring, announced or not.
    Buffer peek() const;
    Entry retire();
    void reset();

    Recovery recovery;
    std::deque<Entry> entries;
    uint64_t retired = 0;

private:
    Ring ring_;
    const char* rule_;
    Measure measure_;
    uint64_t position_ = 0;
};

class Qp : public QueuePair {
public:
    Qp(QpConfig initial, std::shared_ptr<DoorbellRegion> region, const qedr_create_qp_ureq& request);
    ~Qp() override;

    qedr_create_qp_uresp response() const;
    void modify(const ib_uverbs_modify_qp& command) override;

    void ring_sends(Bytes value);
    void push(Bytes packet);
    void ring_receives(Bytes value);
    void post_receives(Bytes value);
    void report_sends();

    const uint64_t handle;

private:
    // send_queue.cpp
    bool fetch_send(SendRequest& request) override;
    void send_finished(SendRequest& request, ibv_wc_status status) override;
    void announce_sends(Bytes value);
    void recover_sends();
    // direct_packet.cpp
    void check_packet(Bytes packet) const;
    // receive_queue.cpp
    bool fetch_receive(ReceiveRequest& request) override;
    void recover_receives();
    // queue_pair.cpp
    void state_changed(ibv_qp_state previous) override;
    bool flushes(bool receives) override { return receives ? has_responder_ : has_requester_; }
    void destroying() override;
    uint16_t receive_icid() const { return static_cast<uint16_t>(2 * slot_); }
    uint16_t send_icid() const { return static_cast<uint16_t>(2 * slot_ + (traits().iwarp ? 0 : 1)); }
    Cq& send_cq() const { return static_cast<Cq&>(*config.send_cq); }

    const std::shared_ptr<DoorbellRegion> region_;
    WorkQueue sends_;
    std::optional<WorkQueue> receives_;
    const uint32_t slot_;
    bool has_requester_ = false;
    bool has_responder_ = traits().iwarp;
    size_t fetched_ = 0; // of sends_.entries
    uint8_t previous_size_ = 0;
    Buffer unposted_; // iWARP: a receive doorbell that awaits its second half
};

class Srq : public SharedReceiveQueue {
public:
    Srq(SrqConfig initial, const qedr_create_srq_ureq& request);

private:
    bool fetch(ReceiveRequest& request) override;
    uint32_t available() override;

    Ring ring_;
    uint64_t producers_;
    uint64_t position_ = 0;
    uint32_t taken_ = 0;
    bool reported_empty_ = false;
};

size_t send_elements(Bytes first_element);
size_t receive_elements(Bytes first_element);
// Throws Malformed.
void parse_send(Bytes descriptor, SendRequest& request);

} // namespace sim::qelr
