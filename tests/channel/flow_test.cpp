// SPDX-License-Identifier: BSD-3-Clause
// Back-pressure, sleep and sharing.
#include "rig.hpp"

#include <poll.h>

#include <future>

namespace rdmadev::conformance {
namespace {

/// Each test runs with a receive queue for each channel, and with an SRQ.
class Flow : public Rig, public testing::WithParamInterface<bool> {
protected:
    void SetUp() override {
        NEEDS(!GetParam() || caps.max_srq_depth != 0);
        Rig::SetUp();
    }

    Channel& add_end(const ChannelConfig& settings) {
        return add_channel(settings, GetParam() ? settings.rx_depth + 4 : 0);
    }

    /// Offers more than the receiver can ever hold.
    void send_until_stalled(Stream& stream, std::uint64_t stall_at) {
        until([&] {
            stream.send(UINT64_MAX);
            return stream.to.counters().rx_packets == stall_at;
        });
        linger([&] { stream.send(UINT64_MAX); });
        EXPECT_EQ(stream.sent, stall_at);
        EXPECT_GT(stream.from.counters().credit_stalls, 0U);
        EXPECT_EQ(stream.from.queue_pair().counters().credit_stalls, stream.from.counters().credit_stalls);
    }

    void expect_unharmed() {
        for (const Channel& channel : channels) {
            EXPECT_EQ(channel.state(), State::ready) << error_text(channel);
            EXPECT_EQ(channel.queue_pair().counters().receiver_not_ready, 0U);
        }
    }

