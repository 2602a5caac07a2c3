// SPDX-License-Identifier: BSD-3-Clause
// One invocation of rdmadev-sim: its settings, and the state that all of its processes share through a mapped file.
#pragma once

#include "engine/base.hpp"

#include <atomic>
#include <climits>
#include <initializer_list>
#include <optional>

#include <sched.h>

namespace sim {

// Names the run's directory, which holds the mapped file and the simulated /sys and /dev.
constexpr const char* run_variable = "RDMADEV_SIM_RUN";

struct Run {
    char family[32];
    char profiles[256]; // each between commas: ",a,b,"
    char directory[PATH_MAX];
    char fabric[PATH_MAX];
    char trace[PATH_MAX]; // empty for none
    cpu_set_t cpus;       // where device threads may run, whatever their program pins itself to
    uint64_t seed;
    double loss;
    double delay;
    bool strict;
    bool verbose;

    std::atomic<uint32_t> violations;
    std::atomic<uint32_t> plug_changes; // odd while the device is removed
    std::atomic<uint32_t> cqes_to_corrupt;
    std::atomic<uint32_t> indices_to_corrupt;
    std::atomic<uint32_t> qps_to_corrupt;
    std::atomic<uint32_t> commands_to_refuse;
    std::atomic<uint32_t> listens;
    std::atomic<uint64_t> doorbells;
    std::atomic<bool> paused;
    std::atomic<bool> removed_silently;

    bool has_profile(std::string_view name) const;
    bool removed() const { return plug_changes % 2 != 0; }
};

// Creates the mapped file in `directory` and makes it this process's run.
Run& create_run(const std::string& directory);
// The run that the environment names, or null outside one.
Run* find_run();
inline Run& run() {
    return *find_run();
}

// Carries out a command of `rdmadev-sim --control`, and returns its result if it has one. Refuses an unknown one.
std::optional<uint64_t> control(std::string_view command);

// Takes one from a count of injected faults, unless it is zero.
bool take_one(std::atomic<uint32_t>& count);

// Draws from the run's seed.
uint64_t random_number();
bool chance(double probability);

// Prints the broken rule and the descriptor, and makes rdmadev-sim fail.
void violation(std::string_view rule, std::string_view what, Bytes descriptor = {});

// Appends a line to the file of `--trace`. `event` and the field names are plain identifiers.
void trace(const char* event, std::initializer_list<std::pair<const char*, uint64_t>> fields, Bytes bytes);

// Counts and traces a doorbell. Trapped stores are noted already; a front end notes those that are system calls.
void note_doorbell(uint64_t offset, Bytes bytes);

// Writes a line to standard error, clear of the program's stdio buffers.
void say(std::string_view message);

} // namespace sim
