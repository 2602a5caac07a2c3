// SPDX-License-Identifier: BSD-3-Clause
#include <rdmadev/runtime.hpp>

#include "memory/pool_census.hpp"
#include "rdmadev/base/errors.hpp"
#include "rdmadev/base/log.hpp"
#include "rdmadev/base/memory.hpp"
#include "rdmadev/base/present.hpp"
#include "rdmadev/support/interrupts.hpp"
#include "runtime/eal_start.hpp"
#include "runtime/topology.hpp"

#include <fmt/core.h>
#include <rte_eal.h>
#include <rte_launch.h>
#include <rte_lcore.h>
#include <sched.h>

#include <algorithm>
#include <condition_variable>
#include <exception>
#include <map>
#include <mutex>

namespace rdmadev {
namespace {

// Long enough that a peer on another core always answers first, so that the system call stays out of a round trip.
constexpr std::uint32_t idle_turns_before_yield = 2048;

// The EAL cannot be started again after it has failed or been cleaned up, yet goes on counting its lcores.
std::atomic<bool> eal_is_spent = false;

bool eal_is_running() {
    return !eal_is_spent && rte_lcore_count() != 0;
}

std::vector<unsigned> members(const cpu_set_t& set) {
    std::vector<unsigned> cpus;
    for (unsigned cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
        if (CPU_ISSET(cpu, &set)) {
            cpus.push_back(cpu);
        }
    }
    return cpus;
}

std::vector<unsigned> allowed_cpus() {
    cpu_set_t set;
    base::check_call(sched_getaffinity(0, sizeof set, &set), "cannot tell which CPUs this process may use");
    return members(set);
}

std::vector<unsigned> cpus_of(unsigned lcore) {
    return members(rte_lcore_cpuset(lcore));
}

/// Whether those of `lcores` that can run on the CPUs of `lcore` outnumber them.
bool shares_cpu(unsigned lcore, std::span<const unsigned> lcores) {
    const cpu_set_t own = rte_lcore_cpuset(lcore);
    return std::count_if(lcores.begin(), lcores.end(), [&](unsigned other) {
               cpu_set_t both = rte_lcore_cpuset(other);
               CPU_AND(&both, &both, &own);
               return CPU_COUNT(&both) != 0;
           }) > CPU_COUNT(&own);
}

void check_launch(std::span<const unsigned> lcores) {
    if (rte_lcore_id() != rte_get_main_lcore()) {
        throw Error(ErrorCode::wrong_lcore, "work can be launched only from the main lcore",
                    "Launch it from the thread that started the EAL.");
    }
    for (const unsigned lcore : lcores) {
        if (rte_lcore_is_enabled(lcore) == 0) {
            throw Error(ErrorCode::invalid_argument, fmt::format("the EAL has no lcore {}", lcore),
                        "Take lcores from lcores_near.");
        }
        if (std::count(lcores.begin(), lcores.end(), lcore) > 1) {
            throw Error(ErrorCode::invalid_argument, fmt::format("lcore {} is named twice", lcore),
                        "An lcore runs one piece of work at a time.");
        }
        if (lcore != rte_get_main_lcore() && rte_eal_get_lcore_state(lcore) != WAIT) {
            throw Error(ErrorCode::in_use, fmt::format("lcore {} is busy with other work", lcore),
                        "Wait for it, or give on_lcores only idle lcores.");
        }
    }
}

struct Launch {
    const Runtime::Work& work;
    std::atomic<bool> failed = false;
    std::exception_ptr first_error;

    // rte_eal_wait_lcore alone would spin, perhaps on the CPU that an lcore needs.
    std::mutex mutex;
    std::condition_variable changed;
    unsigned finished = 0;
};

struct alignas(base::cache_line) Job {
    Launch& launch;
    Lcore lcore;

    // The EAL's own hand-over is hidden from a race detector.
    std::atomic<bool> handed_over = false;

