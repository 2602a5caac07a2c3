// SPDX-License-Identifier: BSD-3-Clause
#include "perf/output.hpp"

#include "common/program.hpp"

#include <fmt/core.h>

namespace rdmadev::perf {
namespace {

void flatten(const apps::Json& object, const std::string& prefix, apps::Json& flat) {
    for (const auto& [name, value] : object.items()) {
        if (value.is_object()) {
            flatten(value, prefix + name + "_", flat);
        } else if (!value.is_array()) {
            flat[prefix + name] = value;
        }
    }
}

/// Text is quoted, and kept from being a spreadsheet's formula.
std::string csv_field(const apps::Json& value) {
    if (!value.is_string()) {
        return value.is_null() ? "" : value.dump();
    }
    const auto& text = value.get_ref<const std::string&>();
    std::string field = text.find_first_of("=+-@\t\r") == 0 ? "\"'" : "\"";
    for (const char letter : text) {
        field.append(letter == '"' ? 2 : 1, letter);
    }
    return field + '"';
}

void print_csv(const apps::Json& report) {
    std::vector<apps::Json> lines;
    apps::Json columns = apps::Json::object();
    const apps::Json& rows = report.at("rows");
    for (const apps::Json& row : rows.empty() ? apps::Json::array({apps::Json::object()}) : rows) {
        flatten(report, "", lines.emplace_back());
        flatten(row, "", lines.back());
        columns.update(lines.back());
    }
    const auto print_line = [&](const auto& field_of) {
        std::string text;
        for (const auto& column : columns.items()) {
            text += "," + field_of(column.key());
        }
        fmt::print("{}\n", text.erase(0, 1));
    };
    print_line([](const std::string& name) { return name; });
    for (apps::Json& line : lines) {
        print_line([&](const std::string& name) { return csv_field(line[name]); });
    }
}

} // namespace

void add_format_options(apps::Options& options, Format& format) {
    const auto choose = [&format](Format chosen) {
        if (format != Format::table && format != chosen) {
            throw apps::bad_input("--json and --csv both need standard output", "Give one of them.");
        }
        format = chosen;
        apps::keep_stdout_for_json();
    };
    options.heading("Output");
    options.flag("--json", "Print one JSON object, and all else on standard error", [=] { choose(Format::json); });
    options.flag("--csv", "Print CSV, and all else on standard error", [=] { choose(Format::csv); });
}

void print_table(const std::vector<std::vector<std::string>>& lines) {
    std::vector<std::size_t> widths;
    for (const auto& cells : lines) {
        widths.resize(std::max(widths.size(), cells.size()));
        for (std::size_t column = 0; column < cells.size(); ++column) {
            widths[column] = std::max(widths[column], cells[column].size());
        }
    }
    for (const auto& cells : lines) {
        std::string line = fmt::format("{:<{}}", cells.front(), widths.front());
        for (std::size_t column = 1; column < cells.size(); ++column) {
            line += fmt::format("  {:>{}}", cells[column], widths[column]);
        }
        apps::say(line.erase(line.find_last_not_of(' ') + 1));
    }
}

void print_report(const apps::Json& report, Format format, void (*for_people)(const apps::Json&)) {
    (format == Format::json ? apps::print_json : format == Format::csv ? print_csv : for_people)(report);
}

} // namespace rdmadev::perf
