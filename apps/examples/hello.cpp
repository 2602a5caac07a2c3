// SPDX-License-Identifier: BSD-3-Clause
// Each lcore sends itself a message over a queue pair, from a DPDK mempool.

#include <rdmadev/cm.hpp>
#include <rdmadev/memory.hpp>
#include <rdmadev/runtime.hpp>

#include <rte_mbuf.h>
#include <unistd.h>

#include <cstdio>

using namespace rdmadev;

constexpr const char* usage = "Usage: rdmadev-hello [EAL options --]\n"
                              "Examples:\n"
                              "  rdmadev-hello -l 0-1 --\n";

int main(int argc, char** argv) try {
    const CommandLine command_line(argc, argv);
    if (!command_line.options.empty()) {
        const std::string& option = command_line.options.front();
        if (option == "--version") {
            std::printf("rdmadev-hello %s\n", version());
            return 0;
        }
        std::fputs(usage, option == "--help" ? stdout : stderr);
        return option == "--help" ? 0 : 2;
    }

    Runtime runtime(command_line);
    const Device device = Device::open("shm0");
    const Pool pool = Pool::of_mbufs(device, {.count = 256, .cache = 0});

    runtime.on_workers_near(device, [&](Lcore& lcore) {
        CompletionQueue cq = device.create_cq();
        QueuePair sender = device.create_qp({.cq = cq});
        QueuePair receiver = device.create_qp({.cq = cq});
        Listener listener(device, "hello-" + std::to_string(gettid()));
        connect(sender, listener.address());
        listener.wait(std::chrono::seconds(5)).value().accept(receiver);
        sender.wait();

        rte_mbuf* empty = rte_pktmbuf_alloc(pool.mempool());
        rte_mbuf* message = rte_pktmbuf_alloc(pool.mempool());
        std::snprintf(rte_pktmbuf_append(message, 32), 32, "hello from lcore %u", lcore.id());

        MbufRequests requests(pool.keys());
        unsigned outstanding = receiver.post(requests.receives({&empty, 1})).taken;
        outstanding += sender.post(requests.sends({&message, 1})).taken;

        while (outstanding != 0 && lcore.running()) {
            for (const Completion& done : cq.poll()) {
                if (done.kind == Kind::receive && done.ok()) {
                    std::puts(rte_pktmbuf_mtod(received_mbuf(done), const char*));
                }
                for (const std::uint64_t context : done.contexts()) {
                    rte_pktmbuf_free(mbuf_of(context));
                    --outstanding;
                }
            }
        }
        if (const std::optional<Error> error = sender.error()) {
            throw Error(*error);
        }
    });
} catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
}
