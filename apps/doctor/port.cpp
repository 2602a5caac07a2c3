// SPDX-License-Identifier: BSD-3-Clause
// A port's state, its addresses and its MTU.
#include "common/device_facts.hpp"
#include "common/local_address.hpp"
#include "doctor/checks.hpp"

#include <arpa/inet.h>
#include <fmt/format.h>
#include <net/if.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstring>

namespace rdmadev::doctor {
namespace {

std::string directory_of(const Device& device, const PortInfo& port) {
    return apps::sysfs(fmt::format("class/infiniband/{}/ports/{}/", device.info().name, port.number));
}

std::string interface_or_placeholder(const PortInfo& port) {
    return port.interface.empty() ? "INTERFACE" : port.interface;
}

Finding check_state(const Patient& patient, const Device& device, const PortInfo& port) {
    const std::string directory = directory_of(device, port);
    const std::string what = fmt::format("port {} ({}{})", port.number, to_string(port.fabric),
                                         port.interface.empty() ? "" : " on " + port.interface);
    if (port.up) {
        const std::string rate = apps::first_line_of(directory + "rate");
        return {"port", Level::ok, fmt::format("{} is up{}", what, rate.empty() ? "" : ", at " + rate)};
    }
    // Many cards have a port that nobody means to use.
    const Level level = patient.named ? Level::fault : Level::warning;
    if (port.fabric != Fabric::infiniband) {
        return {"port", level, what + " is down",
                fmt::format("Check the cable, and run 'ip link set {} up'.", interface_or_placeholder(port))};
    }
    return {"port", level, fmt::format("{} is down: its state is {}", what, apps::first_line_of(directory + "state")),
            "If that is INIT, start a subnet manager, such as opensm. Otherwise check the cable and the switch."};
}

std::string gid_text(const Gid& gid) {
    std::array<char, INET6_ADDRSTRLEN> text{};
    return inet_ntop(AF_INET6, gid.data(), text.data(), text.size());
}

Finding check_gids(const Patient& patient, const Device& device, const PortInfo& port) {
    const std::string directory = directory_of(device, port);
    std::vector<std::string> table;
    bool has_version_2 = false;
    for (const std::string& index : names_in(directory + "gids")) {
        Gid gid{};
        if (inet_pton(AF_INET6, apps::first_line_of(fmt::format("{}gids/{}", directory, index)).c_str(), gid.data()) ==
                1 &&
            gid != Gid{}) {
            const bool version_2 =
                apps::first_line_of(fmt::format("{}gid_attrs/types/{}", directory, index)) == "RoCE v2";
            table.push_back(fmt::format("{}: {} v{}", index, gid_text(gid), version_2 ? 2 : 1));
            const std::string chosen = patient.argument("gid_index").value_or(index);
            has_version_2 |= version_2 && gid == port.gid && std::stoul(chosen) == std::stoul(index);
        }
    }
    const std::string used = gid_text(port.gid);
    const std::string all =
        fmt::format("; the table is {}", table.empty() ? "empty" : fmt::to_string(fmt::join(table, ", ")));
    const std::string leave_it_out = "Leave gid_index out, so that the address is chosen for each peer.";
    if (port.gid == Gid{} || (port.gid[0] == 0xfe && (port.gid[1] & 0xc0) == 0x80)) {
        return {"gid", Level::warning,
                (port.gid == Gid{} ? "it has no address" : fmt::format("it uses {}, which is link-local", used)) + all,
                patient.argument("gid_index")
                    ? leave_it_out
                    : fmt::format("Run 'ip address add ADDRESS/PREFIX dev {}'.", interface_or_placeholder(port))};
    }
    if (!has_version_2) {
        return {"gid", Level::warning,
                fmt::format("it uses {} with RoCE v1, which passes no router and reaches no v2 peer{}", used, all),
                patient.argument("gid_index") ? leave_it_out : "Enable RoCE v2 on the NIC, or use v1 on every peer."};
    }
    return {"gid", Level::ok, fmt::format("it uses {} with RoCE v2{}", used, all)};
}

Finding check_address(const PortInfo& port) {
    if (const std::optional<std::string> address = apps::local_address(port)) {
        return {"address", Level::ok, address->substr(0, address->rfind(':'))};
    }
    if (port.fabric == Fabric::infiniband) {
        return {"address", Level::note,
                fmt::format("LID {}, GID {}; no IP address was found, which listen and connect need", port.lid,
                            gid_text(port.gid)),
                "Give its IPoIB interface one, if it has none; or connect by hand."};
    }
    return {"address", port.fabric == Fabric::iwarp ? Level::fault : Level::warning,
            "it has no IP address, which listen and connect need",
            fmt::format("Run 'ip address add ADDRESS/PREFIX dev {}'.", interface_or_placeholder(port))};
}

/// 0 if it is unknown. Not from sysfs, which may be that of another network namespace.
std::uint32_t mtu_of_interface(const std::string& name) {
    ifreq request{};
    name.copy(&request.ifr_name[0], sizeof request.ifr_name - 1);
    const int asker = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    const bool known = ioctl(asker, SIOCGIFMTU, &request) == 0;
    close(asker);
    return known ? request.ifr_mtu : 0;
}

Finding check_mtu(const PortInfo& port) {
    const std::uint32_t link = mtu_of_interface(port.interface);
    if (link == 0 || port.fabric == Fabric::infiniband) {
        return {"mtu", Level::ok, std::to_string(port.mtu)};
    }
    if (port.fabric == Fabric::iwarp) {
        return {"mtu", Level::ok, fmt::format("{} on {}, to which TCP fits its segments", link, port.interface)};
    }
    constexpr std::uint32_t least_headers = 20 + 8 + 12 + 16 + 4; // IPv4, UDP, BTH, RETH and ICRC
    constexpr std::uint32_t jumbo = 4200;
    const std::string text = fmt::format("{}, and {} has {}", port.mtu, port.interface, link);
    const std::string raise =
        fmt::format("If every switch and peer takes jumbo frames, run 'ip link set {} mtu {}'.", port.interface, jumbo);
    if (port.mtu + least_headers > link) {
        return {"mtu", Level::fault, text + ": full packets do not fit, so long messages will be lost", raise};
    }
    if (port.mtu < 4096 && link < jumbo) {
        return {"mtu", Level::note, text + "; 4096 takes fewer packets", raise};
    }
    return {"mtu", Level::ok, text};
}

} // namespace

bool check_port(const Patient& patient, const Device& device, const Report& report) {
    const PortInfo port = device.port();
    if (port.fabric == Fabric::shared_memory) {
        return true;
    }
    report(check_state(patient, device, port));
    if (!port.up) {
        return false;
    }
    if (port.fabric == Fabric::roce) {
        report(check_gids(patient, device, port));
    }
    report(check_address(port));
    report(check_mtu(port));
    return true;
}

} // namespace rdmadev::doctor
