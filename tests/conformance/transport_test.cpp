// SPDX-License-Identifier: BSD-3-Clause
// The optional kinds of queue: shared receive queues, UC and UD.

#include "fixture.hpp"

#include <algorithm>
#include <cstring>
#include <thread>

namespace rdmadev::conformance {
namespace {

class SharedReceives : public Fixture {
protected:
    void SetUp() override { NEEDS(caps.max_srq_depth > 0); }

    Pool& pair_on_srq(std::uint32_t depth, std::uint32_t max_scatter = 1) {
        Pool& pool = far.add_srq(depth, max_scatter);
        near.create(a, {});
        far.create(b, {.srq = &pool});
        join(a, b);
        return pool;
    }

    void fill(Pool& pool, std::size_t count, std::uint32_t size = 64) {
        for (; count > 0; --count) {
            pool.enqueue(Receive{there.take(size)});
        }
        pool->submit();
    }

    /// Sends `count` messages, and checks each in whichever receive it took.
    void pass(End& sender, End& receiver, std::size_t count, Caller caller = {}) {
        Buffers messages;
        for (std::size_t index = 0; index < count; ++index) {
            sender.enqueue(Send{messages.emplace_back(here.take(64))});
        }
        sender->submit();
        const std::size_t before = receiver.received.size();
        finish_receives(receiver, before + count, caller);
        finish_sends(sender, caller);
        for (std::size_t index = 0; index < count; ++index) {
            model_copy({receiver.received[before + index].buffer}, {messages[index]});
        }
        check_memory(caller);
    }
};

TEST_F(SharedReceives, TakeExactlyTheirDepthLapAfterLap) {
    Pool& pool = pair_on_srq(7);
    for (int lap = 0; lap < 5; ++lap) {
        fill(pool, pool->room() - 1);
        const Burst burst = pool.offer(std::vector<Receive>{{there.take(64)}, {there.take(64)}});
        EXPECT_EQ(burst.taken, 1U);
        EXPECT_EQ(burst.why, Stop::full);
        pass(a, b, 3 + lap);
        EXPECT_EQ(pool->room(), 3U + lap);
    }
    EXPECT_EQ(b.offer(std::vector{Receive{there.take(64)}}).why, Stop::bad_request);
}

TEST_F(SharedReceives, ScatterAMessageAndRefuseTooManyPieces) {
    NEEDS(caps.max_scatter >= 3);
    Pool& pool = pair_on_srq(4, 3);
    const Buffers inbox = there.take_each({10, 5000, 100});
    const Burst burst = pool.offer(std::vector<ScatterReceive>{{inbox}, {keep(there.take_each({1, 1, 1, 1}))}});
    EXPECT_EQ(burst.taken, 1U);
    EXPECT_EQ(burst.why, Stop::bad_request);
    EXPECT_STRNE(pool->refusal(), "");
    const Buffer message = here.take(5050);
    model_copy(inbox, {message});
    a.post(Send{message});
    EXPECT_EQ(finish_receives(b, 1).length, 5050U);
    check_memory();
}

TEST_F(SharedReceives, ServeManyQueuesAndOutliveTheOneThatBreaks) {
    const std::size_t links = std::min(8 * options().scale, 100U);
    Pool& pool = far.add_srq(static_cast<std::uint32_t>(2 * links + 8));
    std::vector<End*> senders;
    std::vector<End*> receivers;
    for (std::size_t index = 0; index < links; ++index) {
        senders.push_back(&near.add({.send_depth = 4, .receive_depth = 1}));
        receivers.push_back(&far.add({.send_depth = 1, .srq = &pool}));
        join(*senders.back(), *receivers.back());
    }
    fill(pool, pool->room(), 200);
    Buffers messages;
    for (std::size_t index = 0; index < links; ++index) {
        senders[index]->post(Send{messages.emplace_back(here.take(index == 3 ? 201 : 10 + index))}, index == 3 ? 1 : 2);
    }
    until_closed(*receivers[3]);
    EXPECT_EQ(count_of(receivers[3]->received, Status::success), 0U);
    for (std::size_t index = 0; index < links; ++index) {
        if (index != 3) {
            const Done last = finish_receives(*receivers[index], 2);
            EXPECT_EQ(last.length, messages[index].length);
            EXPECT_EQ(std::memcmp(last.buffer.address, messages[index].address, last.length), 0);
        }
    }
    model_anything(there.region.buffer(0, there.region.size()));
    for (std::size_t index = 0; index < links; ++index) {
        if (index != 3) {
            fill(pool, 1);
            pass(*senders[index], *receivers[index], 1);
        }
    }
}

TEST_F(SharedReceives, KeepLongMessagesOfDifferentQueuesApart) {
    constexpr std::uint32_t size = 700'000;
    NEEDS(caps.max_message >= size);
    Pool& pool = pair_on_srq(2);
    End& second_sender = near.add();
    End& second = far.add({.srq = &pool});
    join(second_sender, second);
    Memory& sources = add_memory(2 * size + 16);
    Memory& inboxes = add_memory(2 * size + 16);
    pool.post(std::vector<Receive>{{inboxes.take(size)}, {inboxes.take(size)}});
    const Buffers messages = sources.take_each({size, size});
    a.post(Send{messages[0]});
    second_sender.post(Send{messages[1]});
    model_copy({finish_receives(b, 1).buffer}, {messages[0]});
    model_copy({finish_receives(second, 1).buffer}, {messages[1]});
    check_memory();
}

TEST_F(SharedReceives, ThatAreEmptyMakeASenderWait) {
    NEEDS(caps.waits_for_receiver);
    Pool& pool = pair_on_srq(4);
    a.post(Send{here.take(64)});
    linger();
    EXPECT_TRUE(b.received.empty());
    fill(pool, 1);
    EXPECT_EQ(finish_receives(b, 1).length, 64U);
    finish_sends(a);
}

TEST_F(SharedReceives, ReportOnceThatTheyHaveFallenBelowTheLimit) {
    NEEDS(caps.srq_limit);
    Pool& pool = pair_on_srq(16);
    for (std::size_t round = 0; round < 2; ++round) {
        fill(pool, pool->room());
        pool->set_limit(8);
        EXPECT_EQ(pool->limit(), 8U);
        pass(a, b, 6);
        linger();
        EXPECT_EQ(pool.count(Kind::srq_low), round);
        pass(a, b, 6);
        until([&] { return pool.count(Kind::srq_low) > round; });
        EXPECT_EQ(pool->limit(), 0U);
        pass(a, b, 2);
    }
    fill(pool, pool->room());
    pool->set_limit(16);
    pool->set_limit(0);
    pass(a, b, 12);
    linger();
    EXPECT_EQ(pool.count(Kind::srq_low), 2U);
    expect_refusal(ErrorCode::limit_exceeded, {"17", "16"}, [&] { pool->set_limit(17); });
}

TEST_F(SharedReceives, KeepWhatIsPostedThroughAResize) {
    NEEDS(caps.srq_resize);
    Pool& pool = pair_on_srq(8);
    const std::uint32_t others = far.cq.reserved() - 8;
    fill(pool, 8);
    pass(a, b, 5);
    for (const std::uint32_t depth : {30, 4, 9}) {
        pool->resize(depth);
        EXPECT_EQ(pool->depth(), depth);
        EXPECT_EQ(far.cq.reserved(), others + depth);
        ASSERT_EQ(pool->room(), depth - 3);
        fill(pool, depth - 3);
        pass(a, b, depth - 3);
    }
    expect_refusal(ErrorCode::in_use, {"2", "3"}, [&] { pool->resize(2); });
    expect_refusal(ErrorCode::limit_exceeded, {"1024"}, [&] { pool->resize(1024); });
    pass(a, b, 3);
}

TEST_F(SharedReceives, ComeBackOnlyAfterTheirLastQueueHasClosed) {
    Pool& pool = pair_on_srq(8);
    fill(pool, 8);
    pool->close();
    EXPECT_EQ(pool.offer(std::vector{Receive{}}).why, Stop::failed);
    expect_refusal(ErrorCode::wrong_state, {}, [&] { far.add({.srq = &pool}); });
    pass(a, b, 3);
    EXPECT_TRUE(pool.received.empty());
    b->close();
    until_closed(pool);
    EXPECT_TRUE(b.closed());
    EXPECT_EQ(count_of(pool.received, Status::flushed), 5U);
    EXPECT_EQ(far.cq.reserved(), 0U);
}

TEST_F(SharedReceives, AreAllAccountedForWhenAQueueGoesUnderLoad) {
    Pool& pool = pair_on_srq(16);
    fill(pool, 16, 3000);
    a.post(Send{here.take(3000)}, 12);
    far.budget = 1;
    finish_receives(b, 1);
    b.handle = {};
    far.poll();
    std::this_thread::sleep_for(std::chrono::milliseconds(20)); // the close goes on while arrivals wait in the CQ
    until_closed(b);
    EXPECT_EQ(pool->room(), b.received.size());
    if (caps.acknowledged_sends) {
        EXPECT_GE(b.received.size(), count_of(a.sent, Status::success)) << "the SRQ has lost receives";
    }
    pool.handle = {};
    until_closed(pool);
    EXPECT_EQ(b.received.size() + pool.received.size(), 16U);
}

class UnreliableConnection : public Fixture {
protected:
    void SetUp() override {
        NEEDS(caps.uc && caps.manual_connect);
        pair({.transport = Transport::uc});
    }
};

TEST_F(UnreliableConnection, CarriesSendsAndWrites) {
    for (const std::uint32_t size : {0, 1, 100, 9000}) {
        a.post(write(here.take(size), there.take(size)));
        a.post(send(here.take(size), b, there.take(size)));
    }
    EXPECT_EQ(finish_receives(b, 4).length, 9000U);
    finish_sends(a);
    check_memory();
}

TEST_F(UnreliableConnection, RefusesReadsAndAtomics) {
    const Buffer word = here.take(8, 8);
    const Remote target = remote(there.take(8, 8));
    EXPECT_EQ(a.offer(std::vector{Read{word, target}}).why, Stop::bad_request);
    EXPECT_EQ(a.offer(std::vector{request(Opcode::read, {word}, target)}).why, Stop::bad_request);
    EXPECT_EQ(a.offer(std::vector{request(Opcode::fetch_add, {word}, target)}).why, Stop::bad_request);
}

TEST_F(UnreliableConnection, OutlivesAMessageThatFindsNoReceive) {
    a.post(Send{here.take(10)});
    finish_sends(a);
    linger();
    b.post(Receive{there.take(64)}, 2);
    a.post(Send{here.take(20)});
    until([&] { return !b.received.empty() && b.received.back().length == 20; });
    EXPECT_EQ(a.count(Kind::failed) + b.count(Kind::failed), 0U);
}

class Datagrams : public Fixture {
protected:
    void SetUp() override {
        NEEDS(caps.ud);
        near.create(a, shape);
        far.create(b, shape);
        route = device.domain().create_address(b->endpoint());
    }

