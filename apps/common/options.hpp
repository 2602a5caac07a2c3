// SPDX-License-Identifier: BSD-3-Clause
#pragma once

// A program's options, with --help and --version. CLI11 stays behind this, so that it is compiled once.

#include <functional>
#include <memory>
#include <string>
#include <vector>

namespace rdmadev::apps {

class Options {
public:
    Options(const std::string& program, const std::string& summary, const std::string& examples);
    ~Options();

    /// For a program that starts no EAL: neither its help nor its advice offers EAL options.
    void without_eal();

    /// Help lists what is added next under this title.
    void heading(const std::string& title);

    /// `names` is like "-i,--interactive".
    void flag(const std::string& names, const std::string& help, const std::function<void()>& given);

    /// An `Error` from `given` comes out of `parse`, with the option's name before it.
    void value(const std::string& names, const std::string& placeholder, const std::string& help,
               const std::function<void(const std::string&)>& given);

    /// The same for an option that may be repeated: `given` is called for each.
    void values(const std::string& names, const std::string& placeholder, const std::string& help,
                const std::function<void(const std::string&)>& given);

    /// False if it has printed the help or the version, and the program should end.
    [[nodiscard]] bool parse(const std::vector<std::string>& arguments);

private:
    struct Parser;
    std::unique_ptr<Parser> parser_;
};

} // namespace rdmadev::apps
