// SPDX-License-Identifier: BSD-3-Clause
// What rdmadev-testpmd makes of a connector that is not honest, or not there for long.

#include "testpmd/meeting.hpp"
#include "testpmd/protocol.hpp"

#include <gtest/gtest.h>
#include <unistd.h>

#include <random>
#include <thread>

namespace rdmadev::testpmd {
namespace {

TEST(PeerSettings, AreRefusedOrGiveAnEndThatCanBeBuilt) {
    const Device device = Device::open("shm0");
    const Bytes honest = encode({Plan::from({}, device, std::nullopt)});
    std::mt19937 random(2);
    int accepted = 0;
    int refused = 0;
    for (int round = 0; round < 5000; ++round) {
        Bytes bytes = honest;
        for (auto changes = 1 + random() % 4; changes != 0; --changes) {
            bytes[random() % bytes.size()] = static_cast<std::byte>(random() % 2 == 0 ? random() : random() % 5);
        }
        const std::optional<Hello> hello = decode_hello(bytes);
        if (!hello) {
            continue;
        }
        const Plan& plan = hello->plan;
        try {
            plan.check(device);
        } catch (const Error&) {
            ++refused;
            continue;
        }
        ++accepted;
        const Shape shape = plan.shape(Side::responder);
        ASSERT_LE(plan.mode, Mode::echo);
        ASSERT_TRUE(plan.size >= 1 && plan.size <= plan.stride());
        ASSERT_TRUE(plan.burst >= 1 && plan.burst <= plan.depth);
        ASSERT_TRUE(plan.lcores >= 1 && plan.lcores <= plan.qps);
        ASSERT_LE(shape.receive_depth, device.capabilities().max_receive_depth);
        ASSERT_GE(shape.receive_buffers + shape.target_buffers, 1U);
    }
    EXPECT_GT(accepted, 500);
    EXPECT_GT(refused, 500);
}

TEST(PeerSettings, ThatAreCutShortAreNotRead) {
    const Bytes whole = encode(Hello{});
    EXPECT_TRUE(decode_hello(whole));
    for (std::size_t size = 0; size < whole.size(); ++size) {
        EXPECT_FALSE(decode_hello(std::span(whole).first(size)));
    }
    EXPECT_FALSE(decode_welcome(whole));
}

TEST(PeerSettings, AReasonForRefusalCannotDriveTheTerminal) {
    EXPECT_EQ(decode_refusal(encode_refusal("no\x1b[2J\nway", 56)), "no?[2J?way");
    EXPECT_EQ(decode_refusal(encode_refusal("too long", 7)), "too");
}

TEST(AConnector, ThatLeavesBetweenItsConnectionsFailsAlone) {
    const Device device = Device::open("shm0");
    const std::string address = "peer-test-" + std::to_string(getpid());
    Meeting meeting(device, {.listen = address});
    const std::jthread connector([&] {
        CompletionQueue cq = device.create_cq();
        QueuePair qp = device.create_qp({.cq = cq});
        const Bytes hello = encode({Plan::from({.mode = Mode::write, .qps = 2}, device, std::nullopt)});
        connect(qp, address, {.private_data = hello, .timeout = std::chrono::minutes(1)});
        qp.wait();
    });
    try {
        (void)meeting.arrange({});
        ADD_FAILURE() << "half a run was accepted";
    } catch (const Error& error) {
        EXPECT_EQ(error.code(), ErrorCode::connection_failed) << error.what(); // which --keep-listening outlives
    }
}

} // namespace
} // namespace rdmadev::testpmd
