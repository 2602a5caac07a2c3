// SPDX-License-Identifier: BSD-3-Clause
// A queue that closes gives everything back, and spares its neighbours.

#include "fixture.hpp"

#include <cstring>

namespace rdmadev::conformance {
namespace {

using Closing = Fixture;

TEST_F(Closing, ByForceFlushesEveryStalledSend) {
    NEEDS(caps.waits_for_receiver && caps.acknowledged_sends);
    pair();
    a.post(Send{here.take(64)}, 10);
    a.post(Receive{here.take(64)}, 5);
    a->fail();
    EXPECT_EQ(a.offer(std::vector{Send{}}).why, Stop::failed);
    until_closed(a);
    EXPECT_EQ(count_of(a.sent, Status::flushed), 10U);
    EXPECT_EQ(count_of(a.received, Status::flushed), 5U);
    EXPECT_EQ(a.failure, Status::forced);
}

TEST_F(Closing, ReturnsWorkThatWasNeverSubmitted) {
    for (const int deadline : {0, 100}) {
        End& end = near.add();
        join(end, far.add());
        end.enqueue(Write{here.take(64), remote(there.take(64))}, 3);
        end.enqueue(Receive{here.take(64)}, 3);
        end->close(std::chrono::milliseconds(deadline));
        EXPECT_EQ(end->state(), State::closing);
        end->close();
        end->submit();
        until_closed(end);
        EXPECT_EQ(count_of(end.sent, Status::success) + count_of(end.sent, Status::flushed), 3U);
        EXPECT_EQ(count_of(end.received, Status::flushed), 3U);
        EXPECT_EQ(end.count(Kind::failed), 0U);
        EXPECT_FALSE(end->error());
        end->fail();
        end->close();
    }
    linger();
}

TEST_F(Closing, ReturnsTheReceivesOfAQueueThatNeverConnected) {
    near.create(a, {});
    a.post(Receive{here.take(64)}, 32);
    a.handle = {};
    until_closed(a);
    EXPECT_EQ(count_of(a.received, Status::flushed), 32U);
    EXPECT_EQ(near.cq.reserved(), 0U);
}

TEST_F(Closing, LeavesReturnedBuffersAloneForGood) {
    for (const Sharing sharing : {Sharing::private_memory, Sharing::shareable}) {
        End& sender = near.add();
        End& receiver = far.add();
        join(sender, receiver);
        Memory& mine = add_memory(8 * 50'010, sharing);
        const Buffer source = add_memory(50'000, sharing).region.buffer(0, 50'000);
        for (int index = 0; index < 4; ++index) {
            receiver.post(Receive{mine.take(50'000)});
            receiver.post(Read{mine.take(50'000), remote(source)});
        }
        sender.post(Send{source}, 4);
        near.poll();
        receiver->close(std::chrono::milliseconds(0));
        poll_until({&far}, [&] { return receiver.closed(); });
        std::memset(mine.region.data(), 0, mine.region.size());
        model_anything(mine.region.buffer(0, mine.region.size()));
        linger();
        check_memory();
    }
}

TEST_F(Closing, AQueueInTheMiddleOfABatchSparesTheRest) {
    pair();
    End& other_sender = near.add();
    End& other = far.add();
    join(other_sender, other);
    b.post(Receive{there.take(8)}, 3);
    other_sender.post(send(here.take(100), other, there.take(100)));
    a.post(Send{here.take(100)});
    far.on_batch = [&](std::span<const Completion> batch) {
        for (const Completion& completion : batch) {
            if (completion.queue == b.context && !completion.ok()) {
                b.handle = {};
            }
        }
    };
    until_closed(b);
    EXPECT_FALSE(b.handle);
    EXPECT_EQ(b.received.size(), 3U);
    EXPECT_EQ(finish_receives(other, 1).length, 100U);
    round_off(other_sender, other);
}

TEST_F(Closing, KeepsOldCompletionsFromTheQueueThatComesNext) {
    pair();
    for (std::uint32_t round = 0; round < 4 * options().scale; ++round) {
        End& old = far.add({.send_depth = 1, .receive_depth = 8});
        End& sender = near.add({.send_depth = 8, .receive_depth = 1});
        join(sender, old);
        old.post(Receive{there.region.buffer(0, 8)}, 8);
        b.post(Receive{there.region.buffer(8, 8)});
        sender.post(Send{here.region.buffer(0, 8)}, 4);
        a.post(Send{here.region.buffer(0, 8)});
        near.poll();
        old.handle = {};
        End& next = far.add({.send_depth = 1, .receive_depth = 8});
        next.post(Receive{there.region.buffer(16, 8)}, 8);
        until_closed(old);
        finish_receives(b, round + 1);
        EXPECT_TRUE(next.received.empty());
        EXPECT_EQ(next.count(Kind::failed), 0U);
        next->close();
        sender->close();
        until([&] { return next.closed() && sender.closed(); });
    }
}

} // namespace
} // namespace rdmadev::conformance
