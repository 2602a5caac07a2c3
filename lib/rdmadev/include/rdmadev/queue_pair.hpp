// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include <rdmadev/completion_queue.hpp>
#include <rdmadev/domain.hpp>
#include <rdmadev/error.hpp>
#include <rdmadev/shared_receive_queue.hpp>

#include <chrono>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>

namespace rdmadev {

namespace core {
class QueuePair;
}

enum class Transport : std::uint8_t { rc, uc, ud };

/// | From                       | To         | By                                            | Event     |
/// |----------------------------|------------|-----------------------------------------------|-----------|
/// | creating                   | idle       | the control thread; a UD QP goes on to ready  | created   |
/// | idle                       | connecting | `connect`, `accept`                           |           |
/// | connecting                 | ready      | the control thread                            | connected |
/// | idle                       | ready      | `QueuePair::connect`                          |           |
/// | any of those               | closing    | `close`, `reset`, the destructor              |           |
/// | any of those               | closing    | the first error, the peer's end, `fail`       | failed    |
/// | closing                    | closed     | `poll`, with the last of its requests         | closed    |
/// | closed                     | creating   | `reset`                                       |           |
enum class State : std::uint8_t { creating, idle, connecting, ready, closing, closed };

/// A QP gets exactly what it asks for, or is refused with the field and the limit.
struct QueuePairConfig {
    CompletionQueue& cq;
    SharedReceiveQueue* srq = nullptr; ///< in place of a receive queue of its own
    const Domain* domain = nullptr;    ///< if null, the SRQ's or else the device's own
    Transport transport = Transport::rc;
    std::uint32_t send_depth = 256;
    std::uint32_t receive_depth = 256; ///< may be 0
    std::uint32_t max_gather = 1;
    std::uint32_t max_scatter = 1;
    std::uint32_t max_inline = 0;
    std::uint32_t qkey = AddressHandle::default_qkey; ///< UD only
    std::uint64_t context = 0;                        ///< comes back as `Completion::queue`
    bool background = false; ///< for a polling lcore: return at once, and report `Kind::created` or `Kind::failed`
};

/// What `QueuePair::modify` can change on a ready QP.
struct QueuePairChanges {
    std::optional<std::chrono::microseconds> rnr_delay; ///< RC, on a device that `waits_for_receiver`
    std::optional<std::uint32_t> qkey;                  ///< UD
};

struct QueuePairInfo {
    State state = State::closed;
    Transport transport = Transport::rc;
    std::uint32_t number = 0;
    std::uint32_t send_depth = 0;
    std::uint32_t receive_depth = 0;
    std::uint32_t max_gather = 0;
    std::uint32_t max_scatter = 0;
    std::uint32_t max_inline = 0;
    std::uint32_t qkey = 0;
    std::uint32_t mtu = 0;        ///< as agreed with the peer; 0 on a device without packets
    std::uint32_t read_depth = 0; ///< as agreed with the peer; further READs wait their turn
    std::chrono::microseconds rnr_delay{0};
    std::size_t memory = 0; ///< bytes of rings and records
    std::string peer;       ///< in words
};

/// A send queue and a receive queue. Every request that it takes comes back exactly once through its CQ's `poll`, in
/// posting order for each queue, and only when the device can no longer touch its buffers. Only the CQ's owner may
/// call it. Calls that are `noexcept` never block.
class RDMADEV_API QueuePair {
public:
    QueuePair() noexcept = default;
    QueuePair(QueuePair&&) noexcept = default;
    QueuePair& operator=(QueuePair&&) noexcept = default;

    explicit operator bool() const noexcept { return core_ != nullptr; }

    /// Writes descriptors but rings no doorbell. The device may start on them at once; only `submit` makes it.
    Burst enqueue(std::span<const Send> sends) noexcept;
    Burst enqueue(std::span<const Write> writes) noexcept;
    Burst enqueue(std::span<const Read> reads) noexcept;
    Burst enqueue(std::span<const Request> requests) noexcept;
    Burst enqueue(std::span<const Receive> receives) noexcept;
    Burst enqueue(std::span<const ScatterReceive> receives) noexcept;

    /// At most one doorbell for each of the two queues, covering all that was enqueued.
    void submit() noexcept;

    /// `enqueue`, then `submit` of that one queue.
    Burst post(std::span<const Send> sends) noexcept;
    Burst post(std::span<const Write> writes) noexcept;
    Burst post(std::span<const Read> reads) noexcept;
    Burst post(std::span<const Request> requests) noexcept;
    Burst post(std::span<const Receive> receives) noexcept;
    Burst post(std::span<const ScatterReceive> receives) noexcept;

    /// How many requests a burst would take now.
    [[nodiscard]] std::uint32_t send_room() const noexcept;
    [[nodiscard]] std::uint32_t receive_room() const noexcept;

    /// How many READs and atomics may be in flight, as agreed with the peer. 0 unless the QP is ready.
    [[nodiscard]] std::uint32_t read_depth() const noexcept;

    /// The cause and remedy of the latest `Stop::bad_request`; empty if there was none.
    [[nodiscard]] const char* refusal() const noexcept;

    /// Stops the QP, and tells the peer. Its requests come back, then `Kind::closed`. What the device has not flushed
    /// within `deadline` is completed in software. Destroying the handle does the same.
    void close(std::chrono::milliseconds deadline = std::chrono::milliseconds(100)) noexcept;

    /// Closes the QP as an error would, with `Status::forced`.
    void fail() noexcept;

    /// Closes the QP if need be, then builds it anew in the background: nothing but its configuration and counters
    /// survives, not even its number. Never blocks. Throws if the CQ or the SRQ can no longer take it.
    void reset();

    /// For a program with no polling lcore yet: blocks while the QP is creating or connecting, and throws if it has
    /// failed. The events still come through `poll`.
    void wait();

    [[nodiscard]] State state() const noexcept;

    /// Why it failed, if it did: the first error, not the flushes behind it.
    [[nodiscard]] std::optional<Error> error() const;

    /// What the peer sent with its accept or reject. InfiniBand and RoCE pad it with zeros.
    [[nodiscard]] std::span<const std::byte> private_data() const noexcept;

    /// Blocks. For a peer's `connect` or `create_address`, on a device with `manual_connect`.
    [[nodiscard]] Endpoint endpoint() const;

    /// Blocks. Makes an idle RC or UC QP ready, on a device with `manual_connect`. Post receives first.
    void connect(const Endpoint& peer, const PathOptions& path = {});

    // These block too.
    [[nodiscard]] QueuePairInfo query() const;
    void modify(const QueuePairChanges& changes);
    void join_multicast(const Endpoint& group);
    void leave_multicast(const Endpoint& group);

    /// The indices and the newest descriptors of its rings, for people.
    [[nodiscard]] std::string dump() const;

    /// From now on keeps the newest `records` (up to 1,048,576) of its requests, doorbells, completions and events,
    /// in place of any earlier capture. It allocates, and never waits for the device. While off it costs nothing.
    void start_capture(std::uint32_t records = 4096);
    void stop_capture() noexcept;

    /// Takes out what has been captured, for people: a line that counts the records and the drops, then a line each.
    [[nodiscard]] std::string read_capture();

    [[nodiscard]] QueueCounters counters() const;

private:
    friend struct core::Handles;
    std::shared_ptr<core::QueuePair> core_;
};

RDMADEV_API const char* to_string(Transport transport) noexcept;
RDMADEV_API const char* to_string(State state) noexcept;

} // namespace rdmadev
