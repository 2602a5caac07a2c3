// SPDX-License-Identifier: BSD-3-Clause
#include "common/ibverbs/device.hpp"

#include "common/codes.hpp"
#include "common/private_file.hpp"

#include <fmt/format.h>

#include <cstring>

namespace rdmadev::common::ibverbs {
namespace {

class Region final : public driver::Region {
public:
    std::shared_ptr<ibv_mr> handle;
};

std::uint64_t subject_of(const ibv_async_event& event) noexcept {
    switch (event.event_type) {
    case IBV_EVENT_CQ_ERR:
        return reinterpret_cast<std::uint64_t>(event.element.cq->cq_context);
    case IBV_EVENT_QP_FATAL:
    case IBV_EVENT_QP_REQ_ERR:
    case IBV_EVENT_QP_ACCESS_ERR:
    case IBV_EVENT_QP_LAST_WQE_REACHED:
        return reinterpret_cast<std::uint64_t>(event.element.qp->qp_context);
    case IBV_EVENT_SRQ_ERR:
    case IBV_EVENT_SRQ_LIMIT_REACHED:
        return reinterpret_cast<std::uint64_t>(event.element.srq->srq_context);
    default:
        return event.element.port_num;
    }
}

} // namespace

std::shared_ptr<ibv_context> open_context(const KernelDevice& kernel, ibv_context* (*opener)(ibv_device*)) {
    // libibverbs leaves out a device whose node is missing, and does not say why.
    static_cast<void>(PrivateFile(kernel.node, 0, "ib_uverbs"));

    int count = 0;
    const std::unique_ptr<ibv_device*, void (*)(ibv_device**)> list(ibv_get_device_list(&count), ibv_free_device_list);
    for (ibv_device* device : std::span(list.get(), count)) {
        if (kernel.name == ibv_get_device_name(device)) {
            const std::string action = "cannot open " + kernel.name;
            return own(opener(device), ibv_close_device, action);
        }
    }
    throw Error(ErrorCode::unsupported,
                fmt::format("libibverbs has no provider for {}, whose kernel driver has ABI version {}", kernel.name,
                            kernel.abi),
                "Install ibverbs-providers, from an rdma-core as new as the kernel.");
}

void check(int result, std::string_view action) {
    if (result != 0) {
        throw explain_command(action, std::abs(result));
    }
}

Device::Device(const DeviceInfo& info, driver::Arguments& arguments, driver::DeviceHost& host, Opener opener)
    : common::Device(find_device(info), arguments, host), context_(open_context(kernel(), opener)) {
    ibv_device_attr attributes{};
    check(ibv_query_device(context_.get(), &attributes), "cannot query " + kernel().name);
    set_nonblocking(context_->async_fd);
    start(attributes, context_->num_comp_vectors);
    event_watch_ = host.control().watch(context_->async_fd, [this] { read_event(); });
}

ibv_port_attr Device::query_port() {
    ibv_port_attr port{};
    check(ibv_query_port(context_.get(), port_number(), &port), "cannot query the port");
    return port;
}

void Device::read_event() {
    ibv_async_event event{};
    errno = 0;
    if (ibv_get_async_event(context_.get(), &event) == 0) {
        const std::uint64_t subject = subject_of(event);
        ibv_ack_async_event(&event); // first, since destroying its object waits for this
        dispatch(event.event_type, subject);
    } else if (errno != EAGAIN && errno != EINTR) {
        event_watch_.cancel();
        host().report_removed();
    }
}

std::unique_ptr<driver::Domain> Device::create_domain() {
    return std::make_unique<Domain>(*this);
}

Domain::Domain(Device& device)
    : device_(device),
      handle_(own(ibv_alloc_pd(device.context().get()), ibv_dealloc_pd, "cannot create a domain", {device.context()})) {
}

std::unique_ptr<driver::Region> Domain::register_memory(const driver::RegionSetup& setup) {
    const std::string action = fmt::format("cannot register {} bytes", setup.memory.size());
    auto region = std::make_unique<Region>();
    const unsigned access = to_access_flags(setup.access);
    region->handle = own(ibv_reg_mr(handle_.get(), setup.memory.data(), setup.memory.size(), access), ibv_dereg_mr,
                         action, {handle_}, pinned_size(setup.memory));
    region->local_key = region->handle->lkey;
    region->remote_key = region->handle->rkey;
    return region;
}

std::shared_ptr<ibv_ah> Domain::create_handle(ibv_ah_attr route) const {
    const std::string action = "cannot find a route " + device_.describe_ends(route);
    return own(ibv_create_ah(handle_.get(), &route), ibv_destroy_ah, action, {handle_});
}

std::unique_ptr<driver::Address> Domain::create_address(const Endpoint& peer, const PathOptions& path) {
    return std::make_unique<Address>(create_handle(device_.route_to(peer, path)));
}

} // namespace rdmadev::common::ibverbs
