// SPDX-License-Identifier: BSD-3-Clause
#include "common/json.hpp"
#include "common/launcher.hpp"
#include "common/options.hpp"
#include "common/program.hpp"
#include "common/text.hpp"
#include "nvmf/target/server.hpp"

#include <fmt/core.h>

#include <csignal>

namespace rdmadev::nvmf {
namespace {

constexpr const char* summary = "An NVMe over Fabrics RDMA target. It serves files, block devices and RAM until it is "
                                "interrupted.";

constexpr const char* examples =
    R"(  rdmadev-nvmf --device mlx5_0 --listen 192.0.2.1:4420 --nqn nqn.2025-01.com.example:disk --file disk.img --size 10G
  rdmadev-nvmf --listen demo --nqn nqn.2025-01.com.example:disk --ram 256M      # on shm, for rdmadev-nvmf-load
  rdmadev-nvmf -l 2-5 -- --config nvmf.toml)";

struct Invocation {
    Settings settings;
    bool eal_options_given = false;
    bool check_only = false;
    bool json = false;
};

/// For an option that looks as if it could be repeated: `--file a --size 1G --file b --size 2G` must not extend both
/// files to the last size.
void add_single_value(apps::Options& options, const char* name, const char* placeholder, const char* help,
                      const char* remedy, const std::function<void(const std::string&)>& set) {
    options.values(name, placeholder, help, [=, first = std::optional<std::string>()](const std::string& text) mutable {
        if (!first) {
            set(first.emplace(text));
        } else if (text != *first) {
            throw apps::bad_input(
                fmt::format("it was given as both '{}' and '{}'", apps::printable(*first), apps::printable(text)),
                remedy);
        }
    });
}

template <class Subject>
void add_option(apps::Options& options, const Setting<Subject>& setting, Subject& subject) {
    const auto set = [&](const std::string& text) {
        setting.set(subject, text);
        subject.origins.erase(setting.key);
    };
    if (setting.form == Form::flag) {
        options.flag(setting.option, setting.help, [set] { set("true"); });
    } else if (setting.form == Form::list) {
        options.values(setting.option, setting.placeholder, setting.help, set);
    } else if (std::is_same_v<Subject, NamespaceSettings>) {
        add_single_value(options, setting.option, setting.placeholder, setting.help,
                         "It applies to every --file and --ram. Give each namespace its own in a configuration file.",
                         set);
    } else {
        options.value(setting.option, setting.placeholder, setting.help, set);
    }
}

/// False if there is nothing more to do. Options take effect in the order in which they are added here.
bool read_options(const std::vector<std::string>& arguments, Invocation& asked) {
    Settings& settings = asked.settings;
    apps::Options options("rdmadev-nvmf", summary, examples);
    options.flag("--json", "Print one JSON object at the end, and all else on standard error",
                 [&] { asked.json = true; });
    add_single_value(options, "--config", "FILE", "Read settings from a TOML file; options override it or add to it",
                     "Put the settings in one file.",
                     [&](const std::string& path) { read_config_file(path, settings); });
    options.flag("--check", "Print the settings as JSON, and open nothing", [&] { asked.check_only = true; });
    options.heading("Target");
    for (const auto& setting : target_settings()) {
        add_option(options, setting, settings);
    }

    options.heading("Namespaces (the settings apply to every --file and --ram that can have them)");
    NamespaceSettings shared;
    std::size_t added = 0;
    std::size_t files = 0;
    const auto sources = namespace_settings().first(2);
    for (const auto& setting : namespace_settings().subspan(sources.size())) {
        add_option(options, setting, shared);
    }
    for (const auto& source : sources) {
        options.values(source.option, source.placeholder, source.help, [&](const std::string& text) {
            NamespaceSettings& space = settings.namespaces.emplace_back(shared);
            source.set(space, text);
            files += space.file.empty() ? 0 : 1;
            if (space.file.empty() && files != 0) { // these were meant for the files
                space.size = 0;
                space.direct = false;
            }
            check(space);
            ++added;
        });
    }
    if (!options.parse(arguments)) {
        return false;
    }
    if (added == 0 && shared != NamespaceSettings{}) {
        throw apps::bad_input("a namespace's option was given with no --file or --ram",
                              "For a namespace of the configuration file, set it there.");
    }
    check(settings);
    return true;
}

apps::Json json_of(const Settings& settings) {
    apps::Json report;
    report["device"] = settings.device;
    report["listen"] = settings.listen;
    report["nqn"] = settings.nqn;
    report["allowed_hosts"] = settings.allowed_hosts;
    report["lcores"] = settings.lcores;
    report["max_connections"] = settings.max_connections;
    report["queue_depth"] = settings.queue_depth;
    report["io_queues"] = settings.io_queues;
    report["buffer_memory"] = settings.buffer_memory;
    report["busy_poll"] = settings.busy_poll;
    for (const NamespaceSettings& space : settings.namespaces) {
        apps::Json& entry = report["namespaces"].emplace_back();
        entry["file"] = space.file;
        entry["ram"] = space.ram;
        entry["size"] = space.size;
        entry["block_size"] = space.block_size;
        entry["read_only"] = space.read_only;
        entry["direct"] = space.direct;
        entry["uuid"] = space.uuid ? to_text(*space.uuid) : "";
    }
    return report;
}

std::vector<unsigned> choose_lcores(const Runtime& runtime, const Device& device, const Invocation& asked) {
    std::vector<unsigned> lcores = runtime.lcores_near(device);
    const Settings& settings = asked.settings;
    if (settings.lcores > lcores.size()) {
        throw apps::bad_input("the EAL has fewer lcores than were asked for",
                              "Give it more with -l, or ask for fewer.");
    }
    // Each holds tens of megabytes, so a large machine is not filled unasked.
    const std::size_t by_default = std::min<std::size_t>(lcores.size(), asked.eal_options_given ? SIZE_MAX : 4);
    lcores.resize(std::min<std::size_t>(settings.lcores != 0 ? settings.lcores : by_default, settings.max_connections));
    return lcores;
}

int serve(apps::Launcher& launcher, const Invocation& asked, apps::Json& report) {
    const Settings& settings = asked.settings;
    Device device;
    std::vector<unsigned> lcores;
    blaming(settings.origins, "device", [&] { device = Device::open(settings.device); });
    blaming(settings.origins, "lcores", [&] { lcores = choose_lcores(launcher.runtime(), device, asked); });
    Server server(settings, device, static_cast<unsigned>(lcores.size()), apps::say);
    std::atomic<bool> worker_ended = false;
    std::future<void> workers = launcher.launch(lcores, [&](Lcore& lcore) {
        try {
            server.worker(lcore.index()).run([&](bool worked) { lcore.end_turn(worked); });
        } catch (...) {
            worker_ended = true;
            throw;
        }
    });
    std::exception_ptr failure;
    try {
        while (!apps::stop_requested() && !worker_ended) {
            server.attend();
        }
    } catch (...) {
        failure = std::current_exception();
    }
    server.stop();
    workers.wait();

    report["driver"] = device.info().driver;
    report["rejected"] = server.rejected();
    for (unsigned index = 0; index < lcores.size(); ++index) {
        apps::Json& entry = report["lcores"].emplace_back();
        entry["lcore"] = lcores[index];
        entry["io_queues"] = server.worker(index).load().io_queues_ever.load();
        entry["commands"] = server.worker(index).load().commands.load();
    }
    server.finish();
    workers.get();
    if (failure) {
        std::rethrow_exception(failure);
    }
    return 0;
}

int run(const CommandLine& command_line) {
    Invocation asked{.eal_options_given = !command_line.eal_options.empty(), .json = apps::asks_for_json(command_line)};
    apps::Json report = apps::Json::object();
    try {
        if (!read_options(command_line.options, asked)) {
            return 0;
        }
        if (asked.check_only) {
            apps::print_json(json_of(asked.settings));
            return 0;
        }
        if (asked.json) {
            apps::keep_stdout_for_json();
        }
        // Neither a limit on file size nor a log that nobody reads may take the disks away.
        std::signal(SIGXFSZ, SIG_IGN);
        std::signal(SIGPIPE, SIG_IGN);
        apps::Launcher launcher(command_line, {.min_lcores = std::max(asked.settings.lcores, 1U)});
        launcher.serve([&] { return serve(launcher, asked, report); });
    } catch (const std::exception& error) {
        if (asked.json) {
            apps::add_failure(report, error);
            apps::print_json(report);
        }
        throw;
    }
    if (asked.json) {
        apps::print_json(report);
    }
    return 0;
}

} // namespace
} // namespace rdmadev::nvmf

int main(int argc, char** argv) {
    return rdmadev::apps::run_program(argc, argv, rdmadev::nvmf::run);
}
