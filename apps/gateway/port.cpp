// SPDX-License-Identifier: BSD-3-Clause
#include "gateway/port.hpp"

#include "common/program.hpp"
#include "common/text.hpp"

#include <fmt/format.h>
#include <poll.h>
#include <rte_errno.h>
#include <rte_ethdev.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <utility>

namespace rdmadev::gateway {
namespace {

constexpr std::uint16_t port_ring_size = 1024;
constexpr std::uint16_t idle_ring_size = 32; // for a driver that queues no frame in its rings

PoolConfig pool_for(const Settings& settings, std::uint32_t ring_slots) {
    constexpr std::uint32_t cache = RTE_MEMPOOL_CACHE_MAX_SIZE;
    // A frame is always one mbuf. NICs count a buffer's room in whole KiB, and want room for the checksum too.
    const std::uint32_t room = (settings.longest_frame() + RTE_ETHER_CRC_LEN + 1023) / 1024 * 1024;
    return {.count = ring_slots + 2U * settings.depth + 2U * settings.burst + 2 * cache,
            .size = std::max<std::uint32_t>(room, RTE_MBUF_DEFAULT_DATAROOM),
            .cache = cache};
}

/// These copy every frame with the CPU, so their mbufs need no bus address.
bool copies_frames(std::string_view driver) {
    return driver == "net_tap" || driver == "net_pcap" || driver == "net_null";
}

std::string name_of_port(std::uint16_t id) {
    std::array<char, RTE_ETH_NAME_MAX_LEN> name{};
    rte_eth_dev_get_name_by_port(id, name.data());
    return name.data();
}

} // namespace

std::vector<std::uint16_t> find_ports(const std::vector<std::string>& names) {
    std::vector<std::uint16_t> all;
    std::vector<std::string> known;
    for (std::uint16_t id = 0; id < RTE_MAX_ETHPORTS; ++id) {
        if (rte_eth_find_next_owned_by(id, RTE_ETH_DEV_NO_OWNER) == id) {
            all.push_back(id);
            known.push_back(name_of_port(id));
        }
    }
    if (all.empty()) {
        throw Error(ErrorCode::no_device, "the EAL has no Ethernet port",
                    "Give it one before '--', as in: --vdev net_tap0 --, or -a 0000:17:00.0 --");
    }
    if (names.empty() && all.size() > 1) {
        throw apps::bad_input(fmt::format("the EAL has {} ports: {}", all.size(), fmt::join(known, ", ")),
                              "Name each one to carry with --port.");
    }
    std::vector<std::uint16_t> chosen;
    for (const std::string& name : names) {
        const auto numbered =
            std::find_if(all.begin(), all.end(), [&](auto one) { return std::to_string(one) == name; });
        const std::uint16_t id = numbered != all.end() ? *numbered : all[apps::parse_choice(name, known, "port")];
        if (std::count(chosen.begin(), chosen.end(), id) != 0) {
            throw apps::bad_input(fmt::format("the port {} is named twice", name_of_port(id)),
                                  "Name it once; --queues gives it more lcores.");
        }
        chosen.push_back(id);
    }
    return names.empty() ? all : chosen;
}

std::size_t memory_for_mbufs(const Settings& settings) noexcept {
    const PoolConfig pool = pool_for(settings, 2 * port_ring_size);
    return std::size_t{2} * settings.lanes() * pool.count * pool.size; // headers and padding to pages can double it
}

Port::Port(std::uint16_t id, const Device& device, const Settings& settings) : id_(id), name_(name_of_port(id)) {
    try {
        start(device, settings);
    } catch (...) {
        close();
        throw;
    }
}

Port::~Port() {
    close();
}

void Port::start(const Device& device, const Settings& settings) {
    rte_eth_dev_info info{};
    check(rte_eth_dev_info_get(id_, &info), "query");
    const bool wakes = std::string_view(info.driver_name) == "net_tap";
    configure(info, settings, wakes);

    const bool copies = copies_frames(info.driver_name);
    std::uint16_t rx_ring = copies ? idle_ring_size : port_ring_size;
    std::uint16_t tx_ring = rx_ring;
    check(rte_eth_dev_adjust_nb_rx_tx_desc(id_, &rx_ring, &tx_ring), "size the rings of");
    const auto socket = static_cast<unsigned>(rte_eth_dev_socket_id(id_));
    for (std::uint16_t index = 0; index < settings.queues; ++index) {
        PortQueue queue{id_, index, settings.queues > 1 ? fmt::format("{} queue {}", name_, index) : name_};
        add_pool(queue, device, pool_for(settings, rx_ring + tx_ring), copies);
        queues_.push_back(queue);
        check(rte_eth_rx_queue_setup(id_, index, rx_ring, socket, nullptr, queue.pool), "set up a receive queue of");
        check(rte_eth_tx_queue_setup(id_, index, tx_ring, socket, nullptr), "set up a transmit queue of");
    }
    check(rte_eth_dev_start(id_), "start");
    started_ = true;
    if (const int result = rte_eth_promiscuous_enable(id_); result != -ENOTSUP) {
        check(result, "set promiscuous mode on");
    }
    for (PortQueue& queue : queues_) {
        queue.descriptor = wakes ? rte_eth_dev_rx_intr_ctl_q_get_fd(id_, queue.queue) : -1;
    }
}

void Port::configure(const rte_eth_dev_info& info, const Settings& settings, bool wakes) {
    if (const unsigned most = std::min(info.max_rx_queues, info.max_tx_queues); settings.queues > most) {
        throw Error(ErrorCode::limit_exceeded,
                    fmt::format("{} has {} queue{}, not {}", name_, most, most == 1 ? "" : "s", settings.queues),
                    "Lower --queues.");
    }
    const std::uint32_t largest_mtu =
        std::min<std::uint32_t>(info.max_mtu, info.max_rx_pktlen - RTE_ETHER_HDR_LEN - RTE_ETHER_CRC_LEN);
    if (settings.mtu > largest_mtu) {
        throw Error(
            ErrorCode::limit_exceeded,
            fmt::format("the driver of {} takes an MTU of at most {}, not {}", name_, largest_mtu, settings.mtu),
            "Lower --mtu. To reach the kernel with jumbo frames, use a veth: --vdev net_pcap0,iface=NAME.");
    }
    rte_eth_conf config{};
    config.rxmode.mtu = settings.mtu;
    config.intr_conf.rxq = wakes;
    const std::uint64_t hashes = info.flow_type_rss_offloads & (RTE_ETH_RSS_IP | RTE_ETH_RSS_TCP | RTE_ETH_RSS_UDP);
    if (settings.queues > 1 && hashes != 0) {
        config.rxmode.mq_mode = RTE_ETH_MQ_RX_RSS;
        config.rx_adv_conf.rss_conf.rss_hf = hashes;
    }
    check(rte_eth_dev_configure(id_, settings.queues, settings.queues, &config), "configure");
}

void Port::add_pool(PortQueue& queue, const Device& device, const PoolConfig& config, bool copies) {
    // On small pages the EAL's heap starts every mbuf on a page, and so in the same few sets of the CPU's cache.
    if (copies) {
        const Pool& pool = own_pools_.emplace_back(Pool::of_mbufs(device, config));
        queue.pool = pool.mempool();
        queue.keys = pool.keys();
        return;
    }
    queue.pool = rte_pktmbuf_pool_create(
        fmt::format("gw{}.{}.{}", getpid(), id_, queue.queue).c_str(), config.count, config.cache, 0,
        static_cast<std::uint16_t>(config.size + RTE_PKTMBUF_HEADROOM), rte_eth_dev_socket_id(id_));
    if (queue.pool == nullptr) {
        throw Error(ErrorCode::no_memory,
                    fmt::format("cannot create {} mbufs for {}: {}", config.count, name_, rte_strerror(rte_errno)),
                    "Give the EAL more memory, with -m or more hugepages, or lower --depth or --mtu.");
    }
    heap_pools_.emplace_back(queue.pool, rte_mempool_free);
    queue.keys = register_pool(device.domain(), queue.pool);
}

void Port::check(int result, std::string_view action) const {
    if (result < 0) {
        throw Error(ErrorCode::system, fmt::format("cannot {} {}: {}", action, name_, rte_strerror(-result)),
                    "'--log-level=pmd.*:debug --' shows what its driver objects to.");
    }
}

void Port::require_present() const {
    if (pollfd fault{queues_.front().descriptor, 0}; poll(&fault, 1, 0) > 0) {
        throw Error(ErrorCode::no_device, "the interface of " + name_ + " was deleted",
                    "Start the gateway again, which creates it.");
    }
}

PortCounters Port::counters() const noexcept {
    rte_eth_stats stats{};
    rte_eth_stats_get(id_, &stats);
    return {stats.imissed, stats.ierrors, stats.rx_nombuf, stats.oerrors};
}

unsigned Port::close() noexcept {
    if (std::exchange(started_, false)) {
        rte_eth_dev_stop(id_);
    }
    if (std::exchange(open_, false)) {
        rte_eth_dev_close(id_);
    }
    unsigned out = 0;
    for (const PortQueue& queue : queues_) {
        out += rte_mempool_in_use_count(queue.pool);
    }
    return out;
}

} // namespace rdmadev::gateway
