// SPDX-License-Identifier: BSD-3-Clause
// The connection manager.

#include "fixture.hpp"

#include <algorithm>

namespace rdmadev::conformance {
namespace {

using Bytes = std::vector<std::byte>;

class Connecting : public Fixture {
protected:
    void SetUp() override {
        NEEDS(caps.connection_manager);
        near.create(a, {});
        far.create(b, {});
    }

    void call(End& end, const Bytes& private_data = {}) {
        connect(end.handle, listener().address(), {.private_data = private_data, .timeout = options().patience});
    }

    void answer(ConnectRequest request, End& end, const Bytes& private_data = {}) {
        request.accept(end.handle, {.private_data = private_data, .timeout = options().patience});
    }

    void until_connected(End& one, End& other, Caller caller = {}) {
        until([&] { return one.count(Kind::connected) == 1 && other.count(Kind::connected) == 1; }, caller);
    }

    Bytes noise(std::size_t length) {
        const auto* start = static_cast<const std::byte*>(here.take(length).address);
        return {start, start + length};
    }

    static bool same_but_for_padding(std::span<const std::byte> got, Bytes sent) {
        sent.resize(std::max(sent.size(), got.size()));
        return std::equal(got.begin(), got.end(), sent.begin(), sent.end());
    }
};

TEST_F(Connecting, GoesThroughItsStatesAndReportsOnce) {
    const Send first = send(here.take(100), b, there.take(100));
    EXPECT_FALSE(listener().poll());
    EXPECT_FALSE(readable(listener().descriptor()));
    EXPECT_FALSE(listener().wait(std::chrono::milliseconds(1)));
    call(a);
    EXPECT_EQ(a->state(), State::connecting);
    EXPECT_EQ(a.offer(std::vector{first}).why, Stop::not_connected);
    expect_refusal(ErrorCode::wrong_state, {}, [&] { call(a); });

    until([&] { return readable(listener().descriptor()); });
    std::optional<ConnectRequest> came;
    until([&] { // the descriptor may lead by a moment, and stays readable meanwhile
        EXPECT_TRUE(came || readable(listener().descriptor()));
        return came || (came = listener().poll());
    });
    ConnectRequest request = std::move(came).value();
    EXPECT_FALSE(readable(listener().descriptor()));
    EXPECT_NE(request.peer(), "");
    answer(std::move(request), b);
    poll_until({&near}, [&] { return !a.events.empty(); });
    a.post(first); // before the other end has looked
    finish_receives(b, 1);
    until_connected(a, b);
    check_memory();
    EXPECT_EQ(a.events, Events{Kind::connected});
    EXPECT_EQ(b.events, Events{Kind::connected});
    EXPECT_EQ(b->state(), State::ready);
}

TEST_F(Connecting, AnAccepterMaySendAsSoonAsItIsConnected) {
    for (int round = 0; round < 3; ++round) {
        End& active = near.add({.send_depth = 1, .receive_depth = 1});
        End& passive = far.add({.send_depth = 1, .receive_depth = 1});
        const Send greeting = send(there.take(8), active, here.take(8));
        call(active);
        answer(next_request(), passive);
        passive->wait();
        passive.post(greeting);
        finish_receives(active, 1);
    }
    check_memory();
}

TEST_F(Connecting, CarriesPrivateDataBothWays) {
    for (const std::size_t length : {0U, 1U, caps.max_private_data}) {
        End& caller = near.add();
        End& callee = far.add();
        const Bytes question = noise(length);
        const Bytes reply = noise(length);
        call(caller, question);
        ConnectRequest request = next_request();
        EXPECT_TRUE(same_but_for_padding(request.private_data(), question));
        answer(std::move(request), callee, reply);
        until_connected(caller, callee);
        EXPECT_TRUE(same_but_for_padding(caller->private_data(), reply));
    }
}

TEST_F(Connecting, RefusesBadSettingsAtOnceAndStaysIdle) {
    const std::string limit = std::to_string(caps.max_private_data);
    const std::string& address = listener().address();
    expect_refusal(ErrorCode::limit_exceeded, {limit}, [&] { call(a, noise(caps.max_private_data + 1)); });
    expect_refusal(ErrorCode::limit_exceeded, {"rnr_retries"},
                   [&] { connect(a.handle, address, {.path = {.rnr_retries = 8}}); });
    expect_refusal(ErrorCode::invalid_argument, {}, [&] { connect(a.handle, ""); });
    expect_refusal(ErrorCode::invalid_argument, {}, [&] { Listener(device, ""); });
    call(a);
    ConnectRequest request = next_request();
    const Bytes too_much = noise(caps.max_private_data + 1);
    expect_refusal(ErrorCode::limit_exceeded, {limit}, [&] { request.accept(b.handle, {.private_data = too_much}); });
    expect_refusal(ErrorCode::limit_exceeded, {limit}, [&] { request.reject(too_much); });
    request.accept(b.handle, {.timeout = options().patience});
    expect_refusal(ErrorCode::wrong_state, {}, [&] { request.reject(); });
    until_connected(a, b);
}

TEST_F(Connecting, AgreesOnTheSmallerReadDepth) {
    NEEDS(caps.max_read_depth >= 2);
    for (const bool caller_is_modest : {false, true}) {
        End& caller = near.add();
        End& callee = far.add();
        EXPECT_EQ(callee->read_depth(), 0U);
        const ConnectOptions modest{.timeout = options().patience, .path = {.read_depth = 2}};
        const ConnectOptions greedy{.timeout = options().patience, .path = {.read_depth = 100'000}};
        connect(caller.handle, listener().address(), caller_is_modest ? modest : greedy);
        next_request().accept(callee.handle, caller_is_modest ? greedy : modest);
        until_connected(caller, callee);
        // An iWARP accepter may serve as many READs as it is asked to, and siw does.
        const bool raised =
            options().fabric == Fabric::iwarp && !caller_is_modest && caller->query().read_depth == caps.max_read_depth;
        EXPECT_EQ(caller->query().read_depth, raised ? caps.max_read_depth : 2U);
        EXPECT_EQ(callee->query().read_depth, 2U);
        EXPECT_EQ(callee->read_depth(), 2U);
    }
}

TEST_F(Connecting, WithNoReadDepthRefusesReads) {
    join(a, b, {.read_depth = 0});
    EXPECT_EQ(a.offer(std::vector{Read{here.take(8), remote(there.take(8))}}).why, Stop::bad_request);
    round_off(a, b);
}

TEST_F(Connecting, ARejectionCarriesItsReasonAndReturnsTheReceives) {
    const Bytes reason = noise(caps.max_private_data);
    a.post(Receive{here.take(8)}, 3);
    call(a);
    next_request().reject(reason);
    expect_refusal(ErrorCode::connection_failed, {}, [&] { a->wait(); });
    until_closed(a);
    EXPECT_EQ(a.events, (Events{Kind::failed, Kind::closed}));
    EXPECT_EQ(a.failure, Status::rejected);
    EXPECT_TRUE(same_but_for_padding(a->private_data(), reason));
    EXPECT_EQ(count_of(a.received, Status::flushed), 3U);

    a->reset();
    a->wait();
    EXPECT_TRUE(a->private_data().empty());
    join(a, b);
    round_off(a, b);
}

TEST_F(Connecting, ADroppedRequestRejects) {
    a.post(Receive{here.take(8)}, 3); // a device may flush these before it says why
    call(a);
    (void)next_request();
    until_closed(a);
    EXPECT_EQ(a.failure, Status::rejected);
}

TEST_F(Connecting, AListenerThatGoesTurnsAwayItsBacklogButNotWhatItHandedOut) {
    std::optional<Listener> brief(std::in_place, device, fresh_address());
    End& late = near.add();
    connect(a.handle, brief->address(), {.timeout = options().patience});
    ConnectRequest request = brief->wait(options().patience).value();
    connect(late.handle, brief->address(), {.timeout = options().patience});
    until([&] { return readable(brief->descriptor()); });
    brief.reset();
    answer(std::move(request), b);
    until_connected(a, b);
    until_closed(late);
    EXPECT_EQ(late.failure, Status::rejected);
    round_off(a, b);
}

TEST_F(Connecting, TimesOutIfNobodyAnswersAndALateAnswerFails) {
    connect(a.handle, listener().address(), {.timeout = std::chrono::milliseconds(100)});
    until_closed(a);
    EXPECT_EQ(a.failure, Status::timed_out);
    if (std::optional<ConnectRequest> request = listener().poll()) {
        request->accept(b.handle, {.timeout = std::chrono::milliseconds(500)});
        until_closed(b);
        EXPECT_EQ(b.count(Kind::failed), 1U);
    }
}

TEST_F(Connecting, CanBeAbandonedByEitherEnd) {
    call(a);
    ConnectRequest request = next_request();
    a->close();
    until_closed(a);
    EXPECT_EQ(a.events, Events{Kind::closed});
    request.reject();

    End& caller = near.add();
    call(caller);
    answer(next_request(), b);
    b.handle = {};
    until([&] { return b.closed() && caller.closed(); });
    EXPECT_EQ(caller.count(Kind::failed), 1U);
}

TEST_F(Connecting, ToNobodyFailsAndNamesTheAddress) {
    const std::string address = Listener(device, fresh_address()).address();
    connect(a.handle, address, {.timeout = options().patience});
    until_closed(a);
    EXPECT_TRUE(is_one_of(a.failure, {Status::rejected, Status::unreachable}));
    const std::string text = a->error().value().what();
    EXPECT_NE(text.find(address), std::string::npos) << text;
}

TEST_F(Connecting, PastTheBacklogIsRejected) {
    Listener narrow(device, fresh_address(), {.backlog = 1});
    End& excess = near.add();
    connect(a.handle, narrow.address(), {.timeout = options().patience});
    until([&] { return readable(narrow.descriptor()); });
    connect(excess.handle, narrow.address(), {.timeout = options().patience});
    until_closed(excess);
    EXPECT_EQ(excess.failure, Status::rejected);
    answer(narrow.poll().value(), b);
    until_connected(a, b);
    EXPECT_FALSE(narrow.poll());
}

TEST_F(Connecting, AnAddressHasOneListenerAtATime) {
    std::optional<Listener> first(std::in_place, device, fresh_address());
    const std::string address = first->address();
    expect_refusal(ErrorCode::in_use, {address}, [&] { Listener(device, address); });
    first.reset();
    EXPECT_EQ(Listener(device, address).address(), address);
}

TEST_F(Connecting, ManyAtOnceKeepsThePairsApart) {
    constexpr std::uint8_t count = 8;
    std::vector<End*> callers;
    std::vector<End*> callees(count);
    for (std::uint8_t index = 0; index < count; ++index) {
        callers.push_back(&near.add());
        call(*callers.back(), {std::byte{index}});
    }
    for (std::uint8_t index = 0; index < count; ++index) {
        ConnectRequest request = next_request();
        End*& callee = callees.at(std::to_integer<std::size_t>(request.private_data().front()));
        callee = &far.add();
        answer(std::move(request), *callee);
    }
    for (std::uint8_t index = 0; index < count; ++index) {
        until_connected(*callers[index], *callees[index]);
        callers[index]->post(send(here.take(50), *callees[index], there.take(50)));
    }
    for (End* callee : callees) {
        finish_receives(*callee, 1);
    }
    check_memory();
}

TEST_F(Connecting, AnIdlePeerHearsOfACloseAfterTheLastMessage) {
    join(a, b);
    const Send last = send(here.take(5000), b, there.take(5000));
    b.post(Receive{there.take(8)}, 3);
    a.post(last);
    finish_sends(a);
    if (!caps.acknowledged_sends) {
        finish_receives(b, 1);
    }
    a->close();
    until([&] { return a.closed() && b.closed(); });
    EXPECT_EQ(b.failure, Status::disconnected);
    EXPECT_EQ(b.received.at(0).status, Status::success);
    EXPECT_EQ(count_of(b.received, Status::flushed), 3U);
    EXPECT_EQ(a.count(Kind::failed), 0U);
    check_memory();
}

} // namespace
} // namespace rdmadev::conformance
