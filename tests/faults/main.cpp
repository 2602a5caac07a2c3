// SPDX-License-Identifier: BSD-3-Clause
#include "eal.hpp"
#include "options.hpp"

#include <gtest/gtest.h>
#include <unistd.h>

#include <cstdio>

namespace rdmadev::faults {
namespace {

Options chosen;

} // namespace

const Options& options() {
    return chosen;
}

const char* listening_address() {
    static const std::string name = "faults-" + std::to_string(getpid());
    return chosen.device.starts_with("shm") ? name.c_str() : "127.0.0.1:0";
}

} // namespace rdmadev::faults

int main(int count, char** words) {
    using rdmadev::faults::chosen;
    testing::InitGoogleTest(&count, words);
    chosen.device = count > 1 ? words[1] : chosen.device;
    chosen.kills = count > 2 ? std::atoi(words[2]) : chosen.kills;
    chosen.patience = count > 3 ? std::chrono::seconds(std::atoi(words[3])) : chosen.patience;
    if (count > 4 || chosen.patience.count() < 1 || chosen.device.starts_with('-') || chosen.kills < 16) {
        std::fputs("usage: faults-test [DEVICE [KILLS, 16 or more [SECONDS for each wait]]] [--gtest_OPTION...]\n",
                   stderr);
        return 2;
    }
    const int status = RUN_ALL_TESTS();
    rdmadev::faults::shared_eal.reset();
    return status;
}
