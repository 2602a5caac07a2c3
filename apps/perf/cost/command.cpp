// SPDX-License-Identifier: BSD-3-Clause
// The half of `cost` that starts the probes, one for each measure, and gathers what they found.
#include "common/program.hpp"
#include "common/text.hpp"
#include "perf/child.hpp"
#include "perf/commands.hpp"
#include "perf/cost/callgrind.hpp"
#include "perf/cost/probe.hpp"
#include "perf/cost/report.hpp"
#include "perf/output.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <bit>
#include <filesystem>
#include <sstream>

namespace rdmadev::perf {
namespace cost {
namespace {

using apps::Json;

constexpr const char* summary =
    "The host's cost of one request, post and poll together: ours beside the stock libibverbs provider.\n"
    "Both run on a NIC of rdmadev-sim, whose own work is left out.";

constexpr const char* examples = R"(  rdmadev-perf cost --nic mlx5
  rdmadev-perf cost --nic siw --case write --burst 32 --measure instructions --keep profiles
  rdmadev-perf cost --nic qelr --case write,idle --qps 1000 --measure instructions --no-stock)";

struct Invocation {
    Survey survey;
#if defined(__x86_64__)
    std::vector<Measure> measures{Measure::instructions, Measure::time, Measure::doorbells};
#else
    std::vector<Measure> measures{Measure::instructions, Measure::time}; // only x86-64 has the strict mode
#endif
    std::string profile;
    std::string keep;
    std::optional<Measure> probe;
    Format format = Format::table;
};

/// Adds an option whose value is a list such as `1,8,32`. Repeats are dropped.
template <class Item, class Parser>
void add_list_option(apps::Options& options, const std::string& names, const std::string& help, std::vector<Item>& list,
                     Parser parse) {
    options.value(names, "LIST", help, [&list, parse](const std::string& text) {
        list.clear();
        std::istringstream words(text + ',');
        for (std::string word; std::getline(words, word, ',');) {
            const auto item = static_cast<Item>(parse(word));
            if (std::ranges::count(list, item) == 0) {
                list.push_back(item);
            }
        }
    });
}

Measure parse_measure(const std::string& word) {
    return static_cast<Measure>(apps::parse_choice(word, {measure_names.begin(), measure_names.end()}, "measure"));
}

std::uint64_t parse_burst(const std::string& word) {
    const std::uint64_t burst = apps::parse_count(word, 1, round_size);
    if (!std::has_single_bit(burst)) {
        throw apps::bad_input(fmt::format("{} does not divide a round of {}", burst, round_size),
                              "Give a power of two.");
    }
    return burst;
}

std::optional<Invocation> parse(const CommandLine& command_line) {
    Invocation given;
    Survey& survey = given.survey;
    apps::Options options("rdmadev-perf cost", summary, examples);
    options.without_eal();
    options.value("--nic", "FAMILY", "The simulated NIC, such as mlx5", [&](auto& text) { survey.nic = text; });
    options.value("--profile", "P[,P]", "Its variant, as rdmadev-sim has it",
                  [&](auto& text) { given.profile = text; });
    options.value("--arguments", "KEY=VALUE", "For our driver, such as driver=verbs",
                  [&](auto& text) { survey.device_arguments = text; });
    add_list_option(options, "--case", "Of write, send, receive, mixed and idle (all but idle)", survey.cases,
                    [](auto& word) {
                        return apps::parse_choice(word, {case_names.begin(), case_names.end()}, "case");
                    });
    add_list_option(options, "-l,--burst", "Requests a post, and a poll's budget (1,8,32)", survey.bursts, parse_burst);
    options.value("-q,--qps", "N", "QPs on the CQ, which take turns (1)",
                  [&](auto& text) { survey.qps = static_cast<std::uint32_t>(apps::parse_count(text, 1, 4096)); });
    add_list_option(options, "--measure", "Of instructions, time and doorbells (all)", given.measures, parse_measure);
    options.value("--rounds", "N", "Timed rounds of 256 requests (100)",
                  [&](auto& text) { survey.rounds = static_cast<std::uint32_t>(apps::parse_count(text, 1, 100'000)); });
    options.flag("--no-stock", "Measure only ours", [&] { survey.with_stock = false; });
    options.flag("--in-c", "Call ours through its C interface", [&] { survey.in_c = true; });
    add_format_options(options, given.format);
    options.value("--keep", "DIR", "Leave callgrind's profiles there", [&](auto& text) { given.keep = text; });
    options.heading(""); // hidden
    options.value("--probe", "MEASURE", "", [&](auto& text) { given.probe = parse_measure(text); });
    if (!options.parse(command_line.options)) {
        return std::nullopt;
    }
    if (survey.nic.empty()) {
        throw apps::bad_input("no NIC was named", "Give --nic FAMILY; rdmadev-sim --help lists them.");
    }
    if (!command_line.eal_options.empty()) {
        throw apps::bad_input("cost starts no EAL", "Leave out the options before '--'; taskset chooses a CPU.");
    }
    return given;
}

class ScratchFolder {
public:
    ScratchFolder() : path_(std::filesystem::temp_directory_path() / "rdmadev-perf.XXXXXX") {
        if (mkdtemp(path_.data()) == nullptr) {
            throw Error(ErrorCode::system, "cannot create " + path_, "Set TMPDIR to a folder that you can write.");
        }
    }
    ScratchFolder(const ScratchFolder&) = delete;
    ScratchFolder& operator=(const ScratchFolder&) = delete;
    ~ScratchFolder() {
        std::error_code ignored;
        std::filesystem::remove_all(path_, ignored);
    }

    [[nodiscard]] std::string dump(std::size_t number) const { return fmt::format("{}/dump.{}", path_, number); }

    /// As valgrind takes it, to which a percent sign is special.
    [[nodiscard]] std::string pattern() const {
        std::string text;
        for (const char letter : path_) {
            text.append(letter == '%' ? 2 : 1, letter);
        }
        return text + "/dump";
    }

private:
    std::string path_;
};

std::vector<std::string> probe_command(const Invocation& given, Measure measure, const ScratchFolder& scratch) {
    std::vector<std::string> words{sibling_program("sim"), "--nic", given.survey.nic};
    if (!given.profile.empty()) {
        words.insert(words.end(), {"--profile", given.profile});
    }
    if (measure == Measure::doorbells) {
        words.emplace_back("--strict");
    }
    words.emplace_back("--");
    if (measure == Measure::instructions) {
        words.insert(words.end(),
                     {"valgrind", "--tool=callgrind", "--quiet", "--vgdb=no", "--read-inline-info=no",
                      "--instr-atstart=no", "--collect-atstart=no", "--dump-instr=yes", "--compress-strings=no",
                      "--compress-pos=no", "--callgrind-out-file=" + scratch.pattern()});
    }
    words.insert(words.end(), {own_path(), "cost", "--probe", measure_names[static_cast<std::size_t>(measure)]});
    return words;
}

Json& row_for(Json& rows, const std::string& kind, std::uint32_t burst) {
    for (Json& row : rows) {
        if (row["case"] == kind && row["burst"] == burst) {
            return row;
        }
    }
    return rows.emplace_back(Json{{"case", kind}, {"burst", burst}});
}

/// A side keeps, for each figure, the least that any of its configurations reached.
void take_figures(const Invocation& given, const std::string& output, const ScratchFolder& scratch, Json& report) {
    std::istringstream lines(output);
    std::string kind;
    std::uint32_t burst = 0;
    std::string side;
    std::string configuration;
    std::string figure;
    double value = 0;
    for (std::size_t number = 1; lines >> kind >> burst >> side >> configuration >> figure >> value; ++number) {
        if (figure == "instructions") {
            value = static_cast<double>(host_instructions(scratch.dump(number))) / value;
            if (!given.keep.empty()) {
                std::filesystem::copy_file(
                    scratch.dump(number),
                    fmt::format("{}/{}-{}-{}-{}.callgrind", given.keep, kind, burst, side, configuration),
                    std::filesystem::copy_options::overwrite_existing);
            }
        }
        Json& figures = row_for(report["rows"], kind, burst)[side];
        if (side == "ours") {
            report["driver"] = configuration;
        }
        if (!figures.contains(figure) || value < figures[figure].get<double>()) {
            figures[figure] = value;
            if (side != "ours") {
                figures["best_by"][figure] = configuration;
            }
        }
    }
}

} // namespace
} // namespace cost

int run_cost(const CommandLine& command_line) {
    const std::optional<cost::Invocation> given = cost::parse(command_line);
    if (!given) {
        return 0;
    }
    if (given->probe) {
        cost::probe(given->survey, *given->probe);
        return 0;
    }
    std::error_code ignored;
    if (!given->keep.empty() && !std::filesystem::create_directories(given->keep, ignored) &&
        access((given->keep + "/.").c_str(), W_OK) != 0) {
        throw apps::bad_input(fmt::format("cannot write to '{}'", apps::printable(given->keep)),
                              "Give --keep another folder.");
    }
    apps::catch_stop_signals();
    apps::accept_stop_signals();

    apps::Json report{{"version", report_version}, {"command", "cost"},          {"simulated", true},
                      {"nic", given->survey.nic},  {"profile", given->profile},  {"driver", ""},
                      {"qps", given->survey.qps},  {"rows", apps::Json::array()}};
    report["arguments"] = given->survey.device_arguments;
    report["interface"] = given->survey.in_c ? "C" : "C++";
    const cost::ScratchFolder scratch;
    for (const cost::Measure measure : given->measures) {
        std::vector<std::string> command = cost::probe_command(*given, measure, scratch);
        command.insert(command.end(), command_line.options.begin(), command_line.options.end());
        cost::take_figures(*given, output_of(command), scratch, report);
    }
    print_report(report, given->format, cost::print_survey);
    return 0;
}

} // namespace rdmadev::perf
