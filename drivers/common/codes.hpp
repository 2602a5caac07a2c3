// SPDX-License-Identifier: BSD-3-Clause
#pragma once

// The numbers of verbs and of the wire, to and from the library's terms.

#include <rdmadev/completion.hpp>
#include <rdmadev/domain.hpp>
#include <rdmadev/requests.hpp>

#include <infiniband/verbs.h>

#include <array>
#include <chrono>
#include <cstdint>

namespace rdmadev::common {

/// By `Opcode`. The kernel's POST_SEND command takes the same numbers as libibverbs.
inline constexpr std::array wr_opcodes{IBV_WR_SEND,
                                       IBV_WR_SEND_WITH_IMM,
                                       IBV_WR_SEND_WITH_INV,
                                       IBV_WR_RDMA_WRITE,
                                       IBV_WR_RDMA_WRITE_WITH_IMM,
                                       IBV_WR_RDMA_READ,
                                       IBV_WR_ATOMIC_CMP_AND_SWP,
                                       IBV_WR_ATOMIC_FETCH_AND_ADD};
static_assert(wr_opcodes.size() == static_cast<std::size_t>(Opcode::fetch_add) + 1);

/// For an `ibv_wc_status`, which rdmavt and vmw_pvrdma put in their rings too. Any number is safe.
[[nodiscard]] Status from_wc_status(std::uint32_t status) noexcept;

/// `ibv_access_flags` for a region.
[[nodiscard]] unsigned to_access_flags(Access access) noexcept;

// The wire's codes (InfiniBand Architecture Specification, volume 1, sections 9.7.5.2.8 and 12.7.34).

[[nodiscard]] constexpr std::uint32_t mtu_bytes(ibv_mtu mtu) noexcept {
    return 128U << (mtu & 7);
}

/// Code 0 is the longest delay, not the shortest.
[[nodiscard]] constexpr std::chrono::microseconds rnr_delay_of(std::uint8_t code) noexcept {
    const int step = code % 32 == 0 ? 32 : code % 32;
    return std::chrono::microseconds(step == 1 ? 10 : (step % 2 == 0 ? 10 : 15) << (step / 2));
}

[[nodiscard]] constexpr std::uint8_t rnr_code_of(std::chrono::microseconds delay) noexcept {
    std::uint8_t code = 1;
    while (code < 32 && rnr_delay_of(code) < delay) {
        ++code;
    }
    return code % 32;
}

/// 4.096 us times two to the code. Never 0, which waits for ever.
[[nodiscard]] constexpr std::uint8_t ack_timeout_code_of(std::chrono::microseconds timeout) noexcept {
    std::uint8_t code = 1;
    while (code < 31 && (std::int64_t{4096} << code) / 1000 < timeout.count()) {
        ++code;
    }
    return code;
}

} // namespace rdmadev::common
