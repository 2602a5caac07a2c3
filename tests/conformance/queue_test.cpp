// SPDX-License-Identifier: BSD-3-Clause
// Bursts, doorbells and polling.

#include "fixture.hpp"

#include <pthread.h>

#include <algorithm>
#include <cstring>

namespace rdmadev::conformance {
namespace {

/// Runs `work` on a thread of its own, and returns how deep that thread's stack has been, in whole pages.
std::size_t stack_depth_of(std::function<void()> work) {
    static constexpr char untouched[4096]{};
    std::vector<char> stack(8 << 20);
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstack(&attributes, stack.data(), stack.size());
    pthread_t thread{};
    const auto start = [](void* function) -> void* {
        (*static_cast<std::function<void()>*>(function))();
        return nullptr;
    };
    const int error = pthread_create(&thread, &attributes, start, &work);
    pthread_attr_destroy(&attributes);
    if (error != 0) {
        throw std::system_error(error, std::generic_category(), "cannot start a thread");
    }
    pthread_join(thread, nullptr);
    std::size_t depth = stack.size();
    while (depth != 0 && std::memcmp(&stack[stack.size() - depth], untouched, sizeof untouched) == 0) {
        depth -= sizeof untouched;
    }
    return depth;
}

using Bursts = Fixture;

TEST_F(Bursts, AQueueTakesExactlyItsDepth) {
    for (const std::uint32_t depth : {1, 2, 7, 8}) {
        SCOPED_TRACE("depth " + std::to_string(depth));
        End& sender = near.add({.send_depth = depth, .receive_depth = 0});
        End& receiver = far.add({.send_depth = 1, .receive_depth = depth});
        join(sender, receiver);
        for (std::uint32_t lap = 1; lap <= 3; ++lap) {
            std::vector<Send> sends;
            std::vector<Receive> receives;
            for (std::uint32_t index = 0; index <= depth; ++index) {
                sends.push_back({here.take(50)});
                receives.push_back({there.take(50)});
                if (index < depth) {
                    model_copy({receives.back().local}, {sends.back().local});
                }
            }
            EXPECT_EQ(receiver->receive_room(), depth);
            EXPECT_EQ(sender->send_room(), depth);
            for (const Burst burst : {receiver.offer(receives), sender.offer(sends)}) {
                EXPECT_EQ(burst.taken, depth);
                EXPECT_EQ(burst.why, Stop::full);
            }
            EXPECT_EQ(receiver->receive_room() + sender->send_room(), 0U);
            finish_sends(sender);
            finish_receives(receiver, lap * depth);
            check_memory();
        }
        EXPECT_EQ(sender->counters().queue_full, 3U);
        EXPECT_EQ(receiver->counters().queue_full, 3U);
    }
}

TEST_F(Bursts, OfAnyLengthTakeWhatFits) {
    const std::uint32_t depth = std::min(384U, caps.max_send_depth);
    pair({.send_depth = depth});
    const Write one = write(here.take(24), there.take(24));
    for (const std::uint32_t offered : {0U, 1U, depth, 65'535U}) {
        const Burst burst = a.offer(std::vector<Write>(offered, one));
        EXPECT_EQ(burst.taken, std::min(offered, depth));
        EXPECT_EQ(burst.why, offered > depth ? Stop::full : Stop::none);
        finish_sends(a);
    }
    round_off(a, b);
    check_memory();
}

TEST_F(Bursts, NeedNoMoreStackForBeingLong) {
    const std::uint32_t depth = std::min({4096U, caps.max_send_depth, caps.max_receive_depth, caps.max_cq_depth / 2});
    Side& roomy = add_side(2 * depth);
    End& end = roomy.add({.send_depth = depth, .receive_depth = depth});
    far.create(b, {});
    join(end, b);
    const Write typed = write(here.take(8), there.take(8));
    const Request general = request(Opcode::write, {typed.local}, typed.remote);
    const auto stack_for = [&](const auto& one, std::size_t count) {
        roomy.cq.disown();
        const std::size_t used = stack_depth_of([&] { EXPECT_GT(end.offer(std::vector(count, one)).taken, 0U); });
        roomy.cq.disown();
        finish_sends(end);
        return used;
    };
    const auto expect_bounded = [&](const auto& one) {
        const std::size_t lone = stack_for(one, 1);
        EXPECT_LT(stack_for(one, 65'535), lone + 32 * 1024);
    };
    expect_bounded(typed);
    expect_bounded(general);
    expect_bounded(Receive{here.take(8)});
}

TEST_F(Bursts, StopAtABadRequestAndSendWhatCameBefore) {
    pair({.max_inline = std::min(caps.max_inline, 8U)});
    const Buffer word = here.take(8, 8);
    const Remote target = remote(there.take(16, 8));
    std::vector<Request> bad{
        request(static_cast<Opcode>(200), {word}, target),
        request(Opcode::write, {word, word}, target),
        request(Opcode::write, {here.take(9)}, target, Flags::inline_data),
        request(Opcode::read, {word}, target, Flags::inline_data),
        request(Opcode::write, {here.region.buffer(here.region.size(), 1)}, target),
        request(Opcode::fetch_add, {word}, {target.address + 4, target.key}),
        request(Opcode::compare_swap, {here.take(4, 8)}, target),
        request(Opcode::fetch_add, {}, target),
    };
    const std::pair<bool, Request> optional[] = {
        {caps.atomics, request(Opcode::fetch_add, {word}, target)},
        {caps.atomics, request(Opcode::compare_swap, {word}, target)},
        {caps.immediate, request(Opcode::send_immediate, {word})},
        {caps.immediate, request(Opcode::write_immediate, {word}, target)},
        {caps.send_invalidate, request(Opcode::send_invalidate, {word})},
        {caps.inline_invalidate, request(Opcode::send_invalidate, {word}, {}, Flags::inline_data)},
        {caps.fenced_reads, request(Opcode::read, {word}, target, Flags::fence)},
    };
    for (const auto& [supported, lacking] : optional) {
        if (!supported) {
            bad.push_back(lacking);
        }
    }
    for (std::size_t index = 0; index < bad.size(); ++index) {
        SCOPED_TRACE("bad request " + std::to_string(index));
        std::vector<Request> burst;
        for (int place = 0; place < 8; ++place) {
            const Buffer from = here.take(10);
            const Buffer to = there.take(10);
            burst.push_back(place == 4 ? bad[index] : request(Opcode::write, {from}, remote(to)));
            if (place < 4) {
                model_copy({to}, {from});
            }
        }
        const Burst outcome = a.offer(burst);
        ASSERT_EQ(outcome.taken, 4U);
        EXPECT_EQ(outcome.why, Stop::bad_request);
        EXPECT_STRNE(a->refusal(), "");
        finish_sends(a);
    }
    EXPECT_EQ(a->counters().bad_requests, bad.size());
    round_off(a, b);
    check_memory();
}

TEST_F(Bursts, RefuseABufferThatLeavesItsRegion) {
    pair();
    const Buffer good = here.take(8);
    const Buffer bad = here.region.buffer(here.region.size() - 1, 2);
    const Remote target = remote(there.take(8));
    b.post(Receive{there.take(8)});
    for (const Burst burst : {
             a.offer(std::vector<Send>{{good}, {bad}, {good}}),
             a.offer(std::vector<Write>{{good, target}, {bad, target}, {good, target}}),
             a.offer(std::vector<Read>{{here.take(8), target}, {bad, target}, {good, target}}),
             a.offer(std::vector<Receive>{{good}, {bad}, {good}}),
             a.offer(std::vector<ScatterReceive>{{good}, {bad}, {good}}),
             a.offer(std::vector<ScatterReceive>{{good}, {keep({good, good})}, {good}}),
         }) {
        EXPECT_EQ(burst.taken, 1U);
        EXPECT_EQ(burst.why, Stop::bad_request);
    }
    finish_sends(a);
}

TEST_F(Bursts, ReadTheirListsOnlyDuringTheCall) {
    NEEDS(caps.max_gather >= 2 && caps.max_scatter >= 2);
    pair({.max_gather = 2, .max_scatter = 2});
    Buffers message = here.take_each({3000, 10});
    Buffers inbox = there.take_each({10, 3000});
    model_copy(inbox, message);
    b.enqueue(ScatterReceive{inbox});
    std::fill(inbox.begin(), inbox.end(), Buffer{});
    b->submit();
    a.enqueue(Request{.buffers = message});
    std::fill(message.begin(), message.end(), Buffer{});
    a->submit();
    EXPECT_EQ(finish_receives(b, 1).length, 3010U);
    check_memory();
}

TEST_F(Bursts, CostAtMostOneDoorbellEach) {
    pair();
    const Buffer source = here.take(64);
    const std::uint64_t receive_doorbells = b->counters().receive_doorbells;
    b.enqueue(Receive{there.take(64)}, 4);
    b.enqueue(ScatterReceive{keep({there.take(64)})}, 4);
    a.enqueue(Send{source}, 8);
    a.enqueue(Write{source, remote(there.take(64))}, 8);
    a.enqueue(request(Opcode::write, {source}, remote(there.take(64))), 8);
    EXPECT_EQ(a->counters().send_doorbells, 0U);
    EXPECT_EQ(b->counters().receive_doorbells, receive_doorbells);
    for (End* end : {&b, &b, &a, &a}) {
        (*end)->submit();
    }
    EXPECT_LE(a->counters().send_doorbells, 1U);
    EXPECT_LE(b->counters().receive_doorbells, receive_doorbells + 1);
    finish_sends(a);
    finish_receives(b, 8);

    const std::uint64_t before = a->counters().send_doorbells;
    a->submit();
    a.post(Write{source, remote(there.take(64))}, 32);
    EXPECT_LE(a->counters().send_doorbells, before + 1);
    EXPECT_EQ(a->counters().send_bytes, 56U * 64);
}

TEST_F(Bursts, ReportASignalledRequestWhileTheRestWait) {
    NEEDS(caps.waits_for_receiver);
    pair();
    b.post(Receive{there.take(8)});
    a.post(
        std::vector{request(Opcode::send, {here.take(8)}, {}, Flags::signal), request(Opcode::send, {here.take(8)})});
    until([&] { return !a.sent.empty(); });
    EXPECT_EQ(a.sent[0].status, Status::success);
}

TEST_F(Bursts, KeepOrderAndRoomPastSixteenBits) {
    constexpr std::uint32_t total = 65'536 + 500;
    constexpr std::uint32_t depth = 100;
    pair({.send_depth = depth, .receive_depth = 384});
    Memory& numbers = add_memory(total * sizeof(std::uint32_t));
    Memory& copies = add_memory(total * sizeof(std::uint32_t));
    std::uint32_t receives = 0;
    std::uint32_t sends = 0;
    while (sends < total) {
        std::vector<Receive> inboxes;
        for (std::uint32_t room = b->receive_room(); room > 0 && receives < total; --room) {
            inboxes.push_back({copies.region.buffer(4 * receives++, 4)});
        }
        b.post(inboxes);
        std::vector<Send> messages;
        for (std::uint32_t room = a->send_room(); room > 0 && sends < receives; --room) {
            messages.push_back({numbers.region.buffer(4 * sends++, 4)});
        }
        a.post(messages);
        ASSERT_EQ(a->send_room(), depth - a.sends_out());
        until([&] { return a.sends_out() < depth / 2 && sends - b.received.size() < 2 * depth; });
    }
    finish_sends(a);
    finish_receives(b, total);
    copies.model = numbers.model;
    check_memory();
}

TEST_F(Bursts, KeepMovingWhenEveryQueueOfACqIsFullBothWays) {
    constexpr std::size_t window = 2;
    const std::size_t total = 40 * options().scale;
    std::vector<End*> ends;
    for (int index = 0; index < 8; ++index) {
        ends.push_back(&near.add({.send_depth = window, .receive_depth = window}));
        if (index % 2 == 1) {
            join(*ends[index - 1], *ends[index]);
        }
    }
    const Buffer source = here.take(500);
    Buffers inboxes;
    for (std::size_t index = 0; index < ends.size(); ++index) {
        inboxes.push_back(there.take(500));
    }
    near.budget = 3;
    until([&] {
        bool finished = true;
        for (std::size_t index = 0; index < ends.size(); ++index) {
            End& end = *ends[index];
            const std::size_t credit = std::min<std::size_t>(total, (*ends[index ^ 1])->counters().receives);
            end.post(Receive{inboxes[index]}, end->receive_room());
            end.post(Send{source}, std::min<std::size_t>(end->send_room(), credit - end->counters().sends));
            finished = finished && count_of(end.received, Status::success) == total;
        }
        return finished;
    });
}

using Polling = Fixture;

TEST_F(Polling, KeepsToItsBudgetAndLosesNothing) {
    pair();
    std::size_t total = 0;
    for (const std::uint32_t budget : {1, 2, 16}) {
        b.post(Receive{there.take(8)}, 17);
        a.post(Send{here.take(8)}, 17);
        near.budget = 1;
        far.budget = 0;
        linger();
        EXPECT_EQ(b.received.size(), total);
        far.budget = budget;
        finish_receives(b, total += 17);
        finish_sends(a);
    }
}

TEST_F(Polling, LeavesCompletionsValidWhileTheirQueuesAreRefilled) {
    constexpr std::size_t total = 200;
    pair({.send_depth = 8, .receive_depth = 8});
    const Receive inbox{there.take(8)};
    const Send message{here.take(8)};
    const auto send_more = [&] {
        const std::size_t credit = std::min<std::size_t>(total, b->counters().receives) - a->counters().sends;
        a.post(message, std::min<std::size_t>(a->send_room(), credit));
    };
    // The books read each batch after these have run.
    far.on_batch = [&](std::span<const Completion>) { b.post(inbox, b->receive_room()); };
    near.on_batch = [&](std::span<const Completion>) { send_more(); };
    b.post(inbox, 8);
    until([&] {
        send_more();
        return a.sent.size() == total && b.received.size() == total;
    });
    EXPECT_EQ(count_of(b.received, Status::success), total);
}

TEST_F(Polling, CountsItsIdleCalls) {
    pair();
    linger();
    const PollCounters before = near.cq.counters();
    EXPECT_EQ(near.poll() + near.poll(), 0U);
    a.post(write(here.take(8), there.take(8)));
    finish_sends(a);
    const PollCounters after = near.cq.counters();
    EXPECT_GE(after.idle_polls, before.idle_polls + 2);
    EXPECT_EQ(after.polls - after.idle_polls, before.polls - before.idle_polls + 1);
}

TEST_F(Polling, FindsWhatWasWaitingAfterAResize) {
    NEEDS(caps.cq_resize);
    Side& small = add_side(16);
    near.create(a, {});
    End& receiver = small.add({.send_depth = 4, .receive_depth = 12});
    join(a, receiver);
    std::size_t total = 0;
    for (const std::uint32_t depth : {300, 16, 17}) {
        for (int index = 0; index < 11; ++index) {
            a.post(send(here.take(20), receiver, there.take(20)));
        }
        small.budget = 1;
        finish_receives(receiver, total + 1);
        small.cq.resize(depth);
        EXPECT_EQ(small.cq.depth(), depth);
        finish_receives(receiver, total += 11);
        finish_sends(a);
    }
    check_memory();
    expect_refusal(ErrorCode::in_use, {"15", "16"}, [&] { small.cq.resize(15); });
    small.cq.resize(80);
    small.add();
    EXPECT_EQ(small.cq.reserved(), 80U);
}

} // namespace
} // namespace rdmadev::conformance
