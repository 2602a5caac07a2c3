// SPDX-License-Identifier: BSD-3-Clause
#pragma once

// DPDK mempools and mbufs as RDMA memory: register a pool once, and never handle a key.
//
//     MemoryKeys keys = register_pool(device.domain(), pool);     // or Pool::of_mbufs(device).keys()
//     MbufRequests requests(keys);                                // one for each lcore
//     Burst burst = qp.post(requests.sends(mbufs));

#include <rdmadev/device.hpp>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

struct rte_mbuf;
struct rte_mempool;

namespace rdmadev {

namespace memory {
class KeyCache;
class MbufConverter;
} // namespace memory

/// Regions of one domain, found by address. Any number of threads may look up at once, while none changes it. Copies
/// share the regions, which are deregistered with the last copy; the memory must outlive that.
class RDMADEV_API MemoryKeys {
public:
    MemoryKeys() noexcept = default;

    /// For external memory: `MemoryKeys(domain.register_memory(address, size))`.
    explicit MemoryKeys(Region region);

    /// Takes in the regions of `other`, which are of the same domain.
    void add(const MemoryKeys& other);

    /// Empty unless one region holds all of the range.
    [[nodiscard]] std::optional<Buffer> buffer(const void* address, std::uint32_t length) const noexcept;

    /// What a peer needs to reach the range, as far as the region's access allows.
    [[nodiscard]] std::optional<Remote> remote(const void* address, std::uint32_t length) const noexcept;

    /// Lets go of every region, or throws `ErrorCode::in_use` and keeps those that it has not yet reached.
    void deregister();

private:
    friend class memory::KeyCache;
    friend RDMADEV_API MemoryKeys register_pool(const Domain& domain, rte_mempool* pool, Access access);

    struct Range {
        std::uintptr_t start = 0;
        std::size_t size = 0;
        std::uint32_t key = 0;
        std::uintptr_t reach = 0; // the highest end of this and all earlier ranges, since they may overlap
        std::shared_ptr<Region> region;
    };

    void append(Region region);
    void index();
    [[nodiscard]] const Range* find(const void* address, std::uint32_t length) const noexcept;

    std::vector<Range> ranges_; // by start
};

/// Registers just the memory that holds the data of a populated pool, wherever that is: its own chunks, in any
/// heap, or its pinned external buffers. Each contiguous piece is one region. Blocks.
/// In an ordinary mbuf pool the headers lie between the buffers, so remote access reaches them too.
[[nodiscard]] RDMADEV_API MemoryKeys register_pool(const Domain& domain, rte_mempool* pool,
                                                   Access access = Access::local);

struct MbufRequestsConfig {
    std::uint32_t burst = 64;       ///< the most mbufs that one call turns into requests
    std::uint32_t max_segments = 1; ///< of a chain: the `max_gather` or `max_scatter` of the queue
};

/// Turns mbufs into requests whose context is the mbuf. The key of each segment follows its data address, so indirect
/// and attached mbufs need only their data registered. It belongs to one lcore, and remembers the region last used.
///
/// Each call returns requests for the leading mbufs, valid until the next call, and changes no mbuf. It stops at
/// `burst`, or at an mbuf that `refusal` explains.
class RDMADEV_API MbufRequests {
public:
    /// Keeps a copy of `keys`.
    explicit MbufRequests(MemoryKeys keys, const MbufRequestsConfig& config = {});
    MbufRequests(MbufRequests&& other) noexcept;
    MbufRequests& operator=(MbufRequests&& other) noexcept;
    ~MbufRequests();

    // Typed requests take mbufs of one segment.
    [[nodiscard]] std::span<const Send> sends(std::span<rte_mbuf* const> mbufs) noexcept;
    [[nodiscard]] std::span<const Write> writes(std::span<rte_mbuf* const> mbufs,
                                                std::span<const Remote> targets) noexcept;

    /// A receive takes all the room behind the headroom. Pass its completion to `received_mbuf`.
    [[nodiscard]] std::span<const Receive> receives(std::span<rte_mbuf* const> mbufs) noexcept;
    [[nodiscard]] std::span<const ScatterReceive> scatter_receives(std::span<rte_mbuf* const> chains) noexcept;

    /// Copies of `pattern` for the data of each chain. Set what differs, such as `remote`, before posting.
    [[nodiscard]] std::span<Request> requests(std::span<rte_mbuf* const> chains, const Request& pattern = {}) noexcept;

    /// The cause and remedy if the latest call stopped at an mbuf that it can never take; otherwise empty.
    [[nodiscard]] const char* refusal() const noexcept;

private:
    std::unique_ptr<memory::MbufConverter> converter_;
};

/// The mbuf of a request from `MbufRequests`.
[[nodiscard]] inline rte_mbuf* mbuf_of(std::uint64_t context) noexcept {
    return reinterpret_cast<rte_mbuf*>(context);
}

/// The mbuf of a successful receive, with its lengths set. Segments that the message did not reach are freed.
[[nodiscard]] RDMADEV_API rte_mbuf* received_mbuf(const Completion& receive) noexcept;

struct PoolConfig {
    std::uint32_t count = 8191;
    std::uint32_t size = 2048;      ///< of a buffer; an mbuf has its headroom besides, and 65,535 bytes in all at most
    std::uint32_t cache = 256;      ///< objects kept by each lcore; lowered to what DPDK allows for `count`
    std::uint16_t private_size = 0; ///< behind each mbuf's header; a multiple of 8
    const Domain* domain = nullptr; ///< the device's own if null
    Access access = Access::local;
    Sharing sharing = Sharing::private_memory;
};

/// An `rte_mempool` whose data is one region, near a device. It needs a running EAL. Destroy it after the queues that
/// hold its buffers.
class RDMADEV_API Pool {
public:
    /// If peers may write, the data is in pinned external buffers, so that they cannot reach the headers.
    [[nodiscard]] static Pool of_mbufs(const Device& device, const PoolConfig& config = {});

    /// Plain buffers of any size, for `rte_mempool_get`. Peers cannot be allowed to write: DPDK keeps links in between.
    [[nodiscard]] static Pool of_buffers(const Device& device, const PoolConfig& config);

    Pool() noexcept;
    Pool(Pool&& other) noexcept;
    Pool& operator=(Pool&& other) noexcept;
    ~Pool();

    explicit operator bool() const noexcept { return state_ != nullptr; }
    [[nodiscard]] rte_mempool* mempool() const noexcept;
    [[nodiscard]] const MemoryKeys& keys() const noexcept;

private:
    struct State;
    explicit Pool(std::unique_ptr<State> state) noexcept;

    std::unique_ptr<State> state_;
};

} // namespace rdmadev
