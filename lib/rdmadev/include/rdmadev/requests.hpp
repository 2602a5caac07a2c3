// SPDX-License-Identifier: BSD-3-Clause
#pragma once

// What a burst is made of. Every type here has a C-compatible layout, and is read only during the call that takes it.

#include <rdmadev/export.hpp>

#include <cstddef>
#include <cstdint>
#include <span>
#include <type_traits>

namespace rdmadev {

namespace driver {
class Address;
}

/// Local registered memory, from `Region::buffer` or `MemoryKeys`.
struct Buffer {
    void* address = nullptr;
    std::uint32_t length = 0;
    std::uint32_t key = 0;
};

/// A place in a peer's memory, from its `Region::remote`.
struct Remote {
    std::uint64_t address = 0;
    std::uint32_t key = 0;
};

/// Where a datagram goes, from `AddressHandle::to`.
struct Destination {
    const driver::Address* address = nullptr;
    std::uint32_t qp_number = 0;
    std::uint32_t qkey = 0;
};

/// A view of no, one or many buffers.
struct BufferList {
    const Buffer* data = nullptr;
    std::size_t count = 0;

    constexpr BufferList() = default;
    constexpr BufferList(const Buffer& one) : data(&one), count(1) {}
    BufferList(const Buffer&&) = delete; // would dangle before the request is posted
    template <class Buffers, class = std::enable_if_t<std::is_convertible_v<Buffers, std::span<const Buffer>>>>
    constexpr BufferList(Buffers&& many) // NOLINT(bugprone-forwarding-reference-overload): a BufferList is no span
        : data(std::span<const Buffer>(many).data()), count(std::span<const Buffer>(many).size()) {
        static_assert(std::is_lvalue_reference_v<Buffers> || std::ranges::borrowed_range<Buffers>,
                      "a temporary container would be gone before the request is posted");
    }

    [[nodiscard]] constexpr std::span<const Buffer> view() const noexcept { return {data, count}; }
};

// Typed requests: one opcode a burst and one buffer a request, which is the fastest form. A driver may inline a Send or
// Write of up to the QP's `max_inline`, but the buffer stays the library's until its context comes back.

struct Send {
    Buffer local;
    std::uint64_t context = 0;
};

struct Write {
    Buffer local;
    Remote remote;
    std::uint64_t context = 0;
};

struct Read {
    Buffer local;
    Remote remote;
    std::uint64_t context = 0;
};

struct Receive {
    Buffer local;
    std::uint64_t context = 0;
};

struct ScatterReceive {
    BufferList buffers;
    std::uint64_t context = 0;
};

enum class Opcode : std::uint8_t {
    send,
    send_immediate,
    send_invalidate,
    write,
    write_immediate,
    read,
    compare_swap,
    fetch_add,
};

enum class Flags : std::uint8_t {
    none = 0,
    inline_data = 1, ///< copy the data now: the buffers need no key, and are free when the call returns
    fence = 2,       ///< start only when earlier READs and atomics have finished
    solicited = 4,   ///< wake a peer that sleeps on `Wake::solicited`; for requests that consume a receive
    signal = 8,      ///< report as soon as this is done, not with the end of its burst
};

constexpr Flags operator|(Flags left, Flags right) noexcept {
    return static_cast<Flags>(static_cast<unsigned>(left) | static_cast<unsigned>(right));
}
constexpr bool has(Flags set, Flags any) noexcept {
    return (static_cast<unsigned>(set) & static_cast<unsigned>(any)) != 0;
}

/// The general form of a send-queue request. Fields that its opcode does not use are ignored.
struct Request {
    Opcode opcode = Opcode::send;
    Flags flags = Flags::none;
    std::uint32_t immediate = 0; ///< in host order; for `send_invalidate`, the peer's key
    BufferList buffers;          ///< an atomic takes one buffer of 8 bytes, for the old value
    Remote remote;               ///< 8-byte aligned for an atomic
    std::uint64_t operand = 0;   ///< the value to swap in or add
    std::uint64_t compare = 0;
    Destination destination; ///< UD only
    std::uint64_t context = 0;
};

/// Why a burst stopped where it did.
enum class Stop : std::uint8_t {
    none,          ///< it was all taken
    full,          ///< back-pressure: poll, then offer the rest again
    bad_request,   ///< the first request not taken can never be; the queue's `refusal()` says why
    not_connected, ///< too early: wait for `Kind::created` (receives) or `Kind::connected` (the rest)
    failed,        ///< the queue has failed or was closed
    wrong_lcore,   ///< checking builds only
};

/// The first `taken` requests are the library's, until `poll` gives their contexts back. The rest are still yours.
/// It will never gain a field, so `auto [taken, why] =` is safe.
struct [[nodiscard]] Burst {
    std::uint32_t taken = 0;
    Stop why = Stop::none;
};

RDMADEV_API const char* to_string(Opcode opcode) noexcept;
RDMADEV_API const char* to_string(Stop why) noexcept;

} // namespace rdmadev
