// SPDX-License-Identifier: BSD-3-Clause
#include "qelr/receive_queue.hpp"

#include "common/quirks.hpp"

#include <fmt/format.h>

namespace rdmadev::qelr {
namespace {

// Both return the entry's end.

[[gnu::always_inline]] inline Element* write_receive(Element* out, std::span<const Buffer> buffers) noexcept {
    if (buffers.empty()) { // the firmware needs an SGE
        *out++ = receive_sge({}, 1);
    }
    auto count = static_cast<std::uint32_t>(buffers.size());
    for (const Buffer& buffer : buffers) {
        *out++ = receive_sge(buffer, std::exchange(count, 0));
    }
    return out;
}

[[gnu::always_inline]] inline Element* write_shared_receive(Element* out, std::span<const Buffer> buffers,
                                                            std::uint32_t slot) noexcept {
    *out++ = to_element(SharedReceiveHeader{slot, buffers.size()});
    for (const Buffer& buffer : buffers) {
        *out++ = to_element(buffer);
    }
    return out;
}

} // namespace

Ring ReceiveQueue::make_ring(const driver::ReceiveQueueSetup& setup) {
    return {std::max(setup.depth, 1U), setup.max_scatter, setup.numa_node};
}

ReceiveQueue::ReceiveQueue(const driver::ReceiveQueueSetup& setup, Ring& ring, const Device& device,
                           const qedr_create_qp_uresp& created)
    : driver::ReceiveQueue(setup), ring_(ring), open_(device.fabric() == Fabric::iwarp), icid_(created.rq_icid),
      doorbell_(device.doorbells(), created.rq_db_offset, created.rq_db_rec_addr),
      second_doorbell_(open_ ? device.doorbells().at(created.rq_db2_offset, sizeof(std::uint32_t)) : nullptr) {}

[[gnu::always_inline]] inline void ReceiveQueue::ring(std::uint64_t count) noexcept {
    rung_ = count;
    doorbell_.ring_recorded(work_doorbell(icid_, count));
    if (second_doorbell_ != nullptr) {
        common::store_mmio(second_doorbell_, work_doorbell(icid_, post_receives));
        common::flush_write_combining();
    }
}

[[gnu::always_inline]] inline void ReceiveQueue::hand_over() noexcept {
    const std::uint64_t head = ledger().head();
    if (head == submitted_) {
        return;
    }
    doorbell_.record(work_doorbell(icid_, head));
    base::store_release(submitted_, head); // pairs with the load in `open`
    base::count(host().counters.receive_doorbells);
    if (open_.load(std::memory_order_acquire)) [[likely]] { // pairs with the store in `open`
        ring(head);
    }
}

void ReceiveQueue::open() noexcept {
    if (const std::uint64_t submitted = base::load_acquire(submitted_); submitted != 0) {
        ring(submitted);
    }
    open_.store(true, std::memory_order_release);
}

void ReceiveQueue::catch_up() noexcept {
    if (open_.load(std::memory_order_acquire) && rung_ != submitted_) {
        ring(submitted_);
    }
}

template <class Any>
[[gnu::noinline]] Burst ReceiveQueue::enqueue_any(std::span<const Any> receives, driver::Submit when) noexcept {
    Ring::Cursor cursor = ring_.cursor;
    const Burst burst = take(receives, [&](const Any& receive, std::uint64_t /*position*/, std::uint32_t /*slot*/) {
        ring_.advance(cursor, write_receive(cursor.next, driver::buffers_of(receive)));
    });
    ring_.cursor.next = cursor.next;
    if (when == driver::Submit::now) {
        hand_over();
    }
    return burst;
}

// Most bursts fit before the end of both the ledger and the ring, so that one index serves for all.
Burst ReceiveQueue::enqueue(std::span<const Receive> receives, driver::Submit when) noexcept {
    const driver::Ledger::Slots all = ledger().slots();
    const std::size_t slot = ledger().head() & all.mask;
    Element* const out = ring_.cursor.next;
    if (receives.size() > ledger().room() || slot + receives.size() - 1 > all.mask ||
        receives.size() > static_cast<std::size_t>(ring_.cursor.end - out)) [[unlikely]] {
        return enqueue_any(receives, when);
    }
    const driver::Ledger::Slots slots{all.contexts + slot, all.keys + slot, UINT64_MAX};
    std::size_t taken = 0;
#pragma GCC unroll 8
    for (const Receive& receive : receives) {
        if (!valid(receive)) [[unlikely]] {
            return enqueue_any(receives, when); // which starts again, and explains
        }
        slots.record(taken, receive.context, receive.local.key);
        out[taken++] = receive_sge(receive.local, 1);
    }
    const auto count = static_cast<std::uint32_t>(receives.size());
    ring_.advance(ring_.cursor, out + count);
    ledger().advance(count);
    if (when == driver::Submit::now) {
        hand_over();
    }
    return finish(count, count, 0);
}

Burst ReceiveQueue::enqueue(std::span<const ScatterReceive> receives, driver::Submit when) noexcept {
    return enqueue_any(receives, when);
}

void ReceiveQueue::submit() noexcept {
    hand_over();
}

std::string ReceiveQueue::dump() const {
    return fmt::format("qelr receive ring: icid {:#x}, {} elements, next {}, submitted {}{}\n", icid_, ring_.size(),
                       ring_.next_index(), submitted_, open_ ? "" : ", to be rung at RTR");
}

SharedReceiveQueue::SharedReceiveQueue(Device& device, const driver::SharedReceiveQueueSetup& setup)
    : common::uverbs::SharedReceiveQueue(device, setup),
      ring_(setup.receive.depth, 1 + setup.receive.max_scatter, setup.receive.numa_node),
      producer_page_(base::Memory::pages(sizeof(SharedReceiveProducers), setup.receive.numa_node)) {
    const qedr_create_srq_ureq request{.prod_pair_addr = reinterpret_cast<std::uint64_t>(producer_page_.data()),
                                       .srq_addr = ring_.address(),
                                       .srq_len = ring_.bytes()};
    qedr_create_srq_uresp created{};
    create(common::srq_size_for(setup.receive.depth, RDMA_DRIVER_QEDR), setup.receive.max_scatter,
           {common::uverbs::request_part(request), common::uverbs::response_part(created),
            ring_.bytes() + producer_page_.size()});
}

// Receives complete in any order, but the device takes them from the ring in order. So those that it has yet to take
// are the newest, and are all outstanding.
template <class Any>
[[gnu::always_inline]] inline Burst SharedReceiveQueue::enqueue_any(std::span<const Any> receives,
                                                                    driver::Submit when) noexcept {
    Ring::Cursor cursor = ring_.cursor;
    std::uint32_t elements = elements_;
    const Burst burst = take(receives, [&](const Any& receive, std::uint64_t /*position*/, std::uint32_t slot) {
        const std::span<const Buffer> buffers = driver::buffers_of(receive);
        elements += 1 + static_cast<std::uint32_t>(buffers.size());
        ring_.advance(cursor, write_shared_receive(cursor.next, buffers, slot));
    });
    ring_.cursor.next = cursor.next;
    elements_ = elements;
    if (when == driver::Submit::now) {
        submit();
    }
    return burst;
}

Burst SharedReceiveQueue::enqueue(std::span<const Receive> receives, driver::Submit when) noexcept {
    return enqueue_any(receives, when);
}

Burst SharedReceiveQueue::enqueue(std::span<const ScatterReceive> receives, driver::Submit when) noexcept {
    return enqueue_any(receives, when);
}

// The order is that of qedr_post_srq_recv in Linux.
void SharedReceiveQueue::submit() noexcept {
    if (submitted_ == ledger().head()) {
        return;
    }
    submitted_ = ledger().head();
    auto& producers = *reinterpret_cast<SharedReceiveProducers*>(producer_page_.data());
    common::order_stores();
    base::store_relaxed(producers.elements, elements_);
    common::order_stores();
    base::store_relaxed(producers.receives, static_cast<std::uint32_t>(submitted_));
    base::count(host().counters.receive_doorbells);
}

} // namespace rdmadev::qelr
