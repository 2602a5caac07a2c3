/* SPDX-License-Identifier: BSD-3-Clause */
/* A DPDK program in C, with its own EAL and its own mempool, that sends itself numbered mbufs over a channel. */

#include <rdmadev/rdmadev.h>

#include <rte_eal.h>
#include <rte_errno.h>
#include <rte_launch.h>
#include <rte_lcore.h>
#include <rte_mbuf.h>

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static const char usage[] = "Usage: rdmadev-attach EAL-OPTIONS [-- DEVICE ADDRESS]\n"
                            "Examples:\n"
                            "  rdmadev-attach --no-huge --no-pci --no-shconf\n"
                            "  rdmadev-attach --no-huge --no-pci --no-shconf -- mlx5_0 192.0.2.1:7471\n";

enum { packets = 10000, burst = 32 };

struct job {
    struct rdmadev_device* device;
    const char* address;
    struct rte_mempool* pool;
    struct rdmadev_channel* sender;
    struct rdmadev_channel* receiver;
};

static int check(int result) {
    if (result < 0) {
        rte_exit(EXIT_FAILURE, "%s\n", rdmadev_last_error());
    }
    return result;
}

/* Returns how many it sent. The channel frees those; the rest are still ours. */
static uint32_t send_some(const struct job* job, uint32_t first) {
    struct rte_mbuf* mbufs[burst];
    const uint32_t count = RTE_MIN((uint32_t)burst, packets - first);
    if (count == 0 || rte_pktmbuf_alloc_bulk(job->pool, mbufs, count) != 0) {
        return 0;
    }
    for (uint32_t index = 0; index < count; ++index) {
        *(uint32_t*)rte_pktmbuf_append(mbufs[index], sizeof(uint32_t)) = first + index;
    }
    const uint32_t taken = rdmadev_channel_tx_burst(job->sender, mbufs, count);
    rte_pktmbuf_free_bulk(mbufs + taken, count - taken);
    return taken;
}

static void connect_both(const struct job* job) {
    struct rdmadev_listener* listener;
    check(rdmadev_listener_create(job->device, job->address, NULL, &listener));
    check(rdmadev_channel_connect(job->sender, rdmadev_listener_address(listener), NULL));

    struct rdmadev_connect_request* request;
    while (check(rdmadev_listener_next(listener, 1, &request)) == 0) {
        rdmadev_channel_poll(job->sender);
        check(rdmadev_channel_error(job->sender));
    }
    check(rdmadev_channel_accept(job->receiver, request, NULL));
    rdmadev_listener_destroy(listener);
}

/* A channel belongs to the lcore that first polls it, so this one connects them too. */
static int exchange(void* argument) {
    const struct job* job = argument;
    connect_both(job);
    for (uint32_t sent = 0, received = 0; received < packets;) {
        sent += send_some(job, sent);
        rdmadev_channel_poll(job->sender);

        struct rte_mbuf* mbufs[burst];
        const uint32_t count = rdmadev_channel_rx_burst(job->receiver, mbufs, burst);
        for (uint32_t index = 0; index < count; ++index) {
            if (*rte_pktmbuf_mtod(mbufs[index], const uint32_t*) != received++) {
                rte_exit(EXIT_FAILURE, "packet %u is wrong\n", received - 1);
            }
        }
        rte_pktmbuf_free_bulk(mbufs, count);
        if (count == 0) {
            check(rdmadev_channel_error(job->sender));
            check(rdmadev_channel_error(job->receiver));
        }
    }
    printf("%d packets arrived in order on lcore %u\n", packets, rte_lcore_id());
    return 0;
}

int main(int argc, char** argv) {
    if (argc == 2 && strcmp(argv[1], "--help") == 0) {
        fputs(usage, stdout);
        return 0;
    }
    if (argc == 2 && strcmp(argv[1], "--version") == 0) {
        printf("rdmadev-attach %s\n", rdmadev_version());
        return 0;
    }

    const int used = rte_eal_init(argc, argv);
    if (used < 0 || (argc - used != 1 && argc - used != 3)) {
        rte_exit(EXIT_FAILURE, "%s", usage);
    }
    const bool on_shm = argc - used == 1;
    char own_name[32];
    snprintf(own_name, sizeof own_name, "attach-%d", getpid());

    struct job job = {.pool = rte_pktmbuf_pool_create("own", 4095, 64, 0, RTE_MBUF_DEFAULT_BUF_SIZE, SOCKET_ID_ANY)};
    if (job.pool == NULL) {
        rte_exit(EXIT_FAILURE, "cannot create the pool: %s\n", rte_strerror(rte_errno));
    }

    struct rdmadev_device* device;
    struct rdmadev_keys* keys;
    check(rdmadev_device_open(on_shm ? "shm0" : argv[used + 1], &device));
    check(rdmadev_register_pool(device, job.pool, 0, &keys));

    struct rdmadev_channel_config config = rdmadev_channel_defaults();
    config.pool = job.pool;
    config.keys = keys;
    check(rdmadev_channel_create(device, &config, &job.sender));
    check(rdmadev_channel_create(device, &config, &job.receiver));
    job.device = device;
    job.address = on_shm ? own_name : argv[used + 2];

    unsigned nearest;
    check(rdmadev_lcores_near(device, &nearest, 1));
    if (nearest == rte_get_main_lcore()) {
        exchange(&job);
    } else {
        rte_eal_remote_launch(exchange, &job, nearest);
        rte_eal_wait_lcore(nearest);
    }

    rdmadev_channel_destroy(job.sender);
    rdmadev_channel_destroy(job.receiver);
    check(rdmadev_keys_destroy(keys));
    rdmadev_device_close(device);
    printf("%u mbufs are still out\n", rte_mempool_in_use_count(job.pool));
    rte_mempool_free(job.pool);
    return rte_eal_cleanup();
}
