// SPDX-License-Identifier: BSD-3-Clause
// What goes wrong comes back named, once, and hurts nothing else.

#include "fixture.hpp"

#include <algorithm>
#include <cstring>

namespace rdmadev::conformance {
namespace {

constexpr std::uint32_t key_bits_to_spoil = 0x005a5a00; // some devices ignore the lowest byte

class Faults : public PlacedFixture {
protected:
    struct Link {
        End& sender;
        End& receiver;
    };

    Link link() {
        const Link ends{near.add({.send_depth = 4, .receive_depth = 2}),
                        far.add({.send_depth = 1, .receive_depth = 2})};
        join(ends.sender, ends.receiver);
        return ends;
    }

    [[nodiscard]] std::vector<Opcode> remote_opcodes() const {
        return caps.atomics ? std::vector{Opcode::write, Opcode::read, Opcode::fetch_add}
                            : std::vector{Opcode::write, Opcode::read};
    }

    /// In its typed form if it has one, which is the one with shortcuts.
    void post(End& sender, Opcode opcode, const Buffer& local, Remote target) {
        if (opcode == Opcode::write) {
            sender.post(Write{local, target});
        } else if (opcode == Opcode::read) {
            sender.post(Read{local, target});
        } else {
            Request add = request(opcode, {local}, target);
            add.operand = 1;
            sender.post(add);
        }
    }

    /// The peer refuses the sender's last request. Its leaving may be heard of before its reason.
    void expect_remote_fault(End& sender, Opcode opcode, std::initializer_list<Status> reasons, Caller caller = {}) {
        const testing::ScopedTrace trace(caller.file, caller.line, to_string(opcode));
        until_closed(sender, caller);
        const Status status = sender.sent.back().status;
        EXPECT_EQ(sender.count(Kind::failed), 1U);
        EXPECT_TRUE(sender->error().has_value());
        if (!caps.acknowledged_sends) {
            EXPECT_TRUE(opcode != Opcode::read || status != Status::success);
        } else if (status == Status::flushed) {
            EXPECT_TRUE(sender.failure == Status::disconnected || is_one_of(sender.failure, reasons))
                << sender.side.describe();
        } else {
            EXPECT_TRUE(is_one_of(status, reasons));
            EXPECT_TRUE(is_one_of(sender.failure, {status, Status::disconnected}));
        }
    }

    void expect_denied(Opcode opcode, Remote target, Caller caller = {}) {
        End& sender = link().sender;
        const Buffer local = here.take(8, 8);
        post(sender, opcode, local, target);
        expect_remote_fault(sender, opcode, {Status::remote_access}, caller);
        check_memory(caller);
    }

