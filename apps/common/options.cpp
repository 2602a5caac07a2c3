// SPDX-License-Identifier: BSD-3-Clause
#include "common/options.hpp"

#include "common/program.hpp"
#include "common/text.hpp"
#include "rdmadev/support/suggest.hpp"

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>
#include <fmt/core.h>

namespace rdmadev::apps {
namespace {

class HelpFormatter : public CLI::Formatter {
public:
    explicit HelpFormatter(bool eal) : eal_(eal) { column_width(32); }

    std::string make_usage(const CLI::App*, std::string name) const override {
        return fmt::format("\nUsage: {} {}[options]\n", name, eal_ ? "[EAL options --] " : "");
    }

private:
    bool eal_;
};

Error unknown_argument(const CLI::App& app, const std::string& argument, bool eal) {
    const std::string name = printable(argument.substr(0, argument.find('=')));
    for (const char* of_eal : {"-l", "-c", "-n", "-m", "-a", "-b", "--lcores", "--no-huge", "--no-pci", "--in-memory",
                               "--vdev", "--file-prefix", "--log-level", "--socket-mem"}) {
        if (eal && name == of_eal) {
            return bad_input(fmt::format("'{}' is an option of DPDK's EAL", name),
                             fmt::format("Put it before '--', as in: {} -l 0-1 -- OPTIONS", app.get_name()));
        }
    }
    std::vector<std::string> valid;
    for (const CLI::Option* option : app.get_options()) {
        for (const std::string& known : option->get_lnames()) {
            valid.push_back("--" + known);
        }
    }
    const std::string advice = support::suggest(name, valid);
    const std::size_t question = advice.find('?');
    return bad_input(fmt::format("{} '{}'", name.starts_with('-') ? "unknown option" : "unexpected argument", name),
                     (question != std::string::npos ? advice.substr(0, question + 1) + " " : "") +
                         "--help lists the options.");
}

} // namespace

struct Options::Parser {
    CLI::App app;
    std::string heading = "Options";
    bool eal = true;
};

Options::Options(const std::string& program, const std::string& summary, const std::string& examples)
    : parser_(std::make_unique<Parser>()) {
    CLI::App& app = parser_->app;
    app.name(program)->description(summary)->footer("Examples:\n" + examples)->allow_extras();
    app.set_help_flag("-h,--help", "Print this help");
    app.set_version_flag("--version", fmt::format("{} {}", program, version()), "Print the version");
}

Options::~Options() = default;

void Options::without_eal() {
    parser_->eal = false;
}

void Options::heading(const std::string& title) {
    parser_->heading = title;
}

void Options::flag(const std::string& names, const std::string& help, const std::function<void()>& given) {
    parser_->app.add_flag_callback(names, given, help)->group(parser_->heading);
}

void Options::value(const std::string& names, const std::string& placeholder, const std::string& help,
                    const std::function<void(const std::string&)>& given) {
    const auto take = [given, name = names.substr(names.rfind(',') + 1)](const CLI::results_t& values) {
        try {
            for (const std::string& value : values) {
                if (value.starts_with("--")) {
                    throw bad_input(fmt::format("a value is missing before '{}'", printable(value)),
                                    "--help lists the options.");
                }
                given(value);
            }
        } catch (const Error& error) {
            throw at(name, error);
        }
        return true;
    };
    parser_->app.add_option(names, CLI::callback_t(take), help)
        ->type_name(placeholder)
        ->take_last()
        ->group(parser_->heading);
}

void Options::values(const std::string& names, const std::string& placeholder, const std::string& help,
                     const std::function<void(const std::string&)>& given) {
    value(names, placeholder, help, given);
    parser_->app.get_options().back()->take_all();
}

bool Options::parse(const std::vector<std::string>& arguments) {
    CLI::App& app = parser_->app;
    app.formatter(std::make_shared<HelpFormatter>(parser_->eal));
    try {
        app.parse(std::vector<std::string>(arguments.rbegin(), arguments.rend()));
    } catch (const CLI::CallForHelp&) {
        std::fputs(app.help().c_str(), stdout);
        return false;
    } catch (const CLI::CallForVersion& text) {
        std::puts(text.what());
        return false;
    } catch (const CLI::ParseError& error) {
        throw bad_input(printable(error.what()), "--help lists the options.");
    }
    if (!app.remaining().empty()) {
        throw unknown_argument(app, app.remaining().front(), parser_->eal);
    }
    return true;
}

} // namespace rdmadev::apps
