// SPDX-License-Identifier: BSD-3-Clause
#pragma once

// What every command prints: a table for people, or JSON, or CSV.

#include "common/json.hpp"
#include "common/options.hpp"

#include <string>
#include <vector>

namespace rdmadev::perf {

/// Of the JSON that the commands print. Fields may be added without a new version.
inline constexpr int report_version = 1;

enum class Format : std::uint8_t { table, json, csv };

void add_format_options(apps::Options& options, Format& format);

/// Columns as wide as their widest cell: the first to the left, and the rest to the right.
void print_table(const std::vector<std::vector<std::string>>& lines);

/// CSV has a line for each of the report's `rows`, behind its other fields, or those alone if it has none. A nested
/// field is named `outer_inner`.
void print_report(const apps::Json& report, Format format, void (*for_people)(const apps::Json&));

} // namespace rdmadev::perf
