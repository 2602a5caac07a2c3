// SPDX-License-Identifier: BSD-3-Clause
// What only shm has: a peer that writes its rings by hand, and a data path with no system call.
#include "../pmd/rings/guarded_memory.hpp"
#include "shm_victim.hpp"

#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <csignal>
#include <random>

namespace rdmadev::shm {
namespace {

/// A peer that keeps the rules, and publishes each message as a frame of its own.
class Speaker {
public:
    explicit Speaker(Victim& victim) : victim_(victim) {
        victim.connect(segment_->descriptor());
        while (!victim.cq.poll().empty()) {
        }
    }

    void send(std::uint64_t requests_done) {
        std::memset(writer_.add({8, Form::plain}, 8), 1, 8);
        writer_.publish(requests_done);
    }

    void acknowledge(std::uint64_t requests_done) const {
        reinterpret_cast<SegmentHeader*>(segment_->data())->requests_done = requests_done;
    }

    void announce_sleep(std::uint32_t count) const {
        reinterpret_cast<SegmentHeader*>(segment_->data())->sleeps = count;
    }

    void provoke_send() const { ASSERT_EQ(victim_.qp.post(std::array{Send{victim_.region.buffer(0, 8)}}).taken, 1U); }

    /// Polls that many times, and returns how many requests of that kind succeeded.
    [[nodiscard]] unsigned successes(Kind kind, unsigned polls) const {
        unsigned count = 0;
        for (; polls > 0; --polls) {
            for (const Completion& done : victim_.cq.poll()) {
                count += done.kind == kind && done.ok() ? done.count : 0;
            }
        }
        return count;
    }

private:
    Victim& victim_;
    std::shared_ptr<base::SharedMemory> segment_ = new_segment();
    std::uint64_t nothing_read_ = 0;
    RingWriter writer_{segment_->data() + ring_offset(min_ring_size, request_ring), min_ring_size, nothing_read_};
};

TEST(ShmPeer, ThatDiesHasAllItsLastMessagesDelivered) {
    Victim victim;
    Speaker peer(victim);
    ASSERT_TRUE(victim.cq.arm());
    peer.send(0);
    peer.send(0);
    victim.socket = Socket::create();
    ASSERT_TRUE(base::wait_readable(victim.cq.descriptor(), 20s));
    EXPECT_EQ(peer.successes(Kind::receive, 2), 2U);
}

TEST(ShmPeer, AcknowledgesWithItsAnswerButOnlyWhatWasSent) {
    Victim victim;
    Speaker peer(victim);
    peer.provoke_send();
    peer.send(2);
    EXPECT_EQ(peer.successes(Kind::send, 2), 0U);
    peer.send(1);
    EXPECT_EQ(peer.successes(Kind::send, 1), 1U);
}

TEST(ShmPeer, ThatLeavesADialogueUnansweredDelaysASendOnlyBrieflyAndNeverPastSleep) {
    for (const bool sleeps : {false, true}) {
        Victim victim;
        Speaker peer(victim);
        peer.send(0);
        ASSERT_EQ(peer.successes(Kind::receive, 1), 1U);
        peer.provoke_send();
        peer.acknowledge(1);
        ASSERT_EQ(peer.successes(Kind::send, 1), 0U);
        EXPECT_FALSE(sleeps && victim.cq.arm());
        EXPECT_EQ(peer.successes(Kind::send, sleeps ? 1 : 255), 1U);
    }
}

TEST(ShmPeer, IsWokenOnceForEachSleepAcrossTheWrapsOfItsCount) {
    for (const unsigned bits : {16, 24, 32}) {
        Victim victim;
        const Speaker peer(victim);
        const auto wake_ups_for_a_send = [&] {
            peer.provoke_send();
            unsigned count = 0;
            while (const std::optional<Received> received = victim.socket.receive()) {
                count += received->message.verb == Verb::wake ? 1 : 0;
            }
            return count;
        };
        for (const std::uint64_t sleeps : {(std::uint64_t{1} << bits) - 1, std::uint64_t{1} << bits}) {
            peer.announce_sleep(static_cast<std::uint32_t>(sleeps));
            EXPECT_EQ(wake_ups_for_a_send(), 1U) << sleeps;
            EXPECT_EQ(wake_ups_for_a_send(), 0U) << sleeps;
        }
    }
}

/// Both ends of a ring that lies, with its overhang, between guard pages.
struct GuardedRing {
    static constexpr std::uint32_t overhead = sizeof(FrameHeader) + sizeof(Record);

    explicit GuardedRing(std::uint32_t ring_size) : size(ring_size) {}

    /// A frame of one record that starts with `data`. False if there is no room.
    bool write(std::uint32_t length, std::string_view data) {
        if (!writer.make_room(sizeof(Record) + padded(length))) {
            return false;
        }
        data.copy(reinterpret_cast<char*>(writer.add({length, Form::plain}, length)), data.size());
        return writer.publish();
    }

    /// Whether the next frame is just that.
    bool read(std::uint32_t length, std::string_view data) {
        if (reader.open_frame() != RingReader::Frame::open) {
            return false;
        }
        const std::byte* const start = std::exchange(reader.cursor, reader.end) + sizeof(Record);
        reader.close_frame();
        position_read = reader.position();
        return RingReader::copy_out<Record>(start - sizeof(Record)).length == length &&
               start + padded(length) == reader.end &&
               data == std::string_view(reinterpret_cast<const char*>(start), data.size());
    }

