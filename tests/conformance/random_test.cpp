// SPDX-License-Identifier: BSD-3-Clause
// Random requests, against a model of memory.

#include "fixture.hpp"

#include <algorithm>
#include <cstring>

namespace rdmadev::conformance {
namespace {

/// Random bursts of every opcode between private and shareable memory, onto a few bytes that they all fight over.
class Model : public Fixture {
protected:
    struct Arrival {
        Opcode opcode;
        std::uint32_t length;
        std::uint32_t immediate;
    };
    static constexpr std::uint32_t depth = 24;
    static constexpr std::uint32_t longest = 20'000;

    struct Both {
        Memory* kinds[2];
    };
    Both both(std::size_t size) { return {{&add_memory(size), &add_memory(size, Sharing::shareable)}}; }
    Memory& either(const Both& memories) { return *memories.kinds[random.below(2)]; }

    Buffer anywhere(const Both& memories, std::uint32_t length) {
        return either(memories).region.buffer(random.below(32) * (length == 8 ? 8 : 7), length);
    }

    /// Fresh memory if a device will write it, since nothing orders that against the request after.
    Buffers split(const Both& memories, bool fresh, std::uint32_t length, std::uint32_t most) {
        Buffers buffers;
        for (std::uint32_t left = 1 + random.below(most); left > 0; --left) {
            const std::uint32_t piece = left == 1 ? length : random.below(length + 1);
            buffers.push_back(fresh ? either(memories).take(piece) : anywhere(memories, piece));
            length -= piece;
        }
        return buffers;
    }

    Opcode pick_opcode() {
        for (;;) {
            const auto opcode = static_cast<Opcode>(random.below(8));
            const bool immediate = opcode == Opcode::send_immediate || opcode == Opcode::write_immediate;
            if (opcode != Opcode::send_invalidate && (caps.immediate || !immediate) &&
                (caps.atomics || opcode < Opcode::compare_swap)) {
                return opcode;
            }
        }
    }

    Request plan_atomic(Opcode opcode) {
        const Buffer word = anywhere(targets, 8);
        std::uint64_t current = 0;
        std::memcpy(&current, model_of(word), sizeof current);
        return atomic(opcode, either(sinks).take(8, 8), word, random.next(), current + random.below(2));
    }

    Request plan_copy(Opcode opcode) {
        const std::uint32_t length = random.below(random.below(4) == 0 ? longest : 100);
        const Buffer target = anywhere(targets, length);
        if (opcode == Opcode::read) {
            const Buffers sink = split(sinks, true, length, std::min(gather, caps.max_read_scatter));
            model_copy(sink, {target});
            return request(opcode, sink, remote(target));
        }
        const Buffers source = split(sources, false, length, gather);
        const bool inlined = length <= max_inline && max_inline > 0 && random.below(2) == 0;
        Request planned = request(opcode, source, remote(target), inlined ? Flags::inline_data : Flags::none);
        planned.immediate = opcode == Opcode::send || opcode == Opcode::write ? 0 : random.below(UINT32_MAX);
        if (opcode != Opcode::write) {
            const Buffers inbox = split(inboxes, true, length + random.below(3), scatter);
            b.post(ScatterReceive{inbox});
            arrivals.push_back({opcode, length, planned.immediate});
            if (opcode != Opcode::write_immediate) {
                model_copy(inbox, source);
                return planned;
            }
        }
        model_copy({target}, source);
        return planned;
    }

    void enqueue_one() {
        const Opcode opcode = pick_opcode();
        Request planned = opcode >= Opcode::compare_swap ? plan_atomic(opcode) : plan_copy(opcode);
        // Without a fence, a READ or an atomic may see what a later request writes.
        if (reading && opcode >= Opcode::write && opcode != Opcode::read) {
            planned.flags = planned.flags | Flags::fence;
            reading = false;
        }
        reading = reading || opcode >= Opcode::read;
        if (random.below(8) == 0) {
            planned.flags = planned.flags | Flags::signal;
        }
        const bool typed = planned.flags == Flags::none && planned.buffers.count == 1 && random.below(4) != 0;
        if (typed && opcode == Opcode::send) {
            a.enqueue(Send{*planned.buffers.data});
        } else if (typed && opcode == Opcode::write) {
            a.enqueue(Write{*planned.buffers.data, planned.remote});
        } else if (typed && opcode == Opcode::read) {
            a.enqueue(Read{*planned.buffers.data, planned.remote});
        } else {
            a.enqueue(planned);
        }
    }

    Random random{options().seed};
    const std::uint32_t gather = std::min(caps.max_gather, 3U);
    const std::uint32_t scatter = std::min(caps.max_scatter, 3U);
    const std::uint32_t max_inline = std::min(caps.max_inline, 64U);
    const Both sources = both(longest + 256);
    const Both targets = both(longest + 256);
    const Both sinks = both(depth * (longest + 32));
    const Both inboxes = both(depth * (longest + 32));
    std::vector<Arrival> arrivals;
    bool reading = false;
};

TEST_F(Model, RandomRequestsLeaveMemoryAsIfDoneOneByOne) {
    pair({.send_depth = depth, .max_gather = gather, .max_scatter = scatter, .max_inline = max_inline});
    for (std::uint32_t round = 0; round < 60 * options().scale; ++round) {
        SCOPED_TRACE("round " + std::to_string(round));
        for (std::uint32_t left = 1 + random.below(depth); left > 0; --left) {
            enqueue_one();
            if (random.below(4) == 0) {
                a->submit();
                Side& side = random.below(2) == 0 ? near : far;
                side.budget = 1 + random.below(8);
                side.poll();
            }
        }
        a->submit();
        round_off(a, b);
        check_memory();
        for (Memory* memory : {sinks.kinds[0], sinks.kinds[1], inboxes.kinds[0], inboxes.kinds[1]}) {
            memory->start_over();
        }
    }
    ASSERT_EQ(b.received.size(), arrivals.size());
    for (std::size_t index = 0; index < arrivals.size(); ++index) {
        ASSERT_EQ(b.received[index].opcode, arrivals[index].opcode);
        ASSERT_EQ(b.received[index].length, arrivals[index].length);
        ASSERT_EQ(b.received[index].immediate, arrivals[index].immediate);
    }
}

} // namespace
} // namespace rdmadev::conformance
