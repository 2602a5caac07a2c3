// SPDX-License-Identifier: BSD-3-Clause
#include "perf/child.hpp"

#include "common/program.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <poll.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstring>
#include <filesystem>

namespace rdmadev::perf {

std::string own_path() {
    return std::filesystem::read_symlink("/proc/self/exe");
}

std::string sibling_program(const std::string& folder) {
    std::string name = "rdmadev-" + folder;
    const std::filesystem::path here = std::filesystem::path(own_path()).parent_path();
    for (const std::filesystem::path& place : {here / name, here.parent_path() / folder / name}) {
        if (access(place.c_str(), X_OK) == 0) {
            return place;
        }
    }
    return name;
}

std::string output_of(const std::vector<std::string>& command) {
    std::vector<char*> words(command.size() + 1);
    for (std::size_t index = 0; index < command.size(); ++index) {
        words[index] = const_cast<char*>(command[index].c_str());
    }
    std::signal(SIGCHLD, SIG_DFL); // ignored, it would lose the child's status
    std::array<int, 2> ends{-1, -1};
    int error = pipe2(ends.data(), O_CLOEXEC) == 0 ? 0 : errno;
    posix_spawn_file_actions_t actions{};
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO);
    pid_t child = 0;
    error = error != 0 ? error : posix_spawnp(&child, words[0], &actions, nullptr, words.data(), environ);
    posix_spawn_file_actions_destroy(&actions);
    close(ends[1]);
    if (error != 0) {
        close(ends[0]);
        throw Error(ErrorCode::system, fmt::format("cannot run {}: {}", command[0], std::strerror(error)),
                    "Install it, or put it on the PATH.");
    }

    std::string output;
    for (ssize_t size = -1; size != 0 && !apps::stop_requested();) {
        pollfd readable{ends[0], POLLIN};
        std::array<char, 4096> block{};
        if (poll(&readable, 1, 100) == 1 && (size = read(ends[0], block.data(), block.size())) > 0) {
            output.append(block.data(), size);
        }
    }
    close(ends[0]);
    if (apps::stop_requested()) {
        kill(child, SIGTERM);
    }
    int status = 0;
    while (waitpid(child, &status, 0) < 0 && errno == EINTR) {
    }
    apps::throw_if_stop_requested();
    if (status != 0) {
        const int code = WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
        throw Error(ErrorCode::system, fmt::format("the measurement ended with status {}", code),
                    "Its own words are above.");
    }
    return output;
}

} // namespace rdmadev::perf
