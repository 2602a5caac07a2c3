// SPDX-License-Identifier: BSD-3-Clause
#include "testpmd/line_editor.hpp"

#include "common/program.hpp"
#include "testpmd/command_text.hpp"

#include <fmt/format.h>
#include <histedit.h>
#include <poll.h>
#include <unistd.h>

#include <algorithm>
#include <clocale>
#include <cwchar>

namespace rdmadev::testpmd {

struct LineEditor::State {
    static State& of(EditLine* editor) {
        void* self = nullptr;
        el_get(editor, EL_CLIENTDATA, &self);
        return *static_cast<State*>(self);
    }

    static char* give_prompt(EditLine* editor) { return of(editor).prompt.data(); }

    // Ours rather than libedit's, which could neither print news nor be sure to see a signal.
    static int read_character(EditLine* editor, wchar_t* character) {
        constexpr int tick_ms = 100;
        const Hooks& hooks = of(editor).hooks;
        std::mbstate_t partial{};
        while (!apps::stop_requested()) {
            if (hooks.has_news()) {
                std::fputc('\n', stderr);
                hooks.print_news();
                el_set(editor, EL_REFRESH);
            }
            pollfd input{STDIN_FILENO, POLLIN, 0};
            if (poll(&input, 1, tick_ms) <= 0) {
                continue;
            }
            char byte = 0;
            if (::read(STDIN_FILENO, &byte, 1) != 1) {
                break;
            }
            const std::size_t used = std::mbrtowc(character, &byte, 1, &partial);
            if (used <= 1) {
                return 1;
            }
            if (used == static_cast<std::size_t>(-1)) {
                partial = {};
            }
        }
        return 0;
    }

    static unsigned char complete(EditLine* editor, int) {
        const LineInfo* line = el_line(editor);
        const std::string_view typed(line->buffer, line->cursor);
        if (typed.find('"') != std::string_view::npos) {
            return CC_ERROR;
        }
        const std::string_view start = typed.substr(typed.find_last_of(" \t") + 1);
        std::vector<std::string> words = of(editor).hooks.next_words(split_words({typed.begin(), start.begin()}));
        std::erase_if(words, [&](const std::string& word) { return !word.starts_with(start); });
        if (words.empty()) {
            return CC_ERROR;
        }
        std::string common = words.front() + ' ';
        for (const std::string& word : std::span(words).subspan(1)) {
            common.erase(std::mismatch(common.begin(), common.end(), word.begin(), word.end()).first, common.end());
        }
        if (common.size() > start.size()) {
            el_insertstr(editor, &common[start.size()]);
            return CC_REFRESH;
        }
        std::fputs(fmt::format("\n{}\n", fmt::join(words, "  ")).c_str(), stderr);
        return CC_REDISPLAY;
    }

    std::string prompt;
    Hooks hooks;
    std::unique_ptr<History, void (*)(History*)> past{history_init(), history_end};
    std::unique_ptr<EditLine, void (*)(EditLine*)> editor{nullptr, el_end};
};

LineEditor::LineEditor(std::string prompt, Hooks hooks) : state_(new State{std::move(prompt), std::move(hooks)}) {
    constexpr int history_lines = 1000;
    std::setlocale(LC_CTYPE, "");
    // On standard error, so that standard output can be a file.
    state_->editor.reset(el_init("rdmadev", stdin, stderr, stderr));
    EditLine* editor = state_->editor.get();
    if (editor == nullptr || !state_->past) {
        throw std::bad_alloc();
    }
    HistEvent event;
    history(state_->past.get(), &event, H_SETSIZE, history_lines);
    history(state_->past.get(), &event, H_SETUNIQUE, 1);
    el_set(editor, EL_CLIENTDATA, state_.get());
    el_set(editor, EL_EDITOR, "emacs");
    el_set(editor, EL_PROMPT, State::give_prompt);
    el_set(editor, EL_HIST, history, state_->past.get());
    el_set(editor, EL_GETCFN, State::read_character);
    el_set(editor, EL_ADDFN, "complete", "Complete a word", State::complete);
    el_set(editor, EL_BIND, "^I", "complete", nullptr);
    el_set(editor, EL_BIND, "^R", "em-inc-search-prev", nullptr);
}

LineEditor::~LineEditor() = default;

std::optional<std::string> LineEditor::read() {
    int length = 0;
    const char* typed = el_gets(state_->editor.get(), &length);
    if (typed == nullptr || length <= 0 || apps::stop_requested()) {
        std::fputc('\n', stderr);
        return std::nullopt;
    }
    std::string line(typed);
    line.erase(line.find_last_not_of(" \t\r\n") + 1);
    if (!line.empty()) {
        HistEvent event;
        history(state_->past.get(), &event, H_ENTER, line.c_str());
    }
    return line;
}

} // namespace rdmadev::testpmd
