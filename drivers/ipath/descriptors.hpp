// SPDX-License-Identifier: BSD-3-Clause
#pragma once

// rdmavt's layouts, which qib and hfi1 share. All is in host byte order but the immediate.

#include "common/codes.hpp"

#include <rdmadev/requests.hpp>

#include <infiniband/verbs.h>
#include <rdma/ib_user_verbs.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>

namespace rdmadev::ipath {

/// In ABI 1 the kernel keeps every queue to itself. In ABI 2 it shares the CQ, the RQ and the SRQ.
inline constexpr std::uint64_t abi_commands = 1;
inline constexpr std::uint64_t abi_mapped = 2;

/// What a shared ring starts with: rvt_cq_wc and rvt_rwq in Linux's include/uapi/rdma/rvt-abi.h. Each index counts
/// slots and wraps with them, so one slot always stays empty.
struct RingIndices {
    std::uint32_t head; ///< the producer's
    std::uint32_t tail; ///< the consumer's
};
static_assert(sizeof(RingIndices) == 8);

/// rvt_rwqe. Room for the queue's most buffers follows it.
struct ReceiveEntry {
    std::uint64_t id;
    std::uint8_t buffer_count;
    std::array<std::uint8_t, 7> padding;
};
static_assert(sizeof(ReceiveEntry) == 16 && offsetof(ReceiveEntry, buffer_count) == 8);

using CompletionEntry = ib_uverbs_wc;
static_assert(sizeof(CompletionEntry) == 48 && offsetof(CompletionEntry, qp_num) == 28);

/// The status and the opcode, to be tested as one word.
constexpr std::uint64_t outcome_of(const CompletionEntry& entry) noexcept {
    return entry.status | std::uint64_t{entry.opcode} << 32;
}

/// In `wc_flags`. libibverbs gives this bit to "IP checksum OK" (enum ib_wc_flags in Linux's include/rdma/ib_verbs.h).
inline constexpr std::uint32_t with_invalidate = 4;

// A `Buffer` is what both rings and commands take.
static_assert(sizeof(Buffer) == sizeof(ib_uverbs_sge) && offsetof(Buffer, length) == offsetof(ib_uverbs_sge, length) &&
              offsetof(Buffer, key) == offsetof(ib_uverbs_sge, lkey));

[[gnu::always_inline]] inline Buffer* write_buffers(Buffer* place, std::span<const Buffer> buffers) noexcept {
    if (buffers.size() == 1) [[likely]] {
        *place = buffers[0];
        return place + 1;
    }
    for (const Buffer& buffer : buffers) {
        *place++ = buffer;
    }
    return place;
}

/// POST_SEND, POST_RECV and POST_SRQ_RECV all start so. Every request follows, and then every buffer.
struct ListHeader {
    ib_uverbs_cmd_hdr command;
    std::uint64_t response;
    std::uint32_t queue_handle;
    std::uint32_t request_count;
    std::uint32_t buffer_count;
    std::uint32_t request_size;
};
static_assert(sizeof(ListHeader) == sizeof(ib_uverbs_cmd_hdr) + sizeof(ib_uverbs_post_send));
static_assert(sizeof(ib_uverbs_send_wr) == 56 && sizeof(ib_uverbs_recv_wr) == 16);

/// A command's length is 16 bits of 4-byte words.
inline constexpr std::size_t longest_command = std::size_t{UINT16_MAX} * 4;

/// Sets `num_sge` to 1, the opcode, no flag and no immediate, in one move.
[[gnu::always_inline]] inline void write_plain_form(ib_uverbs_send_wr& work, Opcode opcode) noexcept {
    static constexpr auto forms = [] {
        std::array<std::array<std::uint32_t, 4>, common::wr_opcodes.size()> table{};
        for (std::size_t index = 0; index < table.size(); ++index) {
            table[index] = {1, common::wr_opcodes[index], 0, 0};
        }
        return table;
    }();
    static_assert(offsetof(ib_uverbs_send_wr, num_sge) + sizeof forms[0] == offsetof(ib_uverbs_send_wr, wr));
    std::memcpy(reinterpret_cast<std::byte*>(&work) + offsetof(ib_uverbs_send_wr, num_sge),
                &forms[static_cast<std::size_t>(opcode)], sizeof forms[0]);
}

/// `Flags` have these three in another order. There is no inline data, and the higher bits are the kernel's own.
inline constexpr auto send_flags = [] {
    std::array<std::uint8_t, 16> table{};
    for (std::size_t index = 0; index < table.size(); ++index) {
        const auto flags = static_cast<Flags>(index);
        table[index] = (has(flags, Flags::signal) ? IBV_SEND_SIGNALED : 0) |
                       (has(flags, Flags::fence) ? IBV_SEND_FENCE : 0) |
                       (has(flags, Flags::solicited) ? IBV_SEND_SOLICITED : 0);
    }
    return table;
}();

} // namespace rdmadev::ipath
