// SPDX-License-Identifier: BSD-3-Clause
#include "doctor/findings.hpp"

#include "common/program.hpp"
#include "common/text.hpp"

#include <fmt/core.h>

#include <algorithm>

namespace rdmadev::doctor {
namespace {

const std::vector<std::string> level_names{"ok", "note", "warning", "fault"};

} // namespace

Finding fault_of(const std::string& check, const Error& error) {
    return {check, Level::fault, std::string(error.cause()), std::string(error.remedy())};
}

apps::Json to_json(const Finding& finding) {
    return {{"subject", finding.subject},
            {"check", finding.check},
            {"level", level_names[static_cast<std::size_t>(finding.level)]},
            {"text", finding.text},
            {"fix", finding.fix}};
}

Finding from_json(const apps::Json& object) {
    const auto field = [&](const char* name) { return object.at(name).get<std::string>(); };
    return {field("check"), static_cast<Level>(apps::parse_choice(field("level"), level_names, "level")), field("text"),
            field("fix"), field("subject")};
}

void print_finding(const Finding& finding, const Finding* previous) {
    if (previous == nullptr || previous->subject != finding.subject) {
        apps::say((previous == nullptr ? "" : "\n") + apps::printable(finding.subject));
    }
    constexpr const char* layout = "  {:<8} {:<11} {}";
    apps::say(fmt::format(layout, level_names[static_cast<std::size_t>(finding.level)], finding.check,
                          apps::printable(finding.text, SIZE_MAX)));
    if (!finding.fix.empty()) {
        apps::say(fmt::format(layout, "", "", "Fix: " + apps::printable(finding.fix, SIZE_MAX)));
    }
}

std::size_t count_at(std::span<const Finding> findings, Level level) {
    return std::ranges::count(findings, level, &Finding::level);
}

} // namespace rdmadev::doctor