    static int run(void* self) noexcept {
        Job& job = *static_cast<Job*>(self);
        (void)job.handed_over.load(std::memory_order_acquire); // partner: the release in on_lcores
        try {
            job.launch.work(job.lcore);
        } catch (...) {
            if (!job.launch.failed.exchange(true)) {
                job.launch.first_error = std::current_exception();
            }
        }
        const std::lock_guard hold(job.launch.mutex);
        ++job.launch.finished;
        job.launch.changed.notify_one();
        return 0;
    }
};

} // namespace

CommandLine::CommandLine(int argc, const char* const* argv) {
    if (argc < 1) {
        return;
    }
    program = argv[0];
    const char* const* end = argv + argc;
    const char* const* separator = std::find(argv + 1, end, std::string_view("--"));
    if (separator != end) {
        eal_options.assign(argv + 1, separator);
    }
    options.assign(separator != end ? separator + 1 : argv + 1, end);
}

Lcore::Lcore(unsigned id, unsigned index, unsigned count, bool shares_cpu, const std::atomic<bool>& stopped,
             const std::atomic<bool>& failed) noexcept
    : id_(id), index_(index), count_(count), patience_(shares_cpu ? 0 : idle_turns_before_yield), stopped_(stopped),
      failed_(failed) {}

void Lcore::yield() noexcept {
    sched_yield();
}

struct Runtime::State {
    ~State() {
        if (owns_eal && !base::eal_heap_in_use() && !memory::any_pool_alive()) {
            eal_is_spent = true;
            rte_eal_cleanup();
        }
    }

    /// Lcore ids, best first.
    [[nodiscard]] std::vector<unsigned> rank(const Device& device, bool only_ideal) {
        {
            const std::lock_guard hold(devices_lock);
            warned_of.try_emplace(device.info().name, false);
        }
        std::vector<unsigned> lcores;
        std::vector<unsigned> cpus;
        std::size_t main = 0;
        unsigned lcore = 0;
        RTE_LCORE_FOREACH(lcore) {
            main = lcore == rte_get_main_lcore() ? lcores.size() : main;
            // Lcores that float over one set of CPUs count as spread across it.
            const std::vector<unsigned> own = cpus_of(lcore);
            cpus.push_back(own.at(lcores.size() % own.size()));
            lcores.push_back(lcore);
        }
        const runtime::Topology::Ranking ranking = topology.rank(cpus, device.info().numa_node, main);
        std::vector<unsigned> ranked(only_ideal ? ranking.ideal : lcores.size());
        for (std::size_t place = 0; place < ranked.size(); ++place) {
            ranked[place] = lcores[ranking.order[place]];
        }
        return ranked;
    }

    /// A launch names no device, so this goes by those that lcores were ranked for.
    void warn_of_interrupts(std::span<const unsigned> lcores) {
        std::vector<unsigned> polling;
        for (const unsigned lcore : lcores) {
            const std::vector<unsigned> own = cpus_of(lcore);
            polling.insert(polling.end(), own.begin(), own.end());
        }
        const std::lock_guard hold(devices_lock);
        for (auto& [name, warned] : warned_of) {
            const std::vector<unsigned> shared =
                warned ? std::vector<unsigned>() : support::interrupted_cpus(name, polling);
            if (!shared.empty()) {
                warned = true;
                base::log(base::Level::warning,
                          "polling on CPU %s, where %s interrupts, can slow both; rdmadev-doctor says how to part them",
                          support::format_cpus(shared).c_str(), name.c_str());
            }
        }
    }

