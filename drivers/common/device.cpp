// SPDX-License-Identifier: BSD-3-Clause
#include "common/device.hpp"

#include "common/cm/connector.hpp"
#include "common/codes.hpp"
#include "common/quirks.hpp"
#include "rdmadev/base/memory.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cstring>

namespace rdmadev::common {
namespace {

std::uint32_t at_most(std::int64_t value, std::uint32_t most) noexcept {
    return static_cast<std::uint32_t>(std::clamp<std::int64_t>(value, 0, most));
}

} // namespace

Device::Device(KernelDevice kernel, driver::Arguments& arguments, driver::DeviceHost& host)
    : kernel_(std::move(kernel)), host_(host),
      port_(static_cast<std::uint8_t>(arguments.take_number("port", 1, std::min(kernel_.ports, 255U)).value_or(1))),
      gid_index_(arguments.take_number("gid_index", 0, 255)) {}

Device::~Device() = default;

void Device::start(const ibv_device_attr& attributes, int completion_vectors) {
    attributes_ = attributes;
    completion_vectors_ = completion_vectors;
    const ibv_port_attr port = query_port();
    gid_table_length_ = port.gid_tbl_len;
    if (kernel_.iwarp) {
        fabric_ = Fabric::iwarp;
    } else if (port.link_layer == IBV_LINK_LAYER_ETHERNET) {
        fabric_ = Fabric::roce;
    }
    if (gid_index_ && !find_gid({})) {
        throw Error(ErrorCode::invalid_argument,
                    fmt::format("port {} of {} has no address at gid_index {}", port_, kernel_.name, *gid_index_),
                    "Leave gid_index out, so that the address is chosen for each peer; 'ibv_devinfo -v' lists them.");
    }
    if (fabric_ != Fabric::infiniband || (port.port_cap_flags & IBV_PORT_CM_SUP) != 0) {
        connector_ = std::make_unique<Connector>(*this);
    }
    watch_for_removal();
}

// A kernel driver without `disassociate_ucontext` raises no event when its device is removed, and waits for us to close
// it (Linux drivers/infiniband/core/uverbs_main.c).
void Device::watch_for_removal() {
    removal_timer_ = host_.control().after(std::chrono::milliseconds(500), [this] {
        if (kernel_.removed()) {
            host_.report_removed();
        } else {
            watch_for_removal();
        }
    });
}

void Device::dispatch(ibv_event_type event, std::uint64_t subject) {
    switch (event) {
    case IBV_EVENT_DEVICE_FATAL:
        return host_.report_removed();
    case IBV_EVENT_PORT_ACTIVE:
    case IBV_EVENT_PORT_ERR:
        if (subject == port_) {
            host_.report_port(event == IBV_EVENT_PORT_ACTIVE);
        }
        return;
    case IBV_EVENT_SRQ_ERR:
        // From qedr it means only that the SRQ ran empty (qedr_affiliated_event in Linux's qedr/main.c).
        if (kernel_.driver_id != RDMA_DRIVER_QEDR) {
            events_.deliver(subject, event);
        }
        return;
    case IBV_EVENT_CQ_ERR:
    case IBV_EVENT_QP_FATAL:
    case IBV_EVENT_QP_REQ_ERR:
    case IBV_EVENT_QP_ACCESS_ERR:
    case IBV_EVENT_QP_LAST_WQE_REACHED:
    case IBV_EVENT_SRQ_LIMIT_REACHED:
        events_.deliver(subject, event);
        return;
    default:
        return;
    }
}

Capabilities Device::capabilities() {
    const bool infiniband_transport = fabric_ != Fabric::iwarp;
    const std::uint32_t message = query_port().max_msg_sz;
    const std::uint32_t buffers = at_most(attributes_.max_sge, 32);
    const bool has_srq = attributes_.max_srq > 0;
    Capabilities can{
        .immediate = infiniband_transport,
        .atomics = attributes_.atomic_cap != IBV_ATOMIC_NONE,
        .fenced_reads = !is_siw(),
        .solicited_wakeups = true,
        .srq_limit = has_srq,
        .connection_manager = connector_ != nullptr,
        .manual_connect = infiniband_transport,
        .waits_for_receiver = infiniband_transport,
        .acknowledged_sends = infiniband_transport,
        .max_send_depth = at_most(attributes_.max_qp_wr, driver::max_queue_depth),
        .max_receive_depth = at_most(attributes_.max_qp_wr, driver::max_queue_depth),
        .max_srq_depth = has_srq ? at_most(attributes_.max_srq_wr, driver::max_queue_depth) : 0,
        .max_cq_depth = at_most(attributes_.max_cqe, 1U << 22),
        .max_gather = buffers,
        .max_read_scatter = std::max(1U, at_most(attributes_.max_sge_rd, buffers)),
        .max_scatter = has_srq ? at_most(attributes_.max_srq_sge, buffers) : buffers,
        .max_message = message == 0 ? 1U << 31 : at_most(message, 1U << 31),
        .max_read_depth = max_read_depth(),
        .max_regions = at_most(attributes_.max_mr, INT32_MAX),
        .max_region_size = attributes_.max_mr_size,
        // An InfiniBand request has the least room, once rdma_cm has taken its header. On iWARP the length is a
        // byte, to which siw adds MPA's own 4 (siw_send_mpareqrep in Linux's siw_cm.c).
        .max_private_data = infiniband_transport ? 56U : 251U,
        .completion_vectors = std::max(1U, at_most(completion_vectors_, INT32_MAX)),
    };
    correct_limits(can, kernel_.driver_id, base::page_size());
    return can;
}

std::uint32_t Device::max_read_depth() const noexcept {
    return at_most(std::min(attributes_.max_qp_rd_atom, attributes_.max_qp_init_rd_atom), 128);
}

PortInfo Device::port() {
    const ibv_port_attr port = query_port();
    const GidEntry source = find_gid({}).value_or(GidEntry{});
    return {.fabric = fabric_,
            .number = port_,
            .up = port.state == IBV_PORT_ACTIVE,
            .mtu = mtu_bytes(port.active_mtu),
            .lid = port.lid,
            .gid = source.gid,
            .interface = source.interface.empty() ? kernel_.interface(port_) : source.interface};
}

driver::Connector* Device::connector() noexcept {
    return connector_.get();
}

ibv_port_attr Device::active_port() {
    const ibv_port_attr port = query_port();
    if (port.state != IBV_PORT_ACTIVE) {
        const std::string interface = kernel_.interface(port_);
        throw Error(ErrorCode::no_device, fmt::format("port {} of {} is down", port_, kernel_.name),
                    fabric_ == Fabric::infiniband
                        ? "Check the cable, and that a subnet manager is running."
                        : fmt::format("Check the cable, and run 'ip link set {} up'; 'rdma link' shows the state.",
                                      interface.empty() ? "INTERFACE" : interface));
    }
    return port;
}

std::optional<GidEntry> Device::find_gid(const std::optional<Gid>& near) {
    if (gid_index_ || fabric_ != Fabric::roce) {
        return read_gid(kernel_, port_, static_cast<std::uint8_t>(gid_index_.value_or(0)));
    }
    return choose_gid(read_gids(kernel_, port_, gid_table_length_), near);
}

GidEntry Device::source_gid(const std::optional<Gid>& near) {
    if (auto found = find_gid(near)) {
        return std::move(*found);
    }
    throw Error(ErrorCode::no_device,
                fmt::format("port {} of {} has no address{}", port_, kernel_.name,
                            near ? " that can reach " + to_string(*near) : ""),
                "Give its network interface one with 'ip address add', of the same IP version as the peer's.");
}

ibv_ah_attr Device::route_to(const Endpoint& peer, const PathOptions& path, const std::optional<Gid>& source) {
    const ibv_port_attr port = active_port();
    const GidEntry from = source_gid(source.value_or(peer.gid));
    if (from.routable && !choose_gid({&from, 1}, peer.gid)) {
        throw Error(ErrorCode::connection_failed,
                    fmt::format("{} cannot reach {} from {}: one is IPv4 and the other IPv6", kernel_.name,
                                to_string(peer.gid), to_string(from)),
                    "Open both ends with a gid_index of the same IP version; rdmadev-doctor lists them.");
    }
    ibv_ah_attr route{.dlid = peer.lid, .port_num = port_};

    // Within one InfiniBand subnet the LID is enough.
    const bool other_subnet = peer.gid != Gid{} && std::memcmp(peer.gid.data(), from.gid.data(), 8) != 0;
    if (fabric_ == Fabric::roce || other_subnet || (port.flags & IBV_QPF_GRH_REQUIRED) != 0) {
        route.is_global = 1;
        route.grh = {.sgid_index = from.index, .hop_limit = 64, .traffic_class = path.traffic_class};
        std::memcpy(route.grh.dgid.raw, peer.gid.data(), peer.gid.size());
    }
    return route;
}

std::string Device::describe_ends(const ibv_ah_attr& route) {
    const GidEntry from = read_gid(kernel_, port_, route.grh.sgid_index).value_or(GidEntry{});
    const std::string source = fabric_ == Fabric::roce ? to_string(from)
                               : route.is_global != 0  ? to_string(from.gid)
                                                       : fmt::format("LID {}", query_port().lid);
    return fmt::format("from {} to {}", source, to_string(route));
}

} // namespace rdmadev::common
