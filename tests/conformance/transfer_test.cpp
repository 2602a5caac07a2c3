// SPDX-License-Identifier: BSD-3-Clause
// Data arrives whole, where it should and nowhere else.

#include "fixture.hpp"

#include <algorithm>
#include <cstring>

namespace rdmadev::conformance {
namespace {

// Either side of what a vector, a CQE, a descriptor, a packet and a page hold.
constexpr std::uint32_t sizes[] = {0,  1,   7,   8,   9,    31,   32,   33,   63,   64,
                                   65, 255, 256, 257, 1023, 1025, 4095, 4096, 4097, 20'001};

class Transfer : public PlacedFixture {
protected:
    [[nodiscard]] Buffers pieces(Memory& memory, std::uint32_t count, std::uint32_t length) {
        Buffers buffers;
        for (; count > 0; --count) {
            buffers.push_back(memory.take(length / count));
            length -= buffers.back().length;
        }
        return buffers;
    }

    /// With the same offsets at both ends again, a target would already hold what is about to be sent to it.
    void start_over_with_a_new_shift() {
        here.start_over();
        there.start_over();
        (void)there.take(++shift_);
    }

private:
    std::size_t shift_ = 0;
};
FOR_EACH_PLACEMENT(Transfer);

TEST_P(Transfer, SendsOfEverySizeArriveWithTheirLength) {
    pair();
    std::vector<Send> sends;
    for (const std::uint32_t size : sizes) {
        sends.push_back(send(here.take(size), b, there.take(size + size % 2 * 100)));
    }
    a.post(sends);
    finish_receives(b, sends.size());
    check_memory();
    for (std::size_t index = 0; index < sends.size(); ++index) {
        EXPECT_EQ(b.received[index].length, sizes[index]);
        EXPECT_EQ(b.received[index].opcode, Opcode::send);
        EXPECT_EQ(b.received[index].immediate, 0U);
    }
    finish_sends(a);
}

TEST_P(Transfer, WritesOfEverySizeAreVisibleOnceALaterSendArrives) {
    pair();
    std::vector<Write> writes;
    for (const std::uint32_t size : sizes) {
        writes.push_back(write(here.take(size), there.take(size)));
    }
    a.post(writes);
    a.post(send(here.take(1), b, there.take(1)));
    finish_receives(b, 1);
    check_memory();
    finish_sends(a);
    EXPECT_EQ(b.received.size(), 1U);
}

TEST_P(Transfer, ReadsOfEverySizeFillMemoryThatPeersCannotReach) {
    pair({.max_inline = std::min(caps.max_inline, 64U)});
    // An iWARP NIC may place a READ's data as if the peer had written it. siw does not.
    const bool as_writes = options().fabric == Fabric::iwarp && device.info().driver != "siw";
    Memory& closed_to_peers = add_memory(device.domain().allocate(
        there.region.size(), as_writes ? Access::remote_write : Access::local, GetParam().near));
    std::vector<Read> reads;
    for (const std::uint32_t size : sizes) {
        reads.push_back(read(closed_to_peers.take(size), there.take(size)));
    }
    a.post(reads);
    finish_sends(a);
    check_memory();
}

TEST_P(Transfer, MessagesLargerThanAnyRingArriveWhole) {
    const std::uint32_t size = std::min((4U << 20) + 4321, caps.max_message);
    const Region& mine = add_memory(size + 64, GetParam().near).region;
    const Region& theirs = add_memory(size + 64, GetParam().far).region;
    pair();
    a.post(send(mine.buffer(1, size), b, theirs.buffer(2, size + 9)));
    EXPECT_EQ(finish_receives(b, 1).length, size);
    check_memory();
    a.post(write(mine.buffer(3, size), theirs.buffer(17, size)));
    round_off(a, b);
    check_memory();
    a.post(read(mine.buffer(40, size), theirs.buffer(5, size)));
    finish_sends(a);
    check_memory();
}

TEST_P(Transfer, BothEndsMoveLargeMessagesAtOnce) {
    const std::uint32_t size = std::min(600'000U, caps.max_message);
    Memory& mine = add_memory(4 * size + 64, GetParam().near);
    Memory& theirs = add_memory(4 * size + 64, GetParam().far);
    pair();
    round_off(a, b);
    const Send out = send(mine.take(size), b, theirs.take(size));
    const Send back = send(theirs.take(size), a, mine.take(size));
    a.post(read(mine.take(size), theirs.take(size)));
    b.post(read(theirs.take(size), mine.take(size)));
    a.post(out);
    b.post(back);
    finish_sends(a);
    finish_sends(b);
    finish_receives(a, 1);
    finish_receives(b, 1);
    check_memory();
}

TEST_P(Transfer, EmptyRequestsNeedNoMemory) {
    pair();
    const Remote target = remote(there.take(0));
    b.post(Receive{});
    b.post(ScatterReceive{});
    a.post(Send{});
    a.post(Write{{}, target});
    a.post(Read{{}, target});
    a.post(
        std::vector{request(Opcode::write, {}, target), request(Opcode::read, {}, target), request(Opcode::send, {})});
    finish_sends(a);
    EXPECT_EQ(finish_receives(b, 2).length, 0U);
    EXPECT_EQ(b.received[0].length, 0U);
    check_memory();
}

TEST_P(Transfer, EveryCountOfPiecesIsGatheredAndScatteredFromEverySlot) {
    const std::uint32_t gather = std::min(caps.max_gather, 16U);
    const std::uint32_t scatter = std::min(caps.max_scatter, 16U);
    const std::uint32_t read_scatter = std::min(caps.max_read_scatter, gather);
    pair({.send_depth = 7, .receive_depth = 3, .max_gather = gather, .max_scatter = scatter});
    for (std::uint32_t round = 0; round < 48; ++round) {
        const std::uint32_t length = round % 8 == 7 ? 9001 : 40 + round;
        start_over_with_a_new_shift();

        const Buffers message = pieces(here, 1 + round % gather, length);
        const Buffers inbox = pieces(there, 1 + round / 2 % scatter, length + 20);
        b.post(ScatterReceive{inbox});
        model_copy(inbox, message);

        const Buffers written = pieces(here, gather - round % gather, length);
        const Buffer target = there.take(length);
        model_copy({target}, written);

        const Buffers sink = pieces(here, 1 + round % read_scatter, length);
        const Buffer source = there.take(length);
        model_copy(sink, {source});

        a.post(std::vector{request(Opcode::write, written, remote(target)), request(Opcode::read, sink, remote(source)),
                           request(Opcode::send, message)});
        EXPECT_EQ(finish_receives(b, round + 1).length, length);
        finish_sends(a);
        check_memory();
    }
}

TEST_P(Transfer, EmptyPiecesOfAListAreSkipped) {
    NEEDS(caps.max_gather >= 4 && caps.max_scatter >= 4);
    pair({.max_gather = 4, .max_scatter = 4});
    const Buffers message = here.take_each({0, 100, 0, 50});
    const Buffers inbox = there.take_each({0, 60, 0, 90});
    b.post(ScatterReceive{inbox});
    model_copy(inbox, message);
    a.post(request(Opcode::send, message));
    EXPECT_EQ(finish_receives(b, 1).length, 150U);
    check_memory();
}

TEST_P(Transfer, InlineDataOfEveryLengthIsCopiedAtOnceWithoutAKey) {
    NEEDS(caps.max_inline > 0);
    const std::uint32_t most_pieces = std::min(caps.max_gather, 3U);
    pair({.send_depth = 30, .max_gather = most_pieces, .max_inline = caps.max_inline});
    std::vector<std::byte> unregistered(caps.max_inline);
    for (std::uint32_t length = 0; length <= caps.max_inline; ++length) {
        for (std::uint32_t turn = 0; turn < 2 * most_pieces; ++turn) {
            const Opcode opcode = (length + turn) % 2 == 0 ? Opcode::send : Opcode::write;
            const std::uint32_t count = 1 + turn / 2;
            const Buffer source = here.take(length);
            const Buffer target = there.take(length);
            model_copy({target}, {source});
            std::memcpy(unregistered.data(), source.address, length);
            Buffers split;
            for (std::uint32_t piece = 0; piece < count; ++piece) {
                const std::uint32_t start = length * piece / count;
                split.push_back({unregistered.data() + start, length * (piece + 1) / count - start, 0});
            }
            if (opcode == Opcode::send) {
                b.post(Receive{target});
            }
            a.enqueue(
                Request{.opcode = opcode, .flags = Flags::inline_data, .buffers = split, .remote = remote(target)});
            std::memset(unregistered.data(), 0, length);
        }
        if (a->send_room() < 2 * most_pieces || a.sends_out() * length > 32'000 || length == caps.max_inline) {
            a->submit();
            round_off(a, b);
            check_memory();
            start_over_with_a_new_shift();
        }
    }
}

TEST_P(Transfer, TypedRequestsOfEveryLengthToPastTheInlineLimitArriveAlike) {
    NEEDS(caps.max_inline > 0);
    constexpr std::uint32_t burst = 16;
    pair({.max_inline = caps.max_inline});
    for (std::uint32_t first = 0; first <= caps.max_inline + 1; first += burst) {
        std::vector<Send> sends;
        std::vector<Write> writes;
        for (std::uint32_t length = first; length < first + burst; ++length) {
            sends.push_back(send(here.take(length), b, there.take(length)));
            writes.push_back(write(here.take(length), there.take(length)));
        }
        a.post(sends);
        a.post(writes);
        round_off(a, b);
        check_memory();
        start_over_with_a_new_shift();
    }
}

// A request that finds its queue idle may go with the doorbell, and a small one's data may come back in its CQE.
TEST_P(Transfer, LoneRequestsEitherSideOfEachShortcutArriveAlike) {
    const std::uint32_t limit = std::min(caps.max_inline, 60U);
    pair({.max_inline = limit});
    for (const std::uint32_t size : {1U, 8U, 32U, 33U, std::max(limit, 1U), limit + 1, 64U, 65U}) {
        a.post(send(here.take(size), b, there.take(size)));
        finish_sends(a);
        a.post(write(here.take(size), there.take(size)));
        finish_sends(a);
        a.post(read(here.take(size), there.take(size)));
        finish_sends(a);
    }
    round_off(a, b);
    check_memory();
}

TEST_P(Transfer, AnImmediateArrivesInHostOrderAloneAndBehindABacklog) {
    NEEDS(caps.immediate);
    pair({.max_inline = std::min(caps.max_inline, 16U)});
    for (const std::size_t backlog : {0, 8}) {
        for (const Opcode opcode : {Opcode::send_immediate, Opcode::write_immediate}) {
            for (const std::uint32_t length : {0, 16, 5000}) {
                const Buffer source = here.take(length);
                const Buffer target = there.take(length);
                model_copy({target}, {source});
                b.post(Receive{opcode == Opcode::send_immediate ? target : there.take(16)});
                Request message = request(opcode, length == 0 ? Buffers{} : Buffers{source}, remote(target));
                message.immediate = 0x01020304;
                message.flags = length == 16 && caps.max_inline >= 16 ? Flags::inline_data : Flags::none;
                a.enqueue(write(here.take(2000), there.take(2000)), backlog + 1);
                if (backlog == 0) {
                    a->submit();
                    finish_sends(a);
                }
                a.post(message);
                const Done arrival = finish_receives(b, b.received.size() + 1);
                EXPECT_EQ(arrival.opcode, opcode);
                EXPECT_EQ(arrival.immediate, 0x01020304U);
                EXPECT_EQ(arrival.length, length);
                check_memory();
                finish_sends(a);
            }
        }
    }
}

TEST_P(Transfer, AtomicsReturnTheOldValueAndSwapOnlyOnAMatch) {
    NEEDS(caps.atomics);
    pair();
    const Buffer word = there.take(8, 8);
    std::uint64_t first = 0;
    std::memcpy(&first, word.address, sizeof first);
    a.post(std::vector{atomic(Opcode::compare_swap, here.take(8, 8), word, 1, first + 1),
                       atomic(Opcode::compare_swap, here.take(8, 8), word, 0x01020304ffffffff, first),
                       atomic(Opcode::fetch_add, here.take(8, 8), word, 1),
                       atomic(Opcode::fetch_add, here.take(8, 8), word, UINT64_MAX - 1)});
    round_off(a, b);
    check_memory();
    std::uint64_t last = 0;
    std::memcpy(&last, word.address, sizeof last);
    EXPECT_EQ(last, 0x01020304fffffffeU);
}

TEST_P(Transfer, AFencedRequestCarriesWhatAnEarlierReadFetched) {
    pair({.max_inline = std::min(caps.max_inline, 64U)});
    for (const std::uint32_t size : {8, 9000}) {
        for (const Opcode opcode : {Opcode::send, Opcode::write}) {
            const Buffer relay = here.take(size);
            const Buffer target = there.take(size);
            a.enqueue(read(relay, there.take(size)));
            model_copy({target}, {relay});
            if (opcode == Opcode::send) {
                b.post(Receive{target});
            }
            a.post(request(opcode, {relay}, remote(target), Flags::fence));
        }
    }
    round_off(a, b);
    check_memory();
}

TEST_P(Transfer, AFencedReadLandsAfterAnEarlierOne) {
    NEEDS(caps.fenced_reads);
    pair();
    const Buffer sink = here.take(20'000);
    a.enqueue(read(sink, there.take(20'000)));
    const Buffer second = there.take(8);
    model_copy({sink}, {second});
    a.post(request(Opcode::read, {{sink.address, 8, sink.key}}, remote(second), Flags::fence));
    finish_sends(a);
    check_memory();
}

TEST_P(Transfer, ReadsBeyondTheAgreedDepthWaitTheirTurn) {
    pair({}, {.read_depth = 1});
    EXPECT_EQ(a->query().read_depth, 1U);
    for (int index = 0; index < 16; ++index) {
        a.enqueue(read(here.take(1500), there.take(1500)));
        a.enqueue(write(here.take(10), there.take(10)));
    }
    a->submit();
    round_off(a, b);
    check_memory();
}

TEST_P(Transfer, ABufferMayBeReusedAsSoonAsItsRequestIsBack) {
    pair();
    for (const std::uint32_t size : {64, 20'000}) {
        const Buffer source = here.take(size);
        a.enqueue(send(source, b, there.take(size)));
        a.post(write(source, there.take(size)));
        finish_sends(a);
        std::memset(source.address, 0, size);
        model_anything(source);
    }
    round_off(a, b);
    check_memory();
}

TEST_P(Transfer, ASendWithInvalidateEndsARegionsUse) {
    NEEDS(caps.send_invalidate && caps.remote_invalidate);
    pair({.max_inline = std::min(caps.max_inline, 16U)});
    Memory& lent =
        add_memory(device.domain().allocate(4096, Access::remote_write | Access::remote_invalidate, GetParam().far));
    a.post(write(here.take(100), lent.take(100)));
    Request message = request(Opcode::send_invalidate, {send(here.take(16), b, there.take(16)).local});
    message.immediate = lent.region.remote().key;
    message.flags = caps.inline_invalidate ? Flags::inline_data : Flags::none;
    a.post(message);
    const Done arrival = finish_receives(b, 1);
    EXPECT_EQ(arrival.opcode, Opcode::send_invalidate);
    EXPECT_EQ(arrival.immediate, message.immediate);
    finish_sends(a);

    a.post(Write{here.take(100), remote(lent.take(100))});
    until_closed(a);
    check_memory();
}

} // namespace
} // namespace rdmadev::conformance
