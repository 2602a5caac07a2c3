// SPDX-License-Identifier: BSD-3-Clause
#include "c/handles.hpp"

namespace rdmadev::c {
namespace {

std::span<const std::byte> bytes_of(const void* data, std::uint32_t size) {
    if (size == 0) {
        return {};
    }
    return {&given(static_cast<const std::byte*>(data), "private_data"), size};
}

std::uint32_t show(std::span<const std::byte> bytes, const void** data) noexcept {
    *data = bytes.data();
    return static_cast<std::uint32_t>(bytes.size());
}

} // namespace

ConnectOptions options_of(const rdmadev_connect_options* options) {
    if (options == nullptr) {
        return {};
    }
    return {.private_data = bytes_of(options->private_data, options->private_data_size),
            .timeout = std::chrono::milliseconds(options->timeout_ms),
            .path = {.rnr_delay = std::chrono::microseconds(options->rnr_delay_us),
                     .rnr_retries = options->rnr_retries,
                     .retries = options->retries,
                     .ack_timeout = std::chrono::microseconds(options->ack_timeout_us),
                     .traffic_class = options->traffic_class,
                     .read_depth = options->read_depth}};
}

ConnectRequest take(rdmadev_connect_request* request) {
    const std::unique_ptr<rdmadev_connect_request> owner(&given(request, "request"));
    return std::move(*owner);
}

} // namespace rdmadev::c

using namespace rdmadev;

rdmadev_connect_options rdmadev_connect_defaults() {
    const ConnectOptions usual;
    return {.timeout_ms = static_cast<uint32_t>(usual.timeout.count()),
            .rnr_delay_us = static_cast<uint32_t>(usual.path.rnr_delay.count()),
            .ack_timeout_us = static_cast<uint32_t>(usual.path.ack_timeout.count()),
            .read_depth = usual.path.read_depth,
            .rnr_retries = usual.path.rnr_retries,
            .retries = usual.path.retries,
            .traffic_class = usual.path.traffic_class};
}

int rdmadev_connect(rdmadev_qp* qp, const char* address, const rdmadev_connect_options* options) {
    return c::guard([&] { connect(c::given(qp, "qp"), &c::given(address, "address"), c::options_of(options)); });
}

int rdmadev_qp_wait(rdmadev_qp* qp) {
    return c::guard([&] { c::given(qp, "qp").wait(); });
}

uint32_t rdmadev_qp_private_data(const rdmadev_qp* qp, const void** data) {
    return c::show(qp->private_data(), data);
}

rdmadev_listener_options rdmadev_listener_defaults() {
    return {.backlog = ListenOptions().backlog};
}

int rdmadev_listener_create(const rdmadev_device* device, const char* address, const rdmadev_listener_options* options,
                            rdmadev_listener** listener) {
    return c::create(listener, [&] {
        return Listener(c::given(device, "device"), &c::given(address, "address"),
                        options != nullptr ? ListenOptions{.backlog = options->backlog} : ListenOptions());
    });
}

void rdmadev_listener_destroy(rdmadev_listener* listener) {
    delete listener;
}

const char* rdmadev_listener_address(const rdmadev_listener* listener) {
    return listener->address().c_str();
}

int rdmadev_listener_descriptor(const rdmadev_listener* listener) {
    return c::guard([&] { return c::given(listener, "listener").descriptor(); });
}

int rdmadev_listener_next(rdmadev_listener* listener, uint32_t timeout_ms, rdmadev_connect_request** request) {
    return c::guard([&] {
        c::given(request, "request") = nullptr;
        Listener& source = c::given(listener, "listener");
        if (auto next = timeout_ms == 0 ? source.poll() : source.wait(std::chrono::milliseconds(timeout_ms))) {
            *request = new rdmadev_connect_request{std::move(*next)};
        }
        return *request != nullptr;
    });
}

const char* rdmadev_connect_request_peer(const rdmadev_connect_request* request) {
    return request->peer().c_str();
}

uint32_t rdmadev_connect_request_private_data(const rdmadev_connect_request* request, const void** data) {
    return c::show(request->private_data(), data);
}

int rdmadev_accept(rdmadev_qp* qp, rdmadev_connect_request* request, const rdmadev_connect_options* options) {
    return c::guard([&] {
        ConnectRequest taken = c::take(request);
        taken.accept(c::given(qp, "qp"), c::options_of(options));
    });
}

int rdmadev_reject(rdmadev_connect_request* request, const void* private_data, uint32_t private_data_size) {
    return c::guard([&] {
        ConnectRequest taken = c::take(request);
        taken.reject(c::bytes_of(private_data, private_data_size));
    });
}
