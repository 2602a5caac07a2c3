// SPDX-License-Identifier: BSD-3-Clause
#include <rdmadev/memory.hpp>

#include "memory/mempools.hpp"
#include "rdmadev/base/memory.hpp"

#include <fmt/core.h>
#include <rte_mbuf.h>
#include <rte_mempool.h>

#include <algorithm>
#include <tuple>

namespace rdmadev {
namespace {

struct Piece {
    std::byte* start;
    std::byte* end;
};
using Pieces = std::vector<Piece>;

Piece piece(void* start, std::size_t size) {
    return {static_cast<std::byte*>(start), static_cast<std::byte*>(start) + size};
}

Pieces data_of(rte_mempool& pool) {
    Pieces pieces;
    if (memory::holds_mbufs(pool) && memory::has_pinned_buffers(pool)) {
        pieces.reserve(pool.populated_size); // so that nothing throws through DPDK
        const auto add_buffer = [](rte_mempool*, void* all, void* object, unsigned) {
            const auto& mbuf = *static_cast<const rte_mbuf*>(object);
            static_cast<Pieces*>(all)->push_back(piece(mbuf.buf_addr, mbuf.buf_len));
        };
        rte_mempool_obj_iter(&pool, add_buffer, &pieces);
    } else {
        pieces.reserve(pool.nb_mem_chunks);
        const auto add_chunk = [](rte_mempool*, void* all, rte_mempool_memhdr* chunk, unsigned) {
            static_cast<Pieces*>(all)->push_back(piece(chunk->addr, chunk->len));
        };
        rte_mempool_mem_iter(&pool, add_chunk, &pieces);
    }
    return pieces;
}

// Pieces are not widened to pages: the kernel pins whole pages anyway, and a key should open nothing but the pool.
// They are joined across padding: anything short of a page, or, if peers have access, too short to hold an object.
Pieces joined(Pieces pieces, Access access) {
    const bool remote = has(access, Access::remote_read | Access::remote_write | Access::remote_atomic);
    const auto least_gap = static_cast<std::ptrdiff_t>(remote ? base::cache_line : base::page_size());
    std::sort(pieces.begin(), pieces.end(),
              [](const Piece& left, const Piece& right) { return left.start < right.start; });
    Pieces runs;
    for (const Piece& next : pieces) {
        if (!runs.empty() && next.start - runs.back().end < least_gap) {
            runs.back().end = std::max(runs.back().end, next.end);
        } else {
            runs.push_back(next);
        }
    }
    return runs;
}

} // namespace

MemoryKeys::MemoryKeys(Region region) {
    if (!region) {
        throw Error(ErrorCode::invalid_argument, "the region is empty", "Pass one from register_memory or allocate.");
    }
    append(std::move(region));
    index();
}

void MemoryKeys::append(Region region) {
    ranges_.push_back({reinterpret_cast<std::uintptr_t>(region.data()), region.size(), region.buffer(0, 0).key, 0,
                       std::make_shared<Region>(std::move(region))});
}

void MemoryKeys::index() {
    const auto before = [](const Range& left, const Range& right) {
        return std::tie(left.start, left.region) < std::tie(right.start, right.region);
    };
    const auto same = [](const Range& left, const Range& right) { return left.region == right.region; };
    std::sort(ranges_.begin(), ranges_.end(), before);
    ranges_.erase(std::unique(ranges_.begin(), ranges_.end(), same), ranges_.end());
    std::uintptr_t reach = 0;
    for (Range& range : ranges_) {
        range.reach = reach = std::max(reach, range.start + range.size);
    }
}

void MemoryKeys::add(const MemoryKeys& other) {
    if (&other != this) {
        ranges_.insert(ranges_.end(), other.ranges_.begin(), other.ranges_.end());
        index();
    }
}

const MemoryKeys::Range* MemoryKeys::find(const void* address, std::uint32_t length) const noexcept {
    const auto start = reinterpret_cast<std::uintptr_t>(address);
    auto range =
        std::partition_point(ranges_.begin(), ranges_.end(), [&](const Range& one) { return one.start <= start; });
    while (range != ranges_.begin() && (--range)->reach >= start) {
        if (const std::uintptr_t offset = start - range->start;
            offset <= range->size && length <= range->size - offset) {
            return &*range;
        }
    }
    return nullptr;
}

std::optional<Buffer> MemoryKeys::buffer(const void* address, std::uint32_t length) const noexcept {
    const Range* range = find(address, length);
    return range != nullptr ? std::optional(Buffer{const_cast<void*>(address), length, range->key}) : std::nullopt;
}

std::optional<Remote> MemoryKeys::remote(const void* address, std::uint32_t length) const noexcept {
    const Range* range = find(address, length);
    if (range == nullptr) {
        return std::nullopt;
    }
    return range->region->remote(reinterpret_cast<std::uintptr_t>(address) - range->start);
}

void MemoryKeys::deregister() {
    for (; !ranges_.empty(); ranges_.pop_back()) {
        if (ranges_.back().region.use_count() == 1) {
            ranges_.back().region->deregister();
        }
    }
}

MemoryKeys register_pool(const Domain& domain, rte_mempool* pool, Access access) {
    if (pool == nullptr || pool->populated_size == 0) {
        throw Error(ErrorCode::invalid_argument,
                    pool == nullptr ? "the mempool is null" : fmt::format("mempool '{}' has no memory yet", pool->name),
                    "Create and populate the pool before registering it.");
    }
    const Pieces pieces = joined(data_of(*pool), access);
    MemoryKeys keys;
    try {
        for (const Piece& each : pieces) {
            keys.append(domain.register_memory(each.start, each.end - each.start, access));
        }
    } catch (const Error& error) {
        throw Error(error.code(),
                    fmt::format("cannot register piece {} of {} of mempool '{}': {}", keys.ranges_.size() + 1,
                                pieces.size(), pool->name, error.cause()),
                    error.remedy());
    }
    keys.index();
    return keys;
}

} // namespace rdmadev
