// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "common/program.hpp"

#include <nlohmann/json.hpp>

#include <cstdio>

namespace rdmadev::apps {

using Json = nlohmann::ordered_json;

/// Text that is not UTF-8, as a file's name may be, gets replacement characters.
[[nodiscard]] inline std::string to_line(const Json& value) {
    return value.dump(-1, ' ', false, Json::error_handler_t::replace);
}

inline void print_json(const Json& object) {
    std::puts(to_line(object).c_str());
}

inline void add_failure(Json& report, const std::exception& thrown) {
    const Error error = as_error(thrown);
    report["error"] = error.cause();
    report["remedy"] = error.remedy();
}

/// Runs `body`. If it throws under `--json`, an object of `error` and `remedy` is printed in place of its report.
inline int with_json_failure(const CommandLine& command_line, const std::function<int(const CommandLine&)>& body) {
    try {
        return body(command_line);
    } catch (const std::exception& thrown) {
        if (asks_for_json(command_line)) {
            Json report;
            add_failure(report, thrown);
            print_json(report);
        }
        throw;
    }
}

} // namespace rdmadev::apps