    /// As a program with its own event loop would. Only a lost wake-up takes the whole time.
    static void sleep_on(Channel& channel) {
        if (channel.arm()) {
            pollfd ready{channel.descriptor(), POLLIN, 0};
            if (::poll(&ready, 1, static_cast<int>(options().patience.count() * 1000)) == 0) {
                throw std::runtime_error("nothing woke a channel that had work to come");
            }
        }
        channel.poll();
    }
};

INSTANTIATE_TEST_SUITE_P(, Flow, testing::Bool(), [](const auto& each) { return each.param ? "srq" : "own"; });

TEST_P(Flow, RunsBothWaysAtOddAndTinyDepths) {
    for (const auto& [tx_depth, rx_depth] : {std::pair{1, 1}, {3, 9}, {40, 13}}) {
        ChannelConfig settings = config();
        settings.tx_depth = tx_depth;
        settings.rx_depth = rx_depth;
        Channel& a = add_end(settings);
        Channel& b = add_end(config());
        join(a, b);
        Stream there{a, b, pool};
        Stream back{b, a, pool};
        run({&there, &back}, 80 * options().scale);
        expect_unharmed();
        channels.clear();
    }
}

TEST_P(Flow, FourChannelsOfACqWithTheSmallestWindowsFillBothWaysAndAllGoOn) {
    constexpr std::uint32_t window = 2;
    ChannelConfig settings = config();
    settings.tx_depth = settings.rx_depth = window;
    const ChannelGroupConfig four{.channels = 4, .srq_depth = GetParam() ? 4 * (window + 4) : 0};
    ChannelGroup left(device, settings, four);
    ChannelGroup right(device, settings, four);
    std::vector<Stream> streams;
    for (std::uint32_t made = 0; made < four.channels; ++made) {
        Channel& a = add(Channel(left));
        Channel& b = add(Channel(right));
        join(a, b);
        streams.push_back({a, b, pool});
        streams.push_back({b, a, pool});
    }
    for (Stream& stream : streams) {
        send_until_stalled(stream, window);
    }
    run({&streams[5]}, 10 * window); // its grants pass a full queue, and are booked to no other channel
    for (Stream& stream : streams) {
        send_until_stalled(stream, stream.received + window);
    }
    run({&streams[0], &streams[1], &streams[2], &streams[3], &streams[4], &streams[5], &streams[6], &streams[7]},
        20 * window);
    expect_unharmed();
}

TEST_P(Flow, AReceiverThatStopsReadingLosesNothing) {
    Channel& a = add_end(config());
    Channel& b = add_end(config());
    join(a, b);
    Stream there{a, b, pool};
    Stream back{b, a, pool};
    send_until_stalled(there, depth);
    run({&back}, 3 * depth); // its grants get past the packets that wait
    send_until_stalled(back, 4 * depth);
    run({&there, &back}, 6 * depth);
    expect_unharmed();
}

TEST_P(Flow, AReceiverWhosePoolRunsDryLosesNothing) {
    rte_mempool* const scarce = add_pool(63);
    Channel& a = add_end(config());
    Channel& b = add_end(config(scarce));
    join(a, b);
    std::vector<rte_mbuf*> hoard(rte_mempool_avail_count(scarce));
    ASSERT_EQ(rte_pktmbuf_alloc_bulk(scarce, hoard.data(), static_cast<unsigned>(hoard.size())), 0);

    Stream there{a, b, pool};
    send_until_stalled(there, depth);
    for (; there.received < depth; ++there.received) {
        hoard.push_back(receive_one(b));
    }
    send_until_stalled(there, depth);
    EXPECT_GT(b.counters().pool_empty, 0U);
    EXPECT_EQ(b.queue_pair().counters().pool_empty, GetParam() ? 0 : b.counters().pool_empty);
    EXPECT_FALSE(b.arm()) << "nothing would wake it when the pool has mbufs again";
    Stream back{b, a, pool};
    run({&back}, 3 * depth); // grants need nothing of the pool

    rte_pktmbuf_free_bulk(hoard.data(), static_cast<unsigned>(hoard.size()));
    run({&there}, 4 * depth);
    expect_unharmed();
}

TEST_P(Flow, WithoutCreditsTheDeviceHoldsTheSenderBack) {
    NEEDS(caps.waits_for_receiver);
    ChannelConfig settings = config();
    settings.credits = false;
    Channel& a = add_end(settings);
    Channel& b = add_end(settings);
    join(a, b);
    Stream there{a, b, pool};
    until([&] {
        there.send(UINT64_MAX);
        return b.counters().rx_packets >= depth && a.counters().tx_full != 0;
    });
    run({&there}, 5 * depth);
    EXPECT_EQ(a.counters().credit_stalls, 0U);
    EXPECT_EQ(b.queue_pair().counters().sends, 0U);
}

TEST_P(Flow, ALonePacketGoesAndItsMbufComesBackToASenderThatSleeps) {
    rte_mempool* const lone = add_pool(1);
    Channel& a = add_end(config());
    Channel& b = add_end(config());
    join(a, b);
    rte_mbuf* packet = packet_of(lone, "alone");
    ASSERT_EQ(a.tx_burst({&packet, 1}), 1U);
    while (b.rx_burst({&packet, 1}) == 0) { // with no further call to the sender
        sleep_on(b);
    }
    EXPECT_EQ(consume(packet), "alone");
    while (a.tx_pending() != 0) {
        sleep_on(a);
    }
    EXPECT_EQ(rte_mempool_avail_count(lone), 1U);
}

// As when rx_burst, or a call on another channel of the group, comes between a refused burst and the sleep.
TEST_P(Flow, NewsThatAnotherCallHasTakenInStillKeepsASleeperAwake) {
    Channel& a = add_end(config());
    Channel& b = add_end(config());
    join(a, b);
    Stream there{a, b, pool};
    send_until_stalled(there, depth);
    until([&] { return a.tx_pending() == 0 && a.arm(); });

    until([&] {
        there.receive();
        return a.queue_pair().counters().received == 4; // the grants for a whole window
    });
    EXPECT_FALSE(a.arm()) << "it would sleep with credit to spend";
    until([&] { return a.arm(); });

    b.close();
    until_closed(a);
    EXPECT_TRUE(a.wait(std::chrono::milliseconds(0))) << "it would sleep through its connection's end";
    until([&] { return !a.wait(std::chrono::milliseconds(0)); });
}

TEST_P(Flow, ThreadsThatSleepLoseNoWakeUpWhileAThirdReadsCounters) {
    const std::uint64_t total = 300 * options().scale;
    ChannelConfig settings = config();
    settings.tx_depth = settings.rx_depth = 4;
    Channel& a = add_end(settings);
    Channel& b = add_end(settings);
    const auto own_thread = [](auto work) { return std::async(std::launch::async, work); };
    Stream there{a, b, pool};
    auto sender = own_thread([&] {
        a.connect(listener->address(), patient());
        while (there.sent != total) {
            const std::uint64_t before = there.sent;
            there.send(total);
            if (there.sent == before && !a.wait(options().patience)) {
                throw std::runtime_error("nothing woke the sender");
            }
        }
        while (a.tx_pending() != 0) {
            sleep_on(a);
        }
    });
    auto receiver = own_thread([&] {
        b.accept(listener->wait(options().patience).value(), patient());
        for (there.receive(); there.received != total; there.receive()) {
            sleep_on(b);
        }
    });
    for (std::uint64_t seen = 0; receiver.wait_for(std::chrono::milliseconds(1)) != std::future_status::ready;) {
        const std::uint64_t before = std::exchange(seen, b.counters().rx_packets);
        EXPECT_TRUE(before <= seen && seen <= total);
    }
    receiver.get();
    sender.get();
    EXPECT_EQ(b.counters().rx_packets, total);
}

TEST_P(Flow, AStalledOrBrokenChannelSparesTheRestOfItsGroup) {
    ChannelGroup group(device, config(), {.channels = 3, .srq_depth = GetParam() ? 3 * (depth + 4) : 0});
    const auto add_stream = [&] {
        Stream stream{add_channel(config()), add(Channel(group)), pool};
        join(stream.from, stream.to);
        return stream;
    };
    Stream stalled = add_stream();
    Stream broken = add_stream();
    Stream healthy = add_stream();
    expect_refusal(ErrorCode::limit_exceeded, {"3 channels"}, [&] { (void)Channel(group); });
    send_until_stalled(stalled, depth);
    send_until_stalled(broken, depth);
    run({&healthy}, 4 * depth);

    broken.to = {};
    broken.to = Channel(group); // while the QP of the one before is still closing
    EXPECT_EQ(broken.to.state(), State::idle);
    broken.from.close();
    until_closed(broken.from);
    join(broken.to, broken.from);
    EXPECT_EQ(broken.to.counters().rx_packets, 0U);
    broken.sent = 0;
    run({&stalled, &broken, &healthy}, 6 * depth);
    expect_unharmed();
}

} // namespace
} // namespace rdmadev::conformance