    void expect_bad_local_buffer(Opcode opcode, const Buffer& local, Caller caller = {}) {
        const testing::ScopedTrace trace(caller.file, caller.line, to_string(opcode));
        const Link ends = link();
        const Buffer target = there.take(local.length);
        ends.receiver.post(Receive{target});
        const Burst burst = opcode == Opcode::send    ? ends.sender.offer(std::vector{Send{local}})
                            : opcode == Opcode::write ? ends.sender.offer(std::vector{Write{local, remote(target)}})
                                                      : ends.sender.offer(std::vector{Read{local, remote(target)}});
        if (burst.taken == 0) {
            EXPECT_EQ(burst.why, Stop::bad_request);
            return;
        }
        until_closed(ends.sender, caller);
        EXPECT_TRUE(is_one_of(ends.sender.sent.back().status, {Status::local_protection, Status::local_operation}));
        EXPECT_EQ(count_of(ends.receiver.received, Status::success), 0U);
        check_memory(caller);
    }
};
FOR_EACH_PLACEMENT(Faults);

TEST_P(Faults, AWrongRemoteKeyIsDenied) {
    for (const Opcode opcode : remote_opcodes()) {
        const Remote good = remote(there.take(8, 8));
        expect_denied(opcode, {good.address, good.key ^ key_bits_to_spoil});
    }
}

TEST_P(Faults, ARegionEndsExactlyAtItsEdges) {
    const Region& region = add_memory(4092, GetParam().far).region;
    pair();
    for (const std::size_t edge : {0, 4091}) {
        a.post(write(here.take(1), region.buffer(edge, 1)));
        a.post(read(here.take(1), region.buffer(edge, 1)));
    }
    finish_sends(a);
    const Remote start = region.remote();
    for (const Opcode opcode : remote_opcodes()) {
        expect_denied(opcode, region.remote(4088));
    }
    expect_denied(Opcode::write, {start.address - 1, start.key});
    expect_denied(Opcode::read, {UINT64_MAX - 3, start.key});
}

TEST_P(Faults, EachKindOfAccessMustBeGranted) {
    for (const Opcode opcode : remote_opcodes()) {
        const Access all_but = opcode == Opcode::write  ? Access::remote_read
                               : opcode == Opcode::read ? Access::remote_write
                                                        : Access::remote_read | Access::remote_write;
        expect_denied(opcode, add_memory(device.domain().allocate(64, all_but, GetParam().far)).region.remote());
    }
    expect_denied(Opcode::read,
                  add_memory(device.domain().allocate(64, Access::local, GetParam().far)).region.remote());
}

TEST_P(Faults, AnotherDomainsMemoryIsOutOfReach) {
    const Domain other = device.create_domain();
    Memory& foreign = add_memory(other.allocate(4096, full_access(), GetParam().far));
    expect_denied(Opcode::write, foreign.region.remote());
    expect_denied(Opcode::read, foreign.region.remote());
    expect_bad_local_buffer(Opcode::send, foreign.take(100));

    near.create(a, {});
    far.create(b, {.domain = &other});
    join(a, b);
    a.post(write(here.take(100), foreign.take(100)));
    a.post(send(here.take(100), b, foreign.take(100)));
    finish_receives(b, 1);
    check_memory();
}

TEST_P(Faults, ADeregisteredRegionIsDeniedToAPeerThatHasUsedIt) {
    for (const Opcode opcode : {Opcode::write, Opcode::read}) {
        const Link ends = link();
        Region lent = device.domain().allocate(4096, full_access(), GetParam().far);
        const Remote target = lent.remote();
        const Buffer local = here.take(8);
        for (int use = 0; use < 2; ++use) {
            post(ends.sender, opcode, local, target);
            round_off(ends.sender, ends.receiver);
        }
        lent.deregister();
        EXPECT_FALSE(lent);
        post(ends.sender, opcode, local, target);
        expect_remote_fault(ends.sender, opcode, {Status::remote_access});
    }
}

TEST_P(Faults, ABadLocalBufferMovesNoData) {
    const Buffer good = here.take(300);
    Buffer overhanging = here.region.buffer(here.region.size() - 299, 299);
    ++overhanging.length;
    for (const Opcode opcode : {Opcode::send, Opcode::write, Opcode::read}) {
        expect_bad_local_buffer(opcode, {good.address, good.length, good.key ^ key_bits_to_spoil});
        expect_bad_local_buffer(opcode, overhanging);
    }
}

TEST_P(Faults, AReceiveWithABadKeyIsNotFilled) {
    pair();
    const Buffer good = there.take(300);
    const Burst burst = b.offer(std::vector{Receive{{good.address, good.length, good.key ^ key_bits_to_spoil}}});
    if (burst.taken == 0) {
        EXPECT_EQ(burst.why, Stop::bad_request);
        return;
    }
    a.post(Send{here.take(300)});
    until_closed(b);
    EXPECT_FALSE(is_one_of(b.received.at(0).status, {Status::success, Status::flushed, Status::device_fault}));
    expect_remote_fault(a, Opcode::send, {Status::remote_operation, Status::remote_invalid_request});
    check_memory();
}

TEST_P(Faults, AMessageTooLongFailsItsOwnReceiveAndFlushesTheRest) {
    for (const std::uint32_t size : {64, 10'000}) {
        End& sender = near.add();
        End& receiver = far.add();
        join(sender, receiver);
        sender.post(send(here.take(size), receiver, there.take(size)));
        finish_sends(sender);
        const Buffer too_short = there.take(size);
        receiver.post(std::vector<Receive>{{too_short}, {there.take(size + 1)}, {there.take(size + 1)}});
        sender.post(Send{here.take(size + 1)});
        until_closed(receiver);
        EXPECT_EQ(receiver.received.at(0).status, Status::success);
        EXPECT_TRUE(is_one_of(receiver.received.at(1).status, {Status::local_length, Status::local_operation}));
        EXPECT_EQ(count_of(receiver.received, Status::flushed), 2U);
        EXPECT_EQ(receiver.count(Kind::failed), 1U);
        expect_remote_fault(sender, Opcode::send, {Status::remote_invalid_request, Status::remote_operation});
        model_anything(too_short);
        check_memory();
    }
}

// The books check each completion's queue, contexts and unused fields.
TEST_P(Faults, AFailedReceiveShowsNothingOfTheMessagesBeforeIt) {
    pair();
    Request message = request(caps.immediate ? Opcode::send_immediate : Opcode::send, {here.take(64)});
    message.immediate = caps.immediate ? UINT32_MAX : 0;
    b.post(Receive{there.take(64)}, 8);
    a.post(message, 8);
    if (!caps.progress_needs_poll) { // so that one poll takes them all
        poll_until({&near}, [&] { return a.sends_out() == 0; });
    }
    finish_receives(b, 8);
    b.post(Receive{there.take(64)}, 3);
    a.post(Send{here.take(128)});
    until_closed(b);
    EXPECT_TRUE(is_one_of(b.received.at(8).status, {Status::local_length, Status::local_operation}));
    for (const Done& failed : std::span(b.received).subspan(8)) {
        EXPECT_EQ(failed.opcode, Opcode{});
    }
}

TEST_P(Faults, NothingBehindAFailedRequestIsCarriedOut) {
    pair();
    const Remote good = remote(there.take(8));
    a.enqueue(write(here.take(3000), there.take(3000)), 3);
    a.enqueue(Write{here.take(8), {good.address, good.key ^ key_bits_to_spoil}});
    a.post(Write{here.take(8), good}, 4);
    until_closed(a);
    check_memory();
    if (caps.acknowledged_sends) {
        EXPECT_TRUE(is_one_of(a.sent.at(3).status, {Status::remote_access, Status::flushed}));
        EXPECT_GE(count_of(a.sent, Status::flushed), 4U);
        EXPECT_LE(count_of(a.sent, Status::success), 3U);
    }
    EXPECT_EQ(a->state(), State::closed);
    EXPECT_EQ(a.offer(std::vector{Send{}}).why, Stop::failed);
    EXPECT_EQ(a.offer(std::vector{Receive{}}).why, Stop::failed);
    EXPECT_EQ(a->send_room() + a->receive_room(), 0U);
}

using Regions = Fixture;

TEST_F(Regions, NeighboursKeepTheirOwnKeys) {
    const Region& whole = add_memory(4 * 4096).region;
    const Domain& domain = device.domain();
    const Region parts[] = {domain.register_memory(whole.data() + 100, 4000, full_access()),
                            domain.register_memory(whole.data() + 4100, 5000, full_access()),
                            domain.register_memory(whole.data() + 9200, 1, full_access())};
    pair();
    for (const Region& part : parts) {
        for (const std::size_t edge : {std::size_t{0}, part.size() - 1}) {
            a.post(Write{write(here.take(1), part.buffer(edge, 1)).local, part.remote(edge)});
            round_off(a, b);
            a.post(write(part.buffer(edge, 1), there.take(1)));
            round_off(a, b);
        }
    }
    check_memory();
    a.post(Write{here.take(2), parts[0].remote(3999)});
    until_closed(a);
    check_memory();
}

TEST_F(Regions, ReadOnlyMemoryCanBeSentAndReadButNotFilled) {
    static const char constant[5000] = "in a page that cannot be written";
    const Region fixed = device.domain().register_memory(const_cast<char*>(constant), sizeof constant,
                                                         Access::read_only | Access::remote_read);
    pair();
    const Buffer inbox = there.take(sizeof constant);
    const Buffer sink = here.take(sizeof constant);
    b.post(Receive{inbox});
    a.post(Send{fixed.buffer(0, sizeof constant)});
    a.post(Read{sink, fixed.remote()});
    finish_sends(a);
    finish_receives(b, 1);
    EXPECT_EQ(std::memcmp(inbox.address, constant, sizeof constant), 0);
    EXPECT_EQ(std::memcmp(sink.address, constant, sizeof constant), 0);

    if (a.offer(std::vector{Read{fixed.buffer(0, 100), remote(there.take(100))}}).taken == 1) {
        until_closed(a);
        EXPECT_NE(a.sent.back().status, Status::success);
    }
}

TEST_F(Regions, HundredsWorkToTheirLastByteOrTheLimitIsNamed) {
    constexpr std::uint32_t wanted = 513;
    pair();
    std::vector<Region> regions;
    try {
        while (regions.size() < wanted) {
            regions.push_back(device.domain().register_memory(there.take(16).address, 16, Access::remote_write));
        }
    } catch (const Error& error) {
        EXPECT_LT(caps.max_regions, wanted + 16) << error.what();
        EXPECT_NE(std::strstr(error.what(), std::to_string(caps.max_regions).c_str()), nullptr) << error.what();
    }
    for (const Region& region : regions) {
        until([&] { return a->send_room() > 0; });
        a.post(Write{write(here.take(1), region.buffer(15, 1)).local, region.remote(15)});
    }
    round_off(a, b);
    check_memory();
}

TEST_F(Regions, InUseRefuseToBeDeregistered) {
    const std::uint32_t pieces = std::min({caps.max_gather, caps.max_scatter, 2U});
    pair({.max_gather = pieces, .max_scatter = pieces});
    Region inbox = device.domain().allocate(4096);
    Region source = device.domain().allocate(4096);
    Buffers into(pieces - 1, there.take(8));
    Buffers from(pieces - 1, here.take(8));
    into.push_back(inbox.buffer(0, 4096));
    from.push_back(source.buffer(0, 4096));
    b.post(ScatterReceive{into});
    a.enqueue(request(Opcode::send, from));
    for (Region* region : {&inbox, &source}) {
        expect_refusal(ErrorCode::in_use, {}, [&] { region->deregister(); });
        EXPECT_TRUE(*region);
    }
    a->submit();
    finish_sends(a);
    finish_receives(b, 1);
    inbox.deregister();
    source.deregister();
    EXPECT_FALSE(inbox || source);
}

TEST_F(Regions, DestroyedUnderAReceiveFailItAndLeaveTheMemoryAlone) {
    pair();
    const Buffer bytes = there.take(300);
    {
        const Region doomed = device.domain().register_memory(bytes.address, bytes.length);
        b.post(Receive{doomed.buffer(0, bytes.length)});
    }
    (void)a.offer(std::vector{Send{here.take(300)}});
    until_closed(b);
    EXPECT_NE(b.received.at(0).status, Status::success);
    check_memory();
}

class ReceiverNotReady : public PlacedFixture {};
FOR_EACH_PLACEMENT(ReceiverNotReady);

TEST_P(ReceiverNotReady, HoldsASendAndAllBehindItUntilAReceiveIsPosted) {
    NEEDS(caps.waits_for_receiver);
    pair({.receive_depth = 4});
    for (End* end : {&a, &b}) {
        const auto delay = (*end)->query().rnr_delay.count();
        EXPECT_TRUE(delay > 0 && delay < 1000) << delay << " us; the wire's code 0 means 655 ms";
    }
    Buffers inboxes;
    for (int index = 0; index < 8; ++index) {
        const Buffer message = here.take(index % 2 == 0 ? 30 : 9000);
        a.enqueue(Send{message});
        inboxes.push_back(message);
    }
    const Buffer behind = there.take(8);
    const Buffer source = here.take(8);
    a.post(Write{source, remote(behind)});
    linger();
    check_memory();
    EXPECT_TRUE(a.sent.empty() || !caps.acknowledged_sends);
    for (const Buffer& message : inboxes) {
        until([&] { return b->receive_room() > 0; });
        (void)send(message, b, there.take(message.length));
    }
    model_copy({behind}, {source});
    round_off(a, b);
    check_memory();
    EXPECT_LE(b->counters().receiver_not_ready, 9U);
    EXPECT_TRUE(b->counters().receiver_not_ready > 0 || !caps.progress_needs_poll); // a NIC waits without telling
}

TEST_P(ReceiverNotReady, FailsTheSenderWhenRetriesRunOutOrTheDeviceCannotWait) {
    for (const std::uint8_t retries : {std::uint8_t{0}, std::uint8_t{2}}) {
        End& sender = near.add();
        End& receiver = far.add();
        join(sender, receiver, {.rnr_delay = std::chrono::microseconds(100), .rnr_retries = retries});
        sender.post(Send{here.take(64)}, 2);
        until_closed(sender);
        EXPECT_EQ(sender.count(Kind::failed), 1U);
        if (caps.waits_for_receiver) {
            EXPECT_EQ(sender.failure, Status::receiver_not_ready);
            EXPECT_EQ(sender.sent.at(0).status, Status::receiver_not_ready);
            EXPECT_EQ(sender.sent.at(1).status, Status::flushed);
        }
    }
}

} // namespace
} // namespace rdmadev::conformance
