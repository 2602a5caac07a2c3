// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "common/uverbs/queues.hpp"
#include "qelr/device.hpp"
#include "qelr/receive_queue.hpp"
#include "qelr/send_queue.hpp"

#include <optional>

namespace rdmadev::qelr {

class QueuePair final : public common::uverbs::QueuePair {
public:
    QueuePair(Device& device, const driver::QueuePairSetup& setup);

    [[nodiscard]] SendQueue& send_queue() noexcept override { return send_; }
    [[nodiscard]] ReceiveQueue* receive_queue() noexcept override { return receive_ ? &*receive_ : nullptr; }
    [[nodiscard]] std::uint32_t id() const noexcept override { return id_; }
    [[nodiscard]] driver::Flush flushes() const noexcept override;
    [[nodiscard]] std::size_t ring_bytes() const noexcept override;
    [[nodiscard]] std::string dump() const override;

    void start() noexcept override;
    void halt() noexcept override;
    void apply(const ibv_qp_attr& attributes, int mask) override;

    /// Its receive queue, while arrivals may be completed a run at a time: null once it is closing.
    [[nodiscard]] ReceiveQueue* queue_for_runs() const noexcept { return queue_for_runs_; }

private:
    struct Rings {
        explicit Rings(const driver::QueuePairSetup& setup);

        Ring send;
        std::optional<Ring> receive; ///< none with an SRQ
    };

    [[nodiscard]] qedr_create_qp_uresp create_rings(const Device& device, const driver::QueuePairSetup& setup);

    std::shared_ptr<Rings> rings_; // the kernel's QP shares them, and can outlive us
    std::uint32_t id_;
    qedr_create_qp_uresp created_;
    SendQueue send_;
    std::optional<ReceiveQueue> receive_;
    std::shared_ptr<const Device::WindowLease> window_;
    ReceiveQueue* queue_for_runs_ = nullptr;
    bool reached_rtr_ = false;
    bool loops_back_ = true;
};

} // namespace rdmadev::qelr
