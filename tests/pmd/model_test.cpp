// SPDX-License-Identifier: BSD-3-Clause
// What every driver does when its device stalls, vanishes or talks nonsense, which only a model can be made to do.

#include "fixture.hpp"
#include "simulator.hpp"

#include <infiniband/verbs.h>

#include <algorithm>
#include <cstdlib>

namespace {

ibv_context* context_of_newest_cq;

} // namespace

// Stands in front of libibverbs, so that a test can reach the provider's table of calls.
extern "C" [[gnu::visibility("default")]] ibv_cq* ibv_create_cq(ibv_context* context, int cqe, void* cq_context,
                                                                ibv_comp_channel* channel, int comp_vector) {
    context_of_newest_cq = context;
    const auto real = reinterpret_cast<decltype(&ibv_create_cq)>(dlvsym(RTLD_NEXT, "ibv_create_cq", "IBVERBS_1.1"));
    return real(context, cqe, cq_context, channel, comp_vector);
}

namespace rdmadev::conformance {
namespace {

class OnAModel : public Fixture {
protected:
    void TearDown() override {
        control("usual-limits");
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

TEST_F(StalledDevice, LeavesAQueueExactlyItsDepthAndOverwritesNothing) {
    const std::uint32_t pieces = std::min(caps.max_gather, 4U);
    for (const std::uint32_t depth : {1, 2, 7, 8}) {
        SCOPED_TRACE("depth " + std::to_string(depth));
        End& sender = near.add({.send_depth = depth, .max_gather = pieces});
        End& receiver = far.add({.receive_depth = depth});
        join(sender, receiver);
        for (std::uint32_t lap = 1; lap <= 2; ++lap) {
            control("pause");
            for (std::uint32_t index = 0; index <= depth; ++index) { // each with a doorbell of its own
                Buffers message;
                std::generate_n(std::back_inserter(message), pieces, [&] { return here.take(10); });
                const Buffer inbox = there.take(10 * pieces);
                const Stop due = index < depth ? Stop::none : Stop::full;
                EXPECT_EQ(receiver.offer(std::vector{Receive{inbox}}).why, due);
                EXPECT_EQ(sender.offer(std::vector{request(Opcode::send, message)}).why, due);
                if (index < depth) {
                    model_copy({inbox}, message);
                }
                near.poll();
            }
            control("resume");
            finish_receives(receiver, lap * depth);
            finish_sends(sender);
            check_memory();
        }
    }
}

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

using Actions = std::vector<std::string>;

/// A removal has several signs. Each must be enough alone, and several must count as one.
class Removal : public testing::WithParamInterface<Actions>, public OnAModel {};
INSTANTIATE_TEST_SUITE_P(, Removal,
                         testing::Values(Actions{"remove"}, Actions{"remove-silently"}, Actions{"fatal-event"},
                                         Actions{"shut-events"}, Actions{"fatal-event", "fatal-event", "remove"}));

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
    for (const std::string& action : GetParam()) {
        control(action.c_str());
    }
    until([&] { return reports >= 2 && near.closed() && far.closed(); });
    linger();
    EXPECT_EQ(reports, 2U); // one on each CQ
    expect_refusal(ErrorCode::no_device, {}, [&] { (void)device.create_cq(); });

    control("restore");
    control("resume");
    const Device reopened = Device::open(options().device);
    const Region region = reopened.domain().allocate(16, Access::remote_write);
    Side side(reopened);
    End& writer = side.add();
    End& peer = side.add();
    Listener anew(reopened, fresh_address());
    connect(writer.handle, anew.address(), {.timeout = options().patience});
    anew.wait(options().patience).value().accept(peer.handle, {.timeout = options().patience});
    writer->wait();
    peer->wait();
    writer.post(Write{region.buffer(0, 8), region.remote(8)});
    poll_until({&side}, [&] { return writer.sends_out() == 0; });
    EXPECT_EQ(writer.sent.at(0).status, Status::success);
}

using SmallLimits = OnAModel;

TEST_F(SmallLimits, OfRegionsAreReachedAndThenNamed) {
    constexpr std::size_t mebibyte = 1 << 20;
    control("small-limits");
    const Device small = Device::open(options().device);
    const Domain& domain = small.domain();
    expect_refusal(ErrorCode::limit_exceeded, {"3145728", "2097152"}, [&] { (void)domain.allocate(3 * mebibyte); });
    EXPECT_TRUE(domain.allocate(2 * mebibyte));
    control("usual-limits"); // the model would count the fixture's regions too
    std::vector<Region> regions;
    while (regions.size() < 512) {
        regions.push_back(domain.register_memory(here.region.data(), 1));
    }
    expect_refusal(ErrorCode::limit_exceeded, {"513", "512"}, [&] { (void)domain.allocate(1); });
}

class Paths : public OnAModel {
protected:
    void expect_to_carry_data() {
        for (const auto& [from, to] : {std::pair{&a, &b}, {&b, &a}}) {
            from->post(write(here.take(2048), there.take(2048)));
            round_off(*from, *to);
        }
        check_memory();
    }
};

TEST_F(Paths, BetweenPortsOfDifferentMtusUseTheSmaller) {
    NEEDS(caps.manual_connect);
    near.create(a, {});
    far.create(b, {});
    const Endpoint large = a->endpoint();
    control("small-limits");
    const Endpoint small = b->endpoint();
    b->connect(large);
    control("usual-limits");
    a->connect(small);
    EXPECT_EQ(std::pair(+large.mtu, +small.mtu), std::pair(4096, 1024));
    EXPECT_EQ(std::pair(a->query().mtu, b->query().mtu), std::pair(1024U, 1024U));
    expect_to_carry_data();
}

TEST_F(Paths, FromAPortOfSmallerMtuUseItAndToOneNameBoth) {
    NEEDS(caps.connection_manager && options().fabric != Fabric::iwarp); // TCP agrees on its own segment size
    const auto call = [&](End& caller, const char* own_limits, End& callee, const char* peers_limits) {
        control(own_limits);
        connect(caller.handle, listener().address(), {.timeout = options().patience});
        ConnectRequest request = next_request();
        control(peers_limits);
        request.accept(callee.handle, {.timeout = options().patience});
        until([&] { return !caller.events.empty() && !callee.events.empty(); });
    };
    near.create(a, {});
    far.create(b, {});
    call(a, "small-limits", b, "usual-limits");
    EXPECT_EQ(std::pair(a->query().mtu, b->query().mtu), std::pair(1024U, 1024U));
    expect_to_carry_data();

    End& refusing = far.add();
    call(near.add(), "usual-limits", refusing, "small-limits");
    expect_refusal(ErrorCode::connection_failed, {"4096", "1024"}, [&] { refusing->wait(); });
}

TEST_F(Paths, StartAtTheIpAddressWhereverItsGidHasMovedTo) {
    NEEDS(options().fabric == Fabric::roce);
    constexpr Gid loopback{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff, 127, 0, 0, 1};
    near.create(a, {});
    far.create(b, {});
    for (const bool by_hand : {true, true, false, false}) { // the table starts with the link-local ones
        SCOPED_TRACE(by_hand ? "by hand" : "by the connection manager");
        EXPECT_EQ(a->endpoint().gid, loopback);
        control("swap-gids");
        by_hand ? join_by_hand(a.handle, b.handle) : join(a, b);
        expect_to_carry_data();
        a->reset();
        b->reset();
        until([&] { return a->state() == State::idle && b->state() == State::idle; });
    }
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

TEST_F(CorruptCqe, FailsItsQueuePairAloneAndGivesItsRequestsBack) {
    pair();
    for (const char* corruption : {"corrupt-cqe", "corrupt-index"}) {
        SCOPED_TRACE(corruption);
        End& sender = link(0, false).sender;
        control(corruption);
        sender.post(write(here.take(8), there.take(8)), 3);
        until_closed(sender);
        EXPECT_EQ(sender.failure, Status::device_fault);
        EXPECT_EQ(count_of(sender.sent, Status::flushed), 3U);
        round_off(a, b);
    }
}

/// For the verbs driver. Providers refuse a post with a positive number, a negative one, or only by naming the request.
class RefusingProvider : public testing::WithParamInterface<int>, public OnAModel {};
INSTANTIATE_TEST_SUITE_P(, RefusingProvider, testing::Values(EINVAL, -EINVAL, 0));

TEST_P(RefusingProvider, FailsTheQueueInTheSameWordsAndLosesNothing) {
    pair();
    context_of_newest_cq->ops.post_send = [](ibv_qp*, ibv_send_wr* first, ibv_send_wr** refused) {
        *refused = first;
        return GetParam();
    };
    a.post(Write{here.take(8), remote(there.take(8))}, 8);
    until_closed(a);
    EXPECT_EQ(count_of(a.sent, Status::flushed), 8U);
    const std::string cause(a->error().value().cause());
    EXPECT_NE(cause.find("libibverbs refused a send, device code 0x16"), std::string::npos) << cause;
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
