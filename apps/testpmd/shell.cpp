// SPDX-License-Identifier: BSD-3-Clause
#include "testpmd/shell.hpp"

#include "common/program.hpp"
#include "common/text.hpp"
#include "testpmd/command_text.hpp"
#include "testpmd/line_editor.hpp"

#include <fmt/core.h>
#include <poll.h>
#include <unistd.h>

#include <algorithm>

namespace rdmadev::testpmd {
namespace {

template <class Step>
auto on_line(const std::string& name, std::size_t index, Step step) {
    try {
        return step();
    } catch (const Error& error) {
        throw apps::at(fmt::format("{}, line {}", name, index + 1), error);
    }
}

void run_terminal(Session& session) {
    apps::say("Tab completes a word, and 'help' lists the commands.");
    LineEditor editor("testpmd> ", {next_words, [&] { return session.has_news(); }, [&] { session.print_news(); }});
    while (const std::optional<std::string> line = editor.read()) {
        try {
            if (!run_command(session, split_words(*line))) {
                return;
            }
        } catch (const Error& error) {
            apps::report_error(error);
        }
    }
}

std::optional<std::string> read_piped_line(Session& session) {
    constexpr int tick_ms = 100;
    constexpr std::size_t longest = 8192;
    std::string line;
    while (!apps::stop_requested()) {
        pollfd input{STDIN_FILENO, POLLIN, 0};
        char byte = 0;
        if (poll(&input, 1, tick_ms) <= 0) {
            if (session.has_news()) {
                session.print_news();
            }
        } else if (read(STDIN_FILENO, &byte, 1) != 1) {
            return line.empty() ? std::nullopt : std::optional(line);
        } else if (byte == '\n') {
            return line;
        } else if ((line += byte).size() > longest) {
            throw apps::bad_input(fmt::format("the line is over {} bytes long", longest), "Give one command a line.");
        }
    }
    return std::nullopt;
}

void run_pipe(Session& session) {
    const auto run_line = [&] {
        const std::optional<std::string> line = read_piped_line(session);
        return line && run_command(session, split_words(*line));
    };
    for (std::size_t index = 0; on_line("standard input", index, run_line); ++index) {
    }
}

} // namespace

Script::Script(const std::string& path) : name_(apps::printable(path)) {
    for (const std::string& line : read_lines(path)) {
        on_line(name_, lines_.size(), [&] {
            lines_.push_back(split_words(line));
            check_command(lines_.back());
        });
    }
    if (std::all_of(lines_.begin(), lines_.end(), std::mem_fn(&Words::empty))) {
        throw apps::bad_input(fmt::format("'{}' holds no commands", name_), "Write one a line, such as 'start'.");
    }
}

bool Script::run(Session& session) const {
    for (std::size_t index = 0; index < lines_.size(); ++index) {
        if (apps::stop_requested() || !on_line(name_, index, [&] { return run_command(session, lines_[index]); })) {
            return false;
        }
    }
    return true;
}

void run_shell(Session& session) {
    isatty(STDIN_FILENO) != 0 ? run_terminal(session) : run_pipe(session);
}

} // namespace rdmadev::testpmd
