// SPDX-License-Identifier: BSD-3-Clause
#include "common/program.hpp"
#include "gateway/gateway.hpp"

#include <csignal>

namespace rdmadev::gateway {
namespace {

void serve(const CommandLine& command_line, const Settings& settings, apps::Json& report) {
    if (settings.json) {
        apps::keep_stdout_for_json();
    }
    std::signal(SIGPIPE, SIG_IGN); // a log that nobody reads must not take the link down
    apps::Launcher launcher(command_line, {.min_lcores = settings.lanes(),
                                           .min_memory = RuntimeConfig().min_memory + memory_for_mbufs(settings)});
    launcher.serve([&] {
        Gateway(settings).run(launcher, report);
        return 0;
    });
}

void conclude(const Settings& settings, const apps::Json& report) {
    if (settings.json) {
        apps::print_json(report);
    } else if (report.contains("lanes")) {
        apps::say(describe(report));
    }
}

int run(const CommandLine& command_line) {
    Settings settings{.json = apps::asks_for_json(command_line)};
    apps::Json report = apps::Json::object();
    try {
        if (read_options(command_line.options, settings)) {
            serve(command_line, settings, report);
            conclude(settings, report);
        }
    } catch (const std::exception& error) {
        apps::add_failure(report, error);
        conclude(settings, report);
        throw;
    }
    return 0;
}

} // namespace
} // namespace rdmadev::gateway

int main(int argc, char** argv) {
    return rdmadev::apps::run_program(argc, argv, rdmadev::gateway::run);
}
