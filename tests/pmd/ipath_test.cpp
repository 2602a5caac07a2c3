// SPDX-License-Identifier: BSD-3-Clause
// What is particular to ipath. `Ipath` runs on the model and on the kernel's rdmavt; `IpathModel` needs the model.

#include "fixture.hpp"

#include <dlfcn.h>
#include <sys/mman.h>

#include <cstring>
#include <fstream>
#include <set>

namespace rdmadev::conformance {
namespace {

/// The two indices that start a mapped ring.
struct Indices {
    volatile std::uint32_t head;
    volatile std::uint32_t tail;
};

std::set<Indices*> shared_mappings() {
    std::set<Indices*> starts;
    std::ifstream maps("/proc/self/maps");
    for (std::string line; std::getline(maps, line);) {
        if (line.find(" rw-s ") != std::string::npos) {
            starts.insert(reinterpret_cast<Indices*>(std::stoull(line, nullptr, 16)));
        }
    }
    return starts;
}

/// The model maps a ring a second time for itself, so there can be two views of it.
std::set<Indices*> mapped_by(const std::function<void()>& create) {
    const std::set<Indices*> before = shared_mappings();
    create();
    std::set<Indices*> added = shared_mappings();
    std::erase_if(added, [&](Indices* start) { return before.contains(start); });
    return added;
}

std::vector<Status> statuses(const std::vector<Done>& returned) {
    std::vector<Status> all;
    all.reserve(returned.size());
    for (const Done& done : returned) {
        all.push_back(done.status);
    }
    return all;
}

class Ipath : public Fixture {
protected:
    [[nodiscard]] bool maps_rings() { return a->dump().find("receive ring") != std::string::npos; }

    /// Eight SENDs, of which the kernel will refuse one for its key. Receives are posted for them all.
    [[nodiscard]] std::vector<Request> burst_with_a_bad_key(End& receiver, std::size_t bad, Destination to = {}) {
        std::vector<Request> burst;
        for (std::size_t index = 0; index < 8; ++index) {
            Buffers pieces = here.take_each({5, 11});
            const Buffer inbox = there.take(16);
            receiver.post(Receive{inbox});
            if (index < bad) {
                model_copy({inbox}, pieces);
            } else if (index == bad) {
                pieces[1].key ^= 0x55;
            }
            burst.push_back(request(Opcode::send, pieces));
            burst.back().destination = to;
        }
        return burst;
    }

