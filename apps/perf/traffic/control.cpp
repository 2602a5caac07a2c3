// SPDX-License-Identifier: BSD-3-Clause
#include "perf/traffic/control.hpp"

#include "common/program.hpp"
#include "common/text.hpp"

#include <cstring>

namespace rdmadev::perf::traffic {
namespace {

constexpr std::uint32_t control_depth = 4; // an answer can come before its order's completion
constexpr std::chrono::milliseconds control_tick(50);
constexpr std::chrono::minutes longest_silence(5); // thousands of QPs take that long to build on some NICs

} // namespace

Control::Control(const Device& device)
    : memory_(device.domain().allocate((1 + control_depth) * sizeof(Message))),
      cq_(device.create_cq({.depth = 1 + control_depth})),
      qp_(device.create_qp({.cq = cq_, .send_depth = control_depth, .receive_depth = 1})) {
    post_receive();
}

// If a post fails, the QP has failed, and `poll` says why.

void Control::post_receive() {
    const Receive receive{memory_.buffer(0, sizeof(Message))};
    static_cast<void>(qp_.post(std::span(&receive, 1)));
}

void Control::send(const Message& message) {
    const Send send{memory_.buffer((1 + sent_++ % control_depth) * sizeof message, sizeof message)};
    std::memcpy(send.local.address, &message, sizeof message);
    static_cast<void>(qp_.post(std::span(&send, 1)));
}

std::optional<Message> Control::poll() {
    for (std::span<const Completion> all; !(all = cq_.poll(1)).empty();) {
        if (all[0].kind == Kind::receive && all[0].ok()) {
            Message message;
            std::memcpy(&message, memory_.data(), std::min<std::size_t>(all[0].length, sizeof message));
            message.text.back() = '\0';
            if (message.kind == Message::Kind::refusal) {
                throw Error(ErrorCode::connection_failed, "the other end says: " + apps::printable(message.text.data()),
                            "Its own output says more.");
            }
            post_receive();
            return message;
        }
    }
    if (const std::optional<Error> error = qp_.error()) {
        throw Error(ErrorCode::connection_failed, "the other end has gone: " + std::string(error->cause()),
                    "Its own output may say why.");
    }
    return std::nullopt;
}

Message Control::wait() {
    const auto deadline = std::chrono::steady_clock::now() + longest_silence;
    for (; std::chrono::steady_clock::now() < deadline; cq_.wait(control_tick)) {
        if (const std::optional<Message> message = poll()) {
            return *message;
        }
        apps::throw_if_stop_requested();
    }
    throw Error(ErrorCode::timed_out, "the other end has been silent for five minutes", "Check that it is running.");
}

Message Control::order(const Message& message) {
    send(message);
    return wait();
}

void Control::send_last(const Message& message) noexcept {
    try {
        send(message);
        for (int ticks = 0; ticks < 40; ++ticks) {
            static_cast<void>(poll());
            cq_.wait(control_tick);
        }
    } catch (const Error&) { // the connector has hung up, as it should
    }
}

} // namespace rdmadev::perf::traffic
