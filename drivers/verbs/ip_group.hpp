// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "common/gids.hpp"
#include "rdmadev/base/descriptor.hpp"
#include "rdmadev/base/errors.hpp"

#include <net/if.h>
#include <netinet/in.h>
#include <sys/socket.h>

#include <cstring>
#include <string>

namespace rdmadev::verbs {

/// Makes the host a member of an IP multicast group, for as long as the result is open. The socket has no port, so it
/// receives nothing itself.
[[nodiscard]] inline base::Descriptor join_ip_group(const Gid& group, const std::string& interface) {
    const std::string action = "cannot join " + common::to_string(group) + " on " + interface;
    ipv6_mreq ipv6{.ipv6mr_interface = if_nametoindex(interface.c_str())};
    if (ipv6.ipv6mr_interface == 0) { // which would mean any interface
        throw base::system_error(action);
    }
    std::memcpy(&ipv6.ipv6mr_multiaddr, group.data(), group.size());
    const bool mapped = IN6_IS_ADDR_V4MAPPED(&ipv6.ipv6mr_multiaddr);
    base::Descriptor member(
        base::check_call(socket(mapped ? AF_INET : AF_INET6, SOCK_DGRAM | SOCK_CLOEXEC, 0), action));
    if (mapped) {
        ip_mreqn ipv4{.imr_ifindex = static_cast<int>(ipv6.ipv6mr_interface)};
        std::memcpy(&ipv4.imr_multiaddr, &group[12], sizeof ipv4.imr_multiaddr);
        base::check_call(setsockopt(member.get(), IPPROTO_IP, IP_ADD_MEMBERSHIP, &ipv4, sizeof ipv4), action);
    } else {
        base::check_call(setsockopt(member.get(), IPPROTO_IPV6, IPV6_JOIN_GROUP, &ipv6, sizeof ipv6), action);
    }
    return member;
}

} // namespace rdmadev::verbs
