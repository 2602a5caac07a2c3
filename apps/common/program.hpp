// SPDX-License-Identifier: BSD-3-Clause
#pragma once

// How every program starts, reports an error and ends.

#include <rdmadev/runtime.hpp>

#include <functional>
#include <string>
#include <string_view>

namespace rdmadev::apps {

/// Runs `body` on `[EAL options --] options`, and returns its status. An exception is reported, and gives 1.
int run_program(int argc, const char* const* argv, const std::function<int(const CommandLine&)>& body);

/// To standard error: the program's name and the cause, then the remedy.
void report_error(const std::exception& error);

/// Any exception, with a cause and perhaps a remedy.
[[nodiscard]] Error as_error(const std::exception& error);

[[nodiscard]] Error bad_input(std::string_view cause, std::string_view remedy);

/// The same error, with its cause behind "`place`: ".
[[nodiscard]] Error at(std::string_view place, const Error& error);

/// A line for people: on standard output, unless that has been kept for JSON.
void say(std::string_view line);
void keep_stdout_for_json() noexcept;

/// Whether `--json` was given, even among options that cannot be read: a failure is then JSON too.
[[nodiscard]] bool asks_for_json(const CommandLine& command_line);

/// From now on SIGINT and SIGTERM only make `stop_requested` true; another, two seconds on, ends the process.
/// They are held back until a thread calls `accept_stop_signals`, so call this before starting any other thread.
void catch_stop_signals();
void accept_stop_signals();
[[nodiscard]] bool stop_requested() noexcept;
void throw_if_stop_requested();

} // namespace rdmadev::apps
