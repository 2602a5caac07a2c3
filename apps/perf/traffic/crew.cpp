// SPDX-License-Identifier: BSD-3-Clause
#include "perf/traffic/crew.hpp"

#include "common/program.hpp"

#include <utility>

namespace rdmadev::perf::traffic {

Crew::Crew(apps::Launcher& launcher, Library library, std::vector<Duty> duties)
    : library_(library), duties_(std::move(duties)) {
    std::vector<unsigned> lcores;
    for (const auto& [end, allowed] : duties_) {
        end.disown();
        std::size_t dealt = 0;
        for (Lane* lane : end.lanes(library)) {
            const unsigned lcore = allowed[dealt++ % allowed.size()];
            const std::size_t index = std::find(lcores.begin(), lcores.end(), lcore) - lcores.begin();
            if (index == lcores.size()) {
                lcores.push_back(lcore);
                lanes_.emplace_back();
            }
            lanes_[index].push_back(lane);
        }
    }
    absent_ = lcores.size();
    launch_ = launcher.launch(lcores, [this](Lcore& lcore) { work(lcore); });
}

Crew::~Crew() {
    stopping_ = true;
    if (launch_.valid()) {
        launch_.wait();
    }
    for (const Duty& duty : duties_) {
        duty.end.disown();
    }
}

void Crew::work(Lcore& lcore) {
    const std::vector<Lane*>& lanes = lanes_[lcore.index()];
    const auto running = [&] { return lcore.running() && !stopping_.load(std::memory_order_relaxed); };
    for (--absent_; absent_ != 0 && running();) { // so that no clock starts before every lcore is awake
        lcore.end_turn(false);
    }
    while (running()) {
        bool worked = false;
        for (Lane* lane : lanes) {
            worked = lane->turn() || worked;
        }
        lcore.end_turn(worked);
    }
}

void Crew::wait_until(const std::function<bool()>& done, bool expects_progress) {
    constexpr std::chrono::seconds patience(60);
    std::uint64_t total = 0;
    auto moved = std::chrono::steady_clock::now();
    while (!done()) {
        if (launch_.wait_for(std::chrono::milliseconds(10)) == std::future_status::ready) {
            launch_.get();
        }
        apps::throw_if_stop_requested();
        const auto now = std::chrono::steady_clock::now();
        if (const std::uint64_t latest = duties_.front().end.total(library_); std::exchange(total, latest) != latest) {
            moved = now;
        } else if (expects_progress && now - moved > patience) {
            throw Error(ErrorCode::timed_out, "no request has moved for a minute",
                        "Check the link, and that the other end is running.");
        }
    }
}

void Crew::stop() {
    stopping_ = true;
    launch_.get();
}

} // namespace rdmadev::perf::traffic
