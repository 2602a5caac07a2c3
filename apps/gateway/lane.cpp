// SPDX-License-Identifier: BSD-3-Clause
#include "gateway/lane.hpp"

#include <rte_ethdev.h>

namespace rdmadev::gateway {
namespace {

using namespace std::chrono_literals;

constexpr std::chrono::milliseconds longest_nap = 10ms; // when what is awaited cannot wake the lane
constexpr std::chrono::milliseconds longest_sleep = 100ms;
constexpr Clock::duration time_to_drain = 1s;

} // namespace

Lane::Lane(const Device& device, const Settings& settings, const PortQueue& queue, std::uint16_t index)
    : queue_(queue), sleeps_(!settings.busy_poll), channel_(device, {.pool = queue.pool,
                                                                     .keys = queue.keys,
                                                                     .tx_depth = settings.depth,
                                                                     .rx_depth = settings.depth,
                                                                     .max_segments = 1}),
      keeper_(channel_, settings, index, queue.name), to_peer_(settings), to_port_(settings) {}

void Lane::run(Lcore& lcore) {
    try {
        carry(lcore);
    } catch (...) {
        finish(lcore);
        throw;
    }
    finish(lcore);
}

void Lane::stop() noexcept {
    stopping_ = true;
    idler_.wake();
}

void Lane::offer(ConnectRequest request) {
    keeper_.offer(std::move(request));
    idler_.wake();
}

void Lane::carry(Lcore& lcore) {
    while (!stopping_.load(std::memory_order_relaxed) && lcore.running()) {
        bool worked = turn();
        if (keeper_.tend()) [[unlikely]] {
            worked = true;
            if (keeper_.up()) {
                reads_port_ = true; // not before the first connection, or a replayed capture would lose its start
                to_peer_.restart_clock();
            }
        }
        naps_ = worked ? 0 : naps_;
        if (sleeps_ && idler_.drowsy(worked)) {
            sleep();
        } else {
            lcore.end_turn(worked);
        }
    }
}

bool Lane::turn() noexcept {
    const auto read_port = [this](std::span<rte_mbuf*> room) -> std::size_t {
        const auto most = static_cast<std::uint16_t>(room.size());
        return reads_port_ ? rte_eth_rx_burst(queue_.port, queue_.queue, room.data(), most) : 0;
    };
    const auto write_port = [this](std::span<rte_mbuf*> frames) {
        return rte_eth_tx_burst(queue_.port, queue_.queue, frames.data(), static_cast<std::uint16_t>(frames.size()));
    };
    const auto read_channel = [this](std::span<rte_mbuf*> room) { return channel_.rx_burst(room); };
    const auto write_channel = [this](std::span<rte_mbuf*> frames) { return channel_.tx_burst(frames); };

    if (to_port_.holding()) {
        channel_.poll();
    }
    const bool sent = to_peer_.turn(read_port, write_channel, keeper_.up() ? peer_busy_ : no_connection_);
    return to_port_.turn(read_channel, write_port, port_busy_) || sent;
}

void Lane::sleep() {
    const int port = reads_port_ && !to_peer_.holding() ? queue_.descriptor : -1;
    const int peer = to_port_.holding() ? -1 : channel_.descriptor();
    if (peer >= 0 && !channel_.arm()) {
        return;
    }
    // Naps grow with the silence before them, so they add little to the gaps that the traffic already has.
    const std::chrono::milliseconds nap = std::min(std::chrono::milliseconds(1 + naps_++ / 8), longest_nap);
    idler_.sleep(std::array{port, peer}, keeper_.up() && port >= 0 && peer >= 0 ? longest_sleep : nap);
}

void Lane::finish(Lcore& lcore) noexcept {
    reads_port_ = false;
    const Clock::time_point deadline = Clock::now() + time_to_drain;
    while (channel_.state() == State::ready && Clock::now() < deadline &&
           (to_peer_.holding() || to_port_.holding() || channel_.tx_pending() != 0)) {
        lcore.end_turn(turn());
    }
    channel_.close();
    while (channel_.state() == State::closing) {
        channel_.poll();
        lcore.end_turn(false);
    }
    to_peer_.stop();
    to_port_.stop();
}

Traffic Lane::to_peer() const {
    const Direction::Counters& own = to_peer_.counters();
    const ChannelCounters channel = channel_.counters();
    return {own.read.get(),
            channel.tx_packets - channel.dropped_in_flight,
            channel.tx_bytes,
            {{"too_short", own.too_short.get()},
             {"too_long", own.too_long.get()},
             {"no_connection", no_connection_.get()},
             {"peer_busy", peer_busy_.get()},
             {"in_flight", channel.dropped_in_flight},
             {"unsendable", channel.dropped_length + channel.dropped_segments + channel.dropped_unregistered},
             {"at_stop", own.at_stop.get()}}};
}

Traffic Lane::to_port() const {
    const Direction::Counters& own = to_port_.counters();
    const ChannelCounters channel = channel_.counters();
    return {channel.rx_packets,
            own.passed.get(),
            channel.rx_bytes,
            {{"too_short", own.too_short.get()},
             {"too_long", own.too_long.get()},
             {"port_busy", port_busy_.get()},
             {"unread", channel.dropped_unread},
             {"at_stop", own.at_stop.get()}}};
}

} // namespace rdmadev::gateway
