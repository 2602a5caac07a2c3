// SPDX-License-Identifier: BSD-3-Clause
#include "mlx5/devx/command.hpp"

#include "common/errors.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <cstring>

namespace rdmadev::mlx5::devx {
namespace {

struct Refusal {
    std::uint32_t status;
    const char* words;
    ErrorCode code = ErrorCode::system;
};

// As cmd_status_str in Linux's drivers/net/ethernet/mellanox/mlx5/core/cmd.c lists them.
constexpr Refusal refusals[] = {
    {0x1, "internal error"},
    {0x2, "unknown opcode", ErrorCode::unsupported},
    {0x3, "bad parameter"},
    {0x4, "bad system state"},
    {0x5, "bad resource"},
    {0x6, "resource busy", ErrorCode::in_use},
    {0x8, "limit exceeded", ErrorCode::limit_exceeded},
    {0x9, "bad resource state", ErrorCode::wrong_state},
    {0xa, "bad index"},
    {0xf, "no resources", ErrorCode::limit_exceeded},
    {0x10, "bad QP state", ErrorCode::wrong_state},
    {0x50, "bad input length"},
    {0x51, "bad output length"},
};

} // namespace

Command::Command(const Operation& operation)
    : operation_(operation), command_(operation.command_size), reply_(operation.reply_size) {
    set(header::opcode, operation.opcode);
}

Command& Command::set(Field field, std::uint64_t value) {
    if (std::bit_width(value) > field.width) {
        throw Error(ErrorCode::limit_exceeded,
                    fmt::format("{} does not fit the {} bits at {:#x} of the firmware command {}", value, field.width,
                                field.offset, operation_.name),
                    "Ask for less, or open the device with route=verbs.");
    }
    for (std::uint32_t bit = field.offset + field.width - 1; value != 0; --bit, value >>= 1) {
        command_[bit / 8] |= static_cast<std::uint8_t>((value & 1) << (7 - bit % 8));
    }
    return *this;
}

Command& Command::set_bytes(Field field, const void* bytes) noexcept {
    std::memcpy(&command_[field.offset / 8], bytes, field.width / 8);
    return *this;
}

std::uint32_t Command::get(Field field) const noexcept {
    std::uint32_t value = 0;
    for (std::uint32_t bit = field.offset; bit != field.offset + field.width; ++bit) {
        value = value << 1 | (reply_[bit / 8] >> (7 - bit % 8) & 1);
    }
    return value;
}

void Command::get_bytes(Field field, void* bytes) const noexcept {
    std::memcpy(bytes, &reply_[field.offset / 8], field.width / 8);
}

Command& Command::ask(ibv_context* context) {
    check(mlx5dv_devx_general_cmd(context, command_.data(), command_.size(), reply_.data(), reply_.size()));
    return *this;
}

Object Command::create(ibv_context* context) {
    Object object;
    object.handle.reset(
        mlx5dv_devx_obj_create(context, command_.data(), command_.size(), reply_.data(), reply_.size()));
    check(object.handle ? 0 : errno);
    object.number = get(header::object);
    return object;
}

void Command::modify(const Object& object) {
    set(header::object, object.number);
    check(mlx5dv_devx_obj_modify(object.handle.get(), command_.data(), command_.size(), reply_.data(), reply_.size()));
}

Command& Command::query(const Object& object) {
    set(header::object, object.number);
    check(mlx5dv_devx_obj_query(object.handle.get(), command_.data(), command_.size(), reply_.data(), reply_.size()));
    return *this;
}

void Command::check(int error) const {
    if (error == 0) {
        return;
    }
    const std::uint32_t status = get(header::status);
    if (status == 0) {
        throw common::explain_command(fmt::format("the kernel refused the firmware command {}", operation_.name),
                                      std::abs(error));
    }
    const auto* const known = std::ranges::find(refusals, status, &Refusal::status);
    const Refusal refusal = known != std::end(refusals) ? *known : Refusal{status, "unknown status"};
    throw Error(refusal.code,
                fmt::format("the firmware refused {} ({:#x}): {} (status {:#x}, syndrome {:#x})", operation_.name,
                            operation_.opcode, refusal.words, status, get(header::syndrome)),
                refusal.code == ErrorCode::limit_exceeded
                    ? "Ask for less, or free some of the device's queues and regions."
                    : "Open the device with route=verbs, and report this message with the firmware's version.");
}

} // namespace rdmadev::mlx5::devx
