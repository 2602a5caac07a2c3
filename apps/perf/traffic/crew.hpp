// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "common/launcher.hpp"
#include "perf/traffic/end.hpp"

#include <atomic>
#include <functional>
#include <future>

namespace rdmadev::perf::traffic {

/// Lcores that turn lanes, from its making until `stop`.
class Crew {
public:
    /// An end's lanes are dealt out to these lcores, in turn.
    struct Duty {
        End& end;
        std::vector<unsigned> lcores;
    };

    Crew(apps::Launcher& launcher, Library library, std::vector<Duty> duties);
    Crew(const Crew&) = delete;
    Crew& operator=(const Crew&) = delete;
    ~Crew();

    /// Throws what a lane has thrown, or if a stop signal comes, or if no lane moves for long. `done` is asked every
    /// few milliseconds.
    void wait_until(const std::function<bool()>& done, bool expects_progress = true);

    /// Throws what a lane has thrown.
    void stop();

private:
    void work(Lcore& lcore);

    Library library_;
    std::vector<Duty> duties_;
    std::vector<std::vector<Lane*>> lanes_; // by the launch's index
    std::atomic<std::size_t> absent_ = 0;
    std::atomic<bool> stopping_ = false;
    std::future<void> launch_;
};

} // namespace rdmadev::perf::traffic
