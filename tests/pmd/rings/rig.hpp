// SPDX-License-Identifier: BSD-3-Clause
#pragma once

// A driver's queues on plain memory, where the test plays the device. Each family's `Rig` knows its layouts from the
// kernel's and rdma-core's headers, and never from the driver's descriptors.hpp.

#include "guarded_memory.hpp"
#include "rdmadev/driver/device.hpp"

#include <gtest/gtest.h>

#include <optional>

namespace rdmadev::rings {

using driver::Submit;

inline constexpr std::uint32_t longest_message = 1 << 30;

/// Fails and ends the test from any depth, by throwing. It is also far cheaper than an assertion.
void require(bool holds, const char* complaint);

template <class Value>
[[nodiscard]] Value fetch(const void* place) {
    Value value;
    std::memcpy(&value, place, sizeof value);
    return value;
}

/// Bytes of a ring, which may go on at its start.
[[nodiscard]] std::string unwrap(std::span<const std::byte> ring, std::size_t offset, std::size_t length);

/// Whether memory starts with these bytes, in hexadecimal. Spaces are for the eye, and `..` stands for any byte.
[[nodiscard]] testing::AssertionResult has_bytes(const void* place, std::string_view hex);
void put_bytes(void* place, std::string_view hex);

/// A descriptor, as the device understands it.
struct Work {
    std::uint64_t id = 0; ///< what its CQE must say
    Opcode opcode = Opcode::send;
    bool signalled = false;
    Remote remote;
    std::vector<Buffer> buffers;
    std::string inline_data;

    /// Leaves out an empty one.
    void add_buffer(std::uint64_t address, std::uint32_t length, std::uint32_t key);
};

/// Where the device is in a ring.
struct Place {
    std::size_t next = 0;
    std::size_t slots = 1;

    /// How far it is to the slot that is `back` before the end.
    [[nodiscard]] std::size_t gap_to(std::size_t back) const { return (2 * slots - back % slots - next) % slots; }
};

struct Shape {
    std::uint32_t depth = 8; ///< of each work queue; the CQ has twice that
    std::uint32_t max_buffers = 1;
    std::uint32_t max_inline = 0;
    bool shared = false; ///< receives go to an SRQ
    Edge edge = Edge::end;
};

/// Stands in for the library.
struct Host final : driver::QueueHost, driver::CompletionQueueHost, driver::Domain {
    Host() : QueueHost(0) {}

    void fail(Status status, const char* detail, std::uint32_t /*code*/) noexcept override {
        if (std::exchange(failure, status) == Status::success) {
            words = detail;
        }
    }
    void fail_all(Status status, const char* detail) noexcept override { fail(status, detail, 0); }
    void announce(driver::Sink& /*sink*/) noexcept override {}
    void owe_doorbell() noexcept override {}
    void stay_awake() noexcept override {}
    void report_failure(Status /*status*/, Error /*error*/, std::vector<std::byte> /*data*/) override {}
    base::Mailbox& owner() noexcept override { return mailbox; }
    std::unique_ptr<driver::Region> register_memory(const driver::RegionSetup& /*setup*/) override { return {}; }

    base::Mailbox mailbox;
    Status failure = Status::success;
    const char* words = nullptr;
};

/// One QP on a CQ. The driver's side and the device's may each have a thread.
class Rig {
public:
    Rig(const Rig&) = delete;
    Rig& operator=(const Rig&) = delete;
    virtual ~Rig() = default;

    // The driver's side.

    template <class Any>
    Burst offer(const std::vector<Any>& requests, Submit when = Submit::now) {
        if constexpr (std::is_same_v<Any, Receive> || std::is_same_v<Any, ScatterReceive>) {
            return receive_path().enqueue(std::span(requests), when);
        } else {
            return qp->send_queue().enqueue(std::span(requests), when);
        }
    }

    std::span<const Completion> poll();

    /// Posts a SEND, a WRITE, a READ and a receive, each alone, for the tests of exact bytes. Nothing is at their
    /// addresses.
    ///
    ///     local 0x1112131415161718, 0x212223 bytes, key 0x01323334;  remote 0x4142434445464748, key 0x51525354
    void post_samples();

    /// Both sides, while they are idle and have no SRQ: as if `count` more sends and receives had come and gone, which
    /// must be whole laps. It takes the ledgers there, and a submit brings the driver's own counts along.
    void skip(std::uint32_t count);

    // The device's side. It reads a descriptor only after the store that publishes it, and throws if it is malformed.

    [[nodiscard]] virtual std::optional<Work> next_send() = 0;
    [[nodiscard]] virtual std::optional<Work> next_receive() = 0;
    virtual void complete_send(const Work& work) = 0;
    virtual void complete_receive(const Work& work, std::uint32_t length) = 0;

    /// Whether the driver has asked for a wake-up behind the last CQE. The request is then used up.
    [[nodiscard]] virtual bool take_arming() = 0;

    [[nodiscard]] virtual Place send_place() const = 0;
    [[nodiscard]] virtual Place receive_place() const = 0;
    [[nodiscard]] virtual Place completion_place() const = 0;

    /// The length of an inline SEND that leads towards the send slot that is `gap` ahead.
    [[nodiscard]] virtual std::uint32_t filler(std::size_t /*gap*/) const { return 0; }

    const Shape shape;
    Host host;
    std::unique_ptr<driver::CompletionQueue> cq;
    std::unique_ptr<driver::SharedReceiveQueue> srq;
    std::unique_ptr<driver::QueuePair> qp;

protected:
    explicit Rig(const Shape& wanted);

    [[nodiscard]] driver::CompletionQueueSetup cq_setup();
    [[nodiscard]] driver::SharedReceiveQueueSetup srq_setup(driver::Domain& domain);
    [[nodiscard]] driver::QueuePairSetup qp_setup(driver::Domain& domain);
    void adopt(std::unique_ptr<driver::QueuePair> created);

private:
    virtual void skip_on_device(std::uint32_t /*count*/) {}
    [[nodiscard]] driver::ReceivePath& receive_path() const;

    std::vector<Completion> completions_;
    std::vector<std::uint64_t> shared_contexts_;
};

/// After `post_samples` and two CQEs: one for 0x010203 bytes received, and one for a remote access error of the WRITE.
void expect_sample_completions(Rig& rig, std::uint32_t immediate);

struct Family {
    const char* name;
    std::unique_ptr<Rig> (*make)(const Shape& shape);
    std::uint32_t max_buffers;
    std::uint32_t max_inline = 0;

    friend std::ostream& operator<<(std::ostream& out, const Family& family) { return out << family.name; }
};

template <class Derived>
std::unique_ptr<Rig> make_rig(const Shape& shape) {
    return std::make_unique<Derived>(shape);
}

/// The tests that every family instantiates.
class Rings : public testing::TestWithParam<Family> {};

/// How many CQEs the tests of a CQ's own count go past: 2^24. No such count can be set, and 2^32 takes too long for
/// every run, so RDMADEV_TEST_CQ_BITS=32 asks for that.
[[nodiscard]] std::uint64_t many_cqes();

} // namespace rdmadev::rings
