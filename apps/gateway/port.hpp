// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "gateway/settings.hpp"

#include <rdmadev/memory.hpp>

#include <memory>

struct rte_eth_dev_info;

namespace rdmadev::gateway {

/// What a port's driver has counted.
struct PortCounters {
    std::uint64_t rx_missed = 0;
    std::uint64_t rx_errors = 0;
    std::uint64_t rx_no_mbuf = 0;
    std::uint64_t tx_errors = 0;
};

/// One queue of a port, with mbufs that both it and the RDMA device can reach.
struct PortQueue {
    std::uint16_t port = 0;
    std::uint16_t queue = 0;
    std::string name;
    rte_mempool* pool = nullptr;
    MemoryKeys keys;
    int descriptor = -1; ///< readable while a frame waits, if the driver has such a thing
};

/// A running, promiscuous ethdev port. Destroy it after whatever holds its mbufs.
class Port {
public:
    Port(std::uint16_t id, const Device& device, const Settings& settings);
    Port(const Port&) = delete;
    Port& operator=(const Port&) = delete;
    ~Port();

    [[nodiscard]] const std::string& name() const noexcept { return name_; }
    [[nodiscard]] const std::vector<PortQueue>& queues() const noexcept { return queues_; }
    [[nodiscard]] PortCounters counters() const noexcept;

    /// Throws if it is a tap whose interface has been deleted.
    void require_present() const;

    /// Stops it for good, and returns how many mbufs are still out of their pools.
    unsigned close() noexcept;

private:
    void start(const Device& device, const Settings& settings);
    void configure(const rte_eth_dev_info& info, const Settings& settings, bool wakes);
    void add_pool(PortQueue& queue, const Device& device, const PoolConfig& config, bool copies);
    void check(int result, std::string_view action) const;

    std::uint16_t id_;
    std::string name_;
    bool open_ = true;
    bool started_ = false;
    std::vector<Pool> own_pools_;
    std::vector<std::unique_ptr<rte_mempool, void (*)(rte_mempool*)>> heap_pools_;
    std::vector<PortQueue> queues_;
};

/// The ids of the ports with these names or numbers. With no names, that of the EAL's only port.
[[nodiscard]] std::vector<std::uint16_t> find_ports(const std::vector<std::string>& names);

/// Of the EAL's heap, at most, for the mbufs of all queues.
[[nodiscard]] std::size_t memory_for_mbufs(const Settings& settings) noexcept;

} // namespace rdmadev::gateway
