// SPDX-License-Identifier: BSD-3-Clause
// A QP that is connected to itself writes 64 bytes, and reads them back.

#include <rdmadev/device.hpp>

#include <arpa/inet.h>

#include <algorithm>
#include <cstdio>
#include <cstring>

using namespace rdmadev;

namespace {

constexpr const char* usage = "Usage: rdmadev-loopback --device NAME[,KEY=VALUE...]\n"
                              "Examples:\n"
                              "  rdmadev-loopback --device mlx5_0,route=devx\n";
constexpr std::size_t length = 64;

void show(const char* name, const Region& region) {
    std::printf("%-9s %p, lkey %#010x, rkey %#010x: \"%.*s\"\n", name, static_cast<void*>(region.data()),
                region.buffer(0, length).key, region.remote().key, static_cast<int>(length),
                reinterpret_cast<const char*>(region.data()));
}

/// Posts one request, and polls until it is back.
template <class Typed>
void carry_out(QueuePair& qp, CompletionQueue& cq, const Typed& request) {
    if (const Burst burst = qp.post(std::span(&request, 1)); burst.taken == 0) {
        throw std::runtime_error(std::string(to_string(burst.why)) + ": " + qp.refusal());
    }
    while (qp.send_room() == 0) { // of a queue of one
        if (cq.poll().empty() && !cq.wait(std::chrono::seconds(10))) {
            throw std::runtime_error("the device does not answer");
        }
        if (const std::optional<Error> error = qp.error()) {
            throw Error(*error);
        }
    }
}

} // namespace

int main(int argc, char** argv) try {
    const std::string_view option = argc > 1 ? argv[1] : "";
    if (option == "--version") {
        std::printf("rdmadev-loopback %s\n", version());
        return 0;
    }
    if (argc != 3 || option != "--device") {
        std::fputs(usage, option == "--help" ? stdout : stderr);
        return option == "--help" ? 0 : 2;
    }

    const Device device = Device::open(argv[2]);
    const Region source = device.domain().allocate(length);
    const Region target = device.domain().allocate(length, Access::remote_write | Access::remote_read);
    const Region copy = device.domain().allocate(length);
    std::memcpy(source.data(), "Sixty-four bytes go out in a WRITE, and come back with one READ.", length);

    CompletionQueue cq = device.create_cq();
    QueuePair qp = device.create_qp({.cq = cq, .send_depth = 1, .receive_depth = 0});
    const Endpoint self = qp.endpoint();
    qp.connect(self);
    carry_out(qp, cq, Write{source.buffer(0, length), target.remote()});
    carry_out(qp, cq, Read{copy.buffer(0, length), target.remote()});

    char gid[INET6_ADDRSTRLEN];
    std::printf("%s, driver %s: QP %#x, GID %s, LID %u\n%s", device.info().name.c_str(), device.info().driver.c_str(),
                self.qp_number, inet_ntop(AF_INET6, self.gid.data(), gid, sizeof gid), self.lid, qp.dump().c_str());
    show("source", source);
    show("target", target);
    show("read back", copy);
    return std::equal(source.data(), source.data() + length, copy.data()) ? 0 : 1;
} catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
}
