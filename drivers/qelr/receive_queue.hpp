// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "common/uverbs/queues.hpp"
#include "qelr/device.hpp"
#include "qelr/ring.hpp"

#include <atomic>
#include <string>

namespace rdmadev::qelr {

/// On RoCE the firmware has no responder until RTR, and loses any doorbell before it (qed_roce_modify_qp in Linux's
/// qed_roce.c). The peer may send from then on, so the control thread cannot wait for the owner. They take turns:
///
///     until `open`     the owner only publishes its count
///     in `open`        the control thread rings the count that it finds
///     afterwards       the owner rings; `catch_up` covers a count published while `open` ran
class ReceiveQueue final : public driver::ReceiveQueue {
public:
    /// The kernel wants a ring even for a depth of 0.
    [[nodiscard]] static Ring make_ring(const driver::ReceiveQueueSetup& setup);

    ReceiveQueue(const driver::ReceiveQueueSetup& setup, Ring& ring, const Device& device,
                 const qedr_create_qp_uresp& created);

    Burst enqueue(std::span<const Receive> receives, driver::Submit when) noexcept override;
    Burst enqueue(std::span<const ScatterReceive> receives, driver::Submit when) noexcept override;
    void submit() noexcept override;

    void open() noexcept;     ///< on the control thread, at RTR
    void catch_up() noexcept; ///< on the owner

    [[nodiscard]] std::string dump() const;

private:
    template <class Any>
    Burst enqueue_any(std::span<const Any> receives, driver::Submit when) noexcept;
    void hand_over() noexcept;
    void ring(std::uint64_t count) noexcept;

    Ring& ring_;
    std::uint64_t submitted_ = 0;
    std::uint64_t rung_ = 0; // belongs to whoever has the turn
    std::atomic<bool> open_;
    std::uint16_t icid_;
    Doorbell<std::uint32_t> doorbell_;
    void* second_doorbell_; // iWARP only
};

class SharedReceiveQueue final : public common::uverbs::SharedReceiveQueue {
public:
    SharedReceiveQueue(Device& device, const driver::SharedReceiveQueueSetup& setup);

    Burst enqueue(std::span<const Receive> receives, driver::Submit when) noexcept override;
    Burst enqueue(std::span<const ScatterReceive> receives, driver::Submit when) noexcept override;
    void submit() noexcept override;

private:
    template <class Any>
    Burst enqueue_any(std::span<const Any> receives, driver::Submit when) noexcept;

    // The kernel pins these two until `destroy`.
    Ring ring_;
    base::Memory producer_page_; // it tells the firmware of the page, and not of an offset in it
    std::uint32_t elements_ = 0;
    std::uint64_t submitted_ = 0;
};

} // namespace rdmadev::qelr
