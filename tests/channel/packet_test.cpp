// SPDX-License-Identifier: BSD-3-Clause
// What a channel does with each kind of mbuf.
#include "allocations.hpp"
#include "rig.hpp"

#include <sys/mman.h>

#pragma GCC diagnostic ignored "-Wdeprecated-declarations" // rte_pktmbuf_pool_create_extbuf, in DPDK 22.11

namespace rdmadev::conformance {
namespace {

class Packets : public Rig {
protected:
    void pair(const ChannelConfig& settings) {
        a = &add_channel(settings);
        b = &add_channel(settings);
        join(*a, *b);
    }

    std::string carry(rte_mbuf* packet) {
        send_one(*a, packet);
        return consume(receive_one(*b));
    }

    Channel* a = nullptr;
    Channel* b = nullptr;
};

TEST_F(Packets, OfEverySizeArriveAsNewMbufsOfThePool) {
    pair(config());
    std::uint64_t bytes = 0;
    const std::initializer_list<std::size_t> lengths{1, 2, 44, 45, 48, 49, 64, 80, 81, 96, 97, 1024, 1514, 2047, 2048};
    for (int lap = 0; lap < 4; ++lap) { // so that mbufs are used again
        for (const std::size_t length : lengths) {
            send_one(*a, packet_of(pool, payload(length, length)));
            rte_mbuf* const packet = receive_one(*b);
            EXPECT_EQ(packet->pool, pool);
            EXPECT_EQ(rte_pktmbuf_headroom(packet), RTE_PKTMBUF_HEADROOM);
            EXPECT_EQ(packet->ol_flags, 0U);
            EXPECT_EQ(packet->packet_type, 0U);
            EXPECT_EQ(packet->port, RTE_MBUF_PORT_INVALID);
            EXPECT_EQ(std::string(rte_pktmbuf_mtod(packet, char*), packet->data_len), payload(length, length));
            packet->ol_flags = RTE_MBUF_F_TX_IPV4;
            packet->packet_type = RTE_PTYPE_L2_ETHER;
            rte_pktmbuf_adj(packet, 1);
            rte_pktmbuf_free(packet);
            bytes += length;
        }
    }
    EXPECT_EQ(a->counters().tx_packets, 4 * lengths.size());
    EXPECT_EQ(b->counters().rx_packets, 4 * lengths.size());
    EXPECT_EQ(a->counters().tx_bytes, bytes);
    EXPECT_EQ(b->counters().rx_bytes, bytes);
}

TEST_F(Packets, InChainsAreGatheredAndJumboOnesScattered) {
    ChannelConfig settings = config();
    settings.max_packet = 6000;
    pair(settings);
    for (int lap = 0; lap < 8; ++lap) { // past the window, so that grants land in chains too
        for (const auto& [length, piece] : {std::pair{9, 3}, {90, 40}, {2048, 2048}, {2049, 700}, {6000, 2000}}) {
            EXPECT_TRUE(carry(packet_of(pool, payload(lap, length), piece)) == payload(lap, length)) << length;
        }
    }
    rte_mbuf* const hollow = packet_of(pool, "");
    rte_pktmbuf_chain(hollow, packet_of(pool, "behind an empty segment"));
    EXPECT_EQ(carry(hollow), "behind an empty segment");
}

TEST_F(Packets, ThatAreSharedClonedOrExternalAreFreedAsDpdkWould) {
    static std::array<char, 1024> outside;
    payload(2, outside.size()).copy(outside.data(), outside.size());
    keys.add(MemoryKeys(device.domain().register_memory(outside.data(), outside.size())));
    rte_mempool* const other = add_pool(15);
    pair(config());

    int releases = 0;
    rte_mbuf_ext_shared_info info{[](void*, void* count) { ++*static_cast<int*>(count); }, &releases, 1};
    rte_mbuf* const external = rte_pktmbuf_alloc(pool);
    rte_pktmbuf_attach_extbuf(external, outside.data(), RTE_BAD_IOVA, outside.size(), &info);
    rte_pktmbuf_append(external, outside.size());
    rte_mbuf* const shared = packet_of(pool, payload(1, 300));
    rte_mbuf* const clone = rte_pktmbuf_clone(shared, other);
    rte_mbuf_refcnt_update(shared, 1);

    const std::array burst{packet_of(pool, "plain"), shared, clone, packet_of(other, "other pool"), external};
    ASSERT_EQ(a->tx_burst(burst), burst.size());
    for (const std::string& bytes : {std::string("plain"), payload(1, 300), payload(1, 300), std::string("other pool"),
                                     payload(2, outside.size())}) {
        EXPECT_TRUE(consume(receive_one(*b)) == bytes);
    }
    until([&] { return a->tx_pending() == 0; });
    EXPECT_EQ(releases, 1);
    EXPECT_EQ(rte_mbuf_refcnt_read(shared), 1);
    rte_pktmbuf_free(shared);
}

TEST_F(Packets, ThatCanNeverGoAreCountedByCauseAndSpareTheirBurst) {
    ChannelConfig settings = config();
    settings.max_packet = 1000;
    settings.max_segments = 2;
    pair(settings);
    rte_mempool* const unknown = add_pool(15);
    EXPECT_STREQ(a->refusal(), "");

    const auto refusal_of = [&](rte_mbuf* bad) {
        const std::array burst{packet_of(pool, "before"), bad, packet_of(pool, "after")};
        EXPECT_EQ(a->tx_burst(burst), burst.size());
        EXPECT_EQ(consume(receive_one(*b)), "before");
        EXPECT_EQ(consume(receive_one(*b)), "after");
        return std::string(a->refusal());
    };
    EXPECT_NE(refusal_of(packet_of(pool, payload(0, 1001))).find("max_packet"), std::string::npos);
    EXPECT_NE(refusal_of(packet_of(pool, "")).find("empty"), std::string::npos);
    EXPECT_NE(refusal_of(packet_of(pool, "abc", 1)).find("3 segments, and max_segments is 2"), std::string::npos);
    EXPECT_NE(refusal_of(packet_of(unknown, "abc")).find("registered"), std::string::npos);
    const ChannelCounters counters = a->counters();
    EXPECT_EQ(counters.dropped_length, 2U);
    EXPECT_EQ(counters.dropped_segments, 1U);
    EXPECT_EQ(counters.dropped_unregistered, 1U);
    EXPECT_EQ(counters.tx_packets, 8U);
}

TEST_F(Packets, InALongBurstCostOneDoorbellAndNoAllocation) {
    ChannelConfig settings = config();
    settings.tx_depth = settings.rx_depth = 100;
    pair(settings);
    std::array<rte_mbuf*, 101> burst{};
    for (std::size_t number = 0; number < burst.size(); ++number) {
        burst[number] = packet_of(pool, payload(number, 60), number == 70 ? 30 : 60);
    }
    std::uint32_t taken = 0;
    EXPECT_EQ(count_allocations([&] { taken = a->tx_burst(burst); }), 0U);
    ASSERT_EQ(taken, 100U);
    rte_pktmbuf_free(burst.back());
    EXPECT_EQ(a->queue_pair().counters().send_doorbells, 1U);

    std::uint32_t got = 0;
    const auto receive = [&] { got += b->rx_burst(std::span(burst).subspan(got)); };
    until([&] {
        EXPECT_EQ(count_allocations(receive), 0U);
        return got == taken;
    });
    for (std::uint32_t number = 0; number < got; ++number) {
        EXPECT_TRUE(consume(burst[number]) == payload(number, 60)) << number;
    }
}

/// Packets pass through a bridge of two channels, in mbufs whose data is a mapping of the test's own.
class Bridge : public Rig {
protected:
    static constexpr std::size_t count = 128;
    static constexpr std::uint16_t buffer_size = 2048;

