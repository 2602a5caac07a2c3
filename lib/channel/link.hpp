// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "channel/group.hpp"

#include <string>

namespace rdmadev::channel {

/// A channel's QP and books. Its group lends it to one `Channel` after another. Connections are in link.cpp, and
/// packets in link_bursts.cpp.
class Link {
public:
    Link(Group& group, const Device& device, const Domain* domain);
    Link(const Link&) = delete;
    Link& operator=(const Link&) = delete;

    void lend() noexcept;
    void retire() noexcept;
    [[nodiscard]] bool lent() const noexcept { return lent_; }

    /// For good, even if it was never connected: an SRQ closes only after all its QPs.
    void shut() noexcept;

    /// Whether its QP may hold mbufs.
    [[nodiscard]] bool in_use() const noexcept { return life_ == Life::used; }

    /// With a `request` it accepts; without, it connects to `address`.
    void open(std::string_view address, std::optional<ConnectRequest> request, const ConnectOptions& options);
    void close() noexcept;

    [[nodiscard]] std::uint32_t tx_burst(std::span<rte_mbuf* const> packets) noexcept;
    [[nodiscard]] std::uint32_t rx_burst(std::span<rte_mbuf*> packets) noexcept;
    void poll() noexcept;

    /// Takes at least the first of these completions, which is its own. Returns the next.
    [[nodiscard]] const Completion* take(const Completion* done, const Completion* end) noexcept;

    /// Refills and grants all that is due. False if the pool fell short.
    bool replenish_fully() noexcept;

    [[nodiscard]] std::uint32_t unread() const noexcept { return static_cast<std::uint32_t>(arrived_ - read_); }
    [[nodiscard]] std::uint32_t tx_pending() const noexcept { return inherited_ ? 0 : shape_.tx_depth - tx_room_; }
    [[nodiscard]] State state() const noexcept {
        return state_ == State::closed && unread() != 0 ? State::closing : state_;
    }
    [[nodiscard]] std::optional<Error> error() const;
    [[nodiscard]] const char* refusal() const noexcept { return refusal_.data(); }
    [[nodiscard]] const QueuePair& queue_pair() const noexcept { return qp_; }
    [[nodiscard]] ChannelCounters counters() const noexcept;

private:
    /// Of the QP, as far as its events have been taken. Each life serves one connection.
    enum class Life : std::uint8_t { building, fresh, used, spent };

    /// A connection that waits for a fresh QP.
    struct Opening {
        std::string address;
        std::optional<ConnectRequest> request;
        std::vector<std::byte> private_data;
        ConnectOptions options;
    };

    static constexpr std::uint32_t batch = 64;

    // Connections.
    void take_event(const Completion& event) noexcept;
    void continue_opening() noexcept;
    void begin_handshake(Opening& opening);
    void post_first_receives();
    void become_ready() noexcept;
    void note_closed() noexcept;
    void end_with(Fault fault) noexcept;
    void drop_unread() noexcept;
    void forget_history() noexcept;

    // Packets.
    [[nodiscard]] std::uint32_t may_send() const noexcept;
    [[nodiscard]] std::uint32_t send_singles(std::span<rte_mbuf* const> packets, bool last) noexcept;
    [[nodiscard]] bool send_or_drop(rte_mbuf* packet) noexcept;
    [[gnu::cold, gnu::format(printf, 4, 5)]] bool drop(rte_mbuf* packet, std::uint64_t& counter, const char* format,
                                                       ...) noexcept;
    void note_sent(std::uint32_t packets, std::uint64_t bytes) noexcept;
    void free_sent(const Completion& done) noexcept;
    [[nodiscard]] const Completion* take_singles(const Completion* done, const Completion* end) noexcept;
    void take_arrival(const Completion& done) noexcept;
    void replenish() noexcept;
    void grant() noexcept;

    Group& group_;
    const Shape& shape_;
    QueuePair qp_;
    State state_ = State::idle;
    Life life_ = Life::fresh;
    bool lent_ = false;
    bool inherited_ = false;  ///< the QP is still closing for an earlier channel
    bool discarding_ = false; ///< nobody will read what arrives

    memory::KeyCache keys_;
    SendCredits send_credits_;
    std::uint32_t tx_room_;
    std::uint32_t grants_in_flight_ = 0;
    std::uint32_t longest_packet_ = 0;

    Supply own_supply_;
    Supply& supply_;
    std::uint32_t refill_at_;
    ReceiveCredits receive_credits_;
    bool promised_ = false;
    std::uint64_t arrived_ = 0;
    std::uint64_t read_ = 0;
    std::uint64_t backlog_mask_;
    std::vector<rte_mbuf*> backlog_;

    std::shared_ptr<ChannelCounters> counters_ = std::make_shared<ChannelCounters>(); ///< telemetry shares them
    std::array<Send, batch> sends_;

    std::optional<Opening> opening_;
    std::optional<Greeting> peer_; ///< known early on the side that accepts
    Fault fault_;
    std::optional<Error> error_;
    Status qp_failure_ = Status::success;
    std::array<char, 200> refusal_{};
};

} // namespace rdmadev::channel
