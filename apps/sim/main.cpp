// SPDX-License-Identifier: BSD-3-Clause
// rdmadev-sim: sets up a run, starts the command with the simulator preloaded, and reports broken rules.
#include "engine/store_decoder.hpp"
#include "kernel/front_end.hpp"
#include "sysfs.hpp"

#include <charconv>
#include <csignal>
#include <cstdlib>

#include <fcntl.h>
#include <ftw.h>
#include <getopt.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>

namespace sim {
namespace {

// As env(1) and timeout(1) have it, so that the command keeps the low numbers.
enum ExitStatus { rule_broken = 123, own_failure = 125, cannot_execute = 126, not_found = 127 };

constexpr const char* usage = R"(Usage: rdmadev-sim --nic FAMILY [OPTION]... -- COMMAND [ARGUMENT]...
       rdmadev-sim --control ACTION
Runs COMMAND and its children on a simulated RDMA NIC, named FAMILY_0 and reachable at 127.0.0.1.

  --nic FAMILY      the NIC to simulate, from the list below
  --profile P[,P]   variants of that NIC
  --strict          trap and check every doorbell, instead of scanning the rings
  --seed N          seed for faults, keys and junk (default 1)
  --loss P          lose each packet with probability P, from 0 to 1
  --delay P         hold each request for up to 2 ms with probability P
  --fabric DIR      share the network with other runs that name DIR
  --trace FILE      write each descriptor and doorbell to FILE as JSON lines
  --verbose         say why each refused system call was refused
  --control ACTION  from inside a run: remove, remove-silently, restore, pause, resume, corrupt-cqe,
                    corrupt-index, corrupt-qp, refuse-command, doorbells, listens or violations
  --help, --version

Exits as COMMAND does, or with 123 if a driver broke a rule, 125 if rdmadev-sim itself failed,
and 126 or 127 if COMMAND cannot be run or found.

Examples:
  rdmadev-sim --nic mlx5 -- ibv_devinfo -v
  rdmadev-sim --nic qelr --strict -- rdmadev-testpmd --device qelr_0 --count 1000 --verify
)";

struct Options {
    std::string nic, profiles, fabric, trace;
    uint64_t seed = 1;
    double loss = 0, delay = 0;
    bool strict = false, verbose = false;
    char** command = nullptr;
};

void print_help() {
    fmt::print("{}", usage);
    for (const Family* nic : families()) {
        fmt::print("\n{}\n", nic->name);
        for (const Profile& profile : nic->profiles)
            fmt::print("  {:<17} {}\n", profile.name, profile.summary);
    }
}

template <typename T>
T parse_number(const char* option, std::string_view text, T limit) {
    T value{};
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
    require(error == std::errc() && end == text.data() + text.size() && value >= 0 && value <= limit, EINVAL,
            fmt::format("{} takes a number from 0 to {}, not '{}'", option, limit, text));
    return value;
}

void send_control(std::string_view action) {
    require(find_run() != nullptr, EINVAL, "--control works only from a command that rdmadev-sim is running");
    if (const std::optional<uint64_t> result = control(action))
        fmt::print("{}\n", *result);
}

// Returns nothing if the options asked for no run.
std::optional<Options> parse(int argc, char** argv) {
    static const option known[] = {{"nic", 1, nullptr, 'n'},
                                   {"profile", 1, nullptr, 'p'},
                                   {"strict", 0, nullptr, 'S'},
                                   {"seed", 1, nullptr, 's'},
                                   {"loss", 1, nullptr, 'l'},
                                   {"delay", 1, nullptr, 'd'},
                                   {"fabric", 1, nullptr, 'f'},
                                   {"trace", 1, nullptr, 't'},
                                   {"verbose", 0, nullptr, 'v'},
                                   {"control", 1, nullptr, 'c'},
                                   {"help", 0, nullptr, 'h'},
                                   {"version", 0, nullptr, 'V'},
                                   {}};
    Options options;
    for (int key, at = optind; (key = ::getopt_long(argc, argv, "+:h", known, nullptr)) != -1; at = optind) {
        require(key != '?', EINVAL, fmt::format("unknown option '{}'; see --help", argv[at]));
        require(key != ':' && (optarg == nullptr || *optarg != '\0'), EINVAL,
                fmt::format("{} needs a value; see --help", argv[at]));
        switch (key) {
        case 'n':
            options.nic = optarg;
            break;
        case 'p':
            options.profiles += fmt::format(",{}", optarg);
            break;
        case 'S':
            options.strict = true;
            break;
        case 's':
            options.seed = parse_number<uint64_t>("--seed", optarg, UINT64_MAX);
            break;
        case 'l':
            options.loss = parse_number("--loss", optarg, 1.0);
            break;
        case 'd':
            options.delay = parse_number("--delay", optarg, 1.0);
            break;
        case 'f':
            options.fabric = optarg;
            break;
        case 't':
            options.trace = optarg;
            break;
        case 'v':
            options.verbose = true;
            break;
        case 'c':
            require(at == 1 && optind == argc, EINVAL, "--control takes one action, and nothing else");
            send_control(optarg);
            return std::nullopt;
        case 'V':
            fmt::print("rdmadev-sim {}\n", RDMADEV_VERSION);
            return std::nullopt;
        default:
            print_help();
            return std::nullopt;
        }
    }
    require(!options.nic.empty(), EINVAL, "name a NIC with --nic; see --help");
    require(optind < argc, EINVAL, "give a command to run after --");
    require(!options.strict || can_trap_stores, EINVAL, "--strict works only on x86-64; leave it out");
    options.command = argv + optind;
    return options;
}

template <size_t size>
void set_text(char (&field)[size], std::string_view text, const char* name) {
    require(text.size() < size, EINVAL, fmt::format("{} is longer than {} bytes", name, size - 1));
    text.copy(field, text.size());
}

std::string absolute(const std::string& path) {
    char resolved[PATH_MAX];
    checked(::realpath(path.c_str(), resolved) == nullptr ? -1 : 0, path);
    return resolved;
}

std::string variable(const char* name) {
    const char* value = std::getenv(name);
    return value == nullptr ? "" : value;
}

void prepend_variable(const char* name, const std::string& value) {
    const std::string old = variable(name);
    ::setenv(name, (old.empty() ? value : value + ":" + old).c_str(), 1);
}

// Beside the launcher in the build tree; under the library directory when installed.
std::string find_library() {
    const std::string launcher = absolute("/proc/self/exe");
    const std::string directory = launcher.substr(0, launcher.rfind('/'));
    for (const std::string& place : {directory, directory + "/" SIM_LIBRARY_FROM_BINDIR}) {
        const std::string path = place + "/librdmadev-sim.so";
        if (::access(path.c_str(), R_OK) == 0)
            return absolute(path);
    }
    refuse(ENOENT, fmt::format("librdmadev-sim.so is in neither {0} nor {0}/{1}; install it with the program",
                               directory, SIM_LIBRARY_FROM_BINDIR));
}

class RunDirectory : Pinned {
public:
    RunDirectory() {
        const std::string parent = variable("TMPDIR").empty() ? "/tmp" : variable("TMPDIR");
        path_ = parent + "/rdmadev-sim.XXXXXX";
        checked(::mkdtemp(path_.data()) == nullptr ? -1 : 0,
                "cannot create a directory in " + parent + " (set TMPDIR)");
        path_ = absolute(path_);
    }
    ~RunDirectory() {
        ::nftw(
            path_.c_str(), [](const char* path, const struct stat*, int, FTW*) { return ::remove(path); }, 16,
            FTW_DEPTH | FTW_PHYS);
    }
    const std::string& path() const { return path_; }

private:
    std::string path_;
};

void choose_profiles(std::string_view list) {
    std::string names;
    for (const Profile& profile : family().profiles)
        names += fmt::format("{}{}", names.empty() ? "" : ", ", profile.name);
    set_text(run().profiles, fmt::format("{},", list), "--profile");
    while (!list.empty()) {
        const std::string_view name = list.substr(1, list.find(',', 1) - 1);
        list.remove_prefix(name.size() + 1);
        const auto profile = std::find_if(family().profiles.begin(), family().profiles.end(),
                                          [&](const Profile& candidate) { return candidate.name == name; });
        require(profile != family().profiles.end(), EINVAL,
                fmt::format("{} has no profile '{}'; {}", family().name, name,
                            names.empty() ? "leave --profile out" : "choose from " + names));
        if (profile->environment != nullptr)
            ::putenv(const_cast<char*>(profile->environment));
    }
}

void prepare(const Options& options, const std::string& directory) {
    Run& settings = create_run(directory);
    set_text(settings.family, options.nic, "--nic");
    set_text(settings.directory, directory, "TMPDIR");
    choose_profiles(options.profiles);
    settings.seed = options.seed;
    settings.loss = options.loss;
    settings.delay = options.delay;
    settings.strict = options.strict;
    settings.verbose = options.verbose;
    ::sched_getaffinity(0, sizeof settings.cpus, &settings.cpus);
    require(options.loss == 0 || device().link != Link::iwarp, EINVAL,
            "--loss has no effect on iWARP, where TCP hides it; use --delay");
    write_device_files(directory + "/root");

    if (!options.fabric.empty() && ::mkdir(options.fabric.c_str(), 0700) != 0 && errno != EEXIST)
        checked(-1, "cannot create the fabric " + options.fabric);
    set_text(settings.fabric, options.fabric.empty() ? directory : absolute(options.fabric), "--fabric");
    if (!options.trace.empty()) {
        const Descriptor file(checked(::open(options.trace.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666),
                                      "cannot write the trace " + options.trace));
        set_text(settings.trace, options.trace[0] == '/' ? options.trace : absolute(options.trace), "--trace");
    }

    // LD_PRELOAD cannot quote a space or a colon, so it names a link.
    const std::string link = directory + "/librdmadev-sim.so";
    require(link.find_first_of(" :") == std::string::npos, EINVAL, "TMPDIR has a space or a colon; choose another");
    checked(::symlink(find_library().c_str(), link.c_str()), link);
    prepend_variable("LD_PRELOAD", link);
    prepend_variable("ASAN_OPTIONS", "verify_asan_link_order=0");
    ::setenv(run_variable, directory.c_str(), 1);
}

// Passes on the signals that ask us to stop, so that the run's directory is always removed.
int run_command(char** command) {
    sigset_t awaited, before;
    ::sigemptyset(&awaited);
    for (const int number : {SIGCHLD, SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGUSR1, SIGUSR2})
        ::sigaddset(&awaited, number);
    ::signal(SIGCHLD, SIG_DFL);
    ::sigprocmask(SIG_BLOCK, &awaited, &before);
    const pid_t child = checked(::fork(), "fork");
    if (child == 0) {
        ::prctl(PR_SET_PDEATHSIG, SIGKILL);
        ::sigprocmask(SIG_SETMASK, &before, nullptr);
        ::execvp(command[0], command);
        const int error = errno;
        say(fmt::format("cannot run '{}': {}", command[0], std::strerror(error)));
        ::_exit(error == ENOENT ? not_found : cannot_execute);
    }
    int status = 0;
    while (::waitpid(child, &status, WNOHANG) != child) {
        siginfo_t signal{};
        // A terminal signals the whole process group by itself.
        if (::sigwaitinfo(&awaited, &signal) > 0 && signal.si_signo != SIGCHLD && signal.si_code != SI_KERNEL)
            ::kill(child, signal.si_signo);
    }
    return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}

int launch(const Options& options) {
    const RunDirectory directory;
    prepare(options, directory.path());
    const Directory presence(run().fabric, device().link); // holds the fabric to our link type
    const int status = run_command(options.command);
    presence.sweep(run().fabric);
    if (run().violations == 0)
        return status;
    say(fmt::format("rules broken: {}", run().violations.load()));
    return rule_broken;
}

} // namespace
} // namespace sim

int main(int argc, char** argv) {
    try {
        if (const std::optional<sim::Options> options = sim::parse(argc, argv))
            return sim::launch(*options);
        sim::checked(std::fflush(stdout), "cannot write to standard output");
        return 0;
    } catch (const sim::Refusal& refusal) {
        sim::say(refusal.reason);
    } catch (const std::exception& error) {
        sim::say(error.what());
    }
    return sim::own_failure;
}
