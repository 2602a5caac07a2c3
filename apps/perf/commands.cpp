// SPDX-License-Identifier: BSD-3-Clause
#include "perf/commands.hpp"

#include "common/json.hpp"
#include "common/program.hpp"
#include "common/text.hpp"

#include <fmt/core.h>

namespace rdmadev::perf {
namespace {

constexpr const char* usage = R"(Measures RDMA devices and drivers, beside libibverbs.

Usage: rdmadev-perf [EAL options --] COMMAND [options]

  rate        requests a second
  bandwidth   bytes a second
  latency     percentiles of one request's time
  cost        the host's instructions, time and doorbells for a request, on a simulated NIC

`rdmadev-perf COMMAND --help` lists the options. rdmadev-bench sweeps them, and draws plots.

Examples:
  rdmadev-perf rate --mode write
  rdmadev-perf latency -d mlx5_0 --connect 192.0.2.1:7471 --verbs
  rdmadev-perf cost --nic mlx5)";

int dispatch(CommandLine command_line) {
    // The command may stand before the EAL's options, or after them.
    const bool leads = !command_line.eal_options.empty() && !command_line.eal_options.front().starts_with('-');
    std::vector<std::string>& words = leads ? command_line.eal_options : command_line.options;
    if (words.empty()) {
        throw apps::bad_input("no command was given", "Give rate, bandwidth, latency or cost; --help says more.");
    }
    const std::string command = words.front();
    words.erase(words.begin());
    if (command == "-h" || command == "--help" || command == "--version") {
        apps::say(command == "--version" ? fmt::format("rdmadev-perf {}", version()) : usage);
        return 0;
    }
    std::vector<std::string> commands(traffic::test_names.begin(), traffic::test_names.end());
    commands.emplace_back("cost");
    const std::size_t chosen = apps::parse_choice(command, commands, "command");
    return commands[chosen] == "cost" ? run_cost(command_line)
                                      : run_traffic(static_cast<traffic::Test>(chosen), command_line);
}

} // namespace

int run_command(const CommandLine& command_line) {
    return apps::with_json_failure(command_line, dispatch);
}

} // namespace rdmadev::perf
