// SPDX-License-Identifier: BSD-3-Clause
#include "common/uverbs/device.hpp"

#include "common/codes.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include <cstring>

namespace rdmadev::common::uverbs {
namespace {

class Region final : public driver::Region {
public:
    Handle handle;
};

int to_int(std::uint32_t limit) noexcept {
    return static_cast<int>(std::min<std::uint32_t>(limit, INT32_MAX));
}

} // namespace

void Device::open(const PrivateParts& context) {
    file_ = std::make_shared<File>(kernel());
    const auto response = file_->run("cannot open " + kernel().name, ib_uverbs_get_context{}, context);
    event_file_ = base::Descriptor(static_cast<int>(response.async_fd));
    set_nonblocking(event_file_.get());
    start(query_device(), to_int(response.num_comp_vectors));
    event_watch_ = host().control().watch(event_file_.get(), [this] { read_event(); });
}

ibv_device_attr Device::query_device() {
    const auto device = file_->run("cannot query " + kernel().name, ib_uverbs_query_device{});
    ibv_device_attr attributes{.node_guid = device.node_guid,
                               .max_mr_size = device.max_mr_size,
                               .vendor_id = device.vendor_id,
                               .vendor_part_id = device.vendor_part_id,
                               .hw_ver = device.hw_ver,
                               .max_qp = to_int(device.max_qp),
                               .max_qp_wr = to_int(device.max_qp_wr),
                               .device_cap_flags = device.device_cap_flags,
                               .max_sge = to_int(device.max_sge),
                               .max_sge_rd = to_int(device.max_sge_rd),
                               .max_cq = to_int(device.max_cq),
                               .max_cqe = to_int(device.max_cqe),
                               .max_mr = to_int(device.max_mr),
                               .max_qp_rd_atom = to_int(device.max_qp_rd_atom),
                               .max_qp_init_rd_atom = to_int(device.max_qp_init_rd_atom),
                               .atomic_cap = device.atomic_cap == 0 ? IBV_ATOMIC_NONE : IBV_ATOMIC_HCA,
                               .max_mcast_grp = to_int(device.max_mcast_grp),
                               .max_srq = to_int(device.max_srq),
                               .max_srq_wr = to_int(device.max_srq_wr),
                               .max_srq_sge = to_int(device.max_srq_sge)};
    firmware_ = device.fw_ver;
    fmt::format_to_n(&attributes.fw_ver[0], sizeof attributes.fw_ver - 1, "{}.{}.{}", firmware_ >> 32 & 0xffff,
                     firmware_ >> 16 & 0xffff, firmware_ & 0xffff);
    return attributes;
}

ibv_port_attr Device::query_port() {
    const auto port = file_->run("cannot query the port", ib_uverbs_query_port{.port_num = port_number()});
    return {.state = port.state == IBV_PORT_ACTIVE ? IBV_PORT_ACTIVE : IBV_PORT_DOWN,
            .active_mtu = static_cast<ibv_mtu>(port.active_mtu & 7),
            .gid_tbl_len = to_int(port.gid_tbl_len),
            .port_cap_flags = port.port_cap_flags,
            .max_msg_sz = port.max_msg_sz,
            .lid = port.lid,
            .link_layer = port.link_layer,
            .flags = port.flags};
}

void Device::read_event() {
    ib_uverbs_async_event_desc event{};
    const ssize_t length = read(event_file_.get(), &event, sizeof event);
    if (length == sizeof event) {
        if (event.event_type <= IBV_EVENT_WQ_FATAL) {
            dispatch(static_cast<ibv_event_type>(event.event_type), event.element);
        }
    } else if (length >= 0 || (errno != EAGAIN && errno != EINTR)) {
        event_watch_.cancel();
        host().report_removed();
    }
}

std::unique_ptr<driver::Domain> Device::create_domain() {
    return std::make_unique<Domain>(*this);
}

Domain::Domain(Device& device, const PrivateParts& parts) : device_(device) {
    const std::uint32_t pd = device.file().run("cannot create a domain", ib_uverbs_alloc_pd{}, parts).pd_handle;
    handle_ = device.file().own(pd, ib_uverbs_dealloc_pd{pd});
}

std::unique_ptr<driver::Region> Domain::create_region(const driver::RegionSetup& setup, PrivateParts parts) {
    const auto address = reinterpret_cast<std::uint64_t>(setup.memory.data());
    parts.pinned = pinned_size(setup.memory);
    auto region = std::make_unique<Region>();
    const auto response = device_.file().run(fmt::format("cannot register {} bytes", setup.memory.size()),
                                             ib_uverbs_reg_mr{.start = address,
                                                              .length = setup.memory.size(),
                                                              .hca_va = address + setup.remote_shift,
                                                              .pd_handle = *handle_,
                                                              .access_flags = to_access_flags(setup.access)},
                                             parts);
    region->handle = device_.file().own(response.mr_handle, ib_uverbs_dereg_mr{response.mr_handle}, {handle_});
    region->local_key = response.lkey;
    region->remote_key = response.rkey;
    return region;
}

std::unique_ptr<driver::Address> Domain::create_address(const Endpoint& peer, const PathOptions& path) {
    const ibv_ah_attr route = device_.route_to(peer, path);
    ib_uverbs_create_ah request{.pd_handle = *handle_,
                                .attr = {.grh = {.sgid_index = route.grh.sgid_index,
                                                 .hop_limit = route.grh.hop_limit,
                                                 .traffic_class = route.grh.traffic_class},
                                         .dlid = route.dlid,
                                         .is_global = route.is_global,
                                         .port_num = route.port_num}};
    std::memcpy(request.attr.grh.dgid, route.grh.dgid.raw, sizeof route.grh.dgid.raw);
    const std::uint32_t ah = device_.file().run("cannot find a route to " + to_string(route), request).ah_handle;
    return std::make_unique<Address>(device_.file().own(ah, ib_uverbs_destroy_ah{ah}, {handle_}));
}

} // namespace rdmadev::common::uverbs
