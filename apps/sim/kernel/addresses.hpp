// SPDX-License-Identifier: BSD-3-Clause
// IP addresses as rdma_cm passes them: a sockaddr_in6 that holds either family.
#pragma once

#include "engine/engine.hpp"

#include <netinet/in.h>

namespace sim {

inline uint32_t ipv4_of(const sockaddr_in6& address) {
    return be32toh(load<sockaddr_in>(bytes_of(address)).sin_addr.s_addr);
}

inline bool is_wildcard(const sockaddr_in6& address) {
    return address.sin6_family == AF_INET6 ? all_zero(bytes_of(address.sin6_addr)) : ipv4_of(address) == 0;
}

inline bool is_loopback(const sockaddr_in6& address) {
    return address.sin6_family == AF_INET6 ? IN6_IS_ADDR_LOOPBACK(&address.sin6_addr) : ipv4_of(address) >> 24 == 127;
}

inline bool is_group(const sockaddr_in6& address) {
    return address.sin6_family == AF_INET6 ? IN6_IS_ADDR_MULTICAST(&address.sin6_addr) : ipv4_of(address) >> 28 == 0xe;
}

inline void require_internet(const sockaddr_in6& address) {
    require(address.sin6_family == AF_INET || address.sin6_family == AF_INET6, EINVAL, "not an IP address");
}

// The newest RoCE version of the address's own GID. The last GID, which is 127.0.0.1's, serves for any other.
inline uint8_t gid_index_of(const sockaddr_in6& address) {
    const auto& gids = device().gids;
    Gid wanted = loopback_gid;
    if (address.sin6_family == AF_INET)
        store(MutableBytes(wanted).last(4), bytes_of(htobe32(ipv4_of(address))));
    const auto own = std::find_if(gids.rbegin(), gids.rend(), [&](const GidEntry& each) { return each.gid == wanted; });
    return static_cast<uint8_t>((own == gids.rend() ? gids.size() : gids.rend() - own) - 1);
}

inline sockaddr_in6 loopback_like(const sockaddr_in6& address) {
    if (address.sin6_family == AF_INET6)
        return {.sin6_family = AF_INET6, .sin6_port = address.sin6_port, .sin6_addr = in6addr_loopback};
    return load<sockaddr_in6>(bytes_of(sockaddr_in{AF_INET, address.sin6_port, {htobe32(INADDR_LOOPBACK)}}));
}

} // namespace sim
