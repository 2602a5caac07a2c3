// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "common/uverbs/queues.hpp"
#include "siw/receive_queue.hpp"
#include "siw/send_queue.hpp"

#include <optional>

namespace rdmadev::siw {

class QueuePair final : public common::uverbs::QueuePair {
public:
    QueuePair(common::uverbs::Device& device, const driver::QueuePairSetup& setup);

    [[nodiscard]] SendQueue& send_queue() noexcept override { return send_; }
    [[nodiscard]] ReceiveQueue* receive_queue() noexcept override { return receive_ ? &*receive_ : nullptr; }
    [[nodiscard]] std::size_t ring_bytes() const noexcept override;
    [[nodiscard]] std::string dump() const override;

    void halt() noexcept override { takes_runs_ = false; }

    /// Whether arrivals may be completed a run at a time: only with a receive queue, and not once it is closing.
    [[nodiscard]] bool takes_runs() const noexcept { return takes_runs_; }

private:
    [[nodiscard]] siw_uresp_create_qp create_rings(const driver::QueuePairSetup& setup);

    siw_uresp_create_qp created_;
    SendQueue send_;
    std::optional<ReceiveQueue> receive_;
    bool takes_runs_;
};

} // namespace rdmadev::siw
