// SPDX-License-Identifier: BSD-3-Clause
#include "common/text.hpp"

#include "common/program.hpp"
#include "rdmadev/support/suggest.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <charconv>

namespace rdmadev::apps {
namespace {

struct Notation {
    std::uint64_t step;
    std::vector<std::string_view> units; // what may follow the K, M, G or T
    const char* advice;
};

std::uint64_t parse_number(std::string_view text, std::uint64_t least, std::uint64_t most, const Notation& notation) {
    std::uint64_t value = 0;
    const auto [end, problem] = std::from_chars(text.begin(), text.end(), value);
    std::string suffix = lower_case({end, text.end()});
    const std::size_t power = suffix.empty() ? 0 : std::string_view("kmgt").find(suffix.front()) + 1;
    suffix.erase(0, power != 0 ? 1 : 0);
    const bool known = std::count(notation.units.begin(), notation.units.end(), suffix) != 0;
    if (problem == std::errc::invalid_argument || !known || (power == 0 && suffix.starts_with('i'))) {
        throw bad_input(fmt::format("cannot read '{}' as a number", printable(text)), notation.advice);
    }
    bool too_large = problem == std::errc::result_out_of_range;
    for (std::size_t done = 0; done < power; ++done) {
        too_large = __builtin_mul_overflow(value, notation.step, &value) || too_large;
    }
    if (too_large || value < least || value > most) {
        throw Error(ErrorCode::limit_exceeded, fmt::format("{} is out of range", printable(text)),
                    fmt::format("Give a number from {} to {}.", least, most));
    }
    return value;
}

} // namespace

std::uint64_t parse_size(std::string_view text, std::uint64_t least, std::uint64_t most) {
    return parse_number(text, least, most, {1024, {"", "b", "i", "ib"}, "Give whole bytes, such as 4096, 64K or 1M."});
}

std::uint64_t parse_count(std::string_view text, std::uint64_t least, std::uint64_t most) {
    return parse_number(text, least, most, {1000, {""}, "Give a whole number, such as 32, 10k or 5M."});
}

double parse_seconds(std::string_view text) {
    constexpr double year = 365.0 * 24 * 3600;
    double seconds = -1;
    const std::string_view rest(std::from_chars(text.begin(), text.end(), seconds).ptr, text.end());
    if (!(rest.empty() || rest == "s") || !(seconds >= 0 && seconds <= year)) {
        throw bad_input(fmt::format("cannot read '{}' as a time", printable(text)), "Give seconds, such as 2 or 0.5.");
    }
    return seconds;
}

std::size_t parse_choice(std::string_view word, const std::vector<std::string>& choices, std::string_view what) {
    const auto exact = std::find(choices.begin(), choices.end(), word);
    const auto found = exact != choices.end() ? exact : std::find(choices.begin(), choices.end(), lower_case(word));
    if (found == choices.end()) {
        throw bad_input(fmt::format("unknown {} '{}'", what, printable(word)),
                        support::suggest(printable(word), choices));
    }
    return found - choices.begin();
}

std::string lower_case(std::string_view text) {
    std::string lower(text);
    for (char& letter : lower) {
        letter = letter >= 'A' && letter <= 'Z' ? static_cast<char>(letter - 'A' + 'a') : letter;
    }
    return lower;
}

std::string printable(std::string_view text, std::size_t longest) {
    std::string shown(text.substr(0, longest));
    std::replace_if(
        shown.begin(), shown.end(), [](unsigned char byte) { return byte < ' ' || byte == 0x7f; }, '?');
    return text.size() > longest ? shown + "..." : shown;
}

std::string format_size(std::uint64_t bytes) {
    constexpr std::array units{"B", "KiB", "MiB", "GiB", "TiB"};
    std::size_t unit = 0;
    for (; bytes != 0 && bytes % 1024 == 0 && unit + 1 < units.size(); bytes /= 1024) {
        ++unit;
    }
    return fmt::format("{} {}", bytes, units[unit]);
}

std::string format_count(std::uint64_t count) {
    std::string digits = std::to_string(count);
    for (auto place = std::ssize(digits) - 3; place > 0; place -= 3) {
        digits.insert(place, ",");
    }
    return digits;
}

std::string format_rate(double value, std::string_view unit) {
    constexpr std::array prefixes{"", "k", "M", "G", "T"};
    std::size_t prefix = 0;
    for (; value >= 999.5 && prefix + 1 < prefixes.size(); value /= 1000) {
        ++prefix;
    }
    return fmt::format("{:.{}f} {}{}", value, value >= 99.95 ? 0 : value >= 9.995 ? 1 : 2, prefixes[prefix], unit);
}

} // namespace rdmadev::apps
