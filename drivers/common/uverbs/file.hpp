// SPDX-License-Identifier: BSD-3-Clause
#pragma once

// Commands on /dev/infiniband/uverbsN. Each is one write(2): a header, the core request, and the kernel driver's
// private request right behind it, aligned or not. Responses are laid out alike (Linux
// drivers/infiniband/core/uverbs_main.c).

#include "common/discovery.hpp"
#include "common/errors.hpp"
#include "common/ownership.hpp"
#include "common/private_file.hpp"
#include "rdmadev/base/memory.hpp"

#include <rdma/ib_user_verbs.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <type_traits>
#include <vector>

namespace rdmadev::common::uverbs {

/// The kernel driver's share of a command. Always leave room for the whole response: some drivers write it unchecked,
/// and rdmavt takes its absence for a request.
struct PrivateParts {
    std::span<const std::byte> request;
    std::span<std::byte> response;
    std::size_t pinned = 0;            ///< bytes of our memory that the command pins, for the error if it cannot
    std::shared_ptr<const void> rings; ///< that memory, for a queue: it is kept until the kernel's queue is destroyed
};

template <class Part>
[[nodiscard]] std::span<const std::byte> request_part(const Part& part) noexcept {
    return std::as_bytes(std::span(&part, 1));
}
template <class Part>
[[nodiscard]] std::span<std::byte> response_part(Part& part) noexcept {
    return std::as_writable_bytes(std::span(&part, 1));
}

struct NoResponse {};

/// The number and the response that go with a request.
template <class Request>
struct Command;

#define RDMADEV_COMMAND(name, NAME, Result)                                                                            \
    template <>                                                                                                        \
    struct Command<ib_uverbs_##name> {                                                                                 \
        static constexpr std::uint32_t number = IB_USER_VERBS_CMD_##NAME;                                              \
        using Response = Result;                                                                                       \
    }
RDMADEV_COMMAND(get_context, GET_CONTEXT, ib_uverbs_get_context_resp);
RDMADEV_COMMAND(query_device, QUERY_DEVICE, ib_uverbs_query_device_resp);
RDMADEV_COMMAND(query_port, QUERY_PORT, ib_uverbs_query_port_resp);
RDMADEV_COMMAND(alloc_pd, ALLOC_PD, ib_uverbs_alloc_pd_resp);
RDMADEV_COMMAND(dealloc_pd, DEALLOC_PD, NoResponse);
RDMADEV_COMMAND(reg_mr, REG_MR, ib_uverbs_reg_mr_resp);
RDMADEV_COMMAND(dereg_mr, DEREG_MR, NoResponse);
RDMADEV_COMMAND(create_ah, CREATE_AH, ib_uverbs_create_ah_resp);
RDMADEV_COMMAND(destroy_ah, DESTROY_AH, NoResponse);
RDMADEV_COMMAND(create_comp_channel, CREATE_COMP_CHANNEL, ib_uverbs_create_comp_channel_resp);
RDMADEV_COMMAND(create_cq, CREATE_CQ, ib_uverbs_create_cq_resp);
RDMADEV_COMMAND(resize_cq, RESIZE_CQ, ib_uverbs_resize_cq_resp);
RDMADEV_COMMAND(req_notify_cq, REQ_NOTIFY_CQ, NoResponse);
RDMADEV_COMMAND(destroy_cq, DESTROY_CQ, ib_uverbs_destroy_cq_resp);
RDMADEV_COMMAND(create_qp, CREATE_QP, ib_uverbs_create_qp_resp);
RDMADEV_COMMAND(query_qp, QUERY_QP, ib_uverbs_query_qp_resp);
RDMADEV_COMMAND(modify_qp, MODIFY_QP, NoResponse);
RDMADEV_COMMAND(destroy_qp, DESTROY_QP, ib_uverbs_destroy_qp_resp);
RDMADEV_COMMAND(attach_mcast, ATTACH_MCAST, NoResponse);
RDMADEV_COMMAND(detach_mcast, DETACH_MCAST, NoResponse);
RDMADEV_COMMAND(create_srq, CREATE_SRQ, ib_uverbs_create_srq_resp);
RDMADEV_COMMAND(modify_srq, MODIFY_SRQ, NoResponse);
RDMADEV_COMMAND(query_srq, QUERY_SRQ, ib_uverbs_query_srq_resp);
RDMADEV_COMMAND(destroy_srq, DESTROY_SRQ, ib_uverbs_destroy_srq_resp);
#undef RDMADEV_COMMAND

template <class Request>
using ResponseTo = typename Command<Request>::Response;

/// One of the kernel's objects, by its number in the open file. The last copy destroys it, and then its parents.
using Handle = std::shared_ptr<const std::uint32_t>;

/// Any thread may use it.
class File : public std::enable_shared_from_this<File> {
public:
    explicit File(const KernelDevice& device) : file_(device.node, 0, "ib_uverbs"), driver_id_(device.driver_id) {}

    [[nodiscard]] int descriptor() const noexcept { return file_.get(); }

    /// Returns 0 or an errno, and allocates nothing. It fills in the request's `response`.
    template <class Request>
    [[nodiscard]] int attempt(const Request& request, ResponseTo<Request>& response,
                              const PrivateParts& parts = {}) const noexcept {
        constexpr bool responds = !std::is_same_v<ResponseTo<Request>, NoResponse>;
        return exchange(Command<Request>::number, request_part(request),
                        responds ? response_part(response) : std::span<std::byte>(), parts);
    }

    /// `action` starts the error, and reads like "cannot create a CQ".
    template <class Request>
    ResponseTo<Request> run(std::string_view action, const Request& request, const PrivateParts& parts = {}) const {
        ResponseTo<Request> response{};
        if (const int error = attempt(request, response, parts); error != 0) {
            throw explain_command(action, error, parts.pinned);
        }
        return response;
    }

    /// Owns the object `handle`, which the request `destroy` destroys. If a removed device refuses, closing frees it.
    template <class Request>
    [[nodiscard]] Handle own(std::uint32_t handle, const Request& destroy, Parents parents = {}) const {
        const auto run_destroy = [file = shared_from_this(), destroy](std::uint32_t) {
            ResponseTo<Request> response{};
            static_cast<void>(file->attempt(destroy, response));
        };
        return take_over(handle, run_destroy, parents);
    }

    /// Maps a ring or a doorbell page at an offset that a response gave; `size` is rounded up to whole pages.
    [[nodiscard]] base::Memory map(std::uint64_t offset, std::size_t size, int protection) const;

private:
    [[nodiscard]] int exchange(std::uint32_t command, std::span<const std::byte> request, std::span<std::byte> response,
                               const PrivateParts& parts) const noexcept;
    [[nodiscard]] int invoke(std::uint64_t command, std::span<const std::byte> request, std::span<std::byte> response,
                             const PrivateParts& parts) const noexcept;

    PrivateFile file_;
    std::uint32_t driver_id_;
};

} // namespace rdmadev::common::uverbs