    void TearDown() override {
        Rig::TearDown();
        munmap(data, count * buffer_size);
    }

    void forward(int protection) {
        const rte_pktmbuf_extmem memory{data, RTE_BAD_IOVA, count * buffer_size, buffer_size};
        rte_mempool* const own = keep(rte_pktmbuf_pool_create_extbuf("own", count, 0, 0, buffer_size, 0, &memory, 1));
        Channel& source = add_channel(config());
        Channel& in = add_channel(config(own));
        Channel& out = add_channel(config(own));
        Channel& sink = add_channel(config());
        ASSERT_EQ(mprotect(data, count * buffer_size, protection), 0);
        join(source, in);
        join(out, sink);
        for (std::uint64_t number = 0; number < 2 * depth; ++number) {
            send_one(source, packet_of(pool, payload(number, 1500)));
            rte_mbuf* const packet = receive_one(in);
            EXPECT_EQ(packet->pool, own);
            EXPECT_TRUE(RTE_MBUF_HAS_PINNED_EXTBUF(packet) && RTE_MBUF_HAS_EXTBUF(packet));
            send_one(out, packet);
            EXPECT_TRUE(consume(receive_one(sink)) == payload(number, 1500)) << number;
        }
    }

    void* data = mmap(nullptr, count* buffer_size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
};

TEST_F(Bridge, ForwardsInTheUsersOwnMbufs) {
    forward(PROT_READ | PROT_WRITE);
}

// The kernel has pinned the pages, so the device still reaches them. Any copy by this process would be a crash.
TEST_F(Bridge, ForwardsPayloadsThatTheProcessCannotTouch) {
    if (options().fabric == Fabric::shared_memory || std::getenv("RDMADEV_SIM_RUN") != nullptr) {
        GTEST_SKIP() << "this device does its copying inside the process";
    }
    forward(PROT_NONE);
}

} // namespace
} // namespace rdmadev::conformance
