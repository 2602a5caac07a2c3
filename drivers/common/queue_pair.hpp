// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "common/device.hpp"
#include "rdmadev/driver/queue_pair.hpp"

#include <infiniband/verbs.h>

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

namespace rdmadev::common {

/// A QP's states and paths, for the connection manager, manual set-up and UD alike. All of it comes down to `apply`,
/// which is all that a driver with commands of its own has to translate. The transitions are:
///
///     RESET -> INIT -> RTR -> RTS,   RTS -> RTS,   any -> ERR
class QueuePair : public driver::QueuePair {
public:
    [[nodiscard]] Device& device() const noexcept { return device_; }

    /// As ibv_modify_qp(3), but it throws.
    virtual void apply(const ibv_qp_attr& attributes, int mask) = 0;

    /// Holds off the destruction of the kernel's QP, which then happens on the thread that lets go last.
    [[nodiscard]] virtual std::shared_ptr<const void> retain() const { return nullptr; }

    [[nodiscard]] Endpoint endpoint() final;
    [[nodiscard]] driver::Agreement connect(const Endpoint& peer, const PathOptions& path) final;
    void modify(const QueuePairChanges& changes) final;
    void set_multicast(const Endpoint& group, bool member) final;
    void query(QueuePairInfo& info) final;
    void stop() noexcept final;
    [[nodiscard]] driver::Flush flushes() const noexcept override;

    /// What two ends know of each other: the attributes of RTR and RTS that depend on the peer.
    struct Peer {
        ibv_ah_attr route;
        ibv_mtu mtu;
        std::uint32_t qp_number;
        std::uint32_t receive_psn;
        std::uint32_t send_psn;
        std::uint16_t pkey_index;
        std::uint8_t reads_in;
        std::uint8_t reads_out;
    };

    /// Takes an InfiniBand or RoCE QP from INIT to RTS.
    driver::Agreement make_ready(const Peer& peer, const PathOptions& path);

protected:
    QueuePair(Device& device, const driver::QueuePairSetup& setup);

    /// Call this last in the constructor. It takes a new QP to INIT, and a UD one on to RTS.
    void initialise();

    static constexpr int queried = IBV_QP_PATH_MTU | IBV_QP_QKEY | IBV_QP_MIN_RNR_TIMER;

    /// As ibv_query_qp(3), of those that are `queried`.
    [[nodiscard]] virtual ibv_qp_attr read_attributes() = 0;

    /// Only if the device has `multicast`.
    virtual void attach(const Endpoint& group, bool member) { driver::QueuePair::set_multicast(group, member); }

    /// Call this before destroying the QP: the kernel refuses while it is in a group.
    void leave_groups() noexcept;

    /// What to tell the kernel to call it in events.
    [[nodiscard]] std::uint64_t event_number() const noexcept { return route_.number(); }

    [[nodiscard]] ibv_qp_type type() const noexcept;

    /// The error for a refused `apply`.
    [[nodiscard]] Error explain_apply(const ibv_qp_attr& attributes, int mask, int number) const;

private:
    Device& device_;
    EventRouter::Route route_;
    std::uint32_t qkey_;
    std::uint32_t first_psn_;
    std::optional<Gid> advertised_gid_;
    std::vector<Endpoint> groups_;
    bool ready_ = false;
};

/// The sizes that a set-up asks for.
[[nodiscard]] inline ibv_qp_cap sizes_of(const driver::QueuePairSetup& setup) noexcept {
    return {.max_send_wr = setup.send.depth,
            .max_recv_wr = setup.receive.depth,
            .max_send_sge = setup.send.max_gather,
            .max_recv_sge = setup.receive.depth == 0 ? 0 : setup.receive.max_scatter,
            .max_inline_data = setup.send.max_inline};
}

} // namespace rdmadev::common
