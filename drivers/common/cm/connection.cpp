// SPDX-License-Identifier: BSD-3-Clause
#include "common/cm/connection.hpp"

#include "common/codes.hpp"
#include "common/errors.hpp"
#include "common/quirks.hpp"
#include "rdmadev/base/errors.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cstring>
#include <system_error>

namespace rdmadev::common {
namespace {

// Reasons in a REJ message (InfiniBand Architecture Specification, volume 1, section 12.6.7.2).
constexpr int reason_timeout = 4;
constexpr int reason_no_listener = 8;
constexpr int reason_consumer = 28;

struct Reason {
    int code;
    const char* words;
    const char* remedy;
};
constexpr std::array reasons{
    Reason{1, "it has no QP to spare", "Try again when the peer has fewer connections."},
    Reason{3, "it is out of resources", "Try again when the peer has fewer connections."},
    Reason{reason_timeout, "it gave up waiting for our answer", "Answer sooner, or raise the peer's timeout."},
    Reason{9, "it does not offer RC on that port", "Check what listens there."},
    Reason{10, "it still holds an old connection to our QP's number", "Connect again: the peer drops it now."},
    Reason{12, "it does not know the GID that we sent to", "Check the peer's address and RoCE version."},
    Reason{26, "it cannot take our MTU", "Give both interfaces the same MTU."},
    Reason{27, "it cannot serve that many READs at once", "Lower PathOptions::read_depth."},
    Reason{reason_consumer, "its program refused, or its backlog is full", "See the peer's log, and the private data."},
};

/// For a command whose usual reason to fail is that the peer has gone.
bool succeeded(int error) {
    if (error == ENOMEM) {
        throw explain_command("cannot make the connection", error);
    }
    return error == 0;
}

ibv_ah_attr route_of(const ib_uverbs_ah_attr& given) noexcept {
    ibv_ah_attr route{.grh = {.flow_label = given.grh.flow_label,
                              .sgid_index = given.grh.sgid_index,
                              .hop_limit = given.grh.hop_limit,
                              .traffic_class = given.grh.traffic_class},
                      .dlid = given.dlid,
                      .sl = given.sl,
                      .src_path_bits = given.src_path_bits,
                      .static_rate = given.static_rate,
                      .is_global = given.is_global,
                      .port_num = given.port_num};
    std::memcpy(route.grh.dgid.raw, given.grh.dgid, sizeof given.grh.dgid);
    return route;
}

} // namespace

std::vector<std::byte> private_data_of(const CmEvent& event) {
    const auto* first = reinterpret_cast<const std::byte*>(event.param.conn.private_data);
    return {first, first + event.param.conn.private_data_len};
}

Error explain_rejection(const std::string& peer, int code) {
    const auto* known = std::find_if(reasons.begin(), reasons.end(), [&](const Reason& r) { return r.code == code; });
    if (known == reasons.end()) {
        return {ErrorCode::connection_failed, fmt::format("{} rejected the connection, with reason {}", peer, code),
                "Look the reason up in section 12.6.7.2 of the InfiniBand specification."};
    }
    return {ErrorCode::connection_failed, fmt::format("{} rejected the connection: {}", peer, known->words),
            known->remedy};
}

Connection& Connection::attach(Connector& connector, driver::QueuePair& qp, const std::string& peer,
                               const driver::ConnectSetup& setup) {
    qp.connection = std::make_unique<Connection>(connector, static_cast<QueuePair&>(qp), peer, setup);
    return static_cast<Connection&>(*qp.connection);
}

Connection::Connection(Connector& connector, QueuePair& qp, std::string peer, driver::ConnectSetup setup)
    : connector_(connector), device_(connector.device()), qp_(qp), peer_(std::move(peer)), setup_(std::move(setup)),
      route_(connector.events(), [this](const CmEvent& event) { guarded([&] { handle(event); }); }) {}

Connection::~Connection() {
    if (stage_ == Stage::established) {
        id_->disconnect();
    } else if (stage_ == Stage::answering) {
        id_->reject({});
    } else if (stage_ == Stage::requested && device_.fabric() == Fabric::iwarp) {
        // iWARP cannot withdraw a request: destroying the id or the QP waits for the peer or the kernel's own timeout
        // (destroy_cm_id in Linux's iwcm.c). The stopped QP will never touch a buffer, so let another thread wait.
        id_->retained = qp_.retain();
        try {
            std::thread([id = std::move(id_)] {}).detach();
        } catch (const std::exception&) { // with no thread to spare, we have waited here
        }
    }
}

template <class Step>
void Connection::guarded(Step&& step) {
    try {
        step();
    } catch (const std::exception&) {
        qp_.host().report_failure(Status::setup_failed, base::current_error());
    }
}

void Connection::connect() {
    id_ = CmId::create(connector_.channel(), route_.number());
    const HostAndPort name(peer_);
    if (name.numeric()) {
        return resolve(name.look_up());
    }
    const auto found = std::make_shared<SocketAddress>();
    errand_.start(
        device_.host().control(), [name, found] { *found = name.look_up(); },
        [this, found](const std::exception_ptr& error) {
            try {
                error ? std::rethrow_exception(error) : resolve(*found);
            } catch (const std::exception&) {
                qp_.host().report_failure(Status::unreachable, base::current_error());
            }
        });
}

void Connection::resolve(const SocketAddress& address) {
    int error = setup_.path.traffic_class == 0 ? 0 : id_->set_traffic_class(setup_.path.traffic_class);
    if (error == 0) {
        // Short of the library's deadline, which could not say at which step the peer was silent.
        error = id_->resolve_address(address, setup_.timeout * 3 / 4);
    }
    if (error != 0) {
        fail_to_reach(error);
    }
}

void Connection::handle(const CmEvent& event) {
    switch (CmEventType{event.event}) {
    case CmEventType::address_resolved:
        if (!connector_.is_ours(id_->route())) {
            fail_to_reach(ENODEV);
        } else if (const int error = id_->resolve_route(setup_.timeout); error != 0) {
            fail_to_reach(error);
        }
        return;
    case CmEventType::route_resolved:
        return request();
    case CmEventType::connect_response:
        return establish(event);
    case CmEventType::established:
        // qedr ends a handshake that has failed with this event too (qedr_iw_passive_complete in Linux's qedr_iw_cm.c).
        return event.status == 0 ? report_connected(event) : fail_abandoned();
    case CmEventType::rejected:
        return fail_rejected(event);
    case CmEventType::address_error:
    case CmEventType::route_error:
    case CmEventType::connect_error:
    case CmEventType::unreachable:
        return fail_to_reach(-static_cast<int>(event.status));
    case CmEventType::disconnected:
        return qp_.host().report_failure(Status::disconnected, driver::explain(Status::disconnected, peer_));
    case CmEventType::device_removal:
        return fail_to_reach(ENODEV);
    default:
        return;
    }
}

rdma_ucm_conn_param Connection::terms(std::uint8_t reads_in, std::uint8_t reads_out) const noexcept {
    rdma_ucm_conn_param terms{.qp_num = qp_.number(),
                              .private_data_len = static_cast<std::uint8_t>(setup_.private_data.size()),
                              .srq = qp_.srq() != nullptr,
                              .responder_resources = reads_in,
                              .initiator_depth = reads_out,
                              .flow_control = 1,
                              .retry_count = setup_.path.retries,
                              .rnr_retry_count = setup_.path.rnr_retries,
                              .valid = 1};
    std::copy_n(setup_.private_data.data(), terms.private_data_len, reinterpret_cast<std::byte*>(terms.private_data));
    return terms;
}

void Connection::request() {
    stage_ = Stage::requested;
    const rdma_ucm_conn_param offer = terms(read_depth(), read_depth());
    if (!device_.is_siw()) {
        if (const int error = id_->connect(offer); error != 0) {
            fail_to_reach(error);
        }
        return;
    }
    // siw opens its TCP connection inside the call, which takes two minutes if the peer is silent.
    const auto error = std::make_shared<int>();
    errand_.start(
        device_.host().control(), [id = id_, offer, error] { *error = id->connect(offer); },
        [this, error](const std::exception_ptr&) {
            if (*error != 0) {
                stage_ = Stage::resolving;
                fail_to_reach(*error);
            }
        });
}

void Connection::accept(std::shared_ptr<CmId> id, const rdma_ucm_conn_param& offered) {
    id_ = std::move(id);
    stage_ = Stage::answering;
    // The kernel has turned the peer's two depths round to our point of view.
    std::uint8_t reads_in = std::min(read_depth(), offered.responder_resources);
    const std::uint8_t reads_out = std::min(read_depth(), offered.initiator_depth);
    if (device_.fabric() == Fabric::iwarp) {
        reads_in = served_reads(read_depth(), {offered.initiator_depth, offered.responder_resources},
                                device_.kernel().driver_id);
        agreement_.read_depth = reads_out;
    } else if (!make_ready(reads_in, reads_out)) {
        return fail_abandoned();
    }
    stage_ = Stage::accepted;
    if (!succeeded(id_->accept(terms(reads_in, reads_out), route_.number()))) {
        fail_abandoned();
    }
}

void Connection::establish(const CmEvent& reply) {
    const rdma_ucm_conn_param& granted = reply.param.conn;
    stage_ = Stage::answering;
    if (!make_ready(read_depth(), std::min(read_depth(), granted.initiator_depth)) || !succeeded(id_->accept({}, 0))) {
        return fail_abandoned();
    }
    report_connected(reply);
}

/// False if the peer has gone.
bool Connection::make_ready(std::uint8_t reads_in, std::uint8_t reads_out) {
    ib_uverbs_qp_attr init{};
    ib_uverbs_qp_attr receive{};
    ib_uverbs_qp_attr send{};
    if (!succeeded(id_->attributes_for(IBV_QPS_INIT, init)) || !succeeded(id_->attributes_for(IBV_QPS_RTR, receive)) ||
        !succeeded(id_->attributes_for(IBV_QPS_RTS, send))) {
        return false;
    }
    // The request names the MTU, and no reply can lower it. An Omni-Path port reports at most 4 KiB, but its paths can
    // have 8 KiB or 10, and a QP uses 8 for both (query_port and verbs_mtu_enum_to_int in Linux's hfi1).
    constexpr int eight_kibibytes = IBV_MTU_4096 + 1;
    if (receive.path_mtu < IBV_MTU_256 ||
        (receive.path_mtu > IBV_MTU_4096 && device_.kernel().driver_id != RDMA_DRIVER_HFI1)) {
        throw Error(ErrorCode::connection_failed,
                    fmt::format("the path to {} has the MTU code {}, which means no size", peer_, receive.path_mtu),
                    "Check what runs on the peer, and the subnet manager's paths.");
    }
    const auto mtu = static_cast<ibv_mtu>(std::min<int>(receive.path_mtu, eight_kibibytes));
    if (const ibv_mtu own = device_.active_port().active_mtu; std::min(mtu, IBV_MTU_4096) > own) {
        throw Error(ErrorCode::connection_failed,
                    fmt::format("the path to {} has an MTU of {}, and {} has {}", peer_, mtu_bytes(mtu),
                                device_.kernel().name, mtu_bytes(own)),
                    "Give both interfaces the same MTU, or connect from the side with the smaller one.");
    }
    ibv_ah_attr route = route_of(receive.ah_attr);
    if (route.is_global != 0 && route.grh.hop_limit == 0) { // the peer's word, with which no packet would leave
        route.grh.hop_limit = 1;
    }
    if (setup_.path.traffic_class != 0) {
        route.grh.traffic_class = setup_.path.traffic_class;
    }
    // The timers are ours: the kernel's RNR code is 0, which means 655 ms.
    agreement_ = qp_.make_ready({.route = route,
                                 .mtu = mtu,
                                 .qp_number = receive.dest_qp_num,
                                 .receive_psn = receive.rq_psn & 0xffffff,
                                 .send_psn = send.sq_psn & 0xffffff,
                                 .pkey_index = init.pkey_index,
                                 .reads_in = reads_in,
                                 .reads_out = reads_out},
                                setup_.path);
    return true;
}

void Connection::report_connected(const CmEvent& event) {
    if (device_.fabric() == Fabric::iwarp) {
        agreement_.mtu = mtu_bytes(device_.query_port().active_mtu);
        if (stage_ == Stage::requested) {
            const rdma_ucm_conn_param& reply = event.param.conn;
            agreement_.read_depth = granted_reads(read_depth(), {reply.initiator_depth, reply.responder_resources},
                                                  device_.kernel().driver_id);
        }
    }
    if (stage_ != Stage::accepted) {
        agreement_.private_data = private_data_of(event);
    }
    agreement_.peer = peer_;
    stage_ = Stage::established;
    qp_.host().report_connected(std::move(agreement_));
}

void Connection::fail(Status status, ErrorCode code, const std::string& cause, std::string_view remedy) {
    qp_.host().report_failure(status, Error(code, cause, remedy));
}

void Connection::fail_to_reach(int error) {
    if (stage_ == Stage::accepted) {
        return fail_abandoned();
    }
    switch (error) {
    case ENODEV:
    case EADDRNOTAVAIL:
        return qp_.host().report_failure(Status::unreachable, connector_.explain_other_device(peer_));
    case ENOMEM:
        return qp_.host().report_failure(Status::setup_failed, explain_command("cannot connect to " + peer_, error));
    case ECONNREFUSED:
        return fail(Status::unreachable, ErrorCode::connection_failed, fmt::format("nothing listens on {}", peer_),
                    "Start the peer first, and check the port.");
    case ETIMEDOUT:
    case EBUSY: // qed's word for it (qed_iwarp_tcp_connect_unsuccessful in Linux's qed_iwarp.c)
        return fail(Status::timed_out, ErrorCode::timed_out,
                    fmt::format("{} did not answer {} in time", peer_,
                                stage_ == Stage::resolving ? "at its address" : "the connect request"),
                    "Check that the peer is up and has an RDMA device there, and that no firewall is between.");
    default:
        return fail(Status::unreachable, ErrorCode::connection_failed,
                    fmt::format("cannot reach {} from {}: {}", peer_, device_.kernel().name,
                                std::generic_category().message(error)),
                    "Check the address with 'ip route get' and ping.");
    }
}

void Connection::fail_abandoned() {
    fail(Status::disconnected, ErrorCode::connection_failed,
         fmt::format("{} gave up before the connection was made", peer_),
         "Answer sooner, or raise the peer's timeout.");
}

void Connection::fail_rejected(const CmEvent& event) {
    // iWARP has no reasons, only an errno, and qed uses the two the other way round from siw (qed_iwarp_mpa_complete
    // and qed_iwarp_tcp_connect_unsuccessful in Linux's qed_iwarp.c).
    const auto status = static_cast<int>(event.status);
    const int by_consumer = device_.kernel().driver_id == RDMA_DRIVER_QEDR ? -ECONNREFUSED : -ECONNRESET;
    const bool is_errno = status == -ECONNRESET || status == -ECONNREFUSED;
    const int code = status == by_consumer ? reason_consumer : is_errno ? reason_no_listener : status;
    if (code == reason_no_listener || stage_ == Stage::accepted) {
        return fail_to_reach(ECONNREFUSED);
    }
    qp_.host().report_failure(Status::rejected, explain_rejection(peer_, code), private_data_of(event));
}

} // namespace rdmadev::common
