// SPDX-License-Identifier: BSD-3-Clause
#include "perf/cost/report.hpp"

#include "common/program.hpp"
#include "perf/output.hpp"

#include <fmt/core.h>

#include <array>

namespace rdmadev::perf::cost {

using apps::Json;

void print_survey(const Json& report) {
    constexpr std::array figures{std::pair("instructions", "instructions"), std::pair("ns", "ns, warm"),
                                 std::pair("ns_flushed", "ns, flushed"), std::pair("doorbells", "doorbells")};
    std::vector<std::vector<std::string>> lines{{"", ""}, {"case", "burst"}};
    const auto add_line = [&](const Json& row, const char* stock, const std::string& label) {
        std::vector<std::string> cells{label, row["burst"].dump()};
        for (const auto& [figure, title] : figures) {
            if (!row["ours"].contains(figure)) {
                continue;
            }
            const auto add = [&](const char* above, const char* heading, const std::string& text) {
                if (lines.size() == 2) {
                    lines[0].emplace_back(above);
                    lines[1].emplace_back(heading);
                }
                cells.push_back(text);
            };
            const bool counted = figure == std::string_view("doorbells");
            const double ours = row["ours"][figure];
            add(title, "ours", fmt::format("{:.{}f}", ours, counted ? 3 : 1));
            if (row.contains(stock)) {
                const double theirs = row[stock][figure];
                add("", "stock", fmt::format("{:.{}f}", theirs, counted ? 3 : 1));
                if (!counted) {
                    add("", "ratio", fmt::format("{:.2f}", theirs / ours));
                }
            }
        }
        lines.push_back(cells);
    };
    bool sparse = false;
    for (const Json& row : report["rows"]) {
        add_line(row, "stock", row["case"]);
        if (row.contains("stock_sparse")) {
            add_line(row, "stock_sparse", row["case"].get<std::string>() + "*");
            sparse = true;
        }
    }
    apps::say(fmt::format("Simulated {}, driver {}, QPs on the CQ: {}. The host's cost of a request, without MMIO, "
                          "PCIe or the kernel.",
                          report["nic"].get<std::string>(), report["driver"].get<std::string>(), report["qps"].dump()));
    print_table(lines);
    if (sparse) {
        apps::say("* stock signals one send in 32, and so learns of none sooner");
    }
}

} // namespace rdmadev::perf::cost
