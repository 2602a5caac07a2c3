// SPDX-License-Identifier: BSD-3-Clause
// What every driver does when its device stalls, vanishes or talks nonsense, which only a model can be made to do.

#include "fixture.hpp"
#include "simulator.hpp"

#include <cstdlib>

namespace rdmadev::conformance {
namespace {

class OnAModel : public Fixture {
protected:
    void TearDown() override {
        control("restore");
        control("resume");
        Fixture::TearDown();
    }

    struct Link {
        End& sender;
        End& receiver;
    };

    /// A new connection whose receiver has `count` receives posted, of its own or shared.
    Link link(std::size_t count, bool shared) {
        Pool* const pool = shared ? &far.add_srq(16) : nullptr;
        End& sender = near.add();
        End& receiver = far.add({.srq = pool});
        caps.manual_connect ? join_by_hand(sender.handle, receiver.handle) : join(sender, receiver);
        for (; count > 0; --count) {
            shared ? pool->post(Receive{there.take(64)}) : receiver.post(Receive{there.take(64)});
        }
        return {sender, receiver};
    }
};

using StalledDevice = OnAModel;

TEST_F(StalledDevice, GivesBackEveryUnsignalledSendWhenItsQueueFails) {
    const auto [sender, receiver] = link(10, false);
    control("pause");
    sender.post(Send{here.take(64)}, 10);
    sender->fail();
    until_closed(sender);
    EXPECT_EQ(count_of(sender.sent, Status::flushed), 10U);
}

TEST_F(StalledDevice, DoesNotHoldUpACloseOrUseTheBuffersAfterwards) {
    for (const bool shared : {false, true}) {
        const auto [sender, receiver] = link(4, shared);
        control("pause");
        receiver.post(Read{there.take(64), remote(here.take(64))}, 2);
        receiver.enqueue(Write{there.take(64), remote(here.take(64))}, 3);
        sender.post(Send{here.take(64)}, 4);
        receiver->close(std::chrono::milliseconds(10));
        until_closed(receiver);
        EXPECT_EQ(count_of(receiver.sent, Status::flushed), 5U);
        EXPECT_EQ(count_of(receiver.received, Status::flushed), shared ? 0U : 4U);
        control("resume");
        control("step");
        check_memory();
    }
}

class Removal : public testing::WithParamInterface<const char*>, public OnAModel {};
INSTANTIATE_TEST_SUITE_P(, Removal, testing::Values("remove", "remove-silently"));

TEST_P(Removal, UnderLoadIsReportedOnceReturnsEverythingAndCanBeUndone) {
    std::size_t reports = 0;
    near.on_batch = far.on_batch = [&](std::span<const Completion> batch) {
        for (const Completion& completion : batch) {
            reports += completion.kind == Kind::device_removed ? 1 : 0;
        }
    };
    for (const bool shared : {false, true}) {
        End& sender = link(16, shared).sender;
        sender.post(Send{here.take(64)}, 4);
        control("pause");
        sender.post(Send{here.take(64)}, 4);
        sender.enqueue(Send{here.take(64)}, 4);
    }
    control(GetParam());
    until([&] { return reports >= 2 && near.closed() && far.closed(); });
    linger();
    EXPECT_EQ(reports, 2U); // one on each CQ
    expect_refusal(ErrorCode::no_device, {}, [&] { (void)device.create_cq(); });

    control("restore");
    EXPECT_TRUE(Device::open(options().device).create_cq());
}

using CorruptCqe = OnAModel;

TEST_F(CorruptCqe, LeavesNoGapInTheMessagesThatAreDelivered) {
    for (const char* corruption : {"corrupt-cqe", "corrupt-index"}) {
        for (const bool shared : {false, true}) {
            SCOPED_TRACE(std::string(corruption) + (shared ? " on an SRQ" : ""));
            const auto [sender, receiver] = link(4, shared);
            control("pause");
            sender.post(std::vector<Send>{{here.take(1)}, {here.take(2)}, {here.take(3)}, {here.take(4)}});
            control(corruption);
            control("resume");
            control("step");
            sender->close();
            receiver->close();
            until_closed(sender);
            until_closed(receiver);
            for (std::size_t index = 0; index < receiver.received.size(); ++index) {
                const Done& done = receiver.received[index];
                EXPECT_TRUE(done.status != Status::success || done.length == index + 1) << "at receive " << index;
            }
        }
    }
}

using MpaTimeout = OnAModel; // that profile of the qelr model

TEST_F(MpaTimeout, IsATimeoutForTheCallerAndNoConnectionForTheAccepter) {
    End& caller = near.add();
    End& callee = far.add();
    const ConnectOptions patient{.timeout = std::chrono::hours(1)};
    connect(caller.handle, listener().address(), patient);
    next_request().accept(callee.handle, patient);
    until([&] { return caller.closed() && callee.closed(); });
    EXPECT_EQ(caller.failure, Status::timed_out);
    EXPECT_EQ(callee.events, (Events{Kind::failed, Kind::closed}));
}

using BusySiw = OnAModel; // the verbs driver on that model's `busy-lock`

TEST_F(BusySiw, APostThatTheProviderRefusesFailsTheQueueByName) {
    pair();
    const std::vector writes{Write{here.take(8), remote(there.take(8))}};
    for (int round = 0; round < 200 && a.offer(writes).taken == 1; ++round) {
        until([&] { return a.sends_out() == 0; });
    }
    until_closed(a);
    const std::string cause(a->error().value().cause());
    EXPECT_NE(cause.find("libibverbs refused a send"), std::string::npos) << cause;
}

} // namespace

int serve_as_peer() {
    return EXIT_FAILURE; // no test here has one
}

} // namespace rdmadev::conformance
