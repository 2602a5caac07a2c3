// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include <rdmadev/capabilities.hpp>
#include <rdmadev/completion_queue.hpp>
#include <rdmadev/domain.hpp>
#include <rdmadev/queue_pair.hpp>
#include <rdmadev/shared_receive_queue.hpp>

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace rdmadev {

namespace core {
class Device;
}

enum class Fabric : std::uint8_t { shared_memory, infiniband, roce, iwarp };

struct DeviceInfo {
    std::string name;
    std::string driver;
    int numa_node = -1;        ///< -1 if it is near none
    std::string pci_address;   ///< empty for a software device
    std::string firmware;      ///< known once it is open
    std::string kernel_driver; ///< Linux's module, such as "mlx5_ib" or "rdma_rxe"; empty if none or unknown
    std::string route;         ///< how a driver that has a choice reaches the device; known once it is open
};

struct PortInfo {
    Fabric fabric = Fabric::shared_memory;
    std::uint8_t number = 1;
    bool up = false;
    std::uint32_t mtu = 0; ///< 0 on a device without packets
    std::uint16_t lid = 0;
    Gid gid{};             ///< the one used for manual connections and datagrams
    std::string interface; ///< the network interface beneath it, if any
};

/// One port of an RDMA device. Any thread may use it, but a QP or SRQ is created by its CQ's owner. Calls that throw
/// also block. Whatever it creates keeps it open.
class RDMADEV_API Device {
public:
    /// Every device that a built-in driver can run, each with the driver that it would get.
    [[nodiscard]] static std::vector<DeviceInfo> list();

    /// `NAME[,KEY=VALUE...]`, such as `shm0`, which always exists, or `mlx5_0,driver=verbs`.
    [[nodiscard]] static Device open(std::string_view name_and_arguments);

    Device() noexcept = default;
    Device(Device&&) noexcept = default;
    Device& operator=(Device&&) noexcept = default;

    explicit operator bool() const noexcept { return core_ != nullptr; }

    [[nodiscard]] const DeviceInfo& info() const;
    [[nodiscard]] const Capabilities& capabilities() const;
    [[nodiscard]] PortInfo port() const;

    /// The kernel's counters for the port, which cover all its users, in order of name. A software device may have
    /// none.
    [[nodiscard]] std::vector<NamedCounter> hardware_counters() const;

    /// The default protection domain.
    [[nodiscard]] const Domain& domain() const noexcept { return domain_; }

    [[nodiscard]] Domain create_domain() const;
    [[nodiscard]] CompletionQueue create_cq(const CompletionQueueConfig& config = {}) const;
    [[nodiscard]] SharedReceiveQueue create_srq(const SharedReceiveQueueConfig& config) const;
    [[nodiscard]] QueuePair create_qp(const QueuePairConfig& config) const;

private:
    friend struct core::Handles;
    std::shared_ptr<core::Device> core_;
    Domain domain_;
};

RDMADEV_API const char* to_string(Fabric fabric) noexcept;

/// The version of the library in use, such as "1.0.0".
RDMADEV_API const char* version() noexcept;

} // namespace rdmadev
