// SPDX-License-Identifier: BSD-3-Clause
#pragma once

// The kernel's refusals, with their causes and remedies.

#include <rdmadev/error.hpp>

#include <cstddef>
#include <span>
#include <string_view>

namespace rdmadev::common {

/// Why a verbs command failed. `action` reads like "cannot create a CQ". If it pins `bytes` of memory and the memlock
/// limit is the cause, the error has the limit and the bytes needed.
[[nodiscard]] Error explain_command(std::string_view action, int number, std::size_t bytes = 0);

/// The bytes that pinning `memory` is charged: whole pages.
[[nodiscard]] std::size_t pinned_size(std::span<const std::byte> memory) noexcept;

} // namespace rdmadev::common
