// SPDX-License-Identifier: BSD-3-Clause
// A queue that closes gives everything back, and spares its neighbours.

#include "fixture.hpp"
#include "simulator.hpp"

#include <algorithm>
#include <cstring>

namespace rdmadev::conformance {
namespace {

class Closing : public Fixture {
protected:
    /// Leaves what these ends have sent waiting in the far CQ, as far as the device gets without a poll of it.
    void let_arrive(End& one, End& other, Caller caller = {}) {
        near.poll();
        if (!caps.progress_needs_poll) {
            poll_until(
                {&near}, [&] { return one.sends_out() + other.sends_out() == 0; }, caller);
        }
    }
};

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
    const Send good = send(here.take(100), other, there.take(100));
    far.poll();
    a.post(Send{here.take(100)});
    other_sender.post(good);
    let_arrive(a, other_sender);
    bool shared_a_batch = false;
    far.on_batch = [&](std::span<const Completion> batch) {
        for (const Completion& completion : batch) {
            if (completion.queue == b.context && !completion.ok() && b.handle) {
                b.handle = {};
                shared_a_batch = std::ranges::count(batch, other.context, &Completion::queue) != 0;
            }
        }
    };
    until_closed(b);
    far.on_batch = nullptr;
    // On a NIC, the control thread may tell of the failure before either entry is polled.
    EXPECT_TRUE(shared_a_batch || !caps.progress_needs_poll);
    EXPECT_FALSE(b.handle);
    EXPECT_EQ(b.received.size(), 3U);
    EXPECT_EQ(count_of(b.received, Status::flushed), 2U);
    EXPECT_EQ(finish_receives(other, 1).length, 100U);
    round_off(other_sender, other);
}

// With no time to drain, the device has the QP's number to give out again while its entries are still in the CQ.
TEST_F(Closing, KeepsOldCompletionsFromTheQueueThatComesNext) {
    pair();
    const Receive inbox{there.take(8)};
    const Send message{here.take(8)};
    const Buffer shorter = here.take(3);
    const Write own_work{there.take(8), remote(here.take(8))};
    for (std::uint32_t round = 0; round < 4 * options().scale; ++round) {
        SCOPED_TRACE("round " + std::to_string(round));
        Pool* const pool = round % 2 == 1 && caps.max_srq_depth > 0 ? &far.add_srq(8) : nullptr;
        const Shape shape{.send_depth = 2, .receive_depth = 8, .srq = pool};
        End& old = far.add(shape);
        End& sender = near.add({.send_depth = 8, .receive_depth = 1});
        join(sender, old);
        pool != nullptr ? pool->post(inbox, 8) : old.post(inbox, 8);
        b.post(inbox);
        sender.post(message, 4);
        old.post(own_work, 2);
        a.post(message);
        let_arrive(sender, a);
        old->close(std::chrono::milliseconds(round % 4 < 2 ? 0 : 1000));
        End& next = far.add(shape);
        if (pool == nullptr) {
            next.post(inbox, 8);
        }
        End& next_sender = near.add({.send_depth = 1, .receive_depth = 1});
        join_handles(next_sender.handle, next.handle); // with no poll of the far CQ
        next_sender.post(Send{shorter});
        let_arrive(next_sender, a);

        until_closed(old);
        finish_receives(b, round + 1);
        EXPECT_EQ(finish_receives(next, 1).length, shorter.length);
        EXPECT_EQ(next.received.size(), 1U);
        EXPECT_EQ(next.count(Kind::failed), 0U);
        if (pool != nullptr) {
            if (caps.acknowledged_sends && !caps.progress_needs_poll) {
                EXPECT_EQ((*pool)->room(), 4U + 1) << "receives that the old queue used are not back";
            }
            (*pool)->close();
        }
        for (End* end : {&next, &sender, &next_sender}) {
            (*end)->close();
            until_closed(*end);
        }
    }
}

} // namespace
} // namespace rdmadev::conformance
