// SPDX-License-Identifier: BSD-3-Clause
#pragma once

// What travels between a host and a controller: NVMe 1.3 and NVMe over Fabrics 1.0, RDMA binding.

#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>
#include <string_view>

namespace rdmadev::nvmf {

static_assert(std::endian::native == std::endian::little, "NVMe's integers are used as they arrive");

constexpr std::string_view discovery_nqn = "nqn.2014-08.org.nvmexpress.discovery";
constexpr std::size_t longest_nqn = 223;
constexpr std::uint32_t all_namespaces = 0xffffffff;
constexpr std::uint16_t any_controller = 0xffff;
constexpr std::uint32_t admin_queue_depth = 32;

using Uuid = std::array<std::uint8_t, 16>;

namespace opcode {
constexpr std::uint8_t fabrics = 0x7f;
// On an I/O queue.
constexpr std::uint8_t flush = 0x00;
constexpr std::uint8_t write = 0x01;
constexpr std::uint8_t read = 0x02;
constexpr std::uint8_t write_zeroes = 0x08;
constexpr std::uint8_t dataset_management = 0x09;
// On the admin queue.
constexpr std::uint8_t get_log_page = 0x02;
constexpr std::uint8_t identify = 0x06;
constexpr std::uint8_t abort = 0x08;
constexpr std::uint8_t set_features = 0x09;
constexpr std::uint8_t get_features = 0x0a;
constexpr std::uint8_t event_request = 0x0c;
constexpr std::uint8_t keep_alive = 0x18;
} // namespace opcode

namespace fabrics_type {
constexpr std::uint8_t property_set = 0x00;
constexpr std::uint8_t connect = 0x01;
constexpr std::uint8_t property_get = 0x04;
} // namespace fabrics_type

namespace property {
constexpr std::uint32_t capabilities = 0x00;
constexpr std::uint32_t version = 0x08;
constexpr std::uint32_t configuration = 0x14;
constexpr std::uint32_t status = 0x1c;
} // namespace property

namespace feature {
constexpr std::uint8_t arbitration = 0x01;
constexpr std::uint8_t power_management = 0x02;
constexpr std::uint8_t temperature_threshold = 0x04;
constexpr std::uint8_t error_recovery = 0x05;
constexpr std::uint8_t write_cache = 0x06;
constexpr std::uint8_t number_of_queues = 0x07;
constexpr std::uint8_t write_atomicity = 0x0a;
constexpr std::uint8_t event_configuration = 0x0b;
constexpr std::uint8_t keep_alive_timer = 0x0f;
} // namespace feature

/// The status code's type in the high byte, and the code in the low one.
enum class Outcome : std::uint16_t {
    success = 0x000,
    invalid_opcode = 0x001,
    invalid_field = 0x002,
    invalid_namespace = 0x00b,
    command_sequence_error = 0x00c,
    sgl_length_invalid = 0x00f,
    sgl_type_invalid = 0x011,
    sgl_offset_invalid = 0x016,
    write_protected = 0x020,
    lba_out_of_range = 0x080,
    capacity_exceeded = 0x081,
    event_request_limit = 0x105,
    invalid_log_page = 0x109,
    feature_not_saveable = 0x10d,
    incompatible_format = 0x180,
    controller_busy = 0x181,
    connect_invalid_parameters = 0x182,
    connect_invalid_host = 0x184,
    write_fault = 0x280,
    unrecovered_read_error = 0x281,
};

struct [[gnu::packed]] Sgl {
    static constexpr std::uint8_t in_capsule = 0x01;
    static constexpr std::uint8_t keyed = 0x40;
    static constexpr std::uint8_t keyed_invalidate = 0x4f;

    std::uint64_t address = 0; ///< an offset, for data in the capsule
    std::uint64_t rest = 0;    ///< from the low end: a length of 32 bits, or one of 24 and a key; then the type

    [[nodiscard]] static Sgl of_capsule(std::uint64_t offset, std::uint32_t length) {
        return {offset, length | std::uint64_t{in_capsule} << 56};
    }
    [[nodiscard]] static Sgl of_memory(std::uint64_t address, std::uint32_t length, std::uint32_t key) {
        return {address, length | std::uint64_t{key} << 24 | std::uint64_t{keyed} << 56};
    }

