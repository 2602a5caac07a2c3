// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "rdmadev/core/queue.hpp"

#include <functional>
#include <memory>

namespace rdmadev::core {

class SharedReceiveQueue;

/// A QP's configuration, checked, without its handles.
struct QueuePairShape {
    SharedReceiveQueue* srq;
    Transport transport;
    std::uint32_t send_depth;
    std::uint32_t receive_depth;
    std::uint32_t max_gather;
    std::uint32_t max_scatter;
    std::uint32_t max_inline;
    std::uint32_t qkey;
};

/// The control thread's half of a QP: the driver's object, from its creation to the end of the close sequence.
class QueuePairLife {
public:
    /// `destroyed` is posted to the owner, once for each `stop`, when the device has let go. On an SRQ `sweep` comes
    /// first: the owner polls the CQ dry, and answers with `note_swept`.
    QueuePairLife(Queue& queue, base::Task& sweep, base::Task& destroyed) noexcept
        : queue_(queue), sweep_(sweep), destroyed_(destroyed) {}

    /// What the owner needs to take it over.
    struct Birth {
        driver::QueuePair* driver = nullptr;
        Buffer routing_header;
        std::uint32_t datagram_mtu = 0;
    };
    Birth create(const QueuePairShape& shape);

    [[nodiscard]] bool running() const noexcept { return phase_ == Phase::running; }

    /// Runs `start`, and reports a failure if it throws or `end_handshake` is not called in time.
    void begin_handshake(const std::function<void(driver::QueuePair&)>& start, std::chrono::milliseconds timeout,
                         const std::string& peer) noexcept;
    void end_handshake() noexcept;

    /// Stops it, and destroys it once it is drained or `patience` has passed.
    void stop(std::chrono::milliseconds patience) noexcept;
    void note_drained() noexcept;
    void note_last_receive() noexcept;
    void note_swept() noexcept;

    /// Frees it, cutting short whatever is left of the sequence.
    void end() noexcept;

    [[nodiscard]] bool uses_key(std::uint32_t key) const noexcept;
    [[nodiscard]] std::optional<Queue::Glance::Life> glance() const noexcept;

private:
    enum class Phase : std::uint8_t { none, running, stopped, sweeping, destroyed };

    void destroy_if_quiet() noexcept;
    void sweep_and_destroy() noexcept;
    void destroy() noexcept;

    Queue& queue_;
    base::Task& sweep_;
    base::Task& destroyed_;
    std::unique_ptr<driver::QueuePair> driver_;
    Phase phase_ = Phase::none;
    bool drained_ = false;
    bool last_receive_seen_ = false;
    base::Subscription deadline_; // of the handshake, then of the drain
};

} // namespace rdmadev::core
