// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "rdmadev/base/errors.hpp"
#include "rdmadev/base/memory.hpp"

#include <sys/mman.h>

namespace rdmadev::rings {

/// Which end of a block touches a guard. Both do if it is whole pages.
enum class Edge : std::uint8_t { end, start };

/// Zeroed memory between two pages that allow no access.
class GuardedMemory {
public:
    explicit GuardedMemory(std::size_t size, Edge edge = Edge::end)
        : span_(base::round_up(size, base::page_size()) + 2 * base::page_size()),
          mapping_(mmap(nullptr, span_, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)) {
        const std::size_t inside = span_ - 2 * base::page_size();
        base::check_call(mapping_ == MAP_FAILED ? -1 : 0, "cannot map a ring");
        data_ = static_cast<std::byte*>(mapping_) + base::page_size();
        base::check_call(mprotect(data_, inside, PROT_READ | PROT_WRITE), "cannot open a ring");
        data_ += edge == Edge::end ? inside - size : 0;
    }
    GuardedMemory(const GuardedMemory&) = delete;
    GuardedMemory& operator=(const GuardedMemory&) = delete;
    ~GuardedMemory() { munmap(mapping_, span_); }

    [[nodiscard]] std::byte* data() const noexcept { return data_; }

private:
    std::size_t span_;
    void* mapping_;
    std::byte* data_ = nullptr;
};

} // namespace rdmadev::rings
