// SPDX-License-Identifier: BSD-3-Clause
#pragma once

// Bursts of mbufs over an RC connection, in the manner of an ethdev queue. A packet is one SEND, with no header.
//
//     Channel channel(device, {.pool = pool, .keys = register_pool(device.domain(), pool)});
//     channel.connect("192.0.2.1:7471");                   // or channel.accept(std::move(request))
//     std::uint32_t got = channel.rx_burst(mbufs);
//     std::uint32_t taken = channel.tx_burst(std::span(mbufs).first(got));

#include <rdmadev/cm.hpp>
#include <rdmadev/memory.hpp>

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string_view>

namespace rdmadev {

namespace channel {
class Group;
class Link;
} // namespace channel

struct ChannelConfig {
    rte_mempool* pool = nullptr;    ///< of mbufs to receive into; it must outlive the channel
    MemoryKeys keys;                ///< for that pool, and for the data of every mbuf that will be sent
    const Domain* domain = nullptr; ///< of the keys; the device's own if null
    std::uint32_t tx_depth = 512;   ///< packets on their way out
    std::uint32_t rx_depth = 512;   ///< packets that can arrive before `rx_burst` takes any
    /// The longest packet to receive; if 0, what one mbuf holds. Past that, each receive is a chain.
    std::uint32_t max_packet = 0;
    /// The longest chain to send; if 0, the device's `max_gather`, up to 8.
    std::uint32_t max_segments = 0;
    /// Send only what the peer has buffers for. Both ends must agree; turn it off for a peer that is not a channel.
    bool credits = true;
};

/// Totals since the channel was created, over all its connections.
struct ChannelCounters {
    std::uint64_t tx_packets = 0;    ///< handed to the device
    std::uint64_t tx_bytes = 0;      ///<
    std::uint64_t rx_packets = 0;    ///< arrived
    std::uint64_t rx_bytes = 0;      ///<
    std::uint64_t tx_full = 0;       ///< bursts cut short by `tx_depth`
    std::uint64_t credit_stalls = 0; ///< bursts cut short because the peer had no buffer
    std::uint64_t pool_empty = 0;    ///< refills that the pool could not meet; on an SRQ, those of the whole group

    // Packets that the channel freed.
    std::uint64_t dropped_length = 0;       ///< empty, or longer than the peer's `max_packet`
    std::uint64_t dropped_segments = 0;     ///< a chain longer than `max_segments`
    std::uint64_t dropped_unregistered = 0; ///< data outside `keys`
    std::uint64_t dropped_in_flight = 0;    ///< of `tx_packets`, when the connection ended: they may have arrived
    std::uint64_t dropped_unread = 0;       ///< of `rx_packets`, by `close`
};

struct ChannelGroupConfig {
    std::uint32_t channels = 1; ///< the most that exist at once
    /// If not 0, they all receive from one SRQ of this depth. With credits it needs `rx_depth` + 4 for each.
    std::uint32_t srq_depth = 0;
};

/// One CQ, and optionally one SRQ, for channels of one lcore. Its channels keep it alive.
class RDMADEV_API ChannelGroup {
public:
    ChannelGroup() noexcept = default;
    ChannelGroup(ChannelGroup&&) noexcept = default;
    ChannelGroup& operator=(ChannelGroup&&) noexcept = default;

    /// Blocks. `each` is the configuration of every channel.
    ChannelGroup(const Device& device, const ChannelConfig& each, const ChannelGroupConfig& config);

    explicit operator bool() const noexcept { return group_ != nullptr; }

private:
    friend class Channel;
    std::shared_ptr<channel::Group> group_;
};

/// One connection at a time. It belongs, with its whole group, to the lcore that first uses it: only `counters` is for
/// other threads. It makes progress only inside `rx_burst`, `poll` and `wait`, and a `tx_burst` that is getting full.
class RDMADEV_API Channel {
public:
    /// What a channel puts ahead of your own private data, in a `ConnectRequest` for one.
    static constexpr std::size_t greeting_size = 16;

    Channel() noexcept;
    Channel(Channel&& other) noexcept;
    Channel& operator=(Channel&& other) noexcept;

    /// Closes it. The last of a group to go blocks until every mbuf is back in its pool.
    ~Channel();

    /// A channel in a group of its own. Blocks.
    Channel(const Device& device, const ChannelConfig& config);

    /// Never blocks.
    explicit Channel(ChannelGroup& group);

    explicit operator bool() const noexcept { return link_ != nullptr; }

    /// These start a connection when the state is `idle` or `closed`, and throw otherwise. They never block: the state
    /// goes through `connecting` to `ready`, or to `closed` with an `error`.
    void connect(std::string_view address, const ConnectOptions& options = {});
    void accept(ConnectRequest request, const ConnectOptions& options = {});

    /// Takes the leading packets and rings one doorbell; the rest are still yours. It takes none unless `ready`.
    /// A packet that can never be sent is taken, freed and counted, and `refusal` says why.
    [[nodiscard]] std::uint32_t tx_burst(std::span<rte_mbuf* const> packets) noexcept;

    /// Fills the front of `packets` with what has arrived, in order, and returns how many. They are yours to free.
    [[nodiscard]] std::uint32_t rx_burst(std::span<rte_mbuf*> packets) noexcept;

    /// Frees sent mbufs, refills, and follows the connection, as `rx_burst` does: for when you take no packets.
    void poll() noexcept;

    /// Packets that were taken and are not yet freed. At 0 the peer has them all, if the device has
    /// `acknowledged_sends`.
    [[nodiscard]] std::uint32_t tx_pending() const noexcept;

    /// Ends the connection and drops unread packets. Never blocks: poll until `closed`.
    void close() noexcept;

    /// `idle`, `connecting`, `ready`, `closing` or `closed`. After a failure it stays `closing` until you have read
    /// what had arrived, or call `close`. When `closed` it holds no mbuf.
    [[nodiscard]] State state() const noexcept;

    /// Why the latest connection failed, if it did.
    [[nodiscard]] std::optional<Error> error() const;

    /// The cause and remedy for the latest packet that `tx_burst` dropped; empty if there was none.
    [[nodiscard]] const char* refusal() const noexcept;

    /// As on a `CompletionQueue`, for the whole group. `arm` is also false while a channel has packets to read or
    /// the pool is too empty to receive, and once after any call has taken in news: look at every channel again.
    [[nodiscard]] bool arm();
    [[nodiscard]] int descriptor() const;

    /// Arms, sleeps and polls. False if the time ran out or a signal came first.
    bool wait(std::chrono::milliseconds timeout);

    /// For its `query`, `private_data` and `counters`.
    [[nodiscard]] const QueuePair& queue_pair() const;

    [[nodiscard]] ChannelCounters counters() const;

private:
    std::shared_ptr<channel::Group> group_;
    channel::Link* link_ = nullptr; // the group's, since it may outlive this handle while its mbufs come back
};

} // namespace rdmadev
