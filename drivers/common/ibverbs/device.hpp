// SPDX-License-Identifier: BSD-3-Clause
#pragma once

// The control path through libibverbs: for the verbs driver, and for a PMD that sets up through its vendor's library.

#include "common/device.hpp"
#include "common/errors.hpp"
#include "common/ownership.hpp"

#include <cerrno>
#include <memory>
#include <vector>

namespace rdmadev::common::ibverbs {

/// Owns what a libibverbs call has just returned, or throws for its errno. The last copy destroys the object, and then
/// its parents. `pinned` is about how many bytes the call pins.
template <class Object>
[[nodiscard]] std::shared_ptr<Object> own(Object* object, int (*destroy)(Object*), std::string_view action,
                                          Parents parents = {}, std::size_t pinned = 0) {
    if (object == nullptr) {
        throw explain_command(action, errno, pinned);
    }
    return {take_over(object, destroy, parents), object};
}

[[nodiscard]] std::shared_ptr<ibv_context> open_context(const KernelDevice& kernel,
                                                        ibv_context* (*opener)(ibv_device*) = ibv_open_device);

/// For a libibverbs call that returns 0 or an errno.
void check(int result, std::string_view action);

class Device : public common::Device {
public:
    [[nodiscard]] const std::shared_ptr<ibv_context>& context() const noexcept { return context_; }
    [[nodiscard]] ibv_port_attr query_port() final;

    /// A plain `Domain`.
    [[nodiscard]] std::unique_ptr<driver::Domain> create_domain() override;

protected:
    using Opener = ibv_context* (*)(ibv_device*);

    Device(const DeviceInfo& info, driver::Arguments& arguments, driver::DeviceHost& host,
           Opener opener = ibv_open_device);

private:
    void read_event();

    std::shared_ptr<ibv_context> context_;
    base::Subscription event_watch_;
};

class Address : public driver::Address {
public:
    explicit Address(std::shared_ptr<ibv_ah> handle) noexcept : handle_(std::move(handle)) {}

    [[nodiscard]] ibv_ah* get() const noexcept { return handle_.get(); }

private:
    std::shared_ptr<ibv_ah> handle_;
};

class Domain : public driver::Domain {
public:
    explicit Domain(Device& device);

    [[nodiscard]] std::unique_ptr<driver::Region> register_memory(const driver::RegionSetup& setup) override;

    /// An `Address`.
    [[nodiscard]] std::unique_ptr<driver::Address> create_address(const Endpoint& peer,
                                                                  const PathOptions& path) override;

    /// The kernel resolves a RoCE peer's MAC address on the way.
    [[nodiscard]] std::shared_ptr<ibv_ah> create_handle(ibv_ah_attr route) const;

    [[nodiscard]] const std::shared_ptr<ibv_pd>& handle() const noexcept { return handle_; }

protected:
    [[nodiscard]] Device& device() const noexcept { return device_; }

private:
    Device& device_;
    std::shared_ptr<ibv_pd> handle_;
};

} // namespace rdmadev::common::ibverbs
