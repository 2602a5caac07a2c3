// SPDX-License-Identifier: BSD-3-Clause
// Setting up, closing, and peers that are not channels.
#include "rig.hpp"

#include <set>

namespace rdmadev::conformance {
namespace {

using Connections = Rig;

void expect_error(const Channel& channel, std::string_view words) {
    EXPECT_NE(error_text(channel).find(words), std::string::npos) << error_text(channel);
}

TEST_F(Connections, BadSettingsAreRefusedByName) {
    const auto refused = [&](ErrorCode code, const char* words, auto change, const ChannelGroupConfig& group = {}) {
        ChannelConfig settings = config();
        change(settings);
        expect_refusal(code, {words}, [&] { (void)ChannelGroup(device, settings, group); });
    };
    using enum ErrorCode;
    refused(invalid_argument, "no pool", [](ChannelConfig& bad) { bad.pool = nullptr; });
    refused(invalid_argument, "do not cover", [](ChannelConfig& bad) { bad.keys = {}; });
    refused(limit_exceeded, "tx_depth", [](ChannelConfig& bad) { bad.tx_depth = UINT32_MAX; });
    refused(limit_exceeded, "rx_depth", [](ChannelConfig& bad) { bad.rx_depth = 32768; });
    refused(limit_exceeded, "max_segments", [](ChannelConfig& bad) { bad.max_segments = 33; });
    refused(limit_exceeded, "larger mbufs", [](ChannelConfig& bad) { bad.max_packet = UINT32_MAX; });
    const auto buffers = rdmadev::Pool::of_buffers(device, {.count = 7});
    refused(invalid_argument, "does not hold mbufs", [&](ChannelConfig& bad) { bad.pool = buffers.mempool(); });
    if (caps.max_srq_depth != 0) {
        refused(limit_exceeded, "72 in all", [](ChannelConfig&) {}, {.channels = 2, .srq_depth = 71});
    }
}

TEST_F(Connections, AGroupOnAnSrqGivesItsMbufsBackThoughSomeChannelsNeverConnected) {
    rte_mempool* const own = add_pool();
    {
        ChannelGroup group(device, config(own), {.channels = 3, .srq_depth = 3 * (depth + 4)});
        const Channel idle(group);
        join(add(Channel(group)), add_channel(config()));
        ASSERT_NE(rte_mempool_in_use_count(own), 0U);
        channels.clear();
    }
    EXPECT_EQ(rte_mempool_in_use_count(own), 0U);
}

TEST_F(Connections, NeedEnoughFreeMbufsAndSaySo) {
    rte_mempool* const small = add_pool(depth);
    Channel& a = add_channel(config(small));
    a.connect(listener->address());
    until_closed(a);
    expect_error(a, "too few free mbufs");
    EXPECT_EQ(rte_mempool_in_use_count(small), 0U);
}

TEST_F(Connections, ARestartThatThePoolCannotFeedTakesNothingAndWorksOnceItIsToppedUp) {
    for (const std::uint32_t mbufs_a_receive : {1U, std::min(3U, caps.max_scatter)}) {
        rte_mempool* const own = add_pool();
        ChannelConfig settings = config(own);
        settings.max_packet = mbufs_a_receive * RTE_MBUF_DEFAULT_DATAROOM;
        Channel& a = add_channel(settings);
        Channel& b = add_channel(config());
        join(a, b);
        const unsigned half = rte_mempool_in_use_count(own) / 2 + 1; // and a part of a chain
        Stream old{b, a, pool, 1000};                                // never read
        until([&] {
            old.send(1000 + depth / 2);
            return a.counters().rx_packets == depth / 2;
        });
        old.send(UINT64_MAX); // nor even polled
        a.close();
        b.close();
        until_closed(a);
        until_closed(b);

        std::vector<rte_mbuf*> all(own->size);
        const unsigned hoarded = own->size - half;
        ASSERT_EQ(rte_pktmbuf_alloc_bulk(own, all.data(), hoarded), 0);
        a.connect(listener->address());
        until_closed(a);
        expect_error(a, "too few free mbufs");
        EXPECT_EQ(rte_mempool_avail_count(own), half);
        ASSERT_EQ(rte_pktmbuf_alloc_bulk(own, &all[hoarded], half), 0);
        EXPECT_EQ(std::set(all.begin(), all.end()).size(), all.size()) << "the wrong mbufs were freed";

        rte_pktmbuf_free_bulk(all.data(), own->size);
        join(a, b);
        Stream fresh{b, a, pool};
        run({&fresh}, 2 * depth);
    }
}

TEST_F(Connections, CarryTheUsersPrivateDataAndCanBeTriedAgain) {
    Channel& a = add_channel(config());
    const std::array mine{std::byte{7}, std::byte{9}};
    a.connect(listener->address(), {.private_data = mine, .timeout = options().patience});
    expect_refusal(ErrorCode::wrong_state, {"connecting"}, [&] { a.connect(listener->address()); });
    ConnectRequest request = next_request();
    EXPECT_TRUE(std::ranges::equal(request.private_data().subspan(Channel::greeting_size, mine.size()), mine));
    request.reject();
    until_closed(a);
    expect_error(a, "reject");

    join(a, add_channel(config()));
    EXPECT_FALSE(a.error());
}

TEST_F(Connections, ThatDisagreeOnCreditsFailAtBothEndsWithTheReason) {
    ChannelConfig without = config();
    without.credits = false;
    Channel& a = add_channel(config());
    Channel& b = add_channel(without);
    for (const auto& [active, passive] : {std::pair{&a, &b}, {&b, &a}}) {
        start_joining(*active, *passive);
        until_closed(a);
        until_closed(b);
        expect_error(a, "this end uses credits");
        expect_error(b, "the peer's channel uses credits");
    }
}

TEST_F(Connections, ClosedUnderLoadGiveEveryMbufBackAndAccountForEveryPacket) {
    Channel& a = add_channel(config());
    Channel& b = add_channel(config());
    std::uint64_t read = 0;
    for (std::uint32_t round = 0; round < 4 * options().scale; ++round) {
        join(a, b);
        Stream there{a, b, pool};
        Stream back{b, a, pool};
        run({&there, &back}, depth + round);
        for (int burst = 0; burst < 3; ++burst) {
            there.send(UINT64_MAX);
            back.send(UINT64_MAX);
        }
        Channel& first = round % 2 == 0 ? a : b;
        Channel& second = round % 2 == 0 ? b : a;
        first.close();
        until([&] { return second.state() != State::ready; });
        second.close();
        until_closed(a);
        until_closed(b);
        EXPECT_FALSE(first.error());
        EXPECT_TRUE(second.error());
        EXPECT_EQ(rte_mempool_in_use_count(pool), 0U);
        EXPECT_EQ(a.tx_pending() + b.tx_pending(), 0U);
        read += there.received;
        EXPECT_EQ(b.counters().rx_packets, read + b.counters().dropped_unread);
        if (caps.acknowledged_sends) {
            EXPECT_GE(b.counters().rx_packets + a.counters().dropped_in_flight, a.counters().tx_packets);
        }
    }
}

TEST_F(Connections, ThatThePeerEndsCanStillBeRead) {
    Channel& a = add_channel(config());
    Channel& b = add_channel(config());
    join(a, b);
    send_one(a, packet_of(pool, "last words"));
    until([&] { return b.counters().rx_packets == 1; });
    a.close();
    until([&] { return b.queue_pair().state() == State::closed; });
    EXPECT_EQ(b.state(), State::closing);
    EXPECT_EQ(consume(receive_one(b)), "last words");
    until_closed(b);
}

/// A channel, and a bare QP at the other end.
class Strangers : public Rig {
protected:
    void SetUp() override {
        Rig::SetUp();
        memory = device.domain().allocate(4096);
        cq = device.create_cq({.depth = 256});
        qp = device.create_qp({.cq = cq, .send_depth = 64, .receive_depth = 1});
    }

