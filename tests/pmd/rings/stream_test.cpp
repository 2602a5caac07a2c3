// SPDX-License-Identifier: BSD-3-Clause
// Long streams of numbered requests: across the wraps of their counters, and with the device on a thread of its own.
#include "rig.hpp"

#include <random>
#include <thread>

namespace rdmadev::rings {
namespace {

constexpr std::uint32_t stream_buffers = 4;

constexpr std::uint32_t checksum(std::uint64_t number) {
    return static_cast<std::uint32_t>((number + 1) * 0x9e3779b97f4a7c15 >> 40);
}

/// Every field of a request follows from its number, so one that is stale or half written shows.
Buffer piece_of(std::uint64_t number, std::size_t index, std::size_t count) {
    return {reinterpret_cast<void*>(number << 8 | index), static_cast<std::uint32_t>(count << 24 | checksum(~number)),
            checksum(number + index)};
}

Remote remote_of(std::uint64_t number) {
    return {number, checksum(number)};
}

/// The driver's end of a stream.
class Owner {
public:
    explicit Owner(Rig& rig) : rig_(rig) {}

    [[nodiscard]] std::uint32_t send_room() const { return room(sent, sends_back); }
    [[nodiscard]] std::uint32_t receive_room() const { return room(posted, receives_back); }

    /// Offers a burst of any form, of which just as much must be taken as has room.
    void send(std::uint32_t count) {
        constexpr std::array forms{&Owner::send_as<Send>, &Owner::send_as<Write>, &Owner::send_as<Read>,
                                   &Owner::send_as<Request>};
        (this->*forms[random_() % forms.size()])(count);
    }

    template <class Any>
    void send_as(std::uint32_t count) {
        account(offer<Any>(sent, count), count, send_room(), sent);
    }

    void receive(std::uint32_t count) {
        const Burst burst = random_() % 4 == 0 ? offer<ScatterReceive>(posted, count) : offer<Receive>(posted, count);
        account(burst, count, receive_room(), posted);
    }

    /// False if nothing came back.
    bool collect() {
        const std::span<const Completion> completions = rig_.poll();
        for (const Completion& done : completions) {
            std::uint64_t& next = done.kind == Kind::send ? sends_back : receives_back;
            require(done.ok() && done.length == (done.kind == Kind::send ? 0 : checksum(next)), "a CQE was misread");
            for (const std::uint64_t context : done.contexts()) {
                require(context == next++, "a request came back out of order");
            }
        }
        require(rig_.host.failure == Status::success, rig_.host.words != nullptr ? rig_.host.words : "the QP failed");
        return !completions.empty();
    }

    std::uint64_t sent = 0;
    std::uint64_t sends_back = 0;
    std::uint64_t posted = 0;
    std::uint64_t receives_back = 0;

private:
    [[nodiscard]] std::uint32_t room(std::uint64_t taken, std::uint64_t back) const {
        return rig_.shape.depth - static_cast<std::uint32_t>(taken - back);
    }

    static void account(Burst burst, std::uint32_t offered, std::uint32_t had_room, std::uint64_t& taken) {
        require(burst.taken == std::min(offered, had_room) &&
                    burst.why == (offered > had_room ? Stop::full : Stop::none),
                "the queue's room is wrong");
        taken += burst.taken;
    }

    template <class Any>
    Burst offer(std::uint64_t number, std::uint32_t count) {
        std::vector<Any> burst(count);
        std::vector<Buffer> lists(requires(Any any) { any.buffers; } ? count * stream_buffers : 0);
        Buffer* list = lists.data();
        for (Any& request : burst) {
            if constexpr (requires { request.buffers; }) {
                request.buffers.data = list;
                request.buffers.count = 1 + number % stream_buffers;
                for (std::size_t index = 0; index != request.buffers.count; ++index) {
                    *list++ = piece_of(number, index, request.buffers.count);
                }
            } else {
                request.local = piece_of(number, 0, 1);
            }
            if constexpr (requires { request.remote; }) {
                request.remote = remote_of(number);
            }
            if constexpr (requires { request.opcode; }) {
                request.opcode = Opcode::write;
            }
            request.context = number++;
        }
        return rig_.offer(burst);
    }

    Rig& rig_;
    std::minstd_rand random_{1};
};

/// The device's end.
class Server {
public:
    explicit Server(Rig& rig) : rig_(rig) {}

    /// Carries out at most so many of each kind. False if there was none.
    bool serve(std::uint32_t most) {
        const std::uint64_t before = sends_ + receives_done;
        std::optional<Work> work;
        for (std::uint32_t left = most; left != 0 && (work = rig_.next_send()); --left) {
            check_buffers(*work, sends_);
            const Remote remote = remote_of(sends_++);
            require(work->opcode == Opcode::send ||
                        (work->remote.address == remote.address && work->remote.key == remote.key),
                    "a descriptor has another request's remote address");
            if (work->signalled) {
                rig_.complete_send(*work);
                sends_done = sends_;
            }
        }
        for (std::uint32_t left = most; left != 0 && (work = rig_.next_receive()); --left) {
            check_buffers(*work, receives_done);
            rig_.complete_receive(*work, checksum(receives_done++));
        }
        return sends_ + receives_done != before;
    }