    runtime::Topology topology;
    std::mutex devices_lock;
    std::map<std::string, bool> warned_of; // by device
    bool owns_eal = false;
    alignas(base::cache_line) std::atomic<bool> stopped = false;
};

Runtime::Runtime(const CommandLine& command_line, const RuntimeConfig& config) : state_(std::make_unique<State>()) {
    if (eal_is_spent || eal_is_running()) {
        throw Error(ErrorCode::wrong_state, "this process has already started DPDK's EAL, which it can do only once",
                    "Keep the first Runtime, or use Runtime::attach() while the EAL runs.");
    }
    if (config.min_lcores < 1 || config.min_lcores > RTE_MAX_LCORE) {
        throw Error(ErrorCode::limit_exceeded, fmt::format("cannot start {} lcores", config.min_lcores),
                    fmt::format("This DPDK runs from 1 to {}.", RTE_MAX_LCORE));
    }
    const std::vector<unsigned> cpus = state_->topology.choose(allowed_cpus(), config.min_lcores, RTE_MAX_LCORE);
    eal_is_spent = true;
    runtime::start_eal(command_line, cpus, config.min_memory);
    eal_is_spent = false;
    state_->owns_eal = true;
}

Runtime Runtime::attach() {
    if (!eal_is_running()) {
        throw Error(ErrorCode::wrong_state, "there is no running EAL to attach to",
                    "Call rte_eal_init first, or let Runtime start the EAL.");
    }
    return Runtime(std::make_unique<State>());
}

Runtime::Runtime(std::unique_ptr<State> state) noexcept : state_(std::move(state)) {}
Runtime::Runtime(Runtime&& other) noexcept = default;
Runtime& Runtime::operator=(Runtime&& other) noexcept = default;
Runtime::~Runtime() = default;

bool Runtime::has_hugepages() const noexcept {
    return rte_eal_has_hugepages() != 0;
}

std::vector<unsigned> Runtime::lcores_near(const Device& device) const {
    return base::present(state_, "a Runtime").rank(device, false);
}

void Runtime::on_lcores(std::span<const unsigned> lcores, const Work& work) {
    check_launch(lcores);
    base::present(state_, "a Runtime").warn_of_interrupts(lcores);
    Launch launch{work};
    const auto count = static_cast<unsigned>(lcores.size());
    std::vector<std::unique_ptr<Job>> jobs;
    for (unsigned index = 0; index < count; ++index) {
        const Lcore lcore(lcores[index], index, count, shares_cpu(lcores[index], lcores), state_->stopped,
                          launch.failed);
        jobs.emplace_back(new Job{launch, lcore});
    }

    Job* own = nullptr;
    for (const auto& job : jobs) {
        job->handed_over.store(true, std::memory_order_release); // partner: the acquire in Job::run
        if (job->lcore.id() == rte_get_main_lcore()) {
            own = job.get();
        } else {
            rte_eal_remote_launch(Job::run, job.get(), job->lcore.id()); // fails only if busy, which was checked
        }
    }
    if (own != nullptr) {
        Job::run(own);
    }
    {
        std::unique_lock hold(launch.mutex);
        launch.changed.wait(hold, [&] { return launch.finished == count; });
    }
    for (const auto& job : jobs) {
        if (job.get() != own) {
            rte_eal_wait_lcore(job->lcore.id());
        }
    }
    if (launch.first_error) {
        std::rethrow_exception(launch.first_error);
    }
}

void Runtime::on_workers_near(const Device& device, const Work& work) {
    on_lcores(base::present(state_, "a Runtime").rank(device, true), work);
}

void Runtime::on_workers_near(const Device& device, unsigned count, const Work& work) {
    const std::vector<unsigned> lcores = lcores_near(device);
    if (count > lcores.size()) {
        throw Error(ErrorCode::limit_exceeded,
                    fmt::format("{} lcores are needed, and the EAL has {}", count, lcores.size()),
                    "Give it more with -l or --lcores, or with RuntimeConfig::min_lcores.");
    }
    on_lcores(std::span(lcores).first(count), work);
}

void Runtime::stop() noexcept {
    if (state_) {
        state_->stopped.store(true, std::memory_order_relaxed);
    }
}

} // namespace rdmadev
