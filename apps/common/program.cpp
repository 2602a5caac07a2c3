// SPDX-License-Identifier: BSD-3-Clause
#include "common/program.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <csignal>
#include <cstdio>
#include <ctime>

namespace rdmadev::apps {
namespace {

std::atomic<bool> stopping = false;
std::atomic<bool> stdout_is_json = false;

// timeout(1) and some shells deliver one request twice, so only a later signal counts as impatience.
void on_stop_signal(int number) {
    static std::atomic<std::time_t> first = 0;
    timespec now{};
    clock_gettime(CLOCK_MONOTONIC, &now);
    if (!stopping.exchange(true)) {
        first = now.tv_sec;
    } else if (now.tv_sec > first + 1) {
        std::signal(number, SIG_DFL);
        std::raise(number);
    }
}

void mask_stop_signals(int how) {
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, SIGINT);
    sigaddset(&signals, SIGTERM);
    pthread_sigmask(how, &signals, nullptr);
}

} // namespace

int run_program(int argc, const char* const* argv, const std::function<int(const CommandLine&)>& body) {
    try {
        const int status = body(CommandLine(argc, argv));
        if (std::fflush(stdout) != 0 || std::ferror(stdout) != 0) {
            throw Error(ErrorCode::system, "cannot write to standard output", "Check the disk or the pipe behind it.");
        }
        return status;
    } catch (const std::exception& error) {
        report_error(error);
        return 1;
    }
}

void report_error(const std::exception& error) {
    const Error ours = as_error(error);
    std::string text = fmt::format("{}: {}\n", program_invocation_short_name, ours.cause());
    if (!ours.remedy().empty()) {
        text += fmt::format("  {}\n", ours.remedy());
    }
    std::fputs(text.c_str(), stderr);
}

Error as_error(const std::exception& error) {
    const auto* ours = dynamic_cast<const Error*>(&error);
    return ours != nullptr ? *ours : Error(ErrorCode::system, error.what(), "");
}

Error bad_input(std::string_view cause, std::string_view remedy) {
    return {ErrorCode::invalid_argument, cause, remedy};
}

Error at(std::string_view place, const Error& error) {
    return {error.code(), fmt::format("{}: {}", place, error.cause()), error.remedy()};
}

void say(std::string_view line) {
    FILE* stream = stdout_is_json ? stderr : stdout;
    std::fprintf(stream, "%.*s\n", static_cast<int>(line.size()), line.data());
    std::fflush(stream); // so that a pipe gets lines as they happen, and in order with errors
}

void keep_stdout_for_json() noexcept {
    stdout_is_json = true;
}

bool asks_for_json(const CommandLine& command_line) {
    return std::ranges::count(command_line.options, "--json") != 0;
}

void catch_stop_signals() {
    mask_stop_signals(SIG_BLOCK);
    struct sigaction action {};
    action.sa_handler = on_stop_signal;
    sigaction(SIGINT, &action, nullptr);
    sigaction(SIGTERM, &action, nullptr);
}

void accept_stop_signals() {
    mask_stop_signals(SIG_UNBLOCK);
}

bool stop_requested() noexcept {
    return stopping.load(std::memory_order_relaxed);
}

void throw_if_stop_requested() {
    if (stop_requested()) {
        throw Error(ErrorCode::wrong_state, "interrupted", "");
    }
}

} // namespace rdmadev::apps