    [[nodiscard]] std::uint8_t type() const { return static_cast<std::uint8_t>(rest >> 56); }
    [[nodiscard]] std::uint32_t key() const { return static_cast<std::uint32_t>(rest >> 24); }
    [[nodiscard]] std::uint32_t length() const {
        return static_cast<std::uint32_t>(type() == in_capsule ? rest : rest & 0xffffff);
    }
};

struct Command {
    static constexpr std::uint8_t uses_sgl = 0x40;
    static constexpr std::uint32_t force_unit_access = 1U << 30; ///< in word 12
    static constexpr std::uint32_t zero_by_deallocating = 1U << 25;
    static constexpr std::uint32_t deallocate = 1U << 2; ///< in word 11 of dataset management

    std::uint8_t opcode = 0;
    std::uint8_t flags = uses_sgl;
    std::uint16_t id = 0;
    std::uint32_t nsid = 0; ///< a fabrics command has its type in the low byte
    std::array<std::uint64_t, 2> unused{};
    Sgl sgl;
    std::uint32_t word10 = 0;
    std::uint32_t word11 = 0;
    std::uint32_t word12 = 0;
    std::uint32_t word13 = 0;
    std::uint32_t word14 = 0;
    std::uint32_t word15 = 0;

    [[nodiscard]] std::uint8_t fabrics_type() const { return static_cast<std::uint8_t>(nsid); }
};
static_assert(sizeof(Command) == 64 && offsetof(Command, sgl) == 24 && offsetof(Command, word10) == 40);

struct Response {
    static constexpr std::uint16_t do_not_retry = 0x8000;

    std::uint64_t result = 0;
    std::uint16_t queue_head = 0;
    std::uint16_t queue_id = 0;
    std::uint16_t command_id = 0;
    std::uint16_t status = 0;

    [[nodiscard]] Outcome outcome() const { return static_cast<Outcome>(status >> 1 & 0x7ff); }
};
static_assert(sizeof(Response) == 16);

struct ConnectData {
    Uuid host_id{};
    std::uint16_t controller_id = any_controller;
    std::array<char, 238> reserved{};
    std::array<char, 256> subsystem_nqn{};
    std::array<char, 256> host_nqn{};
    std::array<char, 256> more_reserved{};
};
static_assert(sizeof(ConnectData) == 1024 && offsetof(ConnectData, subsystem_nqn) == 256);

struct DatasetRange {
    std::uint32_t attributes = 0;
    std::uint32_t blocks = 0;
    std::uint64_t first = 0;
};
static_assert(sizeof(DatasetRange) == 16);

// The private data of the RDMA handshake.

struct QueueRequest {
    std::uint16_t format = 0;
    std::uint16_t queue_id = 0;
    std::uint16_t receive_depth = 0;
    std::uint16_t send_depth_less_one = 0;
    std::array<std::uint8_t, 24> reserved{};
};
static_assert(sizeof(QueueRequest) == 32);

struct QueueAccept {
    std::uint16_t format = 0;
    std::uint16_t receive_depth = 0;
    std::array<std::uint8_t, 28> reserved{};
};
static_assert(sizeof(QueueAccept) == 32);

enum class Refusal : std::uint16_t {
    none,
    invalid_length,
    invalid_format,
    invalid_queue_id,
    invalid_send_depth,
    invalid_receive_depth,
    no_resources,
};

struct QueueReject {
    std::uint16_t format = 0;
    Refusal why = Refusal::none;
};

/// From bytes of any alignment. The caller has checked that they are there.
template <class Plain>
[[nodiscard]] Plain load(std::span<const std::byte> bytes, std::size_t offset = 0) {
    Plain value;
    std::memcpy(&value, bytes.data() + offset, sizeof value);
    return value;
}

template <class Plain>
[[nodiscard]] std::span<const std::byte> bytes_of(const Plain& value) {
    return std::as_bytes(std::span(&value, 1));
}

[[nodiscard]] constexpr std::uint64_t join(std::uint32_t low, std::uint32_t high) {
    return low | std::uint64_t{high} << 32;
}

} // namespace rdmadev::nvmf
