// SPDX-License-Identifier: BSD-3-Clause
#pragma once

// The simulator's own view of siw's rings (Linux include/uapi/rdma/siw-abi.h). All is in host byte order.
#include "engine/objects.hpp"

namespace sim::siw {

constexpr uint32_t max_segments = 6;
constexpr uint32_t max_inline = 80;

enum Flag : uint16_t { valid = 1, inline_data = 2, signalled = 4, solicited = 8, fenced = 16 };
enum class Opcode : uint8_t { write = 0, read = 1, send = 3, send_invalidate = 5, receive = 8, undefined = 0x7f };
enum class Status : uint16_t {
    success = 0,
    local_length = 1,
    local_protection = 2,
    local_operation = 3,
    flushed = 4,
    general = 9
};
enum Arming : uint32_t { on_solicited = 1, on_next = 2 };

// In each kind of entry, `flags` says whose it is.
struct SendEntry {
    uint64_t id;
    uint16_t flags;
    uint8_t segment_count;
    Opcode opcode;
    uint32_t remote_key;
    uint64_t remote_address;
    Segment segments[max_segments]; // inline data has its length in the first, and fills the rest
};
static_assert(sizeof(SendEntry) == 120 && offsetof(SendEntry, segments) == 24);

struct ReceiveEntry {
    uint64_t id;
    uint16_t flags;
    uint8_t segment_count;
    uint8_t unused[5];
    Segment segments[max_segments];
};
static_assert(sizeof(ReceiveEntry) == 112 && offsetof(ReceiveEntry, segments) == 16);

struct CompletionEntry {
    uint64_t id;
    uint8_t flags;
    Opcode opcode;
    Status status;
    uint32_t length;
    uint64_t immediate;
    uint64_t qp_number;
};
static_assert(sizeof(CompletionEntry) == 32 && offsetof(CompletionEntry, qp_number) == 24);

// Follows a CQ's entries.
struct CqControl {
    uint32_t arming;
    uint32_t unused;
};

} // namespace sim::siw
