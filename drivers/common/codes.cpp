// SPDX-License-Identifier: BSD-3-Clause
#include "common/codes.hpp"

namespace rdmadev::common {

Status from_wc_status(std::uint32_t status) noexcept {
    switch (status) {
    case IBV_WC_SUCCESS:
        return Status::success;
    case IBV_WC_WR_FLUSH_ERR:
        return Status::flushed;
    case IBV_WC_LOC_LEN_ERR:
        return Status::local_length;
    case IBV_WC_LOC_PROT_ERR:
    case IBV_WC_LOC_ACCESS_ERR:
        return Status::local_protection;
    case IBV_WC_LOC_QP_OP_ERR:
    case IBV_WC_MW_BIND_ERR:
        return Status::local_operation;
    case IBV_WC_BAD_RESP_ERR:
        return Status::bad_response;
    case IBV_WC_REM_INV_REQ_ERR:
        return Status::remote_invalid_request;
    case IBV_WC_REM_ACCESS_ERR:
        return Status::remote_access;
    case IBV_WC_REM_OP_ERR:
    case IBV_WC_REM_ABORT_ERR:
        return Status::remote_operation;
    case IBV_WC_RETRY_EXC_ERR:
    case IBV_WC_RESP_TIMEOUT_ERR:
        return Status::retry_exceeded;
    case IBV_WC_RNR_RETRY_EXC_ERR:
        return Status::receiver_not_ready;
    default:
        return Status::device_fault;
    }
}

unsigned to_access_flags(Access access) noexcept {
    return (has(access, Access::read_only) ? 0 : IBV_ACCESS_LOCAL_WRITE) |
           (has(access, Access::remote_read) ? IBV_ACCESS_REMOTE_READ : 0) |
           (has(access, Access::remote_write) ? IBV_ACCESS_REMOTE_WRITE : 0) |
           (has(access, Access::remote_atomic) ? IBV_ACCESS_REMOTE_ATOMIC : 0);
}

} // namespace rdmadev::common
