// SPDX-License-Identifier: BSD-3-Clause
// Posting (Linux drivers/infiniband/sw/rdmavt/qp.c). What a NIC would report in a completion is refused at once.
#include "ipath/queues.hpp"

namespace sim::ipath {
namespace {

constexpr uint32_t known_flags = IBV_SEND_FENCE | IBV_SEND_SIGNALED | IBV_SEND_SOLICITED | IBV_SEND_INLINE;

SendRequest decode(const ib_uverbs_send_wr& work) {
    SendRequest request{.operation = Operation::send,
                        .cookie = work.wr_id,
                        .signalled = (work.send_flags & IBV_SEND_SIGNALED) != 0,
                        .solicited = (work.send_flags & IBV_SEND_SOLICITED) != 0,
                        .fenced = (work.send_flags & IBV_SEND_FENCE) != 0,
                        .remote_address = work.wr.rdma.remote_addr,
                        .remote_key = work.wr.rdma.rkey};
    switch (work.opcode) {
    case IBV_WR_RDMA_WRITE:
    case IBV_WR_RDMA_WRITE_WITH_IMM:
        request.operation = Operation::write;
        break;
    case IBV_WR_RDMA_READ:
        request.operation = Operation::read;
        break;
    case IBV_WR_ATOMIC_CMP_AND_SWP:
        request.operation = Operation::compare_swap;
        request.compare = work.wr.atomic.compare_add;
        request.operand = work.wr.atomic.swap;
        request.remote_key = work.wr.atomic.rkey;
        break;
    case IBV_WR_ATOMIC_FETCH_AND_ADD:
        request.operation = Operation::fetch_add;
        request.operand = work.wr.atomic.compare_add;
        request.remote_key = work.wr.atomic.rkey;
        break;
    case IBV_WR_SEND_WITH_INV:
        request.extra = Extra::invalidate;
        request.extra_value = work.ex.invalidate_rkey;
        break;
    default:
        break;
    }
    if (work.opcode == IBV_WR_SEND_WITH_IMM || work.opcode == IBV_WR_RDMA_WRITE_WITH_IMM) {
        request.extra = Extra::immediate;
        request.extra_value = be32toh(work.ex.imm_data);
    }
    return request;
}

} // namespace

Qp::Qp(MappingTable& table, QpConfig initial, bool shared) : QueuePair(std::move(initial)) {
    if (!config.srq)
        receives.emplace(table, config.capacity.max_recv_wr, config.capacity.max_recv_sge, shared);
}

void Qp::check(const SendRequest& request) const {
    const bool atomic = request.operation == Operation::compare_swap || request.operation == Operation::fetch_add;
    const bool fetches = atomic || request.operation == Operation::read;
    const bool invalidates = request.extra == Extra::invalidate;
    require(request.segments.size() <= config.capacity.max_send_sge, EINVAL, "the request has too many segments");
    require((config.type == IBV_QPT_RC || !(fetches || invalidates)) &&
                (!invalidates || device().driver_id == RDMA_DRIVER_HFI1),
            EINVAL, "the device or the QP type lacks that opcode");
    require(!atomic ||
                (!request.segments.empty() && request.segments[0].length >= 8 && request.segments[0].address % 8 == 0),
            EINVAL, "an atomic's first segment must be 8 aligned bytes");
    require(!fetches || attributes.reads_out != 0, EINVAL, "max_rd_atomic is 0");
    require(unfinished_ < config.capacity.max_send_wr, ENOMEM, "the send queue is full");

    // The kernel asks for write access from every opcode that is numbered after READ.
    const uint32_t access = fetches || invalidates ? IBV_ACCESS_LOCAL_WRITE : 0;
    uint64_t length = 0;
    for (const Segment& segment : request.segments) {
        require(segment.length == 0 ||
                    translate(*config.domain, segment.key, segment.address, segment.length, access) != nullptr,
                EINVAL, "a local key or range is wrong");
        length += segment.length;
    }
    require(length <= (config.type == IBV_QPT_UD ? 128U << device().port.active_mtu : device().port.max_msg_sz), EINVAL,
            "the message is too long");
}

void Qp::post_send(const ib_uverbs_send_wr& work, std::span<const Segment> segments, const AddressHandle* address) {
    Buffer descriptor;
    append(descriptor, bytes_of(work));
    for (const Segment& segment : segments)
        append(descriptor, bytes_of(segment));
    if ((work.send_flags & ~known_flags) != 0)
        violation("wqe", "it has a flag of the kernel's own", descriptor);

    SendRequest request = decode(work);
    request.signalled = request.signalled || config.signal_all;
    request.segments.assign(segments.begin(), segments.end());
    if (address != nullptr) {
        require(address->domain == config.domain, EINVAL, "the address handle is of another domain");
        request.path = address->path;
        request.remote_qp = work.wr.ud.remote_qpn;
        request.qkey = work.wr.ud.remote_qkey;
    }
    check(request);
    trace("wqe", {{"qp", number}, {"index", posted_++}}, descriptor);
    sends_.push_back(std::move(request));
    ++unfinished_;
}

// By command, unlike by the ring, a receive that comes after the error is flushed.
void Qp::post_receive(uint64_t id, std::span<const Segment> segments) {
    require(receives && state() != IBV_QPS_RESET, EINVAL, "the QP takes no receives");
    receives->post(id, segments);
    receive_flush_owed_ = state() == IBV_QPS_ERR;
}

bool Qp::fetch_send(SendRequest& request) {
    if (sends_.empty())
        return false;
    request = std::move(sends_.front());
    sends_.pop_front();
    return true;
}

bool Qp::fetch_receive(ReceiveRequest& request) {
    return state() == IBV_QPS_ERR ? receives->drop(request) : receives->fetch(request, "receive", number);
}

// hfi1 takes the codes for 8 and 10 KiB, and uses 8 for both (verbs_mtu_enum_to_int in Linux's hw/hfi1/qp.c).
void Qp::modify(const ib_uverbs_modify_qp& command) {
    if (!run().has_profile("large-mtu") || (command.attr_mask & IBV_QP_PATH_MTU) == 0 ||
        command.path_mtu <= IBV_MTU_4096)
        return QueuePair::modify(command);
    ib_uverbs_modify_qp ordinary = command;
    ordinary.path_mtu = IBV_MTU_4096;
    QueuePair::modify(ordinary);
    attributes.mtu = IBV_MTU_4096 + 1;
}

// RESET neither empties nor rewinds a mapped ring.
void Qp::state_changed(ibv_qp_state) {
    receive_flush_owed_ = state() == IBV_QPS_ERR;
    if (state() != IBV_QPS_RESET)
        return;
    sends_.clear();
    unfinished_ = 0;
    if (receives && !receives->ring.shared)
        receives->ring.clear();
}

} // namespace sim::ipath
