// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "common/siw_order.hpp"
#include "rdmadev/driver/send_queue.hpp"
#include "verbs/chain.hpp"

namespace rdmadev::verbs {

/// A submit is one `ibv_post_send`.
class SendQueue final : public driver::SendQueue {
public:
    SendQueue(const driver::SendQueueSetup& setup, ibv_qp* qp, bool on_siw);

    Burst enqueue(std::span<const Send> sends, driver::Submit when) noexcept override;
    Burst enqueue(std::span<const Write> writes, driver::Submit when) noexcept override;
    Burst enqueue(std::span<const Read> reads, driver::Submit when) noexcept override;
    Burst enqueue(std::span<const Request> requests, driver::Submit when) noexcept override;
    void submit() noexcept override;

    /// For a successful completion.
    void complete_request(driver::Sink& sink, const ibv_wc& completion) noexcept {
        order_.complete(*this, sink, completion.wr_id, on_siw_ && completion.opcode == IBV_WC_RDMA_READ);
    }
    [[gnu::cold]] void fail_request(driver::Sink& sink, const ibv_wc& completion) noexcept;

    [[nodiscard]] std::size_t waiting() const noexcept { return chain_.size(); }
    [[nodiscard]] std::size_t ring_bytes() const noexcept { return chain_.bytes() + inline_data_.bytes(); }

private:
    template <class Typed>
    Burst enqueue_typed(std::span<const Typed> requests, driver::Submit when) noexcept;
    void begin(ibv_send_wr& work, Opcode opcode, std::uint32_t length, std::uint64_t position) noexcept;
    void write(const Request& request, std::uint32_t length, std::uint64_t position) noexcept;
    void stage_inline(ibv_send_wr& work, const Request& request, std::uint32_t length) noexcept;

    ibv_qp* qp_;
    Chain<ibv_send_wr> chain_;
    base::Array<std::byte> inline_data_; // the caller's buffers are free before the provider copies
    std::uint32_t max_inline_;
    std::uint32_t signal_from_;
    bool on_siw_;
    bool datagrams_;
    std::uint16_t reads_ = 0; // counted on siw alone, so that elsewhere `order_` holds nothing back
    common::SiwOrder order_;
    int refusal_ = 0;
};

} // namespace rdmadev::verbs
