// SPDX-License-Identifier: BSD-3-Clause
#include "testpmd/settings.hpp"

#include "common/text.hpp"

#include <fmt/format.h>

namespace rdmadev::testpmd {
namespace {

using Parse = std::uint64_t (*)(std::string_view, std::uint64_t, std::uint64_t);

std::string show(std::uint64_t value) {
    return std::to_string(value);
}

std::string show(const std::optional<std::uint32_t>& value) {
    return value ? show(*value) : "automatic";
}

template <class Field>
Setting number(const std::string& name, Field Settings::*field, Parse parse, std::uint64_t least, std::uint64_t most,
               const char* help) {
    using Value = std::conditional_t<std::is_integral_v<Field>, Field, std::uint32_t>;
    return {name,
            "--" + name,
            parse == apps::parse_size ? "BYTES" : "N",
            help,
            {},
            [=](Settings& all, std::string_view text) { all.*field = static_cast<Value>(parse(text, least, most)); },
            [=](const Settings& all) { return show(all.*field); }};
}

Setting seconds(const std::string& name, double Settings::*field, const char* help) {
    return {name,
            "--" + name,
            "SECONDS",
            help,
            {},
            [=](Settings& all, std::string_view text) { all.*field = apps::parse_seconds(text); },
            [=](const Settings& all) { return fmt::format("{}", all.*field); }};
}

Setting file(const std::string& name, std::string Settings::*field, const char* help) {
    return {name,
            "--" + name,
            "FILE",
            help,
            {},
            [=](Settings& all, std::string_view text) { all.*field = text; },
            [=](const Settings& all) { return fmt::format("\"{}\"", apps::printable(all.*field)); }};
}

template <class Field>
Setting choice(const char* name, const char* option, const char* placeholder, Field Settings::*field,
               const std::vector<std::string>& choices, const char* help) {
    const std::string what = *placeholder != '\0' ? apps::lower_case(placeholder) : "value";
    return {name,
            option,
            placeholder,
            help,
            choices,
            [=](Settings& all, std::string_view text) {
                all.*field = static_cast<Field>(apps::parse_choice(text, choices, what));
            },
            [=](const Settings& all) { return choices[static_cast<std::size_t>(all.*field)]; }};
}

Setting toggle(const char* name, const char* option, bool Settings::*field, const char* help) {
    return choice(name, option, "", field, {"off", "on"}, help);
}

} // namespace

const std::vector<std::string>& mode_names() {
    static const std::vector<std::string> names{"send", "write", "read", "atomic", "echo"};
    return names;
}

const char* to_string(Mode mode) {
    return mode_names().at(static_cast<std::size_t>(mode)).c_str();
}

const std::vector<std::string>& transport_names() {
    static const std::vector<std::string> names{"rc", "uc", "ud"};
    return names;
}

const std::vector<Setting>& setting_table() {
    using apps::parse_count;
    using apps::parse_size;
    static const std::vector<Setting> table{
        choice("fwd", "--mode", "MODE", &Settings::mode, mode_names(),
               "send (the default), write, read, atomic or echo"),
        number("size", &Settings::size, parse_size, 1, most_size, "Of a message, such as 64 (the default) or 64K"),
        number("burst", &Settings::burst, parse_count, 1, most_depth, "Requests for each doorbell; 32 by default"),
        number("depth", &Settings::depth, parse_count, 1, most_depth, "Requests in flight on a QP; 512 by default"),
        number("count", &Settings::count, parse_count, 0, INT64_MAX, "Operations in all, such as 10M; 0 for no limit"),
        seconds("duration", &Settings::duration, "Stop after this long"),
        number("nb-cores", &Settings::lcores, parse_count, 1, most_lcores, "Lcores for each end; 1 by default"),
        number("qps", &Settings::qps, parse_count, 1, most_qps, "Connections in all; one an lcore by default"),
        choice("transport", "--transport", "TRANSPORT", &Settings::transport, transport_names(),
               "rc (the default), or in one process uc or ud"),
        toggle("verify", "--verify", &Settings::verify, "Check every byte, and the order"),
        number("corrupt", &Settings::corrupt, parse_count, 0, INT64_MAX, "Spoil the Nth operation, for verify to find"),
        number("working-set", &Settings::working_set, parse_size, 1, most_size,
               "Payload that a queue cycles through when not verifying; 256K by default"),
        toggle("share", "--no-share", &Settings::share,
               "Buffers are shareable by default; private ones cost a copy on shm"),
        toggle("credits", "--credits", &Settings::credits, "Pace the sender even if the device waits for receives"),
        toggle("adaptive", "--adaptive", &Settings::adaptive, "Let an lcore sleep after 1 ms without work"),
        file("input", &Settings::input, "Send the packets of a pcap or pcapng capture"),
        file("output", &Settings::output, "Save the packets received as a pcap capture"),
        seconds("stats-period", &Settings::stats_period, "Print live rates this often"),
    };
    return table;
}

} // namespace rdmadev::testpmd
