// SPDX-License-Identifier: BSD-3-Clause
// No wake-up is lost.

#include "fixture.hpp"

namespace rdmadev::conformance {
namespace {

class Sleeping : public Fixture {
protected:
    using Fixture::Fixture;

    /// Polls until the side may sleep, and nothing is waking it.
    void doze(Side& side, Wake wake = Wake::any, Caller caller = {}) {
        const auto dozing = [&] {
            near.poll();
            far.poll();
            return side.cq.arm(wake) && !readable(side.cq.descriptor());
        };
        poll_until({}, dozing, caller);
    }

    /// From an armed CQ: polls it only when its descriptor has woken it, or `arm` has refused.
    void sleep_until(Side& side, const Condition& condition, Wake wake = Wake::any, Caller caller = {}) {
        bool armed = true;
        const auto woken_enough = [&] {
            if (armed && !readable(side.cq.descriptor())) {
                return false;
            }
            side.poll();
            if (condition()) {
                return true;
            }
            armed = side.cq.arm(wake);
            return false;
        };
        poll_until({&side == &near ? &far : &near}, woken_enough, caller);
    }
};

class SleepingOnData : public testing::WithParamInterface<Placement>, public Sleeping {
protected:
    SleepingOnData() : Sleeping(GetParam()) {}
};
FOR_EACH_PLACEMENT(SleepingOnData);

TEST_P(SleepingOnData, EndsForAReceiveEveryTime) {
    pair();
    for (std::size_t round = 1; round <= 6; ++round) {
        const Send message = send(here.take(round * 1500), b, there.take(round * 1500));
        doze(far);
        a.post(message);
        sleep_until(far, [&] { return b.received.size() == round; });
    }
    check_memory();
}

TEST_P(SleepingOnData, EndsForEachKindOfSend) {
    pair();
    const auto all_back = [&] { return a.sends_out() == 0; };
    const Send message = send(here.take(20'000), b, there.take(20'000));
    doze(near);
    a.post(message);
    sleep_until(near, all_back);
    doze(near);
    a.post(write(here.take(100), there.take(100)));
    sleep_until(near, all_back);
    doze(near);
    a.post(read(here.take(100), there.take(100)));
    sleep_until(near, all_back);
    EXPECT_EQ(count_of(a.sent, Status::success), 3U);
}

TEST_P(SleepingOnData, DoesNotHoldUpAPeersReadsAndWrites) {
    pair();
    const Send last = send(here.take(8), b, there.take(8));
    doze(far);
    a.post(write(here.take(20'000), there.take(20'000)));
    a.post(read(here.take(20'000), there.take(20'000)));
    bool posted_last = false;
    near.on_batch = [&](std::span<const Completion>) {
        if (!posted_last && a->send_room() == 32) {
            posted_last = true;
            a.post(last);
        }
    };
    sleep_until(far, [&] { return !b.received.empty(); });
    check_memory();
}

TEST_F(Sleeping, SeesMoreThanOneBudgetWithoutMoreTraffic) {
    pair();
    far.budget = 16;
    b.post(Receive{there.take(8)}, 17);
    doze(far);
    a.post(Send{here.take(8)}, 17);
    sleep_until(far, [&] { return b.received.size() == 17; });
}

TEST_F(Sleeping, MissesNothingThatCameBetweenTheLastPollAndArming) {
    pair();
    const Send message = send(here.take(8), b, there.take(8));
    far.poll();
    a.post(message);
    if (!caps.progress_needs_poll) {
        poll_until({&near}, [&] { return a.sends_out() == 0; });
    }
    if (far.cq.arm()) {
        sleep_until(far, [&] { return !b.received.empty(); });
    }
    EXPECT_EQ(finish_receives(b, 1).length, 8U);
}

TEST_F(Sleeping, OnSolicitedEndsForASolicitedMessageAndForAnError) {
    NEEDS(caps.solicited_wakeups);
    pair();
    b.post(Receive{there.take(8)}, 3);
    doze(far, Wake::solicited);
    a.post(Send{here.take(8)});
    a.post(request(Opcode::send, {here.take(8)}, {}, Flags::solicited));
    sleep_until(
        far, [&] { return b.received.size() == 2; }, Wake::solicited);
    doze(far, Wake::solicited);
    a.post(Send{here.take(100)});
    sleep_until(
        far, [&] { return b.count(Kind::failed) == 1; }, Wake::solicited);
}

TEST_F(Sleeping, EndsForEachStepOfAClose) {
    pair();
    b.post(Receive{there.take(8)}, 4);
    doze(far);
    b->close();
    sleep_until(far, [&] { return b.closed(); });
    EXPECT_EQ(count_of(b.received, Status::flushed), 4U);
    if (caps.max_srq_depth > 0) {
        Pool& pool = far.add_srq(4);
        doze(far);
        pool->close();
        sleep_until(far, [&] { return pool.closed(); });
    }
}

TEST_F(Sleeping, EndsForAReceiveThatAMessageWasWaitingFor) {
    NEEDS(caps.waits_for_receiver);
    pair();
    a.post(Send{here.take(8)});
    linger();
    doze(far);
    b.post(Receive{there.take(8)});
    sleep_until(far, [&] { return !b.received.empty(); });
}

TEST_F(Sleeping, EndsForARequestThatFailsOnThisSide) {
    pair();
    Buffer overhanging = here.region.buffer(here.region.size() - 299, 299);
    ++overhanging.length;
    doze(near);
    if (a.offer(std::vector{Write{overhanging, remote(there.take(300))}}).taken == 1) {
        sleep_until(near, [&] { return a.closed(); });
        EXPECT_NE(a.sent.at(0).status, Status::success);
    }
}

TEST_F(Sleeping, InWaitEndsWithTheTimeOrWithWork) {
    pair();
    poll_until({&near, &far}, [&] { return !far.cq.wait(std::chrono::milliseconds(2)); });
    a.post(send(here.take(8), b, there.take(8)));
    while (b.received.empty()) {
        // The sender may have work of its own left, such as a burst that its kernel took only in part.
        poll_until({&near}, [&] { return !near.cq.wait(std::chrono::milliseconds(0)); });
        ASSERT_TRUE(far.cq.wait(options().patience));
        far.poll();
    }
}

} // namespace
} // namespace rdmadev::conformance