    std::uint32_t size;
    rings::GuardedMemory memory{size + max_frame(size)};
    std::uint64_t position_read = 0;
    RingWriter writer{memory.data(), size, position_read};
    RingReader reader{memory.data(), size};
};

TEST(ShmRing, AFrameFromEachOfTheLastLinesStaysInTheOverhangAndTheNextIsFoundAtTheStart) {
    GuardedRing ring(min_ring_size);
    const std::uint32_t longest = max_frame(ring.size) - GuardedRing::overhead;
    std::string payload(2 * longest, 0);
    std::mt19937 random(1);
    std::ranges::generate(payload, [&] { return static_cast<char>(random()); });
    for (std::uint32_t back = frame_alignment; back <= max_frame(ring.size); back += frame_alignment) {
        // Every length that ends near the ring's end, and those nearest to the overhang's.
        for (const std::uint32_t around : {std::min(back, longest - frame_alignment), longest - frame_alignment}) {
            for (std::uint32_t length = around - frame_alignment; length <= around + frame_alignment; ++length) {
                while (const std::uint64_t gap = (0 - ring.writer.position() - back) % ring.size) {
                    const auto filler = std::min(static_cast<std::uint32_t>(gap) - GuardedRing::overhead, longest);
                    ASSERT_TRUE(ring.write(filler, {}) && ring.read(filler, {}));
                }
                const std::string_view data(&payload[random() % longest], length);
                ASSERT_TRUE(ring.write(length, data) && ring.write(4, "next") && ring.read(length, data) &&
                            ring.read(4, "next") && !ring.reader.has_records())
                    << length << " bytes from " << back << " before the end";
            }
        }
    }
}

TEST(ShmRing, KeepsItsOrderAndItsRoomPastThirtyTwoBitsOfBytes) {
    GuardedRing ring(max_ring_size);
    constexpr std::uint32_t stride = 384 * frame_alignment;
    constexpr std::uint32_t length = stride - GuardedRing::overhead;
    std::uint64_t written = 0;
    for (std::uint64_t read = 0; ring.position_read < (std::uint64_t{1} << 32) + ring.size;) {
        while (ring.write(length, std::to_string(written))) {
            ++written;
        }
        ASSERT_EQ(written - read, (ring.size - frame_alignment) / stride);
        for (const std::uint64_t end = read + 1 + written % 7; read != end; ++read) {
            ASSERT_TRUE(ring.read(length, std::to_string(read))) << read;
        }
    }
}

TEST(ShmMemory, ThatALaterPollWouldCrashOnIsRefused) {
    const Device device = Device::open("shm0");
    const auto page = static_cast<std::size_t>(getpagesize());
    auto* const start = static_cast<std::byte*>(mmap(nullptr, 2 * page, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    if (madvise(start, page, MADV_POPULATE_READ) != 0 || madvise(start, page, MADV_POPULATE_WRITE) == 0) {
        GTEST_SKIP() << "neither a kernel before 5.14 nor qemu-user can try a page";
    }
    const auto enrol = [&](Access access) { return device.domain().register_memory(start, 2 * page, access); };
    EXPECT_TRUE(enrol(Access::read_only));
    EXPECT_THROW((void)enrol(Access::local), Error);
    mprotect(start, page, PROT_READ | PROT_WRITE);
    EXPECT_THROW((void)enrol(Access::remote_write), Error);
    mprotect(start + page, page, PROT_NONE);
    EXPECT_THROW((void)enrol(Access::read_only), Error);
    munmap(start, 2 * page);
}

/// From here on, any system call of this thread but the last kills the process.
void forbid_system_calls() {
    std::array<sock_filter, 4> filter{{BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
                                       BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_exit_group, 0, 1),
                                       BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
                                       BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS)}};
    const sock_fprog program{filter.size(), filter.data()};
    prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
    prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program);
}

void move_data_without_system_calls(bool peer_sleeps) {
    const Device device = Device::open("shm0");
    const Access access = Access::remote_write | Access::remote_read;
    const std::array regions{device.domain().allocate(1 << 20, access),
                             device.domain().allocate(1 << 20, access, Sharing::shareable)};
    CompletionQueue cq = device.create_cq();
    QueuePair sender = device.create_qp({.cq = cq});
    QueuePair receiver = device.create_qp({.cq = cq});
    Listener listener(device, "shm-test-" + std::to_string(getpid()));
    rdmadev::connect(sender, listener.address());
    listener.wait(20s).value().accept(receiver);
    sender.wait();
    receiver.wait();
    while (!cq.poll().empty() || (peer_sleeps && !cq.arm())) {
    }

    forbid_system_calls();
    int errors = 0;
    for (const Region& region : regions) {
        for (const std::uint32_t size : {8U, 64U, 4096U, 1U << 19}) {
            const Buffer buffer = region.buffer(0, size);
            const Remote remote = region.remote(1 << 19);
            std::uint32_t outstanding = receiver.post(std::array{Receive{region.buffer(1 << 19, size)}}).taken;
            outstanding += sender.post(std::array{Write{buffer, remote}}).taken;
            outstanding += sender.post(std::array{Read{buffer, remote}}).taken;
            outstanding += sender.post(std::array{Send{buffer}}).taken;
            errors += outstanding == 4 ? 0 : 1;
            while (outstanding > 0) {
                for (const Completion& done : cq.poll()) {
                    outstanding -= done.count;
                    errors += done.ok() ? 0 : 1;
                }
            }
        }
    }
    syscall(SYS_exit_group, errors);
}

TEST(ShmDataPath, MakesNoSystemCallUnlessThePeerSleeps) {
    if (prctl(PR_GET_SECCOMP) < 0) {
        GTEST_SKIP() << "there is no seccomp here, as under qemu-user";
    }
    EXPECT_EXIT(move_data_without_system_calls(false), testing::ExitedWithCode(0), "");
    EXPECT_EXIT(move_data_without_system_calls(true), testing::KilledBySignal(SIGSYS), "");
}

} // namespace
} // namespace rdmadev::shm
