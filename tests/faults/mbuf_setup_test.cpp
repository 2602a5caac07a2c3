// SPDX-License-Identifier: BSD-3-Clause
// Fails each allocation and each system call of setting up pools and channels, in turn.
#include "census.hpp"
#include "eal.hpp"
#include "injection.hpp"
#include "options.hpp"

#include <rdmadev/channel.hpp>

#include <rte_log.h>
#include <rte_malloc.h>
#include <rte_mempool.h>

#include <array>
#include <climits>

namespace rdmadev::faults {
namespace {

unsigned blocks_in_the_eals_heap() {
    rte_malloc_socket_stats heap{};
    rte_malloc_get_socket_stats(0, &heap);
    return heap.alloc_count;
}

class FailedMbufCall : public testing::Test, NeedsEal {
protected:
    FailedMbufCall() { rte_log_set_global_level(RTE_LOG_CRIT); }
    ~FailedMbufCall() override { rte_log_set_global_level(RTE_LOG_DEBUG); }

    /// `make` is given a device of its own and a configuration, and returns what it has set up.
    template <class Make>
    void fail_each_call(Make make) {
        point_ = {};
        live_through(make, LONG_MAX); // lets the C library fill its caches
        const Census start = Census::take();
        const unsigned eal_blocks = blocks_in_the_eals_heap();
        long nth = 0;
        do {
            live_through(make, ++nth);
            ASSERT_FALSE(HasFailure()) << "after call " << nth << ", " << point_.call;
            ASSERT_TRUE(comes_down_to(start)) << "after call " << nth << ", " << point_.call;
            ASSERT_EQ(blocks_in_the_eals_heap(), eal_blocks) << "after call " << nth << ", " << point_.call;
        } while (point_.kind != Point::Kind::none);
        std::printf("failed %ld calls, which gave %ld errors\n", nth - 1, errors_);
        EXPECT_GE(errors_, 3);
    }

private:
    template <class Make>
    void live_through(Make make, long nth) {
        const Device device = Device::open(options().device);
        const Pool pool = Pool::of_mbufs(device, {.count = 63, .cache = 0});
        const ChannelConfig config{.pool = pool.mempool(), .keys = pool.keys(), .tx_depth = 4, .rx_depth = 4};
        fail_call(nth);
        try {
            const auto made = make(device, config);
            point_ = stop_failing();
        } catch (const std::exception& error) {
            point_ = stop_failing();
            ++errors_;
            EXPECT_NE(point_.kind, Point::Kind::none) << error.what();
        }
        EXPECT_EQ(rte_mempool_in_use_count(pool.mempool()), 0U);
    }

    Point point_;
    long errors_ = 0;
};

TEST_F(FailedMbufCall, OfAPoolLeavesNothingBehind) {
    fail_each_call([](const Device& device, const ChannelConfig&) {
        const PoolConfig pinned{.count = 7, .access = Access::remote_write, .sharing = Sharing::shareable};
        return std::array{Pool::of_mbufs(device, {.count = 7}), Pool::of_mbufs(device, pinned),
                          Pool::of_buffers(device, {.count = 7})};
    });
}

TEST_F(FailedMbufCall, OfRegisteringAPoolLeavesNothingBehind) {
    fail_each_call([](const Device& device, const ChannelConfig& config) {
        return MbufRequests(register_pool(device.domain(), config.pool));
    });
}

TEST_F(FailedMbufCall, OfAChannelLeavesNothingBehind) {
    fail_each_call([](const Device& device, const ChannelConfig& config) { return Channel(device, config); });
}

TEST_F(FailedMbufCall, OfAGroupOnAnSrqLeavesNothingBehind) {
    fail_each_call([](const Device& device, const ChannelConfig& config) {
        ChannelGroup group(device, config, {.channels = 2, .srq_depth = 16});
        return Channel(group);
    });
}

} // namespace
} // namespace rdmadev::faults
