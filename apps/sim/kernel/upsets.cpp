// SPDX-License-Identifier: BSD-3-Clause
#include "kernel/upsets.hpp"

#include "kernel/front_end.hpp"

#include <cstdio>

#include <fcntl.h>

namespace sim {
namespace {

Device& changing_device() {
    return const_cast<Device&>(device());
}

void set_small_limits(bool small) {
    static const Device* usual = new Device(device());
    Device& nic = changing_device();
    nic.port.active_mtu = small ? uint8_t{IBV_MTU_1024} : usual->port.active_mtu;
    nic.limits.max_mr = small ? 512 : usual->limits.max_mr;
    nic.limits.max_mr_size = small ? 2 << 20 : usual->limits.max_mr_size;
}

void swap_gids() {
    std::vector<GidEntry>& gids = changing_device().gids;
    const std::string port = fmt::format("{}/root/sys/class/infiniband/{}/ports/1", run().directory, device_name());
    for (size_t low = 0, high = (gids.size() + 1) / 2; high < gids.size(); ++low, ++high) {
        std::swap(gids[low], gids[high]);
        for (const char* kind : {"gids", "gid_attrs/types"})
            checked(::renameat2(AT_FDCWD, fmt::format("{}/{}/{}", port, kind, low).c_str(), AT_FDCWD,
                                fmt::format("{}/{}/{}", port, kind, high).c_str(), RENAME_EXCHANGE),
                    "reordering the simulated /sys");
    }
}

void upset_event_files(bool shut) {
    for (unsigned fd = 0; fd < descriptors_seen(); ++fd) {
        const auto context = std::dynamic_pointer_cast<Context>(find_file(static_cast<int>(fd)));
        if (context == nullptr || !context->async_events)
            continue;
        if (shut)
            context->async_events->shut();
        else // it belongs to no port
            context->async_events->push(context.get(),
                                        bytes_of(ib_uverbs_async_event_desc{.event_type = IBV_EVENT_DEVICE_FATAL}));
    }
}

} // namespace

bool upset(std::string_view action) {
    if (action == "small-limits" || action == "usual-limits")
        set_small_limits(action == "small-limits");
    else if (action == "swap-gids")
        swap_gids();
    else if (action == "fatal-event" || action == "shut-events")
        upset_event_files(action == "shut-events");
    else
        return false;
    return true;
}

} // namespace sim
