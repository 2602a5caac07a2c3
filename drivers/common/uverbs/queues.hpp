// SPDX-License-Identifier: BSD-3-Clause
#pragma once

// The kernel's side of a PMD's queues. Each derived constructor calls `create` once, when it has the private request.

#include "common/queue_pair.hpp"
#include "common/shared_receive_queue.hpp"
#include "common/uverbs/device.hpp"

#include <cstdint>

namespace rdmadev::common::uverbs {

class CompletionQueue : public driver::CompletionQueue {
public:
    [[nodiscard]] int descriptor() const noexcept final { return channel_.get(); }
    [[nodiscard]] const Handle& handle() const noexcept { return handle_; }

protected:
    CompletionQueue(Device& device, const driver::CompletionQueueSetup& setup);

    /// Returns the kernel's count of entries.
    std::uint32_t create(std::uint32_t entries, const PrivateParts& parts);

    /// For `arm`.
    void consume_wakeups() const noexcept;

    [[nodiscard]] const File& file() const noexcept { return file_; }

private:
    const File& file_;
    EventRouter::Route route_;
    std::uint32_t vector_;
    base::Descriptor channel_;
    Handle handle_;
};

class SharedReceiveQueue : public common::SharedReceiveQueue {
public:
    void destroy() noexcept override { handle_.reset(); }
    [[nodiscard]] const Handle& handle() const noexcept { return handle_; }

protected:
    SharedReceiveQueue(Device& device, const driver::SharedReceiveQueueSetup& setup);

    void create(std::uint32_t depth, std::uint32_t max_scatter, const PrivateParts& parts);

    [[nodiscard]] const File& file() const noexcept { return file_; }

private:
    void write_limit(std::uint32_t limit) final;
    [[nodiscard]] std::uint32_t read_limit() final;

    const File& file_;
    Handle domain_;
    Handle handle_;
};

/// The derived constructor ends with `initialise`.
class QueuePair : public common::QueuePair {
public:
    [[nodiscard]] std::uint32_t number() const noexcept final { return number_; }
    [[nodiscard]] std::shared_ptr<const void> retain() const final { return handle_; }
    void apply(const ibv_qp_attr& attributes, int mask) override;
    void destroy() noexcept override;

protected:
    QueuePair(Device& device, const driver::QueuePairSetup& setup)
        : common::QueuePair(device, setup), file_(device.file()) {}

    /// `sizes` is `sizes_of(setup)`, or that rounded as the device needs.
    void create(const driver::QueuePairSetup& setup, const ibv_qp_cap& sizes, const PrivateParts& parts);

    [[nodiscard]] const File& file() const noexcept { return file_; }

    /// What commands call it, until `destroy`.
    [[nodiscard]] std::uint32_t handle() const noexcept { return *handle_; }

private:
    [[nodiscard]] ibv_qp_attr read_attributes() final;
    void attach(const Endpoint& group, bool member) final;

    const File& file_;
    Handle handle_;
    std::uint32_t number_ = 0;
};

} // namespace rdmadev::common::uverbs
