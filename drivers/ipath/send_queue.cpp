// SPDX-License-Identifier: BSD-3-Clause
#include "ipath/send_queue.hpp"

#include "common/codes.hpp"
#include "common/uverbs/device.hpp"

#include <endian.h>
#include <fmt/format.h>

namespace rdmadev::ipath {
namespace {

using Cursor = CommandList<ib_uverbs_send_wr>::Cursor;

// A request is *plain* if it has one buffer, no flag, and no operand but a remote address and an immediate.

[[gnu::always_inline]] inline bool is_plain(const Request& request) noexcept {
    const unsigned form = static_cast<unsigned>(request.opcode) | static_cast<unsigned>(request.flags) << 8;
    return form <= static_cast<unsigned>(Opcode::read) && form != static_cast<unsigned>(Opcode::send_invalidate) &&
           request.buffers.count == 1;
}

/// Every typed request is plain.
template <class Any>
[[gnu::always_inline]] inline void write_plain(Cursor& at, const Any& request, const Buffer& buffer,
                                               std::uint64_t position) noexcept {
    ib_uverbs_send_wr& work = *at.work++;
    if constexpr (std::is_same_v<Any, Request>) {
        write_plain_form(work, request.opcode);
        work.ex.imm_data = htobe32(request.immediate);
    } else {
        write_plain_form(work, driver::opcode_of<Any>);
    }
    work.wr_id = position;
    if constexpr (!std::is_same_v<Any, Send>) {
        work.wr.rdma.remote_addr = request.remote.address;
        work.wr.rdma.rkey = request.remote.key;
    }
    *at.buffer++ = buffer;
}

/// Writes the requests and their places in the ledger. Returns the sum of their lengths, or a huge one if any is not
/// plain.
template <class Any>
[[gnu::always_inline]] inline std::uint64_t write_all(std::span<const Any> requests, Cursor at, std::uint64_t* context,
                                                      std::uint32_t* key, std::uint64_t position) noexcept {
    std::uint64_t bytes = 0;
#pragma GCC unroll 8
    for (const Any& request : requests) {
        const Buffer* buffer = nullptr;
        if constexpr (std::is_same_v<Any, Request>) {
            if (!is_plain(request)) [[unlikely]] {
                return INT64_MAX;
            }
            buffer = request.buffers.data;
        } else {
            buffer = &request.local;
        }
        bytes += buffer->length;
        write_plain(at, request, *buffer, position++);
        *context++ = request.context;
        base::store_relaxed(*key++, buffer->key);
        asm("" : "+r"(position)); // or g++ works each pointer out from it
    }
    return bytes;
}

// Out of line, since this loop needs every register.
[[gnu::noinline]] std::uint64_t write_all(std::span<const Request> requests, Cursor at, std::uint64_t* context,
                                          std::uint32_t* key, std::uint64_t position) noexcept {
    return write_all<Request>(requests, at, context, key, position);
}

/// The library has refused the opcodes and flags that this QP lacks.
[[gnu::always_inline]] inline void write_general(Cursor& at, const Request& request, std::uint64_t position,
                                                 bool datagrams) noexcept {
    const Opcode opcode = request.opcode;
    const std::span<const Buffer> buffers = request.buffers.view();
    ib_uverbs_send_wr& work = *at.work++;
    work.wr_id = position;
    work.num_sge = static_cast<__u32>(buffers.size());
    work.opcode = common::wr_opcodes[static_cast<std::size_t>(opcode)];
    work.send_flags = send_flags[static_cast<std::size_t>(request.flags)];
    work.ex.imm_data = opcode == Opcode::send_invalidate ? request.immediate : htobe32(request.immediate);
    if (datagrams) {
        const Destination& to = request.destination;
        work.wr.ud = {static_cast<const common::uverbs::Address*>(to.address)->number, to.qp_number, to.qkey};
        work.send_flags |= IBV_SEND_SIGNALED; // a probe would be a datagram for someone
    } else if (opcode < Opcode::compare_swap) [[likely]] {
        work.wr.rdma.remote_addr = request.remote.address;
        work.wr.rdma.rkey = request.remote.key;
    } else if (opcode == Opcode::compare_swap) {
        work.wr.atomic = {request.remote.address, request.compare, request.operand, request.remote.key};
    } else {
        work.wr.atomic = {request.remote.address, request.operand, 0, request.remote.key};
    }
    at.buffer = write_buffers(at.buffer, buffers);
}

} // namespace

SendQueue::SendQueue(const driver::SendQueueSetup& setup, const common::uverbs::File& file, std::uint32_t qp_handle,
                     bool datagrams, Refusals& refusals)
    : driver::SendQueue(setup),
      list_(file.descriptor(), IB_USER_VERBS_CMD_POST_SEND, qp_handle, setup.depth, setup.max_gather, setup.numa_node),
      datagrams_(datagrams), refusals_(refusals) {}

void SendQueue::submit() noexcept {
    if (list_.size() == 0) {
        return;
    }
    list_.back().send_flags |= IBV_SEND_SIGNALED;
    base::count(host().counters.send_doorbells);
    if (!list_.hand_over()) [[unlikely]] {
        take_refusal();
    }
}

template <class Any>
Burst SendQueue::fill(std::span<const Any> requests, driver::Submit when) noexcept {
    if (!list_.fits(requests.size())) [[unlikely]] {
        // Behind a refused request, the rest only wait to be flushed.
        return refused_ == nowhere ? list_.feed(*this, host(), requests, when) : take(requests, [](const auto&...) {});
    }
    Cursor cursor = list_.open(requests.size(), when);
    Burst burst;
    if constexpr (std::is_same_v<Any, Request>) {
        burst = take(requests, [&](const Request& request, std::uint32_t /*length*/, std::uint64_t position) {
            write_general(cursor, request, position, datagrams_);
        });
    } else {
        burst = take(requests, [&](const Any& request, std::uint64_t position) {
            write_plain(cursor, request, request.local, position);
        });
    }
    list_.close(cursor, burst.taken);
    if (when == driver::Submit::now) {
        submit();
    }
    return burst;
}

// Nothing counts until the last request has proved valid, so at any doubt `fill` can start over.
template <class Any>
[[gnu::always_inline]] inline Burst SendQueue::post_whole(std::span<const Any> requests) noexcept {
    const std::size_t count = requests.size();
    const driver::Ledger::Slots slots = ledger().slots();
    const std::uint64_t slot = ledger().head() & slots.mask;
    if (count - 1 > slots.mask - slot || count > ledger().room() || !list_.fits_whole(count)) [[unlikely]] {
        return fill(requests, driver::Submit::now);
    }
    const Cursor start = list_.start(count);
    const std::uint64_t bytes = write_all(requests, start, slots.contexts + slot, slots.keys + slot, ledger().head());
    // If their sum is short enough, each is. A QP that has READs has every plain opcode.
    if (static_cast<std::int64_t>(bytes) >
        rules().longest_typed(std::is_same_v<Any, Request> ? Opcode::read : driver::opcode_of<Any>)) [[unlikely]] {
        return fill(requests, driver::Submit::now);
    }
    start.work[count - 1].send_flags = IBV_SEND_SIGNALED;
    base::count(host().counters.send_doorbells);
    const Burst burst = finish(requests, static_cast<std::uint32_t>(count), bytes);
    if (!list_.hand_over_whole(count)) [[unlikely]] {
        take_refusal();
    }
    return burst;
}

template <class Any>
Burst SendQueue::post_many(std::span<const Any> requests) noexcept {
    return post_whole(requests);
}

// A lone request, which the kernel may send inside the call, gets a copy of `post_whole` with no loop.
template <class Any>
[[gnu::always_inline]] inline Burst SendQueue::enqueue_any(std::span<const Any> requests,
                                                           driver::Submit when) noexcept {
    if (when == driver::Submit::later) {
        return fill(requests, when);
    }
    return requests.size() == 1 ? post_whole(requests.first(1)) : post_many(requests);
}

Burst SendQueue::enqueue(std::span<const Send> sends, driver::Submit when) noexcept {
    return enqueue_any(sends, when);
}

Burst SendQueue::enqueue(std::span<const Write> writes, driver::Submit when) noexcept {
    return enqueue_any(writes, when);
}

Burst SendQueue::enqueue(std::span<const Read> reads, driver::Submit when) noexcept {
    return enqueue_any(reads, when);
}

Burst SendQueue::enqueue(std::span<const Request> requests, driver::Submit when) noexcept {
    return enqueue_any(requests, when);
}

// The library posts nothing before RTS, where `bad_wr` would mislead.
//
// A list that is cut short has lost its signalled end, so nothing would tell when its first part is done. A *probe*
// takes the refused request's place: a signalled WRITE of no bytes, for which no key is checked.
void SendQueue::take_refusal() noexcept {
    const std::size_t offered = list_.size();
    const List::Refusal refusal = list_.keep_the_rest();
    const std::uint64_t position = ledger().head() - list_.size();
    if (list_.size() != offered && !datagrams_) {
        unsignalled_end_ = position;
    }
    if (refusal.error != EINVAL || !refusal.names_request || refused_ != nowhere) {
        return list_failed(host(), refusal.error);
    }
    refused_ = position;
    refusals_.add(*this);
    host().stay_awake();
    list_.shut();
    if (unsignalled_end_ == position) {
        const Cursor cursor = list_.open(1, driver::Submit::later);
        *cursor.work = {.wr_id = (position - 1) | probe_mark, .opcode = IBV_WR_RDMA_WRITE};
        list_.close(cursor, 1);
        host().owe_doorbell();
    }
}

bool SendQueue::report_refusal(driver::Sink& sink) noexcept {
    if (ledger().tail() < refused_) {
        return false;
    }
    if (!halted_) {
        fail_at(sink, refused_, Status::local_protection,
                datagrams_ ? "the kernel refused a local key or range, or an address of another domain"
                           : "the kernel refused a local key or range");
    }
    flush(sink, ledger().head());
    return true;
}

void SendQueue::fail_request(driver::Sink& sink, const CompletionEntry& entry) noexcept {
    const Status status = common::from_wc_status(entry.status);
    if ((entry.wr_id & probe_mark) != 0 && status != Status::flushed) {
        return complete_request(sink, entry.wr_id); // the peer takes no WRITEs, but all before it has arrived
    }
    fail_at(sink, entry.wr_id & ~probe_mark, status, nullptr, entry.vendor_err);
}

void SendQueue::halt() noexcept {
    halted_ = true;
    submit();
}

std::string SendQueue::dump() const {
    std::string text = fmt::format("ipath send list: {} not yet submitted\n", list_.size());
    if (list_.size() != 0) {
        const ib_uverbs_send_wr& work = list_.back();
        text += fmt::format("  newest: id {} opcode {} flags {:#x} num_sge {}\n", work.wr_id, work.opcode,
                            work.send_flags, work.num_sge);
    }
    return refused_ == nowhere ? text : text + fmt::format("  the kernel refused request {}\n", refused_);
}

void Refusals::add(SendQueue& queue) noexcept {
    queue.next_refused_ = std::exchange(first_, &queue);
}

void Refusals::remove(SendQueue& queue) noexcept {
    for (SendQueue** link = &first_; *link != nullptr; link = &(*link)->next_refused_) {
        if (*link == &queue) {
            *link = queue.next_refused_;
            return;
        }
    }
}

void Refusals::report_each(driver::Sink& sink) noexcept {
    for (SendQueue* next = std::exchange(first_, nullptr); next != nullptr;) {
        SendQueue& queue = *std::exchange(next, next->next_refused_);
        if (!queue.report_refusal(sink)) {
            add(queue);
        }
    }
}

} // namespace rdmadev::ipath
