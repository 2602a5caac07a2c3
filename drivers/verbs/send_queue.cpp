// SPDX-License-Identifier: BSD-3-Clause
#include "verbs/send_queue.hpp"

#include "common/codes.hpp"
#include "common/ibverbs/device.hpp"
#include "verbs/descriptors.hpp"

#include <endian.h>

namespace rdmadev::verbs {

SendQueue::SendQueue(const driver::SendQueueSetup& setup, ibv_qp* qp, bool on_siw)
    : driver::SendQueue(setup), qp_(qp), chain_(setup.depth, setup.max_gather, setup.numa_node),
      inline_data_(std::size_t{setup.depth} * setup.max_inline, setup.numa_node), max_inline_(setup.max_inline),
      signal_from_(on_siw ? common::SiwOrder::signal_from : UINT32_MAX), on_siw_(on_siw),
      datagrams_(qp->qp_type == IBV_QPT_UD) {}

[[gnu::always_inline]] inline void SendQueue::begin(ibv_send_wr& work, Opcode opcode, std::uint32_t length,
                                                    std::uint64_t position) noexcept {
    const bool overtaken = opcode == Opcode::read && on_siw_;
    work.wr_id = common::SiwOrder::tag(position, overtaken ? reads_++ : reads_);
    work.opcode = common::wr_opcodes[static_cast<std::size_t>(opcode)];
    work.send_flags = overtaken || length >= signal_from_ ? IBV_SEND_SIGNALED : 0;
}

template <class Typed>
[[gnu::always_inline]] inline Burst SendQueue::enqueue_typed(std::span<const Typed> requests,
                                                             driver::Submit when) noexcept {
    constexpr Opcode opcode = driver::opcode_of<Typed>;
    ibv_send_wr* next = chain_.end();
    const Burst burst = take(requests, [&](const Typed& request, std::uint64_t position) {
        ibv_send_wr& work = *next++;
        begin(work, opcode, request.local.length, position);
        work.num_sge = write_buffers(work.sg_list, {&request.local, 1}, on_siw_);
        if (opcode != Opcode::read && request.local.length - 1 < max_inline_) {
            work.send_flags |= IBV_SEND_INLINE;
        }
        if constexpr (opcode != Opcode::send) {
            work.wr.rdma = {request.remote.address, request.remote.key};
        }
    });
    chain_.extend_to(next);
    if (when == driver::Submit::now) {
        submit();
    }
    return burst;
}

Burst SendQueue::enqueue(std::span<const Send> sends, driver::Submit when) noexcept {
    return enqueue_typed(sends, when);
}

Burst SendQueue::enqueue(std::span<const Write> writes, driver::Submit when) noexcept {
    return enqueue_typed(writes, when);
}

Burst SendQueue::enqueue(std::span<const Read> reads, driver::Submit when) noexcept {
    return enqueue_typed(reads, when);
}

void SendQueue::stage_inline(ibv_send_wr& work, const Request& request, std::uint32_t length) noexcept {
    std::byte* data = &inline_data_[chain_.size() * max_inline_];
    *work.sg_list = {.addr = reinterpret_cast<std::uint64_t>(data), .length = length};
    work.num_sge = 1;
    work.send_flags |= IBV_SEND_INLINE;
    for (const Buffer& buffer : request.buffers.view()) {
        data = std::copy_n(static_cast<const std::byte*>(buffer.address), buffer.length, data);
    }
}

[[gnu::always_inline]] inline void SendQueue::write(const Request& request, std::uint32_t length,
                                                    std::uint64_t position) noexcept {
    ibv_send_wr& work = *chain_.end();
    begin(work, request.opcode, length, position);
    work.send_flags |= (has(request.flags, Flags::signal) ? IBV_SEND_SIGNALED : 0) |
                       (has(request.flags, Flags::fence) ? IBV_SEND_FENCE : 0) |
                       (has(request.flags, Flags::solicited) ? IBV_SEND_SOLICITED : 0);
    if (has(request.flags, Flags::inline_data) && length != 0) {
        stage_inline(work, request, length);
    } else {
        work.num_sge = write_buffers(work.sg_list, length != 0 ? request.buffers.view() : std::span<Buffer>(), on_siw_);
    }

    work.imm_data = htobe32(request.immediate);
    if (datagrams_) {
        const Destination& to = request.destination;
        work.wr.ud = {static_cast<const common::ibverbs::Address*>(to.address)->get(), to.qp_number, to.qkey};
    } else if (request.opcode == Opcode::compare_swap) {
        work.wr.atomic = {request.remote.address, request.compare, request.operand, request.remote.key};
    } else if (request.opcode == Opcode::fetch_add) {
        work.wr.atomic = {request.remote.address, request.operand, 0, request.remote.key};
    } else if (request.opcode == Opcode::send_invalidate) {
        work.invalidate_rkey = request.immediate;
        work.wr.rdma.rkey = request.immediate; // where siw's provider looks for it
    } else {
        work.wr.rdma = {request.remote.address, request.remote.key};
    }
    chain_.extend_to(&work + 1);
}

Burst SendQueue::enqueue(std::span<const Request> requests, driver::Submit when) noexcept {
    const Burst burst = take(requests, [this](const Request& request, std::uint32_t length, std::uint64_t position) {
        write(request, length, position);
    });
    if (when == driver::Submit::now) {
        submit();
    }
    return burst;
}

void SendQueue::submit() noexcept {
    if (refusal_ != 0) [[unlikely]] {
        return host().fail(Status::local_operation, "libibverbs refused a send", refusal_);
    }
    if (chain_.empty()) {
        return;
    }
    chain_.end()[-1].send_flags |= IBV_SEND_SIGNALED;
    base::count(host().counters.send_doorbells);
    ibv_send_wr* refused = nullptr;
    const int result = chain_.hand_over([&](ibv_send_wr* first) { return ibv_post_send(qp_, first, &refused); });
    // siw's provider can return 0 and yet name a request.
    if (result != 0 || refused != nullptr) [[unlikely]] {
        // Fail after the next poll: a device that transmits inside the call has left a CQE that tells more.
        refusal_ = result != 0 ? std::abs(result) : EINVAL;
        host().owe_doorbell();
    }
}

void SendQueue::fail_request(driver::Sink& sink, const ibv_wc& completion) noexcept {
    const Status status = common::from_wc_status(completion.status);
    order_.fail(*this, sink, host(), completion.wr_id, status, on_siw_ ? common::SiwOrder::detail(status) : nullptr,
                completion.vendor_err);
}

} // namespace rdmadev::verbs
