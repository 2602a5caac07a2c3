// SPDX-License-Identifier: BSD-3-Clause
#include "engine/run.hpp"

#include <cstdlib>

#include <fcntl.h>
#include <sys/mman.h>

namespace sim {
namespace {

std::atomic<Run*> current_run;

Run* map_run(const std::string& directory, int flags) {
    const Descriptor file(::open((directory + "/run").c_str(), O_RDWR | O_CLOEXEC | flags, 0600));
    if (file.get() < 0 || ((flags & O_CREAT) != 0 && ::ftruncate(file.get(), sizeof(Run)) != 0))
        return nullptr;
    void* memory = ::mmap(nullptr, sizeof(Run), PROT_READ | PROT_WRITE, MAP_SHARED, file.get(), 0);
    return memory == MAP_FAILED ? nullptr : static_cast<Run*>(memory);
}

void append_hex(std::string& text, uint8_t byte) {
    constexpr std::string_view digits = "0123456789abcdef";
    text += digits[byte >> 4];
    text += digits[byte & 15];
}

// One write, so that the lines of several processes do not mix.
bool write_line(int fd, std::string line) {
    line += '\n';
    return ::write(fd, line.data(), line.size()) == static_cast<ssize_t>(line.size());
}

void set_removed(bool removed, bool silently) {
    if (run().removed() == removed)
        return;
    if (removed)
        run().removed_silently = silently;
    ++run().plug_changes;
    const std::string present = std::string(run().directory) + "/root";
    const std::string absent = present + ".removed";
    checked(removed ? ::rename(present.c_str(), absent.c_str()) : ::rename(absent.c_str(), present.c_str()),
            "moving the simulated /sys");
}

} // namespace

bool Run::has_profile(std::string_view name) const {
    return std::string_view(profiles).find(fmt::format(",{},", name)) != std::string_view::npos;
}

Run& create_run(const std::string& directory) {
    current_run = map_run(directory, O_CREAT | O_EXCL);
    checked(current_run == nullptr ? -1 : 0, "cannot write to " + directory);
    return *current_run;
}

Run* find_run() {
    if (current_run == nullptr)
        if (const char* directory = std::getenv(run_variable))
            current_run = map_run(directory, 0);
    return current_run;
}

std::optional<uint64_t> control(std::string_view command) {
    if (command == "remove" || command == "remove-silently" || command == "restore")
        set_removed(command != "restore", command == "remove-silently");
    else if (command == "pause" || command == "resume")
        run().paused = command == "pause";
    else if (command == "corrupt-cqe")
        ++run().cqes_to_corrupt;
    else if (command == "corrupt-index")
        ++run().indices_to_corrupt;
    else if (command == "corrupt-qp")
        ++run().qps_to_corrupt;
    else if (command == "refuse-command")
        ++run().commands_to_refuse;
    else if (command == "doorbells")
        return run().doorbells;
    else if (command == "listens")
        return run().listens;
    else if (command == "violations")
        return run().violations;
    else
        refuse(EINVAL,
               fmt::format("unknown control '{}'; choose from remove, remove-silently, restore, pause, resume, "
                           "corrupt-cqe, corrupt-index, corrupt-qp, refuse-command, doorbells, listens, violations",
                           command));
    return std::nullopt;
}

bool take_one(std::atomic<uint32_t>& count) {
    uint32_t owed = count;
    while (owed != 0 && !count.compare_exchange_weak(owed, owed - 1)) {
    }
    return owed != 0;
}

// SplitMix64.
uint64_t random_number() {
    static uint64_t state = run().seed;
    uint64_t value = state += 0x9e3779b97f4a7c15;
    value = (value ^ (value >> 30)) * 0xbf58476d1ce4e5b9;
    value = (value ^ (value >> 27)) * 0x94d049bb133111eb;
    return value ^ (value >> 31);
}

bool chance(double probability) {
    return probability > 0 && static_cast<double>(random_number() >> 11) * 0x1p-53 < probability;
}

void violation(std::string_view rule, std::string_view what, Bytes descriptor) {
    ++run().violations;
    std::string text = fmt::format("{} rule '{}' is broken: {}", run().family, rule, what);
    for (size_t i = 0; i < descriptor.size(); ++i) {
        if (i % 16 == 0)
            text += fmt::format("\n  {:03x}:", i);
        if (i % 4 == 0)
            text += ' ';
        append_hex(text, descriptor[i]);
    }
    say(text);
}

void trace(const char* event, std::initializer_list<std::pair<const char*, uint64_t>> fields, Bytes bytes) {
    if (run().trace[0] == '\0')
        return;
    static const int file = ::open(run().trace, O_WRONLY | O_APPEND | O_CLOEXEC);
    std::string line = fmt::format(R"({{"event":"{}","pid":{})", event, ::getpid());
    for (const auto& [name, value] : fields)
        line += fmt::format(R"(,"{}":{})", name, value);
    line += R"(,"bytes":")";
    for (const uint8_t byte : bytes)
        append_hex(line, byte);
    static bool complained;
    if (!write_line(file, line + "\"}") && !std::exchange(complained, true))
        say(fmt::format("the trace {} is incomplete: {}", run().trace, std::strerror(errno)));
}

void note_doorbell(uint64_t offset, Bytes bytes) {
    ++run().doorbells;
    trace("doorbell", {{"offset", offset}}, bytes);
}

void say(std::string_view message) {
    write_line(STDERR_FILENO, fmt::format("rdmadev-sim: {}", message));
}

} // namespace sim
