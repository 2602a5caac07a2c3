// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "common/queue_pair.hpp"
#include "mlx5/device.hpp"
#include "mlx5/work_queues.hpp"

#include <atomic>

namespace rdmadev::mlx5::devx {

/// An RC or UC QP that the firmware creates and moves at our command. The kernel knows nothing of its state.
class QueuePair : public common::QueuePair {
public:
    [[nodiscard]] std::uint32_t number() const noexcept final { return object_.number; }
    void apply(const ibv_qp_attr& attributes, int mask) final;
    void destroy() noexcept final { object_.handle.reset(); }

protected:
    QueuePair(Device& device, const driver::QueuePairSetup& setup);

    [[nodiscard]] QueuePairLayout layout() const { return layout_; }
    [[nodiscard]] std::string describe() const;

private:
    void create(const driver::QueuePairSetup& setup);
    void enter_init(const ibv_qp_attr& attributes);
    void enter_ready_to_receive(const ibv_qp_attr& attributes, int mask);
    void enter_ready_to_send(const ibv_qp_attr& attributes);
    void set_roce_path(Command& command, const ibv_qp_attr& attributes);
    [[nodiscard]] ibv_qp_attr read_attributes() final;

    Device& device_;
    const Context& context_;
    std::shared_ptr<mlx5dv_devx_uar> uar_;
    QueuePairLayout layout_;
    QueueMemory memory_;
    Object object_;
    bool serves_atomics_ = false;
    std::string description_;
    std::string source_;
    std::atomic<bool> has_source_ = false; // the owner may dump the QP while the control thread connects it
};

} // namespace rdmadev::mlx5::devx
