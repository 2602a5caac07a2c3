// SPDX-License-Identifier: BSD-3-Clause
#include "engine/device.hpp"

#include "engine/run.hpp"

namespace sim {
namespace {

ib_uverbs_query_device_resp default_limits() {
    ib_uverbs_query_device_resp limits{};
    limits.fw_ver = uint64_t{1} << 32;
    limits.node_guid = limits.sys_image_guid = htobe64(node_guid);
    limits.max_mr_size = UINT64_MAX;
    limits.page_size_cap = ~uint64_t{page_size - 1};
    limits.device_cap_flags = IBV_DEVICE_SYS_IMAGE_GUID | IBV_DEVICE_RC_RNR_NAK_GEN;
    limits.max_qp = limits.max_cq = limits.max_pd = limits.max_srq = limits.max_ah = 1 << 15;
    limits.max_mr = 1 << 17;
    limits.max_qp_wr = 1 << 15;
    limits.max_srq_wr = (1 << 15) - 1;
    limits.max_cqe = (1 << 22) - 1;
    limits.max_sge = limits.max_sge_rd = limits.max_srq_sge = 16;
    limits.max_qp_rd_atom = limits.max_qp_init_rd_atom = 16;
    limits.max_res_rd_atom = limits.max_qp * limits.max_qp_rd_atom;
    limits.atomic_cap = IBV_ATOMIC_HCA;
    limits.max_mcast_grp = limits.max_mcast_qp_attach = 256;
    limits.max_total_mcast_qp_attach = 256 * 256;
    limits.max_pkeys = 1;
    limits.local_ca_ack_delay = 16;
    limits.phys_port_cnt = 1;
    return limits;
}

} // namespace

Device::Device(Link link_type, rdma_driver_id driver, uint32_t abi)
    : link(link_type), driver_id(driver), abi_version(abi), limits(default_limits()) {
    constexpr uint8_t four_lanes = 2, edr = 32, link_up = 5;
    port.port_cap_flags = IBV_PORT_CM_SUP;
    port.max_msg_sz = 1 << 30;
    port.pkey_tbl_len = 1;
    port.state = IBV_PORT_ACTIVE;
    port.max_mtu = port.active_mtu = IBV_MTU_4096;
    port.max_vl_num = 1;
    port.active_width = four_lanes;
    port.active_speed = edr;
    port.phys_state = link_up;
    port.link_layer = link == Link::infiniband ? IBV_LINK_LAYER_INFINIBAND : IBV_LINK_LAYER_ETHERNET;

    switch (link) {
    case Link::infiniband:
        port.lid = port_lid;
        port.sm_lid = 1;
        gids = {{link_local_gid, false}};
        break;
    case Link::roce:
        port.port_cap_flags |= IBV_PORT_IP_BASED_GIDS;
        port.flags = IBV_QPF_GRH_REQUIRED;
        gids = {{link_local_gid, false}, {link_local_gid, true}, {loopback_gid, false}, {loopback_gid, true}};
        break;
    case Link::iwarp:
        gids = {{load<Gid>(port_mac), false}};
        has_uc = has_ud = checks_qp_access = reports_first_packet = false;
        break;
    }
}

void Device::keep_roce_version(int version) {
    std::erase_if(gids, [&](const GidEntry& entry) { return entry.roce_v2 != (version == 2); });
}

bool Device::reaches(const Path& path) const {
    if (link == Link::iwarp)
        return true;
    const bool ours = std::any_of(gids.begin(), gids.end(), [&](const GidEntry& own) { return own.gid == path.gid; });
    const bool routed =
        ours && path.source_gid_index < gids.size() && is_ipv4(gids[path.source_gid_index].gid) == is_ipv4(path.gid);
    if (link == Link::infiniband)
        return path.lid == port_lid && (!path.global || routed);
    return routed && path.mac.value_or(port_mac) == port_mac;
}

std::string device_name() {
    return fmt::format("{}_0", run().family);
}

} // namespace sim
