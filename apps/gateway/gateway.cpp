// SPDX-License-Identifier: BSD-3-Clause
#include "gateway/gateway.hpp"

#include "common/program.hpp"

#include <fmt/core.h>

#include <utility>

namespace rdmadev::gateway {

Gateway::Gateway(const Settings& settings)
    : settings_(settings), device_(Device::open(settings.device)), events_(device_.create_cq({.depth = 1})) {
    for (const std::uint16_t id : find_ports(settings.ports)) {
        for (const PortQueue& queue : ports_.emplace_back(id, device_, settings).queues()) {
            lanes_.emplace_back(device_, settings, queue, static_cast<std::uint16_t>(lanes_.size()));
        }
    }
    if (!settings.listen.empty()) {
        listener_.emplace(device_, settings.listen);
    }
}

void Gateway::run(apps::Launcher& launcher, apps::Json& report) {
    std::vector<unsigned> lcores = launcher.runtime().lcores_near(device_);
    if (lcores.size() < lanes_.size()) {
        throw apps::bad_input(
            fmt::format("{} queues need as many lcores, and the EAL has {}", lanes_.size(), lcores.size()),
            "Give it more with -l, or lower --queues.");
    }
    lcores.resize(lanes_.size());
    apps::say(fmt::format("{} queue{} with MTU {} over {}, {}", lanes_.size(), lanes_.size() == 1 ? "" : "s",
                          settings_.mtu, device_.info().name,
                          listener_ ? "listening on " + listener_->address() : "connecting to " + settings_.connect));
    started_ = Clock::now();
    std::future<void> lanes = launcher.launch(lcores, [this](Lcore& lcore) { lanes_[lcore.index()].run(lcore); });
    std::exception_ptr failure;
    try {
        attend(lanes);
    } catch (...) {
        failure = std::current_exception();
    }
    listener_.reset();
    for (Lane& lane : lanes_) {
        lane.stop();
    }
    lanes.wait();

    report = counters();
    lanes_.clear();
    unsigned lost = 0;
    for (Port& port : ports_) {
        lost += port.close();
    }
    report["mbufs_lost"] = lost;
    if (failure) {
        std::rethrow_exception(failure);
    }
    lanes.get();
}

void Gateway::attend(const std::future<void>& lanes) {
    const auto after = [](Clock::time_point start, std::optional<Clock::duration> time) {
        return time ? start + *time : Clock::time_point::max();
    };
    const Clock::time_point end = after(started_, settings_.duration);
    Clock::time_point next_stats = after(started_, settings_.stats_period);
    apps::Json previous = counters();
    for (Clock::time_point now = started_; now < end && !apps::stop_requested(); now = Clock::now()) {
        if (now >= next_stats) {
            apps::Json latest = counters();
            settings_.json ? apps::print_json(latest) : apps::say(describe(latest, previous));
            std::fflush(stdout);
            previous = std::move(latest);
            next_stats = after(now, settings_.stats_period);
        }
        const Clock::time_point wake = std::min({now + std::chrono::milliseconds(100), next_stats, end});
        const auto time = std::chrono::ceil<std::chrono::milliseconds>(wake - now);
        if (std::optional<ConnectRequest> request = listener_ ? listener_->wait(time) : std::nullopt) {
            admit(std::move(*request));
        }
        const bool ended = lanes.wait_for(listener_ ? time.zero() : time) == std::future_status::ready;
        watch_device();
        for (const Port& port : ports_) {
            port.require_present();
        }
        if (ended) {
            return;
        }
    }
}

void Gateway::admit(ConnectRequest request) {
    const std::span<const std::byte> data = request.private_data();
    const std::optional<Hello> peer = Hello::parse(data.subspan(std::min(data.size(), Channel::greeting_size)));
    const Hello own = Hello::of(settings_, 0);
    const std::optional<std::string> why = peer ? own.mismatch(*peer) : "it is not a gateway";
    if (!why) {
        latest_rejection_.clear();
        return lanes_[peer->lane].offer(std::move(request));
    }
    ++rejected_;
    if (std::exchange(latest_rejection_, *why) != *why) {
        apps::say(fmt::format("rejected {}: {}", request.peer(), *why));
    }
    request.reject(own.bytes());
}

void Gateway::watch_device() {
    const std::string& name = device_.info().name;
    for (const Completion& event : events_.poll()) {
        if (event.kind == Kind::device_removed) {
            throw Error(ErrorCode::no_device, name + " was removed", "Start the gateway again when it is back.");
        }
        apps::say(fmt::format("{} is {}", name, event.kind == Kind::port_up ? "up" : "down"));
    }
}

apps::Json Gateway::counters() const {
    apps::Json all = snapshot(lanes_, ports_, Clock::now() - started_);
    all["rejected"] = rejected_;
    all["driver"] = device_.info().driver;
    return all;
}

} // namespace rdmadev::gateway
