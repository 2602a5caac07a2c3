// SPDX-License-Identifier: BSD-3-Clause
#include "common/cm/channel.hpp"

#include "common/errors.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstring>

namespace rdmadev::common {
namespace {

template <class Response>
std::uint64_t address_of(Response& response) noexcept {
    return reinterpret_cast<std::uint64_t>(&response);
}

std::uint32_t to_milliseconds(std::chrono::milliseconds timeout) noexcept {
    return static_cast<std::uint32_t>(std::clamp<std::int64_t>(timeout.count(), 1, INT32_MAX));
}

} // namespace

CmChannel::CmChannel() : file_("/dev/infiniband/rdma_cm", O_NONBLOCK, "rdma_ucm") {}

template <class Request>
int CmChannel::run(std::uint32_t command, const Request& request, std::uint16_t response_size) const noexcept {
    const rdma_ucm_cmd_hdr header{command, sizeof request, response_size};
    alignas(8) std::array<std::byte, sizeof header + sizeof request> message{};
    std::memcpy(message.data(), &header, sizeof header);
    std::memcpy(message.data() + sizeof header, &request, sizeof request);
    return write(file_.get(), message.data(), message.size()) < 0 ? errno : 0;
}

bool CmChannel::next_event(CmEvent& event) const noexcept {
    return run(RDMA_USER_CM_CMD_GET_EVENT, rdma_ucm_get_event{address_of(event)}, sizeof event) == 0;
}

std::shared_ptr<CmId> CmId::create(const std::shared_ptr<const CmChannel>& channel, std::uint64_t event_number) {
    rdma_ucm_create_id_resp response{};
    const rdma_ucm_create_id request{event_number, address_of(response), RDMA_PS_TCP, IBV_QPT_RC};
    if (const int error = channel->run(RDMA_USER_CM_CMD_CREATE_ID, request, sizeof response); error != 0) {
        throw explain_command("cannot use the connection manager", error);
    }
    return adopt(channel, response.id);
}

std::shared_ptr<CmId> CmId::adopt(const std::shared_ptr<const CmChannel>& channel, std::uint32_t id) {
    try {
        return std::make_shared<CmId>(channel, id);
    } catch (...) {
        const CmId destroyed(channel, id);
        throw;
    }
}

CmId::~CmId() {
    rdma_ucm_destroy_id_resp response{};
    static_cast<void>(
        channel_->run(RDMA_USER_CM_CMD_DESTROY_ID, rdma_ucm_destroy_id{address_of(response), id_}, sizeof response));
}

int CmId::bind(const SocketAddress& address) const noexcept {
    return channel_->run(RDMA_USER_CM_CMD_BIND_IP, rdma_ucm_bind_ip{.addr = address, .id = id_});
}

int CmId::listen() const noexcept {
    // The most that the kernel allows by default. It covers only the time until the control thread reads a request.
    return channel_->run(RDMA_USER_CM_CMD_LISTEN, rdma_ucm_listen{id_, 1024});
}

int CmId::set_traffic_class(std::uint8_t traffic_class) const noexcept {
    return channel_->run(
        RDMA_USER_CM_CMD_SET_OPTION,
        rdma_ucm_set_option{address_of(traffic_class), id_, RDMA_OPTION_ID, RDMA_OPTION_ID_TOS, sizeof traffic_class});
}

int CmId::resolve_address(const SocketAddress& peer, std::chrono::milliseconds timeout) const noexcept {
    return channel_->run(RDMA_USER_CM_CMD_RESOLVE_IP,
                         rdma_ucm_resolve_ip{.dst_addr = peer, .id = id_, .timeout_ms = to_milliseconds(timeout)});
}

int CmId::resolve_route(std::chrono::milliseconds timeout) const noexcept {
    return channel_->run(RDMA_USER_CM_CMD_RESOLVE_ROUTE, rdma_ucm_resolve_route{id_, to_milliseconds(timeout)});
}

int CmId::connect(const rdma_ucm_conn_param& terms) const noexcept {
    return channel_->run(RDMA_USER_CM_CMD_CONNECT, rdma_ucm_connect{terms, id_});
}

int CmId::accept(const rdma_ucm_conn_param& terms, std::uint64_t event_number) const noexcept {
    return channel_->run(RDMA_USER_CM_CMD_ACCEPT, rdma_ucm_accept{event_number, terms, id_});
}

void CmId::reject(std::span<const std::byte> private_data) const noexcept {
    rdma_ucm_reject request{id_, static_cast<std::uint8_t>(private_data.size())};
    std::copy_n(private_data.data(), request.private_data_len, reinterpret_cast<std::byte*>(request.private_data));
    static_cast<void>(channel_->run(RDMA_USER_CM_CMD_REJECT, request));
}

void CmId::disconnect() const noexcept {
    static_cast<void>(channel_->run(RDMA_USER_CM_CMD_DISCONNECT, rdma_ucm_disconnect{id_}));
}

rdma_ucm_query_route_resp CmId::route() const {
    rdma_ucm_query_route_resp response{};
    const rdma_ucm_query request{address_of(response), id_};
    if (const int error = channel_->run(RDMA_USER_CM_CMD_QUERY_ROUTE, request, sizeof response); error != 0) {
        throw explain_command("cannot query a connection's route", error);
    }
    return response;
}

int CmId::attributes_for(ibv_qp_state state, ib_uverbs_qp_attr& attributes) const noexcept {
    return channel_->run(RDMA_USER_CM_CMD_INIT_QP_ATTR, rdma_ucm_init_qp_attr{address_of(attributes), id_, state},
                         sizeof attributes);
}

} // namespace rdmadev::common
