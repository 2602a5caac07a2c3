// SPDX-License-Identifier: BSD-3-Clause
#include "testpmd/meeting.hpp"

#include "common/local_address.hpp"
#include "common/program.hpp"
#include "common/text.hpp"
#include "testpmd/protocol.hpp"

#include <fmt/core.h>
#include <sys/stat.h>

#include <random>
#include <thread>

namespace rdmadev::testpmd {
namespace {

using namespace std::chrono_literals;
using apps::bad_input;

constexpr auto handshake_timeout = 20s; // the listener builds its whole end before it answers
constexpr auto tick = 50ms;

bool same_file(const std::string& first, const std::string& second) {
    struct stat one {};
    struct stat other {};
    return stat(first.c_str(), &one) == 0 && stat(second.c_str(), &other) == 0 && one.st_dev == other.st_dev &&
           one.st_ino == other.st_ino;
}

void refuse(ConnectRequest& request, std::string_view reason, const Device& device) {
    request.reject(encode_refusal(reason, device.capabilities().max_private_data));
}

void dial(Flow& flow, const std::string& address, const Plan& plan, std::uint32_t run) {
    connect(flow.qp(), address, {.private_data = encode({plan, run, flow.connection()}), .timeout = handshake_timeout});
}

/// The listener may be long in answering. False after a stop signal.
bool await_answer(Worker& worker, Flow& flow) {
    while (flow.qp().state() == State::connecting && !apps::stop_requested()) {
        worker.cq().wait(tick);
        worker.take_events();
    }
    return !apps::stop_requested();
}

void await_welcome(Flow& flow, bool in_this_process) {
    flow.qp().wait();
    const std::optional<Remote> target = decode_welcome(flow.qp().private_data());
    if (!target) {
        throw Error(ErrorCode::unsupported, "the listener is some other program",
                    "Run the same version of rdmadev-testpmd at both ends.");
    }
    flow.meet({.target = *target, .in_this_process = in_this_process});
}

void welcome(ConnectRequest& request, Flow& flow) {
    request.accept(flow.qp(), {.private_data = encode_welcome(flow.target()), .timeout = handshake_timeout});
    flow.qp().wait();
    flow.meet({});
}

/// Accepts the connection of `run` that `flow` is for, and turns away any other. False after a stop signal.
bool welcome_next(Listener& listener, const End& end, Flow& flow, std::uint32_t run, const Device& device) {
    Flow& first = *end.flows().front();
    for (const auto deadline = Clock::now() + handshake_timeout; Clock::now() < deadline;) {
        std::optional<ConnectRequest> request = listener.wait(tick);
        const std::optional<Hello> hello = request ? decode_hello(request->private_data()) : std::nullopt;
        if (hello && hello->run == run && hello->connection == flow.connection()) {
            welcome(*request, flow);
            return true;
        }
        if (request) {
            refuse(*request, "it is busy with another connector", device);
        }
        if (apps::stop_requested()) {
            return false;
        }
        end.worker_of(first).take_events();
        if (!first.open()) {
            break; // the connector has gone
        }
    }
    throw Error(ErrorCode::timed_out, fmt::format("connection {} never came", flow.connection()),
                "The connector's own output may say why.");
}

void join_by_hand(End& near, End& far, std::uint32_t connection) {
    Flow& flow = *near.flows()[connection];
    Flow& other = *far.flows()[connection];
    Peer peer{.target = other.target(), .tells_of_close = false, .in_this_process = true};
    if (near.plan().transport == Transport::ud) {
        peer.destination = near.route_to(other.qp().endpoint());
    } else {
        flow.qp().connect(other.qp().endpoint());
    }
    flow.meet(peer);
}

} // namespace

Meeting::Meeting(const Device& device, Wiring wiring) : device_(device), wiring_(std::move(wiring)) {
    const std::string& name = device.info().name;
    if ((wiring_.listen || wiring_.connect || wiring_.address) && !device.capabilities().connection_manager) {
        throw Error(ErrorCode::unsupported, fmt::format("{} has no connection manager", name),
                    "Leave out --listen, --connect and --address, to run both ends in one process.");
    }
    if (wiring_.manual && !device.capabilities().manual_connect) {
        throw Error(ErrorCode::unsupported, fmt::format("{} cannot connect by hand", name), "Leave out --manual.");
    }
    if (wiring_.listen) {
        listener_.emplace(device, *wiring_.listen);
        apps::say(fmt::format("{}: listening on {}", name, apps::printable(listener_->address())));
    }
}

void Meeting::check(const Settings& settings) const {
    if ((wiring_.listen || wiring_.connect) && settings.transport != Transport::rc) {
        throw bad_input("only transport rc runs between processes",
                        "Leave out --listen and --connect, or --transport.");
    }
    if (wiring_.listen && !settings.input.empty()) {
        throw bad_input("a listener sends no capture", "Give --input to the connector, and --output to the listener.");
    }
    if (settings.output.empty()) {
        return;
    }
    if (wiring_.connect || (!wiring_.listen && settings.input.empty())) {
        throw bad_input("no packets would come to the output", "Use --output with --listen, or with --input alone.");
    }
    if (same_file(settings.input, settings.output)) {
        throw bad_input("the output would overwrite the input", "Give --output another file.");
    }
    CaptureWriter::check_writable(settings.output);
}

std::optional<Ends> Meeting::arrange(const Settings& settings) {
    check(settings);
    Ends ends;
    if (wiring_.listen) {
        ends.responder = answer(settings);
        return ends.responder ? std::optional(std::move(ends)) : std::nullopt;
    }
    std::optional<CaptureFormat> format;
    if (!settings.input.empty()) {
        ends.input = std::make_unique<CaptureReader>(settings.input);
        format = ends.input->format();
    }
    const Plan plan = Plan::from(settings, device_, format);
    if (wiring_.connect) {
        ends.initiator = call(plan, ends.input.get());
    } else {
        ends.initiator = std::make_unique<End>(device_, plan, Side::initiator, ends.input.get(), "");
        ends.responder = std::make_unique<End>(device_, plan, Side::responder, nullptr, settings.output);
        join_here(*ends.initiator, *ends.responder);
    }
    return apps::stop_requested() ? std::nullopt : std::optional(std::move(ends));
}

void Meeting::join_here(End& initiator, End& responder) const {
    const Plan& plan = initiator.plan();
    const Capabilities& can = device_.capabilities();
    const std::optional<std::string> address = wiring_.address ? wiring_.address : apps::local_address(device_.port());
    if (address && can.connection_manager && plan.transport == Transport::rc && !wiring_.manual) {
        Listener listener(device_, *address);
        const std::uint32_t run = std::random_device()();
        for (Flow* flow : initiator.flows()) {
            dial(*flow, listener.address(), plan, run);
            if (!welcome_next(listener, responder, *responder.flows()[flow->connection()], run, device_)) {
                return;
            }
            await_welcome(*flow, true);
        }
        return;
    }
    if (!can.manual_connect) {
        throw Error(ErrorCode::no_device, fmt::format("{} has no address to connect to itself by", device_.info().name),
                    "Give its interface an IP address, or name one with --address HOST:PORT.");
    }
    for (std::uint32_t connection = 0; connection < plan.qps; ++connection) {
        join_by_hand(initiator, responder, connection);
        join_by_hand(responder, initiator, connection);
    }
}

std::unique_ptr<End> Meeting::call(const Plan& plan, CaptureReader* input) const {
    const std::string& address = wiring_.connect.value();
    const auto deadline = after(wiring_.wait);
    const std::uint32_t run = std::random_device()();
    while (!apps::stop_requested()) {
        auto end = std::make_unique<End>(device_, plan, Side::initiator, input, "");
        Flow* dialling = nullptr;
        try {
            for (Flow* flow : end->flows()) {
                dial(*(dialling = flow), address, plan, run);
                if (!await_answer(end->worker_of(*flow), *flow)) {
                    return nullptr;
                }
                await_welcome(*flow, false);
            }
            return end;
        } catch (const Error& error) {
            if (const auto reason = decode_refusal(dialling->qp().private_data())) {
                throw Error(ErrorCode::connection_failed, "the listener refused: " + *reason,
                            "Its own output says more.");
            }
            // A listener that was started at the same moment may not be there yet.
            if (error.code() != ErrorCode::connection_failed || dialling->connection() != 0 ||
                Clock::now() >= deadline) {
                throw;
            }
        }
        std::this_thread::sleep_for(tick);
    }
    return nullptr;
}

std::unique_ptr<End> Meeting::answer(const Settings& settings) {
    std::optional<ConnectRequest> request;
    std::optional<Hello> hello;
    while (!hello) {
        if (apps::stop_requested()) {
            return nullptr;
        }
        request = listener_.value().wait(tick);
        hello = request ? decode_hello(request->private_data()) : std::nullopt;
        if (request && (!hello || hello->connection != 0)) {
            apps::say(fmt::format("turned away {}, which does not speak this version's protocol", request->peer()));
            refuse(*request, "it speaks another protocol", device_);
            hello.reset();
        }
    }

    std::unique_ptr<End> end;
    try {
        if (!settings.output.empty() && !hello->plan.capture) {
            throw bad_input("--output needs a connector with --input", "Give the connector a capture to send.");
        }
        hello->plan.check(device_);
        end = std::make_unique<End>(device_, hello->plan, Side::responder, nullptr, settings.output);
    } catch (const Error& error) {
        refuse(*request, error.cause(), device_);
        throw Error(ErrorCode::connection_failed, fmt::format("refused {}: {}", request->peer(), error.cause()),
                    error.remedy());
    }
    if (apps::stop_requested()) {
        refuse(*request, "it is stopping", device_);
        return nullptr;
    }
    try {
        welcome(*request, *end->flows().front());
        for (Flow* flow : std::span(end->flows()).subspan(1)) {
            if (!welcome_next(*listener_, *end, *flow, hello->run, device_)) {
                return nullptr;
            }
        }
    } catch (const Error& error) {
        throw Error(ErrorCode::connection_failed, error.cause(), error.remedy());
    }
    return end;
}

} // namespace rdmadev::testpmd
