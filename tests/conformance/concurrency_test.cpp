// SPDX-License-Identifier: BSD-3-Clause
// Ends on different threads, and in different processes.

#include "fixture.hpp"

#include <poll.h>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <csignal>
#include <cstring>
#include <filesystem>
#include <thread>

namespace rdmadev::conformance {
namespace {

constexpr std::uint32_t most_in_flight = 8;
constexpr std::uint32_t slot_size = 6000;

/// Runs one on a new thread and the other on this. Either may throw.
void in_parallel(const std::function<void()>& elsewhere, const std::function<void()>& on_this_thread) {
    std::exception_ptr thrown;
    {
        const std::jthread thread([&] {
            try {
                elsewhere();
            } catch (...) {
                thrown = std::current_exception();
            }
        });
        on_this_thread();
    }
    if (thrown) {
        std::rethrow_exception(thrown);
    }
}

using Wait = void (*)(Side& side, const Condition& condition);

void by_polling(Side& side, const Condition& condition) {
    poll_until({&side}, condition);
}

/// A lost wake-up runs out the patience.
void by_sleeping(Side& side, const Condition& condition) {
    while (!condition()) {
        if (side.poll() == 0 && !side.cq.wait(options().patience)) {
            throw std::runtime_error("slept in vain\n" + side.describe());
        }
    }
}

Buffer slot(const Region& region, std::size_t number, std::size_t length = slot_size) {
    return region.buffer(number % (2 * most_in_flight) * slot_size, length);
}

/// Sends back each of `count` messages from the slot that it came into. The first `most_in_flight` receives are posted.
void echo(End& end, const Region& slots, std::size_t count, Wait wait) {
    for (std::size_t number = 0; number < count; ++number) {
        wait(end.side,
             [&] { return (end.received.size() > number && end.sends_out() < most_in_flight) || end.closed(); });
        if (end.closed() || end.offer(std::vector{Receive{slot(slots, number + most_in_flight)}}).taken == 0) {
            return;
        }
        (void)end.offer(std::vector{Send{slot(slots, number, end.received[number].length)}});
    }
    wait(end.side, [&] { return end.sends_out() == 0; });
}

void prepare_to_echo(End& end, const Region& slots) {
    for (std::size_t number = 0; number < most_in_flight; ++number) {
        end.post(Receive{slot(slots, number)});
    }
}

/// Keeps `in_flight` messages going to an echo, and checks every byte that returns.
void ping(End& end, const Region& source, const Region& slots, std::size_t count, std::size_t in_flight, Wait wait) {
    const auto message = [&](std::size_t number) {
        return source.buffer(number % 1000, number % 8 == 7 ? slot_size - number % 100 : number % 200);
    };
    for (std::size_t sent = 0, checked = 0; checked < count; ++checked) {
        for (; sent < std::min(count, checked + in_flight); ++sent) {
            wait(end.side, [&] { return end->send_room() > 0 || end.closed(); });
            end.post(Receive{slot(slots, sent)});
            end.post(Send{message(sent)});
        }
        wait(end.side, [&] { return end.received.size() > checked; });
        const Done& reply = end.received[checked];
        if (reply.status != Status::success || reply.length != message(checked).length ||
            std::memcmp(reply.buffer.address, message(checked).address, reply.length) != 0) {
            throw std::runtime_error("echo " + std::to_string(checked) + " is wrong\n" + end.side.describe());
        }
    }
    wait(end.side, [&] { return end.sends_out() == 0; });
}

class TwoThreads : public PlacedFixture {
protected:
    void exchange(std::size_t count, std::size_t in_flight, Wait wait) {
        const Region& mine = add_memory(2 * most_in_flight * slot_size, GetParam().near).region;
        const Region& theirs = add_memory(2 * most_in_flight * slot_size, GetParam().far).region;
        pair();
        prepare_to_echo(b, theirs);
        far.cq.disown();
        in_parallel([&] { echo(b, theirs, count, wait); }, [&] { ping(a, here.region, mine, count, in_flight, wait); });
        EXPECT_EQ(count_of(b.sent, Status::success), count);
    }
};
FOR_EACH_PLACEMENT(TwoThreads);

TEST_P(TwoThreads, NeverSeeAMessageHalfWritten) {
    exchange(600 * options().scale, most_in_flight, by_polling);
}

TEST_P(TwoThreads, ThatSleepBetweenMessagesLoseNoWakeUp) {
    exchange(150 * options().scale, 1, by_sleeping);
}

/// Lets two threads set off within a few hundred nanoseconds of each other, if each has a processor.
class StartingLine {
public:
    /// Waits for the other thread's call for the same `round`, and then for `delay`.
    void set_off(Side& side, std::size_t round, std::chrono::nanoseconds delay) {
        using Clock = std::chrono::steady_clock;
        const Clock::time_point arrived = Clock::now();
        for (++arrivals_; arrivals_ < 2 * round;) {
            const Clock::duration waited = Clock::now() - arrived;
            if (waited > options().patience) {
                throw std::runtime_error("the other thread never came\n" + side.describe());
            }
            if (waited > std::chrono::microseconds(200)) {
                side.poll();
                std::this_thread::sleep_for(std::chrono::microseconds(waited > std::chrono::milliseconds(5) ? 500 : 1));
            }
        }
        for (const Clock::time_point due = Clock::now() + delay; Clock::now() < due;) {
        }
    }

private:
    std::atomic<std::size_t> arrivals_ = 0;
};

// A wake-up is lost in a window of nanoseconds inside `arm`, so the message is aimed at each part of that call in turn.
TEST_P(TwoThreads, LoseNoWakeUpForAMessageThatComesWhileOneArms) {
    const Region& mine = add_memory(8, GetParam().near).region;
    const Region& theirs = add_memory(8, GetParam().far).region;
    pair();
    StartingLine line;
    std::atomic<std::size_t> last_round = 5000 * std::size_t{options().scale};
    const auto delay = [](Random& random) { return std::chrono::nanoseconds(random.below(2U << random.below(15))); };
    const auto sleep_for_each = [&] {
        Random random(options().seed);
        for (std::size_t round = 1; round <= last_round; ++round) {
            b.post(Receive{theirs.buffer(0, 8)});
            line.set_off(far, round, delay(random));
            while (b.received.size() < round) {
                if (!far.cq.wait(options().patience)) {
                    throw std::runtime_error("slept in vain\n" + far.describe());
                }
                far.poll();
            }
        }
    };
    const auto send_each = [&] {
        Random random(options().seed + 1);
        const auto enough = std::chrono::steady_clock::now() + options().scale * std::chrono::milliseconds(250);
        for (std::size_t round = 1; round <= last_round; ++round) {
            if (round >= 10 && std::chrono::steady_clock::now() > enough) {
                last_round = round;
            }
            line.set_off(near, round, delay(random));
            a.post(Send{mine.buffer(0, 8)});
            by_polling(near, [&] { return a.sends_out() == 0; });
        }
    };
    far.cq.disown();
    in_parallel(sleep_for_each, send_each);
    EXPECT_EQ(count_of(b.received, Status::success), last_round);
}

TEST_P(TwoThreads, ThatSleepMoveAMessageLargerThanAnyRing) {
    const std::uint32_t size = std::min(2U << 20, caps.max_message);
    const Region& mine = add_memory(size + 8, GetParam().near).region;
    const Region& theirs = add_memory(size + 8, GetParam().far).region;
    pair();
    const Read first = read(mine.buffer(0, size), theirs.buffer(1, size));
    const Send second = send(mine.buffer(0, size), b, theirs.buffer(5, size));
    far.cq.disown();
    in_parallel([&] { by_sleeping(far, [&] { return !b.received.empty(); }); },
                [&] {
                    a.post(first);
                    by_sleeping(near, [&] { return a.sends_out() == 0; });
                    a.post(second);
                    by_sleeping(near, [&] { return a.sends_out() == 0; });
                });
    check_memory();
}

TEST_P(TwoThreads, AddToOneWordWithoutLosingACount) {
    NEEDS(caps.atomics);
    const std::size_t count = 200 * options().scale;
    pair();
    const Buffer word = there.take(8, 8);
    std::memset(word.address, 0, 8);
    Request near_add = request(Opcode::fetch_add, {here.take(8, 8)}, remote(word));
    Request far_add = request(Opcode::fetch_add, {here.take(8, 8)}, remote(word));
    near_add.operand = far_add.operand = 1;
    round_off(a, b);
    std::atomic<int> finished = 0;
    const auto add_all = [&](End& end, const Request& add) {
        for (std::size_t done = 0; done < count; done += 10) {
            end.post(add, 10);
            by_polling(end.side, [&] { return end.sends_out() <= 10; });
        }
        by_polling(end.side, [&] { return end.sends_out() == 0; });
        ++finished;
        by_polling(end.side, [&] { return finished == 2; });
    };
    far.cq.disown();
    in_parallel([&] { add_all(b, far_add); }, [&] { add_all(a, near_add); });
    std::uint64_t total = 0;
    std::memcpy(&total, word.address, sizeof total);
    EXPECT_EQ(total, 2 * count);
}

using AnotherThread = Fixture;

TEST_F(AnotherThread, ReadsCountersAndRegistersMemoryWhileTheOwnerRuns) {
    pair();
    const Write one = write(here.take(64), there.take(64));
    std::atomic<int> looks = 0;
    std::atomic<bool> stop = false;
    const auto look = [&] {
        for (std::uint64_t seen = 0; !stop; ++looks) {
            const std::uint64_t now = a->counters().sends + near.cq.counters().polls;
            EXPECT_GE(now, seen);
            seen = now;
            device.domain().allocate(4096, full_access(), Sharing::shareable).deregister();
        }
    };
    in_parallel(look, [&] {
        const std::unique_ptr<std::atomic<bool>, void (*)(std::atomic<bool>*)> stopper(
            &stop, [](std::atomic<bool>* flag) { *flag = true; });
        until([&] {
            a.post(one, a.sends_out() == 0 ? 4 : 0);
            return looks >= 20;
        });
    });
    round_off(a, b);
    check_memory();
}

TEST_F(AnotherThread, IsCaughtUsingACqUntilItIsDisowned) {
    if (RDMADEV_CHECKING == 0) {
        GTEST_SKIP() << "only a checking build knows the owner";
    }
    pair();
    const Write one = write(here.take(8), there.take(8));
    const auto trespass = [&] {
        EXPECT_EQ(a.offer(std::vector{one}).why, Stop::wrong_lcore);
        EXPECT_EQ(a.offer(std::vector{Receive{one.local}}).why, Stop::wrong_lcore);
        expect_refusal(ErrorCode::wrong_lcore, {}, [&] { (void)a->query(); });
        expect_refusal(ErrorCode::wrong_lcore, {}, [&] { (void)device.create_qp({.cq = near.cq}); });
    };
    in_parallel(trespass, [] {});
    near.cq.disown();
    far.cq.disown();
    const auto take_over = [&] {
        a.post(one);
        round_off(a, b);
    };
    in_parallel(take_over, [] {});
    EXPECT_EQ(a.offer(std::vector{one}).why, Stop::wrong_lcore);
    check_memory();
}

// A peer in another process hears and answers on a socket, which is its standard input.

struct Invitation {
    char address[128]; // empty to connect by hand
    Endpoint endpoint;
    Sharing sharing;
};

struct Reply {
    Endpoint endpoint;
    Remote memory;
};

template <class Message>
void tell(int socket, const Message& message) {
    if (::send(socket, &message, sizeof message, MSG_NOSIGNAL) != sizeof message) {
        throw std::runtime_error("the other process has gone");
    }
}

template <class Message>
Message hear(int socket) {
    Message message{};
    pollfd wanted{socket, POLLIN, 0};
    if (::poll(&wanted, 1, static_cast<int>(options().patience.count() * 1000)) != 1 ||
        recv(socket, &message, sizeof message, 0) != sizeof message) {
        throw std::runtime_error("the other process said nothing");
    }
    return message;
}

/// This program again, as a peer that echoes. It dies with the object.
class Child {
public:
    Child() {
        int sockets[2];
        if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, sockets) != 0) {
            throw std::runtime_error("no socket pair");
        }
        socket = sockets[0];
        std::string program = "/proc/self/exe";
        std::vector<std::string> words{"rdmadev-conformance"};
        if (std::getenv("MESON_EXE_WRAPPER") != nullptr) { // a cross build, whose peer needs the emulator too
            words = {"sh", "-c", R"(exec $MESON_EXE_WRAPPER "$0" "$@")", std::filesystem::read_symlink(program)};
            program = "/bin/sh";
        }
        words.insert(words.end(), {"--peer", "--device=" + options().device,
                                   "--patience=" + std::to_string(options().patience.count())});
        std::vector<char*> arguments(words.size() + 1);
        std::ranges::transform(words, arguments.begin(), [](std::string& word) { return word.data(); });
        posix_spawn_file_actions_t actions;
        posix_spawn_file_actions_init(&actions);
        posix_spawn_file_actions_adddup2(&actions, sockets[1], STDIN_FILENO);
        const int error = posix_spawn(&id_, program.c_str(), &actions, nullptr, arguments.data(), environ);
        posix_spawn_file_actions_destroy(&actions);
        close(sockets[1]);
        if (error != 0) {
            close(socket);
            throw std::runtime_error(std::string("cannot start a peer: ") + std::strerror(error));
        }
    }
    Child(const Child&) = delete;
    Child& operator=(const Child&) = delete;
    ~Child() {
        kill(id_, SIGKILL);
        waitpid(id_, nullptr, 0);
        close(socket);
    }