    Request datagram(const Buffers& from, End& receiver, std::uint32_t qkey = AddressHandle::default_qkey) {
        Request message = request(Opcode::send, from);
        message.destination = route.to(receiver->query().number, qkey);
        return message;
    }

    const Shape shape{.transport = Transport::ud,
                      .max_gather = std::min(caps.max_gather, 2U),
                      .max_inline = std::min(caps.max_inline, 16U)};
    AddressHandle route;
};

TEST_F(Datagrams, ArriveWithoutAHeaderAndNameTheirSender) {
    EXPECT_EQ(a->state(), State::ready);
    End& second = near.add(shape);
    for (const std::uint32_t size : {0U, 1U, 40U, 41U, device.port().mtu}) {
        for (End* sender : {&a, &second}) {
            sender->post(datagram({send(here.take(size), b, there.take(size)).local}, b));
            const Done arrival = finish_receives(b, b.received.size() + 1);
            EXPECT_EQ(arrival.length, size);
            EXPECT_EQ(arrival.source_qp, (*sender)->query().number);
        }
    }
    finish_sends(a);
    check_memory();
}

TEST_F(Datagrams, CarryImmediatesInlineDataAndLists) {
    NEEDS(caps.immediate && caps.max_gather >= 2 && caps.max_scatter >= 3);
    End& receiver = far.add({.transport = Transport::ud, .max_scatter = 2});
    for (const Flags flags : {Flags::none, caps.max_inline >= 16 ? Flags::inline_data : Flags::signal}) {
        const Buffers pieces = here.take_each({5, 11});
        const Buffers inbox = there.take_each({9, 7});
        receiver.post(ScatterReceive{inbox});
        model_copy(inbox, pieces);
        Request message = datagram(pieces, receiver);
        message.opcode = Opcode::send_immediate;
        message.flags = flags;
        message.immediate = 0x01020304;
        a.post(message);
        EXPECT_EQ(finish_receives(receiver, receiver.received.size() + 1).immediate, 0x01020304U);
    }
    check_memory();
}

TEST_F(Datagrams, AreRefusedPastTheMtuOrWithoutADestination) {
    Request write_to = datagram({here.take(8)}, b);
    write_to.opcode = Opcode::write;
    for (const Request& bad :
         {datagram({here.take(device.port().mtu + 1)}, b), request(Opcode::send, {here.take(8)}), write_to}) {
        EXPECT_EQ(a.offer(std::vector{bad}).why, Stop::bad_request);
    }
    EXPECT_EQ(a.offer(std::vector{Send{here.take(8)}}).why, Stop::bad_request);
}

TEST_F(Datagrams, WithTheWrongQkeyAreDropped) {
    constexpr std::uint32_t other_qkey = 0x2468;
    b.post(Receive{there.take(64)}, 4);
    a.post(std::vector{datagram({here.take(1)}, b, other_qkey), datagram({here.take(2)}, b)});
    EXPECT_EQ(finish_receives(b, 1).length, 2U);
    b->modify({.qkey = other_qkey});
    EXPECT_EQ(b->query().qkey, other_qkey);
    a.post(std::vector{datagram({here.take(3)}, b), datagram({here.take(4)}, b, other_qkey)});
    EXPECT_EQ(finish_receives(b, 2).length, 4U);
    finish_sends(a);
}

TEST_F(Datagrams, LandInASharedReceiveQueue) {
    NEEDS(caps.max_srq_depth > 0);
    Pool& pool = far.add_srq(4, 1, true);
    End& receiver = far.add({.transport = Transport::ud, .srq = &pool});
    pool.post(std::vector<Receive>{{there.take(100)}, {there.take(100)}});
    const Buffer message = here.take(100);
    a.post(datagram({message}, receiver));
    const Done arrival = finish_receives(receiver, 1);
    EXPECT_EQ(arrival.length, 100U);
    model_copy({arrival.buffer}, {message});
    check_memory();
    expect_refusal(ErrorCode::invalid_argument, {}, [&] { far.add({.srq = &pool}); });
}

TEST_F(Datagrams, ReachEveryMemberOfAGroupUntilItLeaves) {
    NEEDS(caps.multicast);
    // Neither group is routed beyond the link.
    constexpr Gid over_ipv4{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff, 224, 0, 0, 254};
    constexpr Gid otherwise{0xff, 0x12, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0x12, 0x34};
    const Gid own = device.port().gid;
    const bool ipv4 = std::equal(own.begin(), own.begin() + 12, over_ipv4.begin());
    const Endpoint group{.gid = ipv4 ? over_ipv4 : otherwise, .lid = 0xc001};
    route = device.domain().create_address(group);
    End& second = far.add(shape);
    Request message = request(Opcode::send, {here.take(50)});
    message.destination = route.to(AddressHandle::multicast_qp);
    for (End* member : {&b, &second}) {
        (*member)->join_multicast(group);
        member->post(Receive{there.take(50)}, 2);
    }
    a.post(message);
    EXPECT_EQ(finish_receives(b, 1).length, 50U);
    EXPECT_EQ(finish_receives(second, 1).length, 50U);
    b->leave_multicast(group);
    a.post(message);
    finish_receives(second, 2);
    finish_sends(a);
    linger();
    EXPECT_EQ(b.received.size(), 1U);
}

} // namespace
} // namespace rdmadev::conformance
