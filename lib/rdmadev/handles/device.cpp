// SPDX-License-Identifier: BSD-3-Clause
#include "rdmadev/core/handles.hpp"
#include "rdmadev/core/open_devices.hpp"
#include "rdmadev/core/queue_pair.hpp"
#include "rdmadev/core/shared_receive_queue.hpp"
#include "rdmadev/support/suggest.hpp"

#include <fmt/format.h>

#include <algorithm>

namespace rdmadev {
namespace {

using core::Handles;

struct Offer {
    DeviceInfo info;
    const driver::Entry* entry;
};

Offer choose(const std::string& name, const std::optional<std::string>& driver_name) {
    std::vector<std::string> drivers;
    // Driver by driver, so that opening shm0 does not probe the machine for NICs.
    for (const driver::Entry* entry : driver::table()) {
        for (DeviceInfo& info : entry->list()) {
            if (info.name != name) {
                continue;
            }
            if (!driver_name || *driver_name == entry->name) {
                info.driver = entry->name;
                return {std::move(info), entry};
            }
            drivers.emplace_back(entry->name);
        }
    }
    if (!drivers.empty()) {
        throw Error(ErrorCode::unsupported, fmt::format("no driver '{}' can run {}", driver_name.value_or(""), name),
                    support::suggest(driver_name.value_or(""), drivers));
    }
    std::vector<std::string> names;
    for (const DeviceInfo& info : Device::list()) {
        names.push_back(info.name);
    }
    const bool no_nic = std::ranges::all_of(names, [](const std::string& each) { return each == "shm0"; });
    throw Error(ErrorCode::no_device, fmt::format("there is no device '{}'", name),
                support::suggest(name, names) + (no_nic ? " No NIC is set up for RDMA: rdmadev-doctor says why." : ""));
}

/// The pointer for a queue's handle: dropping it abandons the queue, and only then lets go of `parents`.
template <class Queue, class... Parents>
std::shared_ptr<Queue> lease(Queue& queue, Parents... parents) {
    return {&queue, [parents...](Queue* leased) {
                ((void)parents, ...);
                leased->abandon();
            }};
}

} // namespace

std::vector<DeviceInfo> Device::list() {
    std::vector<DeviceInfo> devices;
    for (const driver::Entry* entry : driver::table()) {
        for (DeviceInfo& info : entry->list()) {
            if (std::ranges::find(devices, info.name, &DeviceInfo::name) == devices.end()) {
                info.driver = entry->name;
                devices.push_back(std::move(info));
            }
        }
    }
    return devices;
}

Device Device::open(std::string_view name_and_arguments) {
    const std::size_t comma = name_and_arguments.find(',');
    driver::Arguments arguments(
        std::string(comma == std::string_view::npos ? "" : name_and_arguments.substr(comma + 1)));
    Offer offer = choose(std::string(name_and_arguments.substr(0, comma)), arguments.take("driver"));
    Device device;
    device.core_ = std::make_shared<core::Device>(std::move(offer.info), *offer.entry, arguments);
    device.domain_ = device.create_domain();
    core::open_devices::add(*device.core_);
    return device;
}

const DeviceInfo& Device::info() const {
    return Handles::core_of(*this)->info();
}

const Capabilities& Device::capabilities() const {
    return Handles::core_of(*this)->capabilities();
}

PortInfo Device::port() const {
    core::Device& device = *Handles::core_of(*this);
    return device.control().call([&] { return device.driver().port(); });
}

std::vector<NamedCounter> Device::hardware_counters() const {
    return Handles::core_of(*this)->hardware_counters();
}

Domain Device::create_domain() const {
    return Handles::make<Domain>(std::make_shared<core::Domain>(Handles::core_of(*this)));
}

CompletionQueue Device::create_cq(const CompletionQueueConfig& config) const {
    return Handles::make<CompletionQueue>(std::make_shared<core::CompletionQueue>(Handles::core_of(*this), config));
}

SharedReceiveQueue Device::create_srq(const SharedReceiveQueueConfig& config) const {
    const auto& cq = Handles::core_of(config.cq);
    cq->owner_check.enforce();
    const auto& domain = Handles::core_of(config.domain != nullptr ? *config.domain : domain_);
    return Handles::make<SharedReceiveQueue>(lease(core::SharedReceiveQueue::create(*cq, domain, config), cq));
}

QueuePair Device::create_qp(const QueuePairConfig& config) const {
    const auto& cq = Handles::core_of(config.cq);
    cq->owner_check.enforce();
    const auto srq = config.srq != nullptr ? Handles::core_of(*config.srq) : nullptr;
    const auto& domain = config.domain != nullptr ? Handles::core_of(*config.domain)
                         : srq                    ? srq->domain()
                                                  : Handles::core_of(domain_);
    return Handles::make<QueuePair>(lease(core::QueuePair::create(*cq, domain, srq.get(), config), cq, srq));
}

const char* version() noexcept {
    return RDMADEV_VERSION;
}

} // namespace rdmadev
