// SPDX-License-Identifier: BSD-3-Clause
#include <rdmadev/memory.hpp>

#include "memory/pool_census.hpp"
#include "rdmadev/base/errors.hpp"
#include "rdmadev/base/memory.hpp"

#include <fmt/core.h>
#include <rte_errno.h>
#include <rte_lcore.h>
#include <rte_mbuf.h>
#include <rte_mempool.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>

// Experimental in DPDK 22.11, and stable with the same signature since.
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"

namespace rdmadev {
namespace {

using Mempool = std::unique_ptr<rte_mempool, void (*)(rte_mempool*)>;

// An RDMA device goes by virtual addresses, so objects need no padding to keep them within pages.
constexpr unsigned pool_flags = RTE_MEMPOOL_F_NO_IOVA_CONTIG;
constexpr std::uint32_t most_objects = 1U << 30;

std::atomic<unsigned> pools_alive = 0;

std::string unique_name() {
    static std::atomic<unsigned> made = 0;
    return fmt::format("rdmadev{}.{}", getpid(), made++);
}

unsigned cache_size(const PoolConfig& config) {
    return std::min({config.cache, std::uint32_t{RTE_MEMPOOL_CACHE_MAX_SIZE}, config.count / 3 * 2});
}

Error pool_error(const PoolConfig& config, int number) {
    return base::system_error(fmt::format("cannot create a mempool of {} objects", config.count), number,
                              "Use a smaller pool, or give the EAL more memory with -m or more hugepages.");
}

void check(const PoolConfig& config, std::uint32_t largest) {
    if (rte_lcore_count() == 0) {
        throw Error(ErrorCode::wrong_state, "a mempool needs DPDK's EAL, which is not running",
                    "Create a Runtime, or call rte_eal_init, first.");
    }
    base::check_range("count", config.count, 1, most_objects, "a mempool");
    base::check_range("size", config.size, 1, largest, "a mempool");
    if (config.private_size % RTE_MBUF_PRIV_ALIGN != 0) {
        throw Error(ErrorCode::invalid_argument, fmt::format("private_size is {}", config.private_size),
                    fmt::format("Make it a multiple of {}.", RTE_MBUF_PRIV_ALIGN));
    }
}

bool peers_write(const PoolConfig& config) {
    return has(config.access, Access::remote_write | Access::remote_atomic);
}

Region allocate(const Device& device, const PoolConfig& config, std::size_t size) {
    return (config.domain != nullptr ? *config.domain : device.domain()).allocate(size, config.access, config.sharing);
}

/// Runs `create` for the device's socket, or for any if that one has no room.
template <class Create>
Mempool create_near(const Device& device, const PoolConfig& config, Create create) {
    rte_mempool* pool = create(unique_name().c_str(), device.info().numa_node);
    if (pool == nullptr) {
        pool = create(unique_name().c_str(), SOCKET_ID_ANY);
    }
    if (pool == nullptr) {
        throw pool_error(config, rte_errno);
    }
    return {pool, rte_mempool_free};
}

} // namespace

bool memory::any_pool_alive() noexcept {
    return pools_alive != 0;
}

struct Pool::State {
    State() noexcept { ++pools_alive; }
    ~State() { --pools_alive; }

    /// A pool whose objects lie in a new region.
    void populate(const Device& device, const PoolConfig& config, std::uint32_t object_size, unsigned private_size) {
        mempool = create_near(device, config, [&](const char* name, int socket) {
            return rte_mempool_create_empty(name, config.count, object_size, cache_size(config), private_size, socket,
                                            pool_flags);
        });
        const std::size_t stride = std::size_t{mempool->header_size} + mempool->elt_size + mempool->trailer_size;
        Region region = allocate(device, config, stride * config.count);
        const std::span<std::byte> memory(region.data(), region.size());
        keys = MemoryKeys(std::move(region));

        int result = rte_mempool_set_ops_byname(mempool.get(), "ring_mp_mc", nullptr);
        if (result == 0) {
            result = rte_mempool_populate_iova(mempool.get(), reinterpret_cast<char*>(memory.data()), RTE_BAD_IOVA,
                                               memory.size(), nullptr, nullptr);
        }
        if (result == -EINVAL) {
            throw Error(ErrorCode::unsupported, "DPDK's ring mempool driver is not loaded",
                        "Install librte-mempool-ring, or name it with the EAL option -d.");
        }
        if (result != static_cast<int>(config.count)) {
            throw pool_error(config, result < 0 ? -result : ENOMEM);
        }
    }

    MemoryKeys keys;
    Mempool mempool{nullptr, rte_mempool_free}; // freed before the memory under it
};

Pool Pool::of_mbufs(const Device& device, const PoolConfig& config) {
    check(config, UINT16_MAX - RTE_PKTMBUF_HEADROOM);
    const auto room = static_cast<std::uint16_t>(config.size + RTE_PKTMBUF_HEADROOM);
    auto state = std::make_unique<State>();
    if (peers_write(config)) {
        const auto stride =
            static_cast<std::uint16_t>(std::min<std::size_t>(base::round_up(room, base::cache_line), UINT16_MAX));
        Region region = allocate(device, config, std::size_t{stride} * config.count);
        const rte_pktmbuf_extmem data{region.data(), RTE_BAD_IOVA, region.size(), stride};
        state->keys = MemoryKeys(std::move(region));
        state->mempool = create_near(device, config, [&](const char* name, int socket) {
            return rte_pktmbuf_pool_create_extbuf(name, config.count, cache_size(config), config.private_size, room,
                                                  socket, &data, 1);
        });
    } else {
        rte_pktmbuf_pool_private layout{room, config.private_size, 0};
        state->populate(device, config, std::uint32_t{sizeof(rte_mbuf)} + config.private_size + room, sizeof layout);
        rte_pktmbuf_pool_init(state->mempool.get(), &layout);
        rte_mempool_obj_iter(state->mempool.get(), rte_pktmbuf_init, nullptr);
    }
    return Pool(std::move(state));
}

Pool Pool::of_buffers(const Device& device, const PoolConfig& config) {
    check(config, 1U << 31);
    if (peers_write(config)) {
        throw Error(ErrorCode::invalid_argument, "peers that can write to a pool of plain buffers could corrupt it",
                    "Use Pool::of_mbufs, or a region from Domain::allocate.");
    }
    auto state = std::make_unique<State>();
    state->populate(device, config, config.size, 0);
    return Pool(std::move(state));
}

Pool::Pool() noexcept = default;
Pool::Pool(std::unique_ptr<State> state) noexcept : state_(std::move(state)) {}
Pool::Pool(Pool&& other) noexcept = default;
Pool& Pool::operator=(Pool&& other) noexcept = default;
Pool::~Pool() = default;

rte_mempool* Pool::mempool() const noexcept {
    return state_ ? state_->mempool.get() : nullptr;
}

const MemoryKeys& Pool::keys() const noexcept {
    static const MemoryKeys none;
    return state_ ? state_->keys : none;
}

} // namespace rdmadev