    /// With this window, as doc/channel.md lays it out.
    static std::array<std::uint8_t, 16> greeting(std::uint8_t window) {
        return {'R', 'D', 'C', 'H', 0, 0, 0, 1, 0, 0, 0, window, 0, 0, 8, 0};
    }

    void call(Channel& channel, std::span<const std::uint8_t> private_data = {}) {
        const Receive receive{memory.buffer(2048, 2048)};
        ASSERT_EQ(qp.post({&receive, 1}).taken, 1U);
        connect(qp, listener->address(), {.private_data = std::as_bytes(private_data), .timeout = options().patience});
        channel.accept(next_request(), patient());
        with_qp_until([&] { return qp.state() != State::connecting && channel.state() != State::connecting; });
    }

    void with_qp_until(const Condition& condition, Caller caller = {}) {
        until([&] { return cq.poll().empty() && condition(); }, caller);
    }

    void send(std::uint32_t length) {
        const Buffer buffer = memory.buffer(0, length);
        const Request request{.buffers = std::span(&buffer, length != 0 ? 1 : 0)};
        ASSERT_EQ(qp.post({&request, 1}).taken, 1U);
    }

    Region memory;
    CompletionQueue cq;
    QueuePair qp;
};

TEST_F(Strangers, ExchangePlainSendsWithAChannelWithoutCredits) {
    ChannelConfig settings = config();
    settings.credits = false;
    Channel& channel = add_channel(settings);
    call(channel);
    EXPECT_EQ(std::ranges::count(qp.private_data(), std::byte{'R'}), 0) << "it was sent a greeting";
    std::memcpy(memory.data(), "ping", 4);
    send(4);
    send(0);
    EXPECT_EQ(consume(receive_one(channel)), "ping");
    EXPECT_EQ(consume(receive_one(channel)), "");
    send_one(channel, packet_of(pool, "pong"));
    with_qp_until([&] { return qp.counters().received_bytes == 4; });
    EXPECT_EQ(std::memcmp(memory.data() + 2048, "pong", 4), 0);
}

TEST_F(Strangers, CannotDeliverMoreThanMaxPacket) {
    for (const std::uint32_t longest : {1000U, 3000U}) { // part of one mbuf, and part of a second
        ChannelConfig settings = config();
        settings.credits = false;
        settings.max_packet = longest;
        Channel& channel = add_channel(settings);
        qp = device.create_qp({.cq = cq, .send_depth = 2, .receive_depth = 1});
        call(channel);
        send(longest);
        EXPECT_EQ(consume(receive_one(channel)).size(), longest);
        send(longest + 1);
        with_qp_until([&] { return channel.state() == State::closed || channel.counters().rx_packets != 1; });
        EXPECT_EQ(channel.counters().rx_packets, 1U);
    }
}

TEST_F(Strangers, AreRejectedByAChannelWithCredits) {
    Channel& channel = add_channel(config());
    call(channel);
    until_closed(channel);
    expect_error(channel, "not a channel");
    EXPECT_TRUE(qp.error());
}

TEST_F(Strangers, ThatSendPastTheirCreditAreCutOff) {
    Channel& channel = add_channel(config());
    call(channel, greeting(8));
    for (std::uint32_t count = 0; count <= depth; ++count) {
        send(1);
    }
    with_qp_until([&] { return channel.state() == State::closing; });
    expect_error(channel, "more packets than it had credit for");
    EXPECT_EQ(channel.counters().rx_packets, depth);
}

TEST_F(Strangers, ThatGrantWhatWasNeverUsedAreCutOff) {
    Channel& channel = add_channel(config());
    call(channel, greeting(8));
    send(0);
    with_qp_until([&] { return channel.state() == State::closed; });
    expect_error(channel, "never sent");
}

} // namespace
} // namespace rdmadev::conformance
