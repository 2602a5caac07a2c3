// SPDX-License-Identifier: BSD-3-Clause
#pragma once

// Queues that libibverbs creates. Each derived constructor passes `adopt` the result of its own call, so a PMD can use
// its vendor's form of it.

#include "common/ibverbs/device.hpp"
#include "common/queue_pair.hpp"
#include "common/shared_receive_queue.hpp"

#include <cstdint>
#include <memory>

namespace rdmadev::common::ibverbs {

class CompletionQueue : public driver::CompletionQueue {
public:
    [[nodiscard]] int descriptor() const noexcept override { return channel_->fd; }
    [[nodiscard]] const std::shared_ptr<ibv_cq>& handle() const noexcept { return handle_; }

protected:
    CompletionQueue(Device& device, const driver::CompletionQueueSetup& setup);

    /// What to create it with.
    [[nodiscard]] ibv_cq_init_attr_ex description(std::uint32_t entries) const noexcept;

    /// Throws for errno if `cq` is null. `parent` is the parent domain that it was created in, if any.
    void adopt(ibv_cq* cq, std::uint32_t entries, const std::shared_ptr<ibv_pd>& parent = nullptr);

    /// For `arm`. Returns how many there were.
    unsigned consume_wakeups() const noexcept;

private:
    EventRouter::Route route_;
    std::uint32_t vector_;
    std::shared_ptr<ibv_comp_channel> channel_;
    std::shared_ptr<ibv_cq> handle_;
};

/// Its constructor creates it.
class SharedReceiveQueue : public common::SharedReceiveQueue {
public:
    void destroy() noexcept override { handle_.reset(); }
    [[nodiscard]] const std::shared_ptr<ibv_srq>& handle() const noexcept { return handle_; }

protected:
    /// `parent` is a parent domain to create it in, in place of the set-up's own.
    SharedReceiveQueue(Device& device, const driver::SharedReceiveQueueSetup& setup, std::uint32_t slots = 0,
                       const std::shared_ptr<ibv_pd>& parent = nullptr);

private:
    void write_limit(std::uint32_t limit) final;
    [[nodiscard]] std::uint32_t read_limit() final;

    std::shared_ptr<ibv_srq> handle_;
    std::uint32_t limit_ = 0;
};

/// The derived constructor ends with `initialise`.
class QueuePair : public common::QueuePair {
public:
    [[nodiscard]] std::uint32_t number() const noexcept final { return number_; }
    [[nodiscard]] std::shared_ptr<const void> retain() const final { return handle_; }
    void apply(const ibv_qp_attr& attributes, int mask) override;
    void destroy() noexcept override;

protected:
    using common::QueuePair::QueuePair;

    /// What to create it with. `sizes` is `sizes_of(setup)`, or that rounded as the device needs.
    [[nodiscard]] ibv_qp_init_attr_ex description(const driver::QueuePairSetup& setup,
                                                  const ibv_qp_cap& sizes) const noexcept;

    /// Throws for errno if `qp` is null. `parent` is the parent domain that it was created in, if any.
    void adopt(ibv_qp* qp, const driver::QueuePairSetup& setup, const std::shared_ptr<ibv_pd>& parent = nullptr);

    /// Null after `destroy`.
    [[nodiscard]] ibv_qp* handle() const noexcept { return handle_.get(); }

    void attach(const Endpoint& group, bool member) override;

private:
    [[nodiscard]] ibv_qp_attr read_attributes() final;

    std::shared_ptr<ibv_qp> handle_;
    std::uint32_t number_ = 0;
};

} // namespace rdmadev::common::ibverbs
