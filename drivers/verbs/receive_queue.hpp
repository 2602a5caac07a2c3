// SPDX-License-Identifier: BSD-3-Clause
#pragma once

// A submit is one `ibv_post_recv` or `ibv_post_srq_recv`.

#include "common/ibverbs/queues.hpp"
#include "verbs/chain.hpp"

namespace rdmadev::verbs {

/// The receives that wait for `submit`.
class ReceiveChain : public Chain<ibv_recv_wr> {
public:
    ReceiveChain(const driver::ReceiveQueueSetup& setup, bool on_siw)
        : Chain(setup.depth, setup.max_scatter, setup.numa_node), on_siw_(on_siw) {}

    template <class Any>
    void operator()(const Any& receive, std::uint64_t position, std::uint32_t slot) noexcept;

    /// `post` is one of those two calls.
    template <class Target>
    void submit(driver::QueueHost& host, Target* target, int (*post)(Target*, ibv_recv_wr*, ibv_recv_wr**)) noexcept;

private:
    bool on_siw_;
};

class ReceiveQueue final : public driver::ReceiveQueue {
public:
    ReceiveQueue(const driver::ReceiveQueueSetup& setup, ibv_qp* qp, bool on_siw)
        : driver::ReceiveQueue(setup), qp_(qp), chain_(setup, on_siw) {}

    Burst enqueue(std::span<const Receive> receives, driver::Submit when) noexcept override;
    Burst enqueue(std::span<const ScatterReceive> receives, driver::Submit when) noexcept override;
    void submit() noexcept override;

    [[nodiscard]] std::size_t waiting() const noexcept { return chain_.size(); }
    [[nodiscard]] std::size_t ring_bytes() const noexcept { return chain_.bytes(); }

private:
    ibv_qp* qp_;
    ReceiveChain chain_;
};

class SharedReceiveQueue final : public common::ibverbs::SharedReceiveQueue {
public:
    SharedReceiveQueue(common::ibverbs::Device& device, const driver::SharedReceiveQueueSetup& setup);

    Burst enqueue(std::span<const Receive> receives, driver::Submit when) noexcept override;
    Burst enqueue(std::span<const ScatterReceive> receives, driver::Submit when) noexcept override;
    void submit() noexcept override;

private:
    void resize_ring(std::uint32_t depth) override;

    driver::ReceiveQueueSetup setup_;
    bool on_siw_;
    ReceiveChain chain_;
};

} // namespace rdmadev::verbs
