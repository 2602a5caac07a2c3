// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "rig.hpp"

#include <infiniband/verbs.h>
#include <rdma/ib_user_ioctl_verbs.h>
#include <rdma/ib_user_verbs.h>

#include <deque>
#include <map>

namespace rdmadev::rings {

/// A command on the uverbs node. The kernel driver's private parts lie behind the core request and response.
struct Command {
    std::uint32_t number;
    const std::byte* request;

    template <class Core>
    [[nodiscard]] Core core() const {
        return fetch<Core>(request);
    }
    template <class Core, class Private>
    [[nodiscard]] Private private_request() const {
        return fetch<Private>(request + sizeof(Core));
    }
    template <class Core>
    [[nodiscard]] Core& response() const {
        return *reinterpret_cast<Core*>(fetch<std::uint64_t>(request));
    }
    template <class Core, class Private>
    void respond_privately(const Private& part) const {
        std::memcpy(reinterpret_cast<std::byte*>(&response<Core>()) + sizeof(Core), &part, sizeof part);
    }
};

/// The least of a kernel on which a PMD opens its device and creates its queues, unchanged. The linker hands this the
/// library's system calls, so it needs no preloading, and works under an emulator. There is one at a time.
class KernelRig : public Rig, driver::DeviceHost {
public:
    static constexpr std::uint32_t qp_number = 0x1234;

    ~KernelRig() override;

    // The system calls.

    [[nodiscard]] int open_netlink() const;
    [[nodiscard]] int open_node();
    [[nodiscard]] bool is_node(int descriptor) const { return descriptor == node_; }
    void run(const Command& command);
    [[nodiscard]] void* map_shared(std::uint64_t key) const;
    [[nodiscard]] void* map_private(std::size_t size);
    [[nodiscard]] bool unmap(void* address);

protected:
    KernelRig(const Shape& wanted, rdma_driver_id driver, std::uint64_t abi);

    /// Call this last in the constructor.
    void create_queues(const driver::Entry& entry);

    /// Makes memory that the driver can map by the key that this returns. The first has the key 0.
    template <class Entry>
    std::uint64_t share(Entry*& memory, std::size_t size) {
        memory = reinterpret_cast<Entry*>(shared_.emplace_back(size, shape.edge).data());
        return (shared_.size() - 1) * base::page_size();
    }

private:
    /// The kernel driver's share of a command.
    virtual void answer(const Command& /*command*/) {}

    base::ControlThread& control() noexcept final { return control_; }
    void report_port(bool /*up*/) final {}
    void report_removed() final {}

    rdma_driver_id driver_;
    std::uint64_t abi_;
    std::atomic<int> node_ = -2; // no descriptor, and not the -1 of an anonymous mapping
    std::deque<GuardedMemory> shared_;
    std::map<void*, std::unique_ptr<GuardedMemory>> private_;
    base::ControlThread control_;
    std::unique_ptr<driver::Device> device_;
    std::unique_ptr<driver::Domain> domain_;
};

} // namespace rdmadev::rings
