// SPDX-License-Identifier: BSD-3-Clause
#include "common/cm/connector.hpp"

#include "common/cm/connection.hpp"
#include "common/errors.hpp"

#include <fmt/format.h>

namespace rdmadev::common {
namespace {

class Incoming final : public driver::Incoming {
public:
    Incoming(Connector& connector, std::shared_ptr<CmId> id, const CmEvent& request, const SocketAddress& from)
        : connector_(connector), id_(std::move(id)), terms_(request.param.conn) {
        peer = to_string(from);
        private_data = private_data_of(request);
    }

    void accept(driver::QueuePair& qp, const driver::ConnectSetup& setup) override {
        Connection::attach(connector_, qp, peer, setup).accept(std::move(id_), terms_);
    }

    void reject(std::span<const std::byte> reason) noexcept override {
        if (id_) {
            std::exchange(id_, nullptr)->reject(reason);
        }
    }

private:
    Connector& connector_;
    std::shared_ptr<CmId> id_;
    rdma_ucm_conn_param terms_;
};

class Listening final : public driver::Listening {
public:
    Listening(Connector& connector, const SocketAddress& wanted, driver::Connector::OnIncoming on_incoming)
        : connector_(connector), on_incoming_(std::move(on_incoming)),
          route_(connector.events(), [this](const CmEvent& event) { take_request(event); }),
          id_(CmId::create(connector.channel(), route_.number())) {
        address = to_string(wanted);
        check(id_->bind(wanted));
        const auto bound = id_->route();
        // A wildcard or loopback address is bound to no device.
        if (bound.node_guid != 0 && !connector.is_ours(bound)) {
            throw connector.explain_other_device(address);
        }
        check(id_->listen());
        address = to_string(bound.src_addr);
    }

private:
    void check(int error) const {
        if (error == EADDRINUSE) {
            throw Error(ErrorCode::in_use, fmt::format("something already listens on {}", address),
                        "Choose another port, or 0 for any; 'rdma resource show cm_id' and 'ss -tlp' name the owner.");
        }
        if (error == ENODEV || error == EADDRNOTAVAIL) {
            throw connector_.explain_other_device(address);
        }
        if (error == EACCES) {
            throw Error(ErrorCode::permission_denied, fmt::format("this process may not listen on {}", address),
                        "Choose a port from 1024 up.");
        }
        if (error != 0) {
            throw explain_command("cannot listen on " + address, error);
        }
    }

    void take_request(const CmEvent& event) {
        if (CmEventType{event.event} != CmEventType::connect_request) {
            return;
        }
        auto id = CmId::adopt(connector_.channel(), event.id);
        const auto route = id->route();
        if (connector_.is_ours(route)) {
            on_incoming_(std::make_unique<Incoming>(connector_, std::move(id), event, route.dst_addr));
        } else {
            id->reject({}); // a wildcard listens on every device
        }
    }

    Connector& connector_;
    driver::Connector::OnIncoming on_incoming_;
    Connector::Events::Route route_;
    std::shared_ptr<CmId> id_;
};

} // namespace

void Connector::check_address(const std::string& address) const {
    static_cast<void>(HostAndPort(address));
}

std::unique_ptr<driver::Listening> Connector::listen(const std::string& address, OnIncoming on_incoming) {
    device_.active_port();
    return std::make_unique<Listening>(*this, HostAndPort(address).look_up(), std::move(on_incoming));
}

void Connector::connect(driver::QueuePair& qp, const std::string& address, const driver::ConnectSetup& setup) {
    device_.active_port();
    Connection::attach(*this, qp, address, setup).connect();
}

const std::shared_ptr<const CmChannel>& Connector::channel() {
    if (!channel_) {
        auto channel = std::make_shared<const CmChannel>();
        watch_ = device_.host().control().watch(channel->descriptor(), [this] { read_event(); });
        channel_ = std::move(channel);
    }
    return channel_;
}

void Connector::read_event() {
    CmEvent event{};
    if (!channel_->next_event(event)) {
        return;
    }
    // A connection that routing led to another device hears of that one's removal, so ask.
    if (CmEventType{event.event} == CmEventType::device_removal && device_.kernel().removed()) {
        device_.host().report_removed();
    } else {
        events_.deliver(event.uid, event);
    }
}

bool Connector::is_ours(const rdma_ucm_query_route_resp& route) const noexcept {
    return route.ibdev_index == device_.kernel().index && route.port_num == device_.port_number();
}

Error Connector::explain_other_device(const std::string& address) const {
    const std::string interface = device_.port().interface;
    return {ErrorCode::no_device,
            fmt::format("{} is not on the network of the RDMA device {}", address, device_.kernel().name),
            fmt::format("Use an address that 'ip route get' leads to {}, or open the device that 'rdma link' shows for "
                        "its interface.",
                        interface.empty() ? "the device's own interface" : interface)};
}

} // namespace rdmadev::common
