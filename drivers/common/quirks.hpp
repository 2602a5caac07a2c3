// SPDX-License-Identifier: BSD-3-Clause
#pragma once

// Where a kernel driver does other than it reports. These hold for its PMD and for its libibverbs provider alike.

#include <rdmadev/capabilities.hpp>
#include <rdmadev/completion.hpp>

#include <rdma/ib_user_ioctl_verbs.h>

#include <cstddef>
#include <cstdint>

namespace rdmadev::common {

/// Lowers what the kernel has reported to what it will do.
void correct_limits(Capabilities& can, rdma_driver_id driver, std::size_t page_size) noexcept;

/// The `max_wr` of an SRQ that takes `depth` receives, and any limit up to that.
[[nodiscard]] std::uint32_t srq_size_for(std::uint32_t depth, rdma_driver_id driver) noexcept;

/// Whether a QP on an SRQ, however it came to stop, is sure to raise the last-WQE event.
[[nodiscard]] bool raises_last_wqe(rdma_driver_id driver) noexcept;

struct Failure {
    Status status;
    const char* detail = nullptr;
};

/// Why a receive has ended with this `ibv_wc_status`.
[[nodiscard]] Failure receive_failure(std::uint32_t wc_status, rdma_driver_id driver) noexcept;

/// The two depths in an event of the connection manager.
struct EventDepths {
    std::uint8_t initiator_depth;
    std::uint8_t responder_resources;
};

/// How many READs an accepter on iWARP is to serve, if it would serve `most` and was told `request`.
[[nodiscard]] std::uint8_t served_reads(std::uint8_t most, EventDepths request, rdma_driver_id driver) noexcept;

/// How many READs a connector on iWARP may have in flight, if it asked for `wanted` and was told `reply`.
[[nodiscard]] std::uint8_t granted_reads(std::uint8_t wanted, EventDepths reply, rdma_driver_id driver) noexcept;

} // namespace rdmadev::common
