// SPDX-License-Identifier: BSD-3-Clause
#include "c/handles.hpp"
#include "c/layouts.hpp"

#include <cerrno>

namespace rdmadev::c {
namespace {

static_assert(same(RDMADEV_ACCESS_REMOTE_READ, Access::remote_read) &&
              same(RDMADEV_ACCESS_REMOTE_WRITE, Access::remote_write) &&
              same(RDMADEV_ACCESS_REMOTE_ATOMIC, Access::remote_atomic) &&
              same(RDMADEV_ACCESS_REMOTE_INVALIDATE, Access::remote_invalidate) &&
              same(RDMADEV_ACCESS_READ_ONLY, Access::read_only));

Access access_of(unsigned bits) {
    if (bits >= 2 * RDMADEV_ACCESS_READ_ONLY) {
        throw Error(ErrorCode::invalid_argument, "the access " + std::to_string(bits) + " has unknown bits",
                    "Combine only the values of enum rdmadev_access.");
    }
    return static_cast<Access>(bits);
}

template <class InC, class InCpp>
int looked_up(const std::optional<InCpp>& found, InC* result) noexcept {
    if (!found) [[unlikely]] {
        return fail(ENOENT, "no registered region holds all of that range\nAdd its pool or memory to the keys first.");
    }
    *result = std::bit_cast<InC>(*found);
    return 0;
}

// Without `given`, whose exception would allocate on the data path.
int refuse_look_up() noexcept {
    return fail(EINVAL,
                "the argument 'keys' or the result is NULL\nCheck the result of the call that should have set it.");
}

} // namespace
} // namespace rdmadev::c

using namespace rdmadev;

int rdmadev_register_pool(const rdmadev_device* device, rte_mempool* pool, unsigned access, rdmadev_keys** keys) {
    return c::create(keys,
                     [&] { return register_pool(c::given(device, "device").domain(), pool, c::access_of(access)); });
}

int rdmadev_register_memory(const rdmadev_device* device, void* address, size_t size, unsigned access,
                            rdmadev_keys** keys) {
    return c::create(keys, [&] {
        return MemoryKeys(c::given(device, "device").domain().register_memory(address, size, c::access_of(access)));
    });
}

int rdmadev_keys_add(rdmadev_keys* keys, const rdmadev_keys* other) {
    return c::guard([&] { c::given(keys, "keys").add(c::given(other, "other")); });
}

int rdmadev_keys_destroy(rdmadev_keys* keys) {
    return c::guard([&] {
        if (keys != nullptr) {
            keys->deregister();
            delete keys;
        }
    });
}

int rdmadev_keys_buffer(const rdmadev_keys* keys, const void* address, uint32_t length, rdmadev_buffer* buffer) {
    return keys != nullptr && buffer != nullptr ? c::looked_up(keys->buffer(address, length), buffer)
                                                : c::refuse_look_up();
}

int rdmadev_keys_remote(const rdmadev_keys* keys, const void* address, uint32_t length, rdmadev_remote* remote) {
    return keys != nullptr && remote != nullptr ? c::looked_up(keys->remote(address, length), remote)
                                                : c::refuse_look_up();
}

rdmadev_pool_config rdmadev_pool_defaults() {
    const PoolConfig usual;
    return {.count = usual.count, .size = usual.size, .cache = usual.cache};
}

int rdmadev_pool_create(const rdmadev_device* device, const rdmadev_pool_config* config, rdmadev_pool** pool) {
    return c::create(pool, [&] {
        const rdmadev_pool_config& asked = c::given(config, "config");
        return Pool::of_mbufs(c::given(device, "device"),
                              {.count = asked.count,
                               .size = asked.size,
                               .cache = asked.cache,
                               .private_size = asked.private_size,
                               .access = c::access_of(asked.access),
                               .sharing = asked.shareable ? Sharing::shareable : Sharing::private_memory});
    });
}

void rdmadev_pool_destroy(rdmadev_pool* pool) {
    delete pool;
}

rte_mempool* rdmadev_pool_mempool(const rdmadev_pool* pool) {
    return pool->pool.mempool();
}

const rdmadev_keys* rdmadev_pool_keys(const rdmadev_pool* pool) {
    return &pool->keys;
}

rdmadev_mbuf_requests_config rdmadev_mbuf_requests_defaults() {
    const MbufRequestsConfig usual;
    return {.burst = usual.burst, .max_segments = usual.max_segments};
}

int rdmadev_mbuf_requests_create(const rdmadev_keys* keys, const rdmadev_mbuf_requests_config* config,
                                 rdmadev_mbuf_requests** maker) {
    return c::create(maker, [&] {
        const rdmadev_mbuf_requests_config& asked = c::given(config, "config");
        return MbufRequests(c::given(keys, "keys"), {.burst = asked.burst, .max_segments = asked.max_segments});
    });
}

void rdmadev_mbuf_requests_destroy(rdmadev_mbuf_requests* maker) {
    delete maker;
}

uint32_t rdmadev_mbuf_sends(rdmadev_mbuf_requests* maker, rte_mbuf* const* mbufs, uint32_t count,
                            const rdmadev_message** sends) {
    return c::hand_over(maker->sends({mbufs, count}), sends);
}

uint32_t rdmadev_mbuf_receives(rdmadev_mbuf_requests* maker, rte_mbuf* const* mbufs, uint32_t count,
                               const rdmadev_message** receives) {
    return c::hand_over(maker->receives({mbufs, count}), receives);
}

uint32_t rdmadev_mbuf_chains(rdmadev_mbuf_requests* maker, rte_mbuf* const* chains, uint32_t count,
                             rdmadev_request** requests) {
    return c::hand_over(maker->requests({chains, count}), requests);
}

const char* rdmadev_mbuf_refusal(const rdmadev_mbuf_requests* maker) {
    return maker->refusal();
}

rte_mbuf* rdmadev_received_mbuf(const rdmadev_completion* receive) {
    return received_mbuf(*reinterpret_cast<const Completion*>(receive));
}
