// SPDX-License-Identifier: BSD-3-Clause
#include "common/launcher.hpp"
#include "common/options.hpp"
#include "common/program.hpp"
#include "common/text.hpp"
#include "testpmd/demonstration.hpp"
#include "testpmd/json_report.hpp"
#include "testpmd/shell.hpp"

#include <algorithm>

namespace rdmadev::testpmd {
namespace {

constexpr std::uint64_t default_count = 1'000'000;
constexpr std::uint64_t default_bytes = std::uint64_t{64} << 30;

constexpr const char* summary = "Moves data over RDMA queue pairs from DPDK lcores, and measures it.\n"
                                "With no options, it shows each mode at work.";

constexpr const char* examples = R"(  rdmadev-testpmd --mode write --size 4K --count 1M --verify
  rdmadev-testpmd --mode echo --size 8 --depth 1         # one-way latency
  rdmadev-testpmd -l 0 -- --listen demo &                # two processes, one core each
  rdmadev-testpmd -l 1 -- --connect demo --count 100M --json
  rdmadev-testpmd --device siw0 --connect 192.0.2.1:7471 --stats-period 1
  rdmadev-testpmd --input capture.pcap --output copy.pcap
  rdmadev-testpmd -i)";

struct Invocation {
    std::string device = "shm0";
    Wiring wiring;
    Settings settings;
    std::optional<std::string> command_file;
    bool count_given = false;
    bool interactive = false;
    bool json = false;
    bool demonstration = false;
};

void add_settings(apps::Options& options, Invocation& asked) {
    for (const Setting& setting : setting_table()) {
        const auto set = [&](const std::string& value) {
            // In the shell that clears a file's name. Here it is a script's unset variable.
            if (value.empty()) {
                throw apps::bad_input("the value is empty", "Give one, or leave the option out.");
            }
            setting.set(asked.settings, value);
            asked.count_given = asked.count_given || setting.name == "count";
        };
        if (setting.placeholder.empty()) {
            const bool off = setting.option.starts_with("--no-");
            options.flag(setting.option, setting.help, [set, off] { set(off ? "off" : "on"); });
        } else {
            options.value(setting.option, setting.placeholder, setting.help, set);
        }
    }
}

/// False if there is nothing more to do.
bool read_options(const std::vector<std::string>& arguments, Invocation& asked) {
    const auto text = [](auto& field) { return [&field](const std::string& value) { field = value; }; };
    const auto turn_on = [](bool& field) { return [&field] { field = true; }; };
    Wiring& wiring = asked.wiring;
    apps::Options options("rdmadev-testpmd", summary, examples);
    options.flag("-i,--interactive", "Open a shell", turn_on(asked.interactive));
    options.value("--cmdline-file", "FILE", "Run the shell's commands from a file", text(asked.command_file));
    options.flag("--json", "Print one JSON object, and all else on standard error", turn_on(asked.json));

    options.heading("Connection (both ends are in this process by default)");
    options.value("--device", "NAME", "Such as shm0 (the default) or mlx5_0,driver=verbs", text(asked.device));
    options.value("--listen", "ADDRESS", "Respond to a connector, with its settings; HOST:PORT, or a name on shm",
                  text(wiring.listen));
    options.flag("--keep-listening", "Serve one connector after another", turn_on(wiring.keep_listening));
    options.value("--connect", "ADDRESS", "Send the traffic to a listener", text(wiring.connect));
    options.value("--wait", "SECONDS", "For the listener to appear; 3 by default",
                  [&](const std::string& value) { wiring.wait = apps::parse_seconds(value); });
    options.value("--address", "ADDRESS", "Where the ends meet in one process; the port's own by default",
                  text(wiring.address));
    options.flag("--manual", "Join the ends in one process without the connection manager", turn_on(wiring.manual));

    options.heading("Traffic");
    add_settings(options, asked);
    asked.demonstration = arguments.empty();
    return options.parse(arguments);
}

void check(const Invocation& asked) {
    const Wiring& wiring = asked.wiring;
    if (wiring.listen.has_value() + wiring.connect.has_value() + wiring.address.has_value() + wiring.manual > 1) {
        throw apps::bad_input("--listen, --connect, --address and --manual exclude each other", "Give one of them.");
    }
    if (wiring.keep_listening && !wiring.listen) {
        throw apps::bad_input("--keep-listening needs --listen", "Give the address to listen on.");
    }
    if (asked.settings.mode == Mode::atomic && asked.settings.size.value_or(8) != 8) {
        apps::say("an atomic is always 8 bytes, whatever the size");
    }
}

void run_batch(Session& session, const Invocation& asked) {
    Settings& settings = session.settings;
    if (!asked.count_given && !settings.ends_by_itself() && settings.stats_period == 0) {
        const std::uint32_t size = settings.mode == Mode::atomic ? 8 : settings.size.value_or(1);
        settings.count = std::min(default_count, default_bytes / size);
    }
    do {
        try {
            session.start();
        } catch (const Error& error) {
            // One connector's bad settings, or its death, do not end the service to others.
            if (!asked.wiring.keep_listening || error.code() != ErrorCode::connection_failed) {
                throw;
            }
            session.fail(error);
        }
        if (!asked.wiring.keep_listening) {
            session.stop_listening();
        }
        session.wait();
    } while (asked.wiring.keep_listening && !apps::stop_requested());
}

void run_commands(Session& session, const std::optional<Script>& script, bool interactive) {
    if (script && !script->run(session)) {
        return;
    }
    if (interactive) {
        run_shell(session);
    } else if (session.settings.ends_by_itself() || session.wiring().listen) {
        session.wait();
    }
}

int run_session(apps::Launcher& launcher, const Invocation& asked, const std::optional<Script>& script) {
    Session session(launcher, asked.device, asked.wiring, asked.settings);
    try {
        if (asked.demonstration) {
            demonstrate(session);
        } else if (script || asked.interactive) {
            run_commands(session, script, asked.interactive);
        } else {
            run_batch(session, asked);
        }
    } catch (const Error& error) {
        session.fail(error);
    }
    session.stop();
    if (asked.json) {
        print_json_report(session);
    }
    return session.failure() ? 1 : 0;
}

int run(const CommandLine& command_line) {
    Invocation asked;
    try {
        if (!read_options(command_line.options, asked)) {
            return 0;
        }
        if (asked.json) {
            apps::keep_stdout_for_json();
        }
        check(asked);
        const std::optional<Script> script(asked.command_file);
        apps::Launcher launcher(command_line, {.min_lcores = asked.settings.lcores});
        return launcher.serve([&] { return run_session(launcher, asked, script); });
    } catch (const std::exception& error) {
        if (apps::asks_for_json(command_line)) {
            print_json_failure(apps::as_error(error));
        }
        throw;
    }
}

} // namespace
} // namespace rdmadev::testpmd

int main(int argc, char** argv) {
    return rdmadev::apps::run_program(argc, argv, rdmadev::testpmd::run);
}
