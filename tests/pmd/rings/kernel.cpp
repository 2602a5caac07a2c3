// SPDX-License-Identifier: BSD-3-Clause
#include "kernel.hpp"

#include "common/queue_pair.hpp"

#include <linux/netlink.h>
#include <rdma/rdma_netlink.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <unistd.h>

namespace rdmadev::rings {
namespace {

constexpr const char* device_name = "plain_memory";
std::atomic<KernelRig*> kernel;

int quiet_descriptor() {
    return base::check_call(eventfd(0, EFD_CLOEXEC), "cannot make a descriptor");
}

template <class Value>
std::string bytes_of(const Value& value) {
    return {reinterpret_cast<const char*>(&value), sizeof value};
}

std::string attribute(std::uint16_t type, const std::string& value) {
    std::string bytes = bytes_of(nlattr{static_cast<std::uint16_t>(sizeof(nlattr) + value.size()), type}) + value;
    bytes.resize(NLA_ALIGN(bytes.size()));
    return bytes;
}

std::string netlink_message(std::uint16_t type, const std::string& body) {
    return bytes_of(nlmsghdr{static_cast<std::uint32_t>(sizeof(nlmsghdr) + body.size()), type}) + body;
}

bool is_node_path(std::string_view path) {
    return kernel != nullptr && path.starts_with("/dev/infiniband/");
}

} // namespace

KernelRig::KernelRig(const Shape& wanted, rdma_driver_id driver, std::uint64_t abi)
    : Rig(wanted), driver_(driver), abi_(abi) {
    kernel = this;
}

KernelRig::~KernelRig() {
    control_.clean_up([this] {
        qp.reset();
        srq.reset();
        cq.reset();
        domain_.reset();
        device_.reset();
        kernel = nullptr;
    });
}

void KernelRig::create_queues(const driver::Entry& entry) {
    control_.call([&] {
        driver::Arguments arguments("");
        device_ = entry.open({.name = device_name}, arguments, *this);
        domain_ = device_->create_domain();
        cq = device_->create_cq(cq_setup());
        srq = shape.shared ? device_->create_srq(srq_setup(*domain_)) : nullptr;
        auto created = device_->create_qp(qp_setup(*domain_));
        static_cast<common::QueuePair&>(*created).apply({.qp_state = IBV_QPS_RTR}, IBV_QP_STATE);
        adopt(std::move(created));
    });
}

// One record answers every question, and is there before it is asked.
int KernelRig::open_netlink() const {
    const std::string record = attribute(RDMA_NLDEV_ATTR_DEV_NAME, device_name) +
                               attribute(RDMA_NLDEV_ATTR_CHARDEV_NAME, device_name) +
                               attribute(RDMA_NLDEV_ATTR_CHARDEV_ABI, bytes_of(abi_)) +
                               attribute(RDMA_NLDEV_ATTR_UVERBS_DRIVER_ID, bytes_of<std::uint32_t>(driver_));
    const std::string reply =
        netlink_message(RDMA_NL_GET_TYPE(RDMA_NL_NLDEV, RDMA_NLDEV_CMD_GET), record) + netlink_message(NLMSG_DONE, {});
    std::array<int, 2> ends{};
    base::check_call(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends.data()), "cannot stand in for netlink");
    static base::Descriptor own_end; // open until the next question, or asking would fail
    own_end = base::Descriptor(ends[1]);
    base::check_call(send(own_end.get(), reply.data(), reply.size(), 0), "cannot answer as netlink");
    return ends[0];
}

int KernelRig::open_node() {
    return node_ = quiet_descriptor();
}

void KernelRig::run(const Command& command) {
    switch (command.number) {
    case IB_USER_VERBS_CMD_GET_CONTEXT:
        command.response<ib_uverbs_get_context_resp>().async_fd = quiet_descriptor();
        break;
    case IB_USER_VERBS_CMD_QUERY_PORT:
        command.response<ib_uverbs_query_port_resp>().link_layer = IBV_LINK_LAYER_ETHERNET;
        break;
    case IB_USER_VERBS_CMD_CREATE_COMP_CHANNEL:
        command.response<ib_uverbs_create_comp_channel_resp>().fd = quiet_descriptor();
        break;
    case IB_USER_VERBS_CMD_CREATE_CQ:
        command.response<ib_uverbs_create_cq_resp>().cqe = command.core<ib_uverbs_create_cq>().cqe;
        break;
    case IB_USER_VERBS_CMD_CREATE_QP:
        command.response<ib_uverbs_create_qp_resp>().qpn = qp_number;
        break;
    default:
        break;
    }
    answer(command);
}

void* KernelRig::map_shared(std::uint64_t key) const {
    return shared_.at(key / base::page_size()).data();
}

void* KernelRig::map_private(std::size_t size) {
    auto memory = std::make_unique<GuardedMemory>(size);
    void* const address = memory->data();
    private_.emplace(address, std::move(memory));
    return address;
}

bool KernelRig::unmap(void* address) {
    return !private_.extract(address).empty() ||
           std::ranges::any_of(shared_, [&](const GuardedMemory& memory) { return memory.data() == address; });
}

// The names are those of the linker's --wrap.
extern "C" {

int __real_socket(int domain, int type, int protocol);
int __real_open64(const char* path, int flags, mode_t mode);
ssize_t __real_write(int descriptor, const void* data, std::size_t size);
void* __real_mmap64(void* address, std::size_t size, int protection, int flags, int descriptor, off_t offset);
int __real_munmap(void* address, std::size_t size);

int __wrap_socket(int domain, int type, int protocol) {
    KernelRig* const rig = kernel;
    return rig != nullptr && domain == AF_NETLINK ? rig->open_netlink() : __real_socket(domain, type, protocol);
}

int __wrap_open64(const char* path, int flags, mode_t mode) {
    return is_node_path(path) ? kernel.load()->open_node() : __real_open64(path, flags, mode);
}

/// What _FORTIFY_SOURCE makes of an open(2) with no mode.
int __wrap___open64_2(const char* path, int flags) {
    return __wrap_open64(path, flags, 0);
}

ssize_t __wrap_write(int descriptor, const void* data, std::size_t size) {
    KernelRig* const rig = kernel;
    if (rig == nullptr || !rig->is_node(descriptor)) {
        return __real_write(descriptor, data, size);
    }
    const auto header = fetch<ib_uverbs_cmd_hdr>(data);
    EXPECT_EQ(header.in_words * 4U, size);
    rig->run({header.command, static_cast<const std::byte*>(data) + sizeof header});
    return static_cast<ssize_t>(size);
}

void* __wrap_mmap64(void* address, std::size_t size, int protection, int flags, int descriptor, off_t offset) {
    KernelRig* const rig = kernel;
    if (rig == nullptr || protection == PROT_NONE) { // the second is for `GuardedMemory` itself
        return __real_mmap64(address, size, protection, flags, descriptor, offset);
    }
    return rig->is_node(descriptor) ? rig->map_shared(offset) : rig->map_private(size);
}

int __wrap_munmap(void* address, std::size_t size) {
    KernelRig* const rig = kernel;
    return rig != nullptr && rig->unmap(address) ? 0 : __real_munmap(address, size);
}
}

} // namespace rdmadev::rings
