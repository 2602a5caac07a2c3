// SPDX-License-Identifier: BSD-3-Clause
// The driver for shm0, between the lcores and processes of one host.

#include "rdmadev/driver/device.hpp"

#include "shm/connector.hpp"
#include "shm/queue_pair.hpp"

namespace rdmadev::shm {
namespace {

constexpr Capabilities shm_capabilities{
    .immediate = true,
    .atomics = true,
    .send_invalidate = true,
    .remote_invalidate = true,
    .inline_invalidate = true,
    .fenced_reads = true,
    .cq_resize = true,
    .srq_resize = true,
    .srq_limit = true,
    .connection_manager = true,
    .waits_for_receiver = true,
    .acknowledged_sends = true,
    .progress_needs_poll = true,
    .shares_memory = true,
    .max_send_depth = driver::max_queue_depth,
    .max_receive_depth = driver::max_queue_depth,
    .max_srq_depth = 1U << 17,
    .max_cq_depth = 1U << 24,
    .max_gather = 32,
    .max_read_scatter = 32,
    .max_scatter = 32,
    .max_inline = 512,
    .max_message = 1U << 31,
    .max_read_depth = 128,
    .max_regions = KeyTable::max_regions,
    .max_region_size = std::uint64_t{1} << 47,
    .max_private_data = max_private_data,
};

class Device final : public driver::Device {
public:
    explicit Device(driver::DeviceHost& host) : connector_(host.control()) { join_barriers(); }

    Capabilities capabilities() override { return shm_capabilities; }
    PortInfo port() override { return {.fabric = Fabric::shared_memory, .up = true}; }
    driver::Connector* connector() noexcept override { return &connector_; }

    std::unique_ptr<driver::Domain> create_domain() override { return std::make_unique<Domain>(keys_); }

    std::unique_ptr<driver::CompletionQueue> create_cq(const driver::CompletionQueueSetup& setup) override {
        return std::make_unique<CompletionQueue>(setup, keys_);
    }

    std::unique_ptr<driver::SharedReceiveQueue> create_srq(const driver::SharedReceiveQueueSetup& setup) override {
        return std::make_unique<SharedReceiveQueue>(setup.receive);
    }

    std::unique_ptr<driver::QueuePair> create_qp(const driver::QueuePairSetup& setup) override {
        return std::make_unique<QueuePair>(setup, ++last_qp_number_);
    }

private:
    KeyTable keys_;
    Connector connector_;
    std::uint32_t last_qp_number_ = 0;
};

std::vector<DeviceInfo> list() {
    return {{.name = "shm0"}};
}

std::unique_ptr<driver::Device> open(const DeviceInfo& /*info*/, driver::Arguments& /*arguments*/,
                                     driver::DeviceHost& host) {
    return std::make_unique<Device>(host);
}

} // namespace

extern const driver::Entry table_entry{"shm", list, open};

} // namespace rdmadev::shm