    void expect_refused_in_turn(End& sender, End& receiver, std::size_t bad, std::size_t posted = 8) {
        until_closed(sender);
        std::vector<Status> expected(bad, Status::success);
        expected.push_back(Status::local_protection);
        expected.resize(posted, Status::flushed);
        EXPECT_EQ(statuses(sender.sent), expected);
        EXPECT_NE(std::strstr(sender->error().value().what(), "local key"), nullptr);
        until([&] { return receiver.received.size() >= bad; });
        EXPECT_EQ(count_of(receiver.received, Status::success), bad);
        check_memory();
    }
};

TEST_F(Ipath, ABurstTakenInPartFailsAtTheRefusedRequest) {
    for (const Transport transport : {Transport::rc, Transport::uc, Transport::ud}) {
        for (const std::size_t bad : {0, 1, 4, 7}) {
            SCOPED_TRACE(std::string(to_string(transport)) + ", request " + std::to_string(bad));
            const Shape shape{.transport = transport, .send_depth = 8, .receive_depth = 8, .max_gather = 2};
            End& sender = near.add(shape);
            End& receiver = far.add(shape);
            AddressHandle route;
            if (transport == Transport::ud) {
                route = device.domain().create_address(receiver->endpoint());
            } else {
                join(sender, receiver);
            }
            sender.post(burst_with_a_bad_key(receiver, bad, route.to(receiver->query().number)));
            expect_refused_in_turn(sender, receiver, bad);
        }
    }
}

TEST_F(Ipath, WhatIsPostedBehindARefusedRequestNeverLeaves) {
    pair({.max_gather = 2});
    const std::vector<Request> burst = burst_with_a_bad_key(b, 5);
    ASSERT_EQ(a.offer(std::vector(burst.begin(), burst.begin() + 3), Doorbell::later).taken, 3U);
    a.post(std::vector(burst.begin() + 3, burst.end()));
    a.post(Write{here.take(8), remote(there.take(8))}, 2);
    expect_refused_in_turn(a, b, 5, 10);
}

TEST_F(Ipath, ARefusalWakesACqThatSleepsForSolicitedCompletions) {
    pair();
    Buffer spoilt = here.take(8);
    spoilt.key ^= 0x55;
    a.post(std::vector{Send{here.take(8)}, Send{spoilt}}); // the first waits for a receive
    until([&] { return near.cq.arm(Wake::solicited); });
    b.post(Receive{there.take(8)});
    poll_until({&far}, [&] { return readable(near.cq.descriptor()); });
    until_closed(a);
    EXPECT_EQ(statuses(a.sent), (std::vector{Status::success, Status::local_protection}));
}

TEST_F(Ipath, ABurstIsSplitOnlyWhereItOutgrowsACommand) {
    constexpr std::uint32_t per_command = 3640;
    End& sender = add_side(2 * per_command + 1).add({.send_depth = 2 * per_command + 1, .receive_depth = 0});
    far.create(b, {});
    join(sender, b);
    for (const std::uint32_t count : {per_command, 2 * per_command + 1}) {
        here.start_over();
        std::vector<Write> burst;
        while (burst.size() < count) {
            burst.push_back(write(here.take(1), there.take(1)));
        }
        const std::uint64_t before = sender->counters().send_doorbells;
        sender.post(burst);
        EXPECT_EQ(sender->counters().send_doorbells - before, count == per_command ? 1U : 3U);
        finish_sends(sender);
    }
    check_memory();
}

TEST_F(Ipath, ReceivesThatTheKernelWillNeverFlushComeBack) {
    pair();
    Remote wrong = remote(there.take(8));
    wrong.key ^= 0x55;
    a.post(Write{here.take(8), wrong});
    poll_until({&near}, [&] { return a.closed(); }); // `b` is now in error, and has not been told
    b.post(Receive{there.take(8)}, 3);
    b.post(Send{there.take(8)});
    until_closed(b);
    EXPECT_EQ(count_of(b.received, Status::flushed), 3U);
}

TEST_F(Ipath, AnSrqIsNotShrunkBelowItsLimit) {
    NEEDS(caps.srq_resize);
    Pool& pool = far.add_srq(8);
    pool->set_limit(5);
    expect_refusal(ErrorCode::in_use, {"to 4", "limit is 5"}, [&] { pool->resize(4); });
    pool->resize(5);
}

TEST_F(Ipath, WhatItLacksIsRefusedByName) {
    expect_refusal(ErrorCode::limit_exceeded, {"max_inline"}, [&] { near.add({.max_inline = 1}); });
    expect_refusal(ErrorCode::invalid_argument, {"abi"}, [&] { (void)Device::open(device.info().name + ",abi=3"); });
}

TEST_F(Ipath, TheReceiveRingsHeadMovesOnlyWithASubmit) {
    const std::set<Indices*> views = mapped_by([&] { near.create(a, {}); });
    NEEDS(maps_rings());
    ASSERT_FALSE(views.empty());
    a.enqueue(Receive{here.take(8)}, 32);
    EXPECT_EQ((*views.begin())->head, 0U);
    a->submit();
    EXPECT_EQ((*views.begin())->head, 32U);
    EXPECT_EQ(a->counters().receive_doorbells, 1U);
}

TEST_F(Ipath, APollFreesItsSlotsAndAnIdleOneStoresNothing) {
    Side* side = nullptr;
    const std::set<Indices*> views = mapped_by([&] { side = &add_side(); });
    near.create(a, {});
    NEEDS(maps_rings());
    ASSERT_FALSE(views.empty());
    End& receiver = side->add();
    join(a, receiver);
    receiver.post(Receive{there.take(8)}, 32);
    a.post(Send{here.take(8)}, 32);
    poll_until({&near}, [&] { return (*views.begin())->head == 32; });
    side->budget = 20;
    for (const std::uint32_t tail : {20, 32}) {
        side->poll();
        EXPECT_EQ((*views.begin())->tail, tail);
    }

    const auto protect = [&](int protection) {
        for (Indices* view : views) {
            ASSERT_EQ(mprotect(view, sizeof(Indices), protection), 0);
        }
    };
    protect(PROT_READ);
    EXPECT_EQ(side->poll(), 0U);
    protect(PROT_READ | PROT_WRITE);
}

TEST_F(Ipath, ACqHeadOutsideItsRingFailsThatCqsQueues) {
    Side* side = nullptr;
    const std::set<Indices*> views = mapped_by([&] { side = &add_side(100); });
    near.create(a, {});
    NEEDS(maps_rings());
    ASSERT_FALSE(views.empty());
    End& victim = side->add();
    (*views.begin())->head = 101;
    until_closed(victim);
    EXPECT_EQ(victim.failure, Status::device_fault);
    EXPECT_EQ(a->state(), State::idle);
}

class IpathModel : public Ipath {
protected:
    static long control(const char* action) {
        return reinterpret_cast<long (*)(const char*)>(dlsym(RTLD_DEFAULT, "rdmadev_sim_control"))(action);
    }
};

TEST_F(IpathModel, NothingToSubmitMakesNoCall) {
    pair();
    const long before = control("doorbells");
    a->submit();
    EXPECT_EQ(a.offer(std::vector<Write>()).taken, 0U);
    EXPECT_EQ(a.offer(std::vector{Write{here.region.buffer(0, SIZE_MAX)}}).why, Stop::bad_request);
    EXPECT_EQ(control("doorbells"), before);
}

TEST_F(IpathModel, ACorruptCqeFailsItsQueuePair) {
    for (const char* corruption : {"corrupt-cqe", "corrupt-index"}) {
        SCOPED_TRACE(corruption);
        End& sender = near.add();
        join(sender, far.add());
        control(corruption);
        sender.post(Write{here.take(8), remote(there.take(8))}, 3);
        until_closed(sender);
        EXPECT_EQ(sender.failure, Status::device_fault);
        EXPECT_EQ(count_of(sender.sent, Status::flushed), 3U);
    }
}

TEST_F(IpathModel, AQueuePairOnAnSrqClosesWithoutAnEventAfterItsRequestHasFailed) {
    End& sender = near.add({.srq = &near.add_srq(4)});
    join(sender, far.add());
    const Remote good = remote(there.take(8));
    sender.post(Write{here.take(8), {good.address, good.key ^ 0x55}});
    control("step");
    sender->close(std::chrono::hours(1));
    until_closed(sender);
    EXPECT_EQ(sender.sent.at(0).status, Status::remote_access);
}

TEST_F(IpathModel, ARingLostInAResizeFailsItsQueues) {
    pair();
    NEEDS(maps_rings());
    Pool& pool = far.add_srq(8);
    pool.post(Receive{there.take(8)}, 4);
    a.post(Receive{here.take(8)}, 5);

    control("refuse-command");
    EXPECT_THROW(pool->resize(100), Error);
    until_closed(pool);
    EXPECT_EQ(count_of(pool.received, Status::flushed), 4U);

    control("refuse-command");
    EXPECT_THROW(near.cq.resize(2000), Error);
    until_closed(a);
    EXPECT_EQ(a.failure, Status::device_fault);
    EXPECT_EQ(count_of(a.received, Status::flushed), 5U);
}

TEST_F(IpathModel, RemovalGivesEverythingBack) {
    pair();
    a.post(Send{here.take(8)}, 4);
    a.post(Receive{here.take(8)}, 3);
    control("remove");
    (void)a.offer(std::vector{Send{here.take(8)}});
    until_closed(a);
    until_closed(b);
    EXPECT_EQ(a.failure, Status::device_removed);
    EXPECT_EQ(a.sends_out() + a.receives_out(), 0U);
    control("restore");
}

} // namespace

int serve_as_peer() {
    return EXIT_FAILURE; // no test here has one
}

} // namespace rdmadev::conformance
