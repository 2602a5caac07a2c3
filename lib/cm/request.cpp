// SPDX-License-Identifier: BSD-3-Clause
// Starting a handshake: connect, accept and reject.
#include "cm/request.hpp"

#include "rdmadev/base/present.hpp"
#include "rdmadev/core/handles.hpp"
#include "rdmadev/core/queue_pair.hpp"

namespace rdmadev {
namespace {

using core::Handles;

std::vector<std::byte> copy_private_data(const core::Device& device, std::span<const std::byte> data) {
    device.check_range("the size of private_data", data.size(), 0, device.capabilities().max_private_data);
    return {data.begin(), data.end()};
}

driver::ConnectSetup setup_of(const core::Device& device, const ConnectOptions& options) {
    if (options.timeout.count() <= 0) {
        throw Error(ErrorCode::invalid_argument, "a connection's timeout is not positive", "Give it at least 1 ms.");
    }
    return {copy_private_data(device, options.private_data), device.fit(options.path), options.timeout};
}

} // namespace

void connect(QueuePair& qp, std::string_view address, const ConnectOptions& options) {
    core::QueuePair& queue = *Handles::core_of(qp);
    core::Device& device = queue.device();
    const std::string target(address);
    device.check_address(target);
    queue.begin_handshake(
        [&device, target, setup = setup_of(device, options)](driver::QueuePair& driver_qp) {
            device.driver().connector()->connect(driver_qp, target, setup);
        },
        options.timeout, "'" + target + "'");
}

cm::Request::Request(core::Device& device, std::unique_ptr<driver::Incoming> incoming)
    : peer(incoming->peer), private_data(incoming->private_data), device_(device),
      answerable_(
          new Answerable(device, [&](driver::Device&) { return std::make_unique<Waiting>(std::move(incoming)); })) {}

cm::Request::~Request() {
    let_go();
}

void cm::Request::let_go() noexcept {
    if (answerable_ != nullptr) {
        device_.control().post(*std::exchange(answerable_, nullptr));
    }
}

void cm::Request::check_unanswered() const {
    if (answerable_ == nullptr) {
        throw Error(ErrorCode::wrong_state, "the request from " + peer + " has been answered already",
                    "Accept or reject each request once.");
    }
}

void cm::Request::accept(QueuePair& qp, const ConnectOptions& options) {
    check_unanswered();
    core::QueuePair& queue = *Handles::core_of(qp);
    if (&queue.device() != &device_) {
        throw Error(ErrorCode::invalid_argument, "the QP and the listener come from different Device handles",
                    "Create them from the same one.");
    }
    queue.begin_handshake(
        [&device = device_, answerable = answerable_,
         setup = setup_of(device_, options)](driver::QueuePair& driver_qp) {
            (void)device.driver();
            answerable->waiting.get()->accept(driver_qp, setup);
        },
        options.timeout, peer);
    let_go();
}

void cm::Request::reject(std::span<const std::byte> data) {
    check_unanswered();
    device_.control().post_function([answerable = answerable_, copy = copy_private_data(device_, data)] {
        if (Waiting* const waiting = answerable->waiting.get()) {
            waiting->reject(copy);
        }
    });
    let_go();
}

ConnectRequest::ConnectRequest(std::unique_ptr<cm::Request> request) noexcept : request_(std::move(request)) {}
ConnectRequest::ConnectRequest(ConnectRequest&&) noexcept = default;
ConnectRequest& ConnectRequest::operator=(ConnectRequest&&) noexcept = default;
ConnectRequest::~ConnectRequest() = default;

std::span<const std::byte> ConnectRequest::private_data() const {
    return base::present(request_, "a ConnectRequest").private_data;
}

const std::string& ConnectRequest::peer() const {
    return base::present(request_, "a ConnectRequest").peer;
}

void ConnectRequest::accept(QueuePair& qp, const ConnectOptions& options) {
    base::present(request_, "a ConnectRequest").accept(qp, options);
}

void ConnectRequest::reject(std::span<const std::byte> private_data) {
    base::present(request_, "a ConnectRequest").reject(private_data);
}

} // namespace rdmadev
