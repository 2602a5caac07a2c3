// SPDX-License-Identifier: BSD-3-Clause
#include "perf/traffic/meeting.hpp"

#include "common/device_facts.hpp"
#include "common/local_address.hpp"
#include "common/program.hpp"
#include "common/text.hpp"
#include "perf/traffic/crew.hpp"
#include "perf/traffic/machine.hpp"

#include <fmt/core.h>

#include <random>
#include <thread>

namespace rdmadev::perf::traffic {
namespace {

using Clock = std::chrono::steady_clock;

constexpr std::chrono::seconds handshake_timeout(20);
constexpr std::chrono::seconds listener_delay(3); // one that was started at the same moment may not be there yet
constexpr std::chrono::milliseconds meeting_tick(50);

std::string with_port(const std::string& address, std::uint64_t port) {
    return fmt::format("{}:{}", address.substr(0, address.rfind(':')), port);
}

void dial(QueuePair& qp, const std::string& address, const Badge& badge) {
    apps::throw_if_stop_requested();
    connect(qp, address, {.private_data = badge.bytes(), .timeout = handshake_timeout});
}

/// Accepts the first caller with the badge of this connection, and of this run if there is one yet. Returns the run.
std::uint32_t admit(Listener& listener, QueuePair& qp, std::optional<std::uint32_t> run, std::uint32_t connection) {
    for (const auto deadline = Clock::now() + handshake_timeout; !run || Clock::now() < deadline;) {
        apps::throw_if_stop_requested();
        std::optional<ConnectRequest> request = listener.wait(meeting_tick);
        const std::optional<Badge> badge = request ? Badge::read(request->private_data()) : std::nullopt;
        if (badge && badge->connection == connection && badge->run == run.value_or(badge->run)) {
            request->accept(qp, {.timeout = handshake_timeout});
            qp.wait();
            return badge->run;
        }
    }
    throw Error(ErrorCode::timed_out, fmt::format("connection {} never came", connection),
                "The connector's own output may say why.");
}

void join_by_hand(const Device& device, End& initiator, End& responder) {
    if (!device.capabilities().manual_connect || initiator.plan().with_verbs) {
        throw Error(ErrorCode::no_device, fmt::format("{} has no address to connect to itself by", device.info().name),
                    "Give its interface an IP address, or use --listen and --connect.");
    }
    for (std::uint32_t index = 0; index < initiator.plan().qps; ++index) {
        initiator.qp(index).connect(responder.qp(index).endpoint());
        responder.qp(index).connect(initiator.qp(index).endpoint());
    }
}

void join_by_address(const Device& device, const std::string& address, End& initiator, End& responder) {
    const Plan& plan = initiator.plan();
    const std::uint32_t run = std::random_device()();
    Listener listener(device, address);
    for (std::uint32_t index = 0; index < plan.qps; ++index) {
        dial(initiator.qp(index), listener.address(), {.run = run, .connection = index + 1});
        admit(listener, responder.qp(index), run, index + 1);
        initiator.qp(index).wait();
    }
    if (plan.with_verbs) {
        const std::string theirs = with_port(address, responder.switchboard().listen(address));
        for (std::uint32_t index = 0; index < plan.qps; ++index) {
            initiator.adopt(index, initiator.switchboard().find_route(theirs)).connect();
            responder.adopt(index, responder.switchboard().wait_for_caller()).accept();
            initiator.switchboard().wait_for_answer();
        }
    }
}

std::unique_ptr<Control> reach(const Device& device, const std::string& address, std::uint32_t run) {
    for (const auto deadline = Clock::now() + listener_delay;; std::this_thread::sleep_for(meeting_tick)) {
        auto control = std::make_unique<Control>(device);
        try {
            dial(control->qp(), address, {.run = run});
            control->qp().wait();
            return control;
        } catch (const Error& error) {
            if (error.code() != ErrorCode::connection_failed || Clock::now() >= deadline) {
                throw;
            }
        }
    }
}

[[noreturn]] void refuse_order() {
    throw Error(ErrorCode::unsupported, "the connector gave an order that makes no sense",
                "Run the same version of rdmadev-perf at both ends.");
}

void welcome(Listener& listener, Control& control, std::uint32_t run, End& end, const Remotes& peer) {
    const Plan& plan = end.plan();
    const std::uint16_t port = plan.with_verbs ? end.switchboard().listen(with_port(listener.address(), 0)) : 0;
    control.send({.number = port, .remotes = end.remotes()});
    for (std::uint32_t index = 0; index < plan.qps; ++index) {
        admit(listener, end.qp(index), run, index + 1);
    }
    for (std::uint32_t index = 0; index < plan.qps && plan.with_verbs; ++index) {
        end.adopt(index, end.switchboard().wait_for_caller()).accept();
    }
    end.meet(peer);
}

void follow_orders(apps::Launcher& launcher, Control& control, End& end, const std::vector<unsigned>& lcores) {
    for (Message order; (order = control.wait()).kind != Message::Kind::goodbye; control.send({})) {
        if (order.kind != Message::Kind::serve || order.number > (end.plan().with_verbs ? 1 : 0)) {
            refuse_order();
        }
        const auto library = static_cast<Library>(order.number);
        Crew crew(launcher, library, {{end, lcores}});
        control.send({});
        std::optional<Message> rest;
        crew.wait_until([&] { return (rest = control.poll()).has_value(); }, false);
        if (!rest || rest->kind != Message::Kind::rest) {
            refuse_order();
        }
        crew.wait_until([&, expected = rest->number] { return end.total(library) >= expected; });
        crew.stop();
    }
}

} // namespace

void join_here(const Device& device, End& initiator, End& responder) {
    std::optional<std::string> address = apps::local_address(device.port());
    if (!address && apps::simulated()) {
        address = "127.0.0.1:0"; // a simulated InfiniBand port has no interface
    }
    if (address && device.capabilities().connection_manager) {
        join_by_address(device, *address, initiator, responder);
    } else {
        join_by_hand(device, initiator, responder);
    }
    initiator.meet(responder.remotes());
    responder.meet(initiator.remotes());
}

std::unique_ptr<Control> call_listener(const Device& device, const std::string& address, End& initiator) {
    const Plan& plan = initiator.plan();
    const std::uint32_t run = std::random_device()();
    std::unique_ptr<Control> control = reach(device, address, run);
    const Message answer = control->order({.kind = Message::Kind::plan, .plan = plan, .remotes = initiator.remotes()});
    for (std::uint32_t index = 0; index < plan.qps; ++index) {
        dial(initiator.qp(index), address, {.run = run, .connection = index + 1});
        initiator.qp(index).wait();
    }
    for (std::uint32_t index = 0; index < plan.qps && plan.with_verbs; ++index) {
        initiator.adopt(index, initiator.switchboard().find_route(with_port(address, answer.number))).connect();
        initiator.switchboard().wait_for_answer();
    }
    initiator.meet(answer.remotes);
    return control;
}

Plan serve_connector(apps::Launcher& launcher, const Device& device, const std::string& address,
                     const std::vector<unsigned>& lcores) {
    Listener listener(device, address);
    apps::say(fmt::format("{}: listening on {}", device.info().name, apps::printable(listener.address())));
    Control control(device);
    const std::uint32_t run = admit(listener, control.qp(), std::nullopt, 0);
    std::optional<End> end; // outlives a refusal, so that the connector hears the reason before its QPs fail
    try {
        const Message first = control.wait();
        if (first.kind != Message::Kind::plan) {
            refuse_order();
        }
        first.plan.check(device, 1);
        welcome(listener, control, run, end.emplace(device, first.plan, Side::responder), first.remotes);
        follow_orders(launcher, control, *end, lcores);
        control.send_last({});
        return first.plan;
    } catch (const Error& error) {
        Message refusal{.kind = Message::Kind::refusal};
        error.cause().copy(refusal.text.data(), refusal.text.size() - 1);
        control.send_last(refusal);
        throw;
    }
}

} // namespace rdmadev::perf::traffic
