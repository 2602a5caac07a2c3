// SPDX-License-Identifier: BSD-3-Clause
// Paths are under Linux's drivers/infiniband.
#include "common/quirks.hpp"

#include "common/codes.hpp"

#include <infiniband/verbs.h>

#include <algorithm>
#include <bit>

namespace rdmadev::common {
namespace {

bool is_rdmavt(rdma_driver_id driver) noexcept {
    return driver == RDMA_DRIVER_QIB || driver == RDMA_DRIVER_HFI1;
}

void correct_pvrdma(Capabilities& can, std::size_t page_size) noexcept {
    // A ring is a power of two, and the device's limit need not be.
    for (std::uint32_t* depth : {&can.max_send_depth, &can.max_receive_depth, &can.max_srq_depth, &can.max_cq_depth}) {
        *depth = std::bit_floor(*depth);
    }
    // A region has one page directory, and may start anywhere in its first page (hw/vmw_pvrdma/pvrdma_mr.c).
    constexpr std::uint64_t directory_pages = std::uint64_t{512} * 512;
    can.max_region_size = std::min(can.max_region_size, (directory_pages - 1) * page_size);
}

void correct_qedr(Capabilities& can, std::size_t page_size) noexcept {
    // It lists an SRQ's ring in pages of 4 KiB, and tells the firmware that they have the system's size
    // (qedr_create_srq in hw/qedr/verbs.c).
    constexpr std::size_t firmware_page_size = 4096;
    const bool has_srq = can.max_srq_depth > 1 && page_size == firmware_page_size;
    can.max_srq_depth = has_srq ? can.max_srq_depth - 1 : 0; // see `srq_size_for`
    can.srq_limit = has_srq;
}

} // namespace

void correct_limits(Capabilities& can, rdma_driver_id driver, std::size_t page_size) noexcept {
    if (driver == RDMA_DRIVER_VMW_PVRDMA) {
        correct_pvrdma(can, page_size);
    } else if (driver == RDMA_DRIVER_QEDR) {
        correct_qedr(can, page_size);
    } else if (driver == RDMA_DRIVER_SIW) {
        // It adds a request's lengths up in an int, and takes 2 GiB for an error (siw_check_sgl_tx).
        can.max_message = std::min<std::uint32_t>(can.max_message, INT32_MAX);
    }
}

// qedr wants the limit below the size (qedr_modify_srq in hw/qedr/verbs.c).
std::uint32_t srq_size_for(std::uint32_t depth, rdma_driver_id driver) noexcept {
    return driver == RDMA_DRIVER_QEDR ? depth + 1 : depth;
}

// qedr never does. rdmavt's drivers drop it when a request fails (qib_restart_rc in hw/qib/qib_rc.c), but there a
// stopped QP has already let go of the SRQ (rvt_error_qp).
bool raises_last_wqe(rdma_driver_id driver) noexcept {
    return driver != RDMA_DRIVER_QEDR && !is_rdmavt(driver);
}

Failure receive_failure(std::uint32_t wc_status, rdma_driver_id driver) noexcept {
    if (is_rdmavt(driver) && wc_status == IBV_WC_LOC_QP_OP_ERR) { // inv_err in rvt_ruc_loopback, nack_inv in qib_rc.c
        return {Status::local_length, "or else the peer's request was malformed"};
    }
    if (driver == RDMA_DRIVER_SIW && wc_status == IBV_WC_GENERAL_ERR) { // siw_proc_send and siw_rdmap_complete
        return {Status::local_protection, "or else the peer's message was damaged"};
    }
    return {from_wc_status(wc_status)};
}

// irdma leaves that depth at 0, whatever the peer has asked for (irdma_send_cm_event in hw/irdma/cm.c).
std::uint8_t served_reads(std::uint8_t most, EventDepths request, rdma_driver_id driver) noexcept {
    return driver == RDMA_DRIVER_IRDMA ? most : std::min(most, request.responder_resources);
}

// The core turns the depths round, taking them for the peer's (cma_iw_handler in core/cma.c). Most drivers give it
// ours.
std::uint8_t granted_reads(std::uint8_t wanted, EventDepths reply, rdma_driver_id driver) noexcept {
    switch (driver) {
    case RDMA_DRIVER_SIW:   // siw_cm_upcall
    case RDMA_DRIVER_QEDR:  // qed_iwarp_parse_private_data, in the Ethernet driver
    case RDMA_DRIVER_IRDMA: // irdma_get_cmevent_info
        return std::min(wanted, reply.responder_resources);
    case RDMA_DRIVER_ERDMA: // erdma_cm_upcall gives none
        return wanted;
    default:
        return std::min(wanted, reply.initiator_depth);
    }
}

} // namespace rdmadev::common
