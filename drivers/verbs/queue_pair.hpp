// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "common/ibverbs/queues.hpp"
#include "rdmadev/base/descriptor.hpp"
#include "verbs/receive_queue.hpp"
#include "verbs/send_queue.hpp"

#include <map>
#include <optional>

namespace rdmadev::verbs {

class QueuePair final : public common::ibverbs::QueuePair {
public:
    QueuePair(common::ibverbs::Device& device, const driver::QueuePairSetup& setup);

    [[nodiscard]] SendQueue& send_queue() noexcept override { return send_; }
    [[nodiscard]] ReceiveQueue* receive_queue() noexcept override { return receive_ ? &*receive_ : nullptr; }

    /// Ours alone: providers do not tell the size of theirs.
    [[nodiscard]] std::size_t ring_bytes() const noexcept override;

    [[nodiscard]] std::string dump() const override;
    void destroy() noexcept override;

private:
    [[nodiscard]] ibv_qp* create(const driver::QueuePairSetup& setup);
    void attach(const Endpoint& group, bool member) override;

    SendQueue send_;
    std::optional<ReceiveQueue> receive_;
    std::map<Gid, base::Descriptor> ip_groups_;
};

} // namespace rdmadev::verbs
