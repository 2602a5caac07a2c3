// SPDX-License-Identifier: BSD-3-Clause
#include "testpmd/command_text.hpp"

#include "common/program.hpp"
#include "common/text.hpp"

#include <fmt/core.h>
#include <iconv.h>

#include <cerrno>
#include <cstdio>
#include <cstring>
#include <memory>

namespace rdmadev::testpmd {
namespace {

constexpr std::size_t largest_file = 1 << 20;

Error not_text(const std::string& path) {
    return apps::bad_input(fmt::format("'{}' is not a text file", apps::printable(path)),
                           "Save it as UTF-8, one command a line.");
}

std::string read_file(const std::string& path) {
    const std::unique_ptr<FILE, int (*)(FILE*)> file(std::fopen(path.c_str(), "rbe"), std::fclose);
    std::string text(largest_file + 1, '\0');
    text.resize(file ? std::fread(text.data(), 1, text.size(), file.get()) : 0);
    if (!file || std::ferror(file.get()) != 0) {
        throw apps::bad_input(fmt::format("cannot read '{}': {}", apps::printable(path), std::strerror(errno)),
                              "Check the path.");
    }
    if (text.size() > largest_file) {
        throw Error(ErrorCode::limit_exceeded,
                    fmt::format("'{}' is too large for a command file", apps::printable(path)),
                    fmt::format("The limit is {}.", apps::format_size(largest_file)));
    }
    return text;
}

std::string from_utf16(std::string text, const std::string& path) {
    iconv_t converter = iconv_open("UTF-8", "UTF-16");
    if (reinterpret_cast<std::intptr_t>(converter) == -1) {
        throw not_text(path);
    }
    std::string converted(2 * text.size(), '\0');
    char* from = text.data();
    char* to = converted.data();
    std::size_t left = text.size();
    std::size_t room = converted.size();
    iconv(converter, &from, &left, &to, &room);
    iconv_close(converter);
    if (left != 0) {
        throw not_text(path);
    }
    converted.resize(converted.size() - room);
    return converted;
}

/// The length of the blank that `text` starts with. A byte-order mark counts, as files get joined.
std::size_t blank_at(std::string_view text) {
    for (const std::string_view blank : {" ", "\t", "\r", "\n", "\f", "\x1a", "\u00a0", "\ufeff"}) {
        if (text.starts_with(blank)) {
            return blank.size();
        }
    }
    return 0;
}

} // namespace

std::vector<std::string> read_lines(const std::string& path) {
    std::string text = read_file(path);
    if (text.starts_with("\xff\xfe") || text.starts_with("\xfe\xff")) {
        text = from_utf16(std::move(text), path);
    }
    if (text.find('\0') != std::string::npos) {
        throw not_text(path);
    }
    std::vector<std::string> lines;
    for (std::size_t start = 0; start < text.size();) {
        const std::size_t end = std::min(text.find_first_of("\r\n", start), text.size());
        lines.push_back(text.substr(start, end - start));
        start = end + (text.compare(end, 2, "\r\n") == 0 ? 2 : 1);
    }
    return lines;
}

std::vector<std::string> split_words(std::string_view line) {
    std::vector<std::string> words;
    bool in_word = false;
    bool quoted = false;
    while (!line.empty() && (in_word || line.front() != '#')) {
        const std::size_t blank = quoted ? 0 : blank_at(line);
        if (blank == 0 && !in_word) {
            words.emplace_back();
        }
        in_word = blank == 0;
        if (line.front() == '"') {
            quoted = !quoted;
        } else if (in_word) {
            words.back() += line.front();
        }
        line.remove_prefix(in_word ? 1 : blank);
    }
    if (quoted) {
        throw apps::bad_input("a quotation is not closed", "Add the second '\"'.");
    }
    return words;
}

} // namespace rdmadev::testpmd
