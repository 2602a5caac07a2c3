// SPDX-License-Identifier: BSD-3-Clause
#include "c/handles.hpp"

#include <rdmadev/runtime.hpp>

#include <algorithm>

namespace rdmadev::c {
namespace {

rdmadev_device_id id_of(const DeviceInfo& info) {
    rdmadev_device_id id{};
    info.name.copy(id.name, sizeof id.name - 1);
    info.driver.copy(id.driver, sizeof id.driver - 1);
    return id;
}

template <class Item, class InC, class Convert>
std::size_t fill(const std::vector<Item>& items, InC* array, unsigned room, Convert convert) {
    if (room != 0) {
        std::transform(items.begin(), items.begin() + std::min<std::ptrdiff_t>(room, std::ssize(items)),
                       &given(array, "array"), convert);
    }
    return items.size();
}

} // namespace
} // namespace rdmadev::c

using namespace rdmadev;

const char* rdmadev_version() {
    return version();
}

int rdmadev_device_list(rdmadev_device_id* devices, unsigned room) {
    return c::guard([&] { return c::fill(Device::list(), devices, room, c::id_of); });
}

int rdmadev_device_open(const char* name, rdmadev_device** device) {
    return c::create(device, [&] { return Device::open(&c::given(name, "name")); });
}

void rdmadev_device_close(rdmadev_device* device) {
    delete device;
}

int rdmadev_device_query(const rdmadev_device* device, rdmadev_device_info* info) {
    return c::guard([&] {
        const Capabilities& can = c::given(device, "device").capabilities();
        const PortInfo port = device->port();
        c::given(info, "info") = {
            .id = c::id_of(device->info()),
            .numa_node = device->info().numa_node,
            .port_up = port.up,
            .immediate = can.immediate,
            .atomics = can.atomics,
            .send_invalidate = can.send_invalidate,
            .remote_invalidate = can.remote_invalidate,
            .inline_invalidate = can.inline_invalidate,
            .fenced_reads = can.fenced_reads,
            .srq_limit = can.srq_limit,
            .waits_for_receiver = can.waits_for_receiver,
            .acknowledged_sends = can.acknowledged_sends,
            .progress_needs_poll = can.progress_needs_poll,
            .mtu = port.mtu,
            .max_send_depth = can.max_send_depth,
            .max_receive_depth = can.max_receive_depth,
            .max_srq_depth = can.max_srq_depth,
            .max_cq_depth = can.max_cq_depth,
            .max_gather = can.max_gather,
            .max_read_scatter = can.max_read_scatter,
            .max_scatter = can.max_scatter,
            .max_inline = can.max_inline,
            .max_message = can.max_message,
            .max_read_depth = can.max_read_depth,
            .max_private_data = can.max_private_data,
            .completion_vectors = can.completion_vectors,
        };
    });
}

int rdmadev_lcores_near(const rdmadev_device* device, unsigned* lcores, unsigned room) {
    return c::guard([&] {
        return c::fill(Runtime::attach().lcores_near(c::given(device, "device")), lcores, room, std::identity());
    });
}