    std::uint64_t sends_done = 0; ///< as far as CQEs have told
    std::uint64_t receives_done = 0;

private:
    static void check_buffers(const Work& work, std::uint64_t number) {
        const std::size_t count = work.buffers.size();
        require(count != 0, "a descriptor has no buffer");
        for (std::size_t index = 0; index != count; ++index) {
            const Buffer expected = piece_of(number, index, count);
            require(std::memcmp(&work.buffers[index], &expected, sizeof expected) == 0,
                    "a descriptor has another request's buffer");
        }
    }

    Rig& rig_;
    std::uint64_t sends_ = 0;
};

/// Both ends on one thread.
class Stream {
public:
    Stream(const Family& family, const Shape& shape) : rig(family.make(shape)), owner_(*rig), server_(*rig) {}

    /// Keeps both queues full until each has taken `count` more, and then empties them.
    void run(std::uint64_t count, void (Owner::*send)(std::uint32_t) = &Owner::send) {
        const std::uint64_t sends_end = owner_.sent + count;
        const std::uint64_t receives_end = owner_.posted + count;
        while (owner_.sends_back != sends_end || owner_.receives_back != receives_end) {
            // A short burst first, or the signalled sends would fall into step with the wraps.
            (owner_.*send)(one_too_many(static_cast<std::uint32_t>(random_() % 20), sends_end - owner_.sent));
            (owner_.*send)(one_too_many(owner_.send_room(), sends_end - owner_.sent));
            owner_.receive(one_too_many(owner_.receive_room(), receives_end - owner_.posted));
            require(server_.serve(1 + static_cast<std::uint32_t>(random_() % rig->shape.depth)),
                    "the queues are stuck");
            owner_.collect();
            require(owner_.sends_back == server_.sends_done && owner_.receives_back == server_.receives_done,
                    "a poll did not give back just what the device has finished");
            require(rig->cq->arm(Wake::any) && rig->take_arming(), "the device would not wake us");
        }
    }

    const std::unique_ptr<Rig> rig;

private:
    static std::uint32_t one_too_many(std::uint32_t room, std::uint64_t left) {
        return static_cast<std::uint32_t>(std::min<std::uint64_t>(room + 1, left));
    }

    Owner owner_;
    Server server_;
    std::minstd_rand random_{2};
};

/// A whole number of laps of each ring that `Rig::skip` moves along.
constexpr std::uint32_t laps = 2048;

// Only READs count towards the 16 bits by which siw's completions are put in order.
TEST_P(Rings, OrderRoomAndWakeUpsHoldForSixteenBitsOfReadsAndSharedReceives) {
    Stream(GetParam(), {.depth = 384, .max_buffers = stream_buffers, .shared = true})
        .run((1 << 16) + laps, &Owner::send_as<Read>);
}

TEST_P(Rings, OrderRoomAndWakeUpsHoldAcrossEachWrap) {
    for (const std::uint32_t depth : {100U, 384U}) {
        Stream stream(GetParam(), {.depth = depth, .max_buffers = stream_buffers});
        const driver::Ledger& sends = stream.rig->qp->send_queue().ledger();
        for (const unsigned bits : {16, 24, 31, 32}) {
            SCOPED_TRACE(testing::Message() << "depth " << depth << ", 2^" << bits);
            const std::uint64_t wrap = std::uint64_t{1} << bits;
            if (bits != 16 || depth != 100) { // once the whole way, for the counts that a skip leaves behind
                stream.rig->skip(static_cast<std::uint32_t>(wrap - laps - sends.head()));
            }
            stream.run(wrap + laps - sends.head());
            ASSERT_EQ(sends.tail(), wrap + laps);
            ASSERT_EQ(stream.rig->qp->receive_queue()->ledger().tail(), wrap + laps);
        }
    }
}

// On x86-64 this finds stores in the wrong order. A missing barrier shows only where the memory order is weaker.
TEST_P(Rings, NeitherSideSeesAnEntryHalfWritten) {
    constexpr std::uint64_t count = 10'000;
    for (const bool shared : {false, true}) {
        const std::unique_ptr<Rig> rig =
            GetParam().make({.depth = 384, .max_buffers = stream_buffers, .shared = shared});
        std::atomic<bool> stop = false;
        const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(60);
        const auto run = [&](const auto& step) {
            try {
                while (!stop) {
                    if (!step()) {
                        require(std::chrono::steady_clock::now() < deadline, "the queues are stuck");
                        std::this_thread::yield();
                    }
                }
            } catch (const std::exception& error) {
                ADD_FAILURE() << error.what();
                stop = true;
            }
        };
        Server server(*rig);
        std::thread device([&] { run([&] { return server.serve(4); }); });
        Owner owner(*rig);
        std::minstd_rand random(3);
        run([&] {
            const std::uint64_t before = owner.sent + owner.posted;
            owner.send(1 + static_cast<std::uint32_t>(random() % 20));
            owner.receive(1 + static_cast<std::uint32_t>(random() % 20));
            const bool collected = owner.collect();
            if (owner.sends_back >= count && owner.receives_back >= count) {
                stop = true;
            }
            return collected || owner.sent + owner.posted != before;
        });
        device.join();
    }
}

} // namespace
} // namespace rdmadev::rings
