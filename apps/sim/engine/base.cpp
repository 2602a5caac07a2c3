// SPDX-License-Identifier: BSD-3-Clause
#include "engine/base.hpp"

#include <ctime>
#include <functional>

namespace sim {

void refuse(int error, std::string_view reason) {
    throw Refusal{error, std::string(reason)};
}

int checked(int result, std::string_view what) {
    if (const int error = errno; result < 0)
        refuse(error, fmt::format("{}: {}", what, std::strerror(error)));
    return result;
}

uint32_t NumberPool::take() {
    if (returned_.empty())
        return next_++;
    std::pop_heap(returned_.begin(), returned_.end(), std::greater<>());
    const uint32_t number = returned_.back();
    returned_.pop_back();
    return number;
}

void NumberPool::give_back(uint32_t number) {
    returned_.push_back(number);
    std::push_heap(returned_.begin(), returned_.end(), std::greater<>());
}

uint64_t now() {
    timespec time{};
    ::clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000 * millisecond + time.tv_nsec;
}

} // namespace sim
