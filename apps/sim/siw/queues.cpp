// SPDX-License-Identifier: BSD-3-Clause
// The data path (Linux drivers/infiniband/sw/siw/siw_qp.c, siw_qp_tx.c and siw_qp_rx.c).
#include "siw/queues.hpp"

namespace sim::siw {
namespace {

bool failed_remotely(ibv_wc_status status) {
    return status == IBV_WC_REM_ACCESS_ERR || status == IBV_WC_REM_INV_REQ_ERR || status == IBV_WC_REM_OP_ERR;
}

// A peer's complaint only ends the connection. A receive's bad key has no status of its own.
Status status_of(const Completion& completion) {
    if (completion.status == IBV_WC_SUCCESS)
        return Status::success;
    if (completion.status == IBV_WC_WR_FLUSH_ERR || failed_remotely(completion.status))
        return Status::flushed;
    if (!completion.is_receive)
        return completion.operation == Operation::read ? Status::local_protection : Status::local_operation;
    return completion.status == IBV_WC_LOC_LEN_ERR ? Status::local_length : Status::general;
}

Opcode opcode_of(const Completion& completion) {
    if (completion.corruption == Corruption::kind)
        return Opcode::undefined;
    if (completion.is_receive)
        return Opcode::receive;
    if (completion.operation == Operation::send)
        return completion.extra == Extra::invalidate ? Opcode::send_invalidate : Opcode::send;
    return completion.operation == Operation::read ? Opcode::read : Opcode::write;
}

Bytes used_part(const SendEntry& entry) {
    const size_t body = (entry.flags & inline_data) != 0 ? sizeof(Segment) + entry.segments[0].length
                        : entry.opcode == Opcode::read   ? sizeof(Segment)
                                                         : entry.segment_count * sizeof(Segment);
    return bytes_of(entry).first(std::min(offsetof(SendEntry, segments) + body, sizeof entry));
}

// Only the name and the kind of a flushed entry matter, and it may be half written.
SendRequest identify(const SendEntry& entry) {
    return {.operation = entry.opcode == Opcode::write  ? Operation::write
                         : entry.opcode == Opcode::read ? Operation::read
                                                        : Operation::send,
            .extra = entry.opcode == Opcode::send_invalidate ? Extra::invalidate : Extra::none,
            .cookie = entry.id};
}

SendRequest decode(const SendEntry& entry) {
    SendRequest request = identify(entry);
    request.signalled = (entry.flags & signalled) != 0;
    request.solicited = (entry.flags & solicited) != 0;
    request.fenced = (entry.flags & fenced) != 0;
    request.remote_address = entry.remote_address;
    request.remote_key = request.extra_value = entry.remote_key;
    if ((entry.flags & inline_data) != 0)
        append(request.inline_data, used_part(entry).last(entry.segments[0].length));
    else
        request.segments.assign(entry.segments,
                                entry.segments + (entry.opcode == Opcode::read ? 1 : entry.segment_count));
    return request;
}

bool take_receive_entry(Ring<ReceiveEntry>& ring, const char* event, uint32_t queue, ReceiveRequest& request) {
    if (ring.flags() == 0)
        return false;
    const ReceiveEntry entry = ring.entry();
    if (entry.flags != valid || entry.segment_count > max_segments) {
        violation("receive", entry.flags != valid ? "a flag besides VALID hides the entry" : "it has over 6 segments",
                  bytes_of(entry));
        return false;
    }
    trace(event, {{"queue", queue}, {"index", ring.position}},
          bytes_of(entry).first(offsetof(ReceiveEntry, segments) + entry.segment_count * sizeof(Segment)));
    request.cookie = entry.id;
    request.segments.assign(entry.segments, entry.segments + entry.segment_count);
    ring.pass(0);
    return true;
}

} // namespace

bool Cq::write(const Completion& completion) {
    if (ring.flags() != 0)
        return false;
    CompletionEntry& entry = ring.entry();
    entry.id = completion.cookie + (completion.corruption == Corruption::index ? 1 << 30 : 0);
    entry.opcode = opcode_of(completion);
    entry.status = status_of(completion);
    entry.length = entry.status == Status::success ? completion.length : 0;
    entry.immediate = 0;
    entry.qp_number = completion.qp->number;
    ring.pass(valid);
    if (const Status status = status_of(completion); status != Status::success && status != Status::flushed)
        completion.qp->raise(status == Status::general ? IBV_EVENT_QP_ACCESS_ERR : IBV_EVENT_QP_FATAL);
    return true;
}

// The kernel takes "solicited" from the local send's flag: no receive and no error counts.
bool Cq::wants_event(const Completion& completion) {
    uint32_t& word = ring.memory.at<CqControl>(ring.size * sizeof(CompletionEntry)).arming;
    const uint32_t wanted = on_next | (!completion.is_receive && completion.solicited ? uint32_t{on_solicited} : 0);
    if ((__atomic_load_n(&word, __ATOMIC_SEQ_CST) & wanted) == 0)
        return false;
    __atomic_store_n(&word, 0, __ATOMIC_SEQ_CST);
    return true;
}

// Only that entry is lost.
void Cq::overrun() {
    violation("cq", "a completion was lost, as its slot has not been freed", bytes_of(ring.entry()));
    raise(IBV_EVENT_CQ_ERR);
}

bool Srq::fetch(ReceiveRequest& request) {
    return take_receive_entry(ring, "shared_receive", number, request);
}

// Counts only as far as the limit needs.
uint32_t Srq::available() {
    return (ring.flags(config.limit - 1) & valid) != 0 ? config.limit : 0;
}

Qp::Qp(MappingTable& table, QpConfig initial)
    : QueuePair(std::move(initial)), sends(table, config.capacity.max_send_wr) {
    if (!config.srq && config.capacity.max_recv_wr != 0)
        receives.emplace(table, config.capacity.max_recv_wr);
}

const char* Qp::flaw_in(const SendEntry& entry) const {
    const bool read = entry.opcode == Opcode::read;
    const bool plain = entry.opcode == Opcode::send || entry.opcode == Opcode::write;
    if (!plain && !read && entry.opcode != Opcode::send_invalidate)
        return "a program may not use that opcode";
    if ((entry.flags & ~(valid | inline_data | signalled | solicited | fenced)) != 0)
        return "it has a flag of the kernel's own";
    if ((entry.flags & inline_data) != 0)
        return !plain                                  ? "only a plain SEND or WRITE can be inline"
               : entry.segments[0].length > max_inline ? "it has over 80 inline bytes"
                                                       : nullptr;
    if (entry.segment_count > (read ? 1 : max_segments))
        return "it has too many segments";
    const Segment* const end = entry.segments + entry.segment_count;
    if (std::adjacent_find(entry.segments, end, [](const Segment& one, const Segment& next) {
            return one.length == 0 && next.length != 0;
        }) != end)
        return "an empty segment is ahead of data, which crashes Linux 6.1 in siw_tx_hdt";
    if (read && (entry.flags & fenced) != 0)
        return "a READ cannot be fenced";
    return read && attributes.reads_out == 0 ? "the connection allows no READ" : nullptr;
}

// Such an entry stays in the ring, with no completion.
bool Qp::oldest_is_malformed() {
    const char* flaw = (sends.flags() & valid) != 0 ? flaw_in(sends.entry()) : nullptr;
    if (flaw != nullptr && !std::exchange(blocked_, true))
        violation("wqe", flaw, bytes_of(sends.entry()));
    return flaw != nullptr;
}

void Qp::ring_doorbell() {
    if (state() == IBV_QPS_ERR && !closing_)
        return;
    require(state() == IBV_QPS_RTS, ENOTCONN, "the QP is not connected");
    require(!run().has_profile("busy-lock") || !chance(0.25), ENOTCONN, "the QP's state lock is busy");
    require(sending_ || !oldest_is_malformed(), EINVAL, "the oldest entry is malformed");
    sending_ = true;
    progress();
}

bool Qp::fetch_send(SendRequest& request) {
    if (state() == IBV_QPS_ERR) {
        if (sends.flags() == 0) {
            if (std::exchange(drained_event_owed_, false))
                raise(IBV_EVENT_SQ_DRAINED);
            return false;
        }
        drained_event_owed_ = true;
        request = identify(sends.entry());
        sends.pass(0);
        return true;
    }
    sending_ = sending_ && (sends.flags() & valid) != 0;
    if (sending_ && oldest_is_malformed()) {
        sending_ = false;
        hang_up();
    }
    if (!sending_)
        return false;
    const SendEntry entry = sends.entry();
    trace("wqe", {{"qp", number}, {"index", sends.position}}, used_part(entry));
    request = decode(entry);
    sends.pass(0);
    return true;
}

bool Qp::fetch_receive(ReceiveRequest& request) {
    return receives && take_receive_entry(*receives, "receive", number, request);
}

void Qp::send_finished(SendRequest& request, ibv_wc_status) {
    last_finished_ = request.operation;
}

// A fault in transmitting leaves the state as it is; one in receiving is the end of the connection.
void Qp::send_failed(ibv_wc_status) {
    if (last_finished_ == Operation::read)
        return set_state(IBV_QPS_ERR);
    sending_ = false;
    hang_up();
}

// A READ's key is checked when its answer is transmitted. A missing receive raises no event.
void Qp::request_refused(Operation operation, ibv_event_type event) {
    if (operation == Operation::read) {
        raise(IBV_EVENT_QP_REQ_ERR);
        hang_up();
    } else if (operation == Operation::write) {
        fail(event);
    } else {
        set_state(IBV_QPS_ERR);
    }
}

// Each queue is flushed once, as the state changes. What is posted later stays.
void Qp::state_changed(ibv_qp_state previous) {
    if (state() != IBV_QPS_ERR)
        return;
    send_flush_owed_ = previous == IBV_QPS_RTS && !closing_;
    receive_flush_owed_ = true;
}

bool Qp::flushes(bool receive_queue) {
    return std::exchange(receive_queue ? receive_flush_owed_ : send_flush_owed_, false);
}

void Qp::connection_ended(bool orderly) {
    if (state() != IBV_QPS_RTS)
        return;
    closing_ = orderly && !sending_;
    set_state(IBV_QPS_ERR);
}

void Qp::enter_error() {
    set_state(IBV_QPS_ERR);
    if (std::exchange(closing_, false))
        receive_flush_owed_ = true;
}

// Only the connection manager reaches RTS, and any other move that makes no sense is ignored.
void Qp::modify(const ib_uverbs_modify_qp& command) {
    if ((command.attr_mask & IBV_QP_STATE) == 0)
        return;
    require(command.qp_state <= IBV_QPS_ERR, EINVAL, "no such state");
    require(command.qp_state != IBV_QPS_RTS || state() >= IBV_QPS_RTS, EINVAL, "only a connection brings a QP to RTS");
    if (command.qp_state == IBV_QPS_ERR)
        enter_error();
    else if (command.qp_state > IBV_QPS_RTS)
        connection_ended(true);
}

void Qp::destroying() {
    enter_error();
    progress();
}

} // namespace sim::siw