    int socket = -1;

private:
    pid_t id_ = 0;
};

class AnotherProcess : public PlacedFixture {
protected:
    /// Connects `a` to a new peer, and returns the memory that it lends.
    Remote meet() {
        child.emplace();
        Invitation invitation{.sharing = GetParam().far};
        if (caps.connection_manager) {
            listener().address().copy(invitation.address, sizeof invitation.address - 1);
        } else {
            invitation.endpoint = a->endpoint();
        }
        tell(child->socket, invitation);
        if (caps.connection_manager) {
            next_request().accept(a.handle, {.timeout = options().patience});
            a->wait();
        }
        const auto reply = hear<Reply>(child->socket);
        if (!caps.connection_manager) {
            a->connect(reply.endpoint);
        }
        return reply.memory;
    }

    std::optional<Child> child;
};
FOR_EACH_PLACEMENT(AnotherProcess);

TEST_P(AnotherProcess, ServesUntilItIsKilledUnderLoadAndCanBeReplaced) {
    const Region& slots = add_memory(2 * most_in_flight * slot_size, GetParam().near).region;
    near.create(a, {});
    for (std::uint32_t life = 0; life < 1 + options().scale; ++life) {
        const Remote lent = meet();
        ping(a, here.region, slots, 40, most_in_flight, by_polling);
        const Buffer source = here.region.buffer(life % 1000, slot_size);
        a.post(Write{source, lent});
        a.post(Read{slot(slots, 0), lent});
        finish_sends(a);
        EXPECT_EQ(std::memcmp(slots.data(), source.address, slot_size), 0);

        const auto load = [&] {
            (void)a.offer(std::vector(a->send_room() / 2, Write{source, lent}));
            (void)a.offer(std::vector(a->send_room(), Read{slot(slots, 0), lent}));
        };
        a.post(Receive{slot(slots, 1)}, 5);
        load();
        child.reset();
        until([&] {
            load();
            return a.closed();
        });
        EXPECT_EQ(a.count(Kind::failed), life + 1);
        EXPECT_EQ(count_of(a.received, Status::flushed), 5U);
        a.sent.clear();
        a.received.clear();
        a->reset();
        a->wait();
        near.poll();
    }
}

} // namespace

int serve_as_peer() {
    const auto invitation = hear<Invitation>(STDIN_FILENO);
    const Device device = Device::open(options().device);
    const Region slots = device.domain().allocate(2 * most_in_flight * slot_size, Access::local, invitation.sharing);
    const Region lent =
        device.domain().allocate(slot_size, Access::remote_read | Access::remote_write, invitation.sharing);
    Side side(device);
    End& end = side.add();
    prepare_to_echo(end, slots);
    Reply reply{.memory = lent.remote()};
    if (invitation.address[0] != '\0') {
        connect(end.handle, invitation.address, {.timeout = options().patience});
        end->wait();
    } else {
        reply.endpoint = end->endpoint();
        end->connect(invitation.endpoint);
    }
    tell(STDIN_FILENO, reply);
    echo(end, slots, SIZE_MAX, by_sleeping);
    return 0;
}

} // namespace rdmadev::conformance
