// SPDX-License-Identifier: BSD-3-Clause
#pragma once

// A prompt on a terminal, with editing, history and completion.

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

namespace rdmadev::testpmd {

class LineEditor {
public:
    struct Hooks {
        /// The words that can follow those given.
        std::function<std::vector<std::string>(const std::vector<std::string>& before)> next_words;
        /// Whether there is something to print; asked ten times a second while the user thinks.
        std::function<bool()> has_news;
        std::function<void()> print_news;
    };

    LineEditor(std::string prompt, Hooks hooks);
    ~LineEditor();

    /// Empty at the end of input, or on a stop signal.
    [[nodiscard]] std::optional<std::string> read();

private:
    struct State;
    std::unique_ptr<State> state_;
};

} // namespace rdmadev::testpmd
