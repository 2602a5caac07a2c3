/* SPDX-License-Identifier: BSD-3-Clause */
#ifndef RDMADEV_RDMADEV_H
#define RDMADEV_RDMADEV_H

/*
 * rdmadev for C. Each call wraps a C++ one, and the C++ headers have the details.
 *
 *     device -> keys (registered memory)
 *            -> CQ -> QPs and SRQs           post bursts, and poll the CQ until every context is back
 *            -> listener -> requests         or rdmadev_connect
 *            -> channels                     bursts of mbufs
 *
 * - A call that returns `int` gives a negative errno on failure, and then rdmadev_last_error() says why.
 *   It refuses a NULL argument; the other calls do not test for one.
 * - A CQ, with its QPs and SRQs, belongs to one lcore at a time. A channel, with its group, belongs for good to
 *   the lcore that first polls it.
 * - Start a configuration from its `_defaults` call, so that it stays right when fields are added.
 * - Objects may be destroyed in any order, but memory and pools only after the queues and channels that use them.
 *   Destroying NULL does nothing.
 */

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

struct rte_mbuf;
struct rte_mempool;

struct rdmadev_device;
struct rdmadev_keys;
struct rdmadev_pool;
struct rdmadev_mbuf_requests;
struct rdmadev_cq;
struct rdmadev_qp;
struct rdmadev_srq;
struct rdmadev_listener;
struct rdmadev_connect_request;
struct rdmadev_channel;
struct rdmadev_channel_group;

const char* rdmadev_version(void);

/** The cause of this thread's latest failure, then its remedy on a line of its own. Empty before the first. */
const char* rdmadev_last_error(void);

/* ---- Devices ---- */

#define RDMADEV_NAME_SIZE 64

struct rdmadev_device_id {
    char name[RDMADEV_NAME_SIZE];
    char driver[RDMADEV_NAME_SIZE];
};

struct rdmadev_device_info {
    struct rdmadev_device_id id;
    int numa_node; /**< -1 if it is near none */
    bool port_up;
    bool immediate;
    bool atomics;
    bool send_invalidate;
    bool remote_invalidate;
    bool inline_invalidate;
    bool fenced_reads;
    bool srq_limit;
    bool waits_for_receiver;  /**< a SEND that finds no receive is retried; otherwise it ends the connection */
    bool acknowledged_sends;  /**< a success means that the peer has it, not only that it has left */
    bool progress_needs_poll; /**< a peer's WRITEs, READs and atomics wait for this side to poll */
    uint32_t mtu;
    uint32_t max_send_depth;
    uint32_t max_receive_depth;
    uint32_t max_srq_depth; /**< 0 if there are no SRQs */
    uint32_t max_cq_depth;
    uint32_t max_gather;
    uint32_t max_read_scatter;
    uint32_t max_scatter;
    uint32_t max_inline;
    uint32_t max_message;
    uint32_t max_read_depth;
    uint32_t max_private_data;
    uint32_t completion_vectors;
};

/** Fills up to `room` entries, and returns how many devices there are. */
int rdmadev_device_list(struct rdmadev_device_id* devices, unsigned room);

/** `name` is `NAME[,KEY=VALUE...]`, such as "shm0", which always exists. */
int rdmadev_device_open(const char* name, struct rdmadev_device** device);
void rdmadev_device_close(struct rdmadev_device* device);
int rdmadev_device_query(const struct rdmadev_device* device, struct rdmadev_device_info* info);

/** Attaches to the running EAL, fills up to `room` of its lcore ids, best first, and returns how many there are. */
int rdmadev_lcores_near(const struct rdmadev_device* device, unsigned* lcores, unsigned room);

/* ---- Requests ---- */

struct rdmadev_buffer {
    void* address;
    uint32_t length;
    uint32_t key;
};

struct rdmadev_remote {
    uint64_t address;
    uint32_t key;
};

/** A typed SEND or receive. `context` comes back through the CQ. */
struct rdmadev_message {
    struct rdmadev_buffer local;
    uint64_t context;
};

/** A typed WRITE or READ. */
struct rdmadev_transfer {
    struct rdmadev_buffer local;
    struct rdmadev_remote remote;
    uint64_t context;
};

struct rdmadev_scatter_receive {
    const struct rdmadev_buffer* buffers;
    size_t buffer_count;
    uint64_t context;
};

enum rdmadev_opcode {
    RDMADEV_OPCODE_SEND,
    RDMADEV_OPCODE_SEND_IMMEDIATE,
    RDMADEV_OPCODE_SEND_INVALIDATE,
    RDMADEV_OPCODE_WRITE,
    RDMADEV_OPCODE_WRITE_IMMEDIATE,
    RDMADEV_OPCODE_READ,
    RDMADEV_OPCODE_COMPARE_SWAP,
    RDMADEV_OPCODE_FETCH_ADD
};

enum rdmadev_flags {
    RDMADEV_FLAG_INLINE_DATA = 1,
    RDMADEV_FLAG_FENCE = 2,
    RDMADEV_FLAG_SOLICITED = 4,
    RDMADEV_FLAG_SIGNAL = 8
};

/** The general form of a send-queue request. Fields that its opcode does not use are ignored. */
struct rdmadev_request {
    uint8_t opcode;     /**< enum rdmadev_opcode */
    uint8_t flags;      /**< of enum rdmadev_flags */
    uint32_t immediate; /**< in host order; for SEND_INVALIDATE, the peer's key */
    const struct rdmadev_buffer* buffers;
    size_t buffer_count;
    struct rdmadev_remote remote;
    uint64_t operand;
    uint64_t compare;
    uint64_t reserved[2];
    uint64_t context;
};

enum rdmadev_stop {
    RDMADEV_STOP_NONE,          /**< it was all taken */
    RDMADEV_STOP_FULL,          /**< back-pressure: poll, then offer the rest again */
    RDMADEV_STOP_BAD_REQUEST,   /**< the first request not taken can never be; the queue's refusal says why */
    RDMADEV_STOP_NOT_CONNECTED, /**< too early */
    RDMADEV_STOP_FAILED,        /**< the queue has failed or was closed */
    RDMADEV_STOP_WRONG_LCORE    /**< checking builds only */
};

/** The first `taken` requests are the library's, until a poll gives their contexts back. The rest are still yours. */
struct rdmadev_burst {
    uint32_t taken;
    uint8_t why; /**< enum rdmadev_stop */
};

/* ---- Completions ---- */

enum rdmadev_kind {
    RDMADEV_KIND_SEND,    /**< a run of send-queue requests of any opcode, all with the same status */
    RDMADEV_KIND_RECEIVE, /**< one receive, or a run of flushed ones */
    RDMADEV_KIND_CREATED, /**< this and the rest are events, with no contexts */
    RDMADEV_KIND_CONNECTED,
    RDMADEV_KIND_FAILED,
    RDMADEV_KIND_CLOSED, /**< once a queue, and last: every request is back */
    RDMADEV_KIND_SRQ_LOW,
    RDMADEV_KIND_PORT_UP,
    RDMADEV_KIND_PORT_DOWN,
    RDMADEV_KIND_DEVICE_REMOVED
};

enum rdmadev_status {
    RDMADEV_STATUS_SUCCESS,
    RDMADEV_STATUS_FLUSHED,
    RDMADEV_STATUS_LOCAL_LENGTH,
    RDMADEV_STATUS_LOCAL_PROTECTION,
    RDMADEV_STATUS_LOCAL_OPERATION,
    RDMADEV_STATUS_REMOTE_INVALID_REQUEST,
    RDMADEV_STATUS_REMOTE_ACCESS,
    RDMADEV_STATUS_REMOTE_OPERATION,
    RDMADEV_STATUS_BAD_RESPONSE,
    RDMADEV_STATUS_RETRY_EXCEEDED,
    RDMADEV_STATUS_RECEIVER_NOT_READY,
    RDMADEV_STATUS_DEVICE_FAULT,
    RDMADEV_STATUS_DISCONNECTED,
    RDMADEV_STATUS_REJECTED,
    RDMADEV_STATUS_UNREACHABLE,
    RDMADEV_STATUS_TIMED_OUT,
    RDMADEV_STATUS_SETUP_FAILED,
    RDMADEV_STATUS_FORCED,
    RDMADEV_STATUS_DEVICE_REMOVED
};

/** It and its contexts are valid until its CQ is next polled or armed. */
struct rdmadev_completion {
    const uint64_t* contexts; /**< `count` of them, in posting order */
    uint64_t queue;           /**< the `context` of the QP or SRQ */
    uint32_t length;          /**< of a successful receive */
    uint32_t immediate;
    uint16_t count;
    uint8_t kind;   /**< enum rdmadev_kind */
    uint8_t status; /**< enum rdmadev_status */
    uint8_t opcode; /**< enum rdmadev_opcode: what the peer did, on a successful receive */
    uint8_t reserved[3];
};

enum rdmadev_state {
    RDMADEV_STATE_CREATING,
    RDMADEV_STATE_IDLE,
    RDMADEV_STATE_CONNECTING,
    RDMADEV_STATE_READY,
    RDMADEV_STATE_CLOSING,
    RDMADEV_STATE_CLOSED
};

const char* rdmadev_stop_name(unsigned why);
const char* rdmadev_kind_name(unsigned kind);
const char* rdmadev_status_name(unsigned status);

/* ---- Memory ---- */

/** What peers may do. 0 allows them nothing. */
enum rdmadev_access {
    RDMADEV_ACCESS_REMOTE_READ = 1,
    RDMADEV_ACCESS_REMOTE_WRITE = 2,
    RDMADEV_ACCESS_REMOTE_ATOMIC = 4,
    RDMADEV_ACCESS_REMOTE_INVALIDATE = 8,
    RDMADEV_ACCESS_READ_ONLY = 16
};

/** Registers the data of any populated mempool, or any other memory. It must outlive the keys. */
int rdmadev_register_pool(const struct rdmadev_device* device, struct rte_mempool* pool, unsigned access,
                          struct rdmadev_keys** keys);
int rdmadev_register_memory(const struct rdmadev_device* device, void* address, size_t size, unsigned access,
                            struct rdmadev_keys** keys);

/** Shares the regions of `other`, which are of the same device. Nobody may be looking `keys` up meanwhile. */
int rdmadev_keys_add(struct rdmadev_keys* keys, const struct rdmadev_keys* other);

/** A region goes with the last keys that share it. -EBUSY while a request names it: poll, and call this again. */
int rdmadev_keys_destroy(struct rdmadev_keys* keys);

/** -ENOENT unless one region holds all of the range. Fit for the data path. */
int rdmadev_keys_buffer(const struct rdmadev_keys* keys, const void* address, uint32_t length,
                        struct rdmadev_buffer* buffer);
int rdmadev_keys_remote(const struct rdmadev_keys* keys, const void* address, uint32_t length,
                        struct rdmadev_remote* remote);

struct rdmadev_pool_config {
    uint32_t count;
    uint32_t size; /**< of an mbuf's data, headroom apart */
    uint32_t cache;
    uint16_t private_size;
    unsigned access;
    bool shareable; /**< on shm, every peer maps it, which saves a copy */
};

/** A registered pool of mbufs near the device. Destroy it after the queues that hold its buffers. */
struct rdmadev_pool_config rdmadev_pool_defaults(void);
int rdmadev_pool_create(const struct rdmadev_device* device, const struct rdmadev_pool_config* config,
                        struct rdmadev_pool** pool);
void rdmadev_pool_destroy(struct rdmadev_pool* pool);
struct rte_mempool* rdmadev_pool_mempool(const struct rdmadev_pool* pool);
const struct rdmadev_keys* rdmadev_pool_keys(const struct rdmadev_pool* pool);

struct rdmadev_mbuf_requests_config {
    uint32_t burst;        /**< the most mbufs that one call takes */
    uint32_t max_segments; /**< of a chain */
};

/** For one lcore: turns mbufs into requests whose context is the mbuf. */
struct rdmadev_mbuf_requests_config rdmadev_mbuf_requests_defaults(void);
int rdmadev_mbuf_requests_create(const struct rdmadev_keys* keys, const struct rdmadev_mbuf_requests_config* config,
                                 struct rdmadev_mbuf_requests** maker);
void rdmadev_mbuf_requests_destroy(struct rdmadev_mbuf_requests* maker);

/** Each returns how many leading mbufs it took. Their requests are valid until the next call. */
uint32_t rdmadev_mbuf_sends(struct rdmadev_mbuf_requests* maker, struct rte_mbuf* const* mbufs, uint32_t count,
                            const struct rdmadev_message** sends);
uint32_t rdmadev_mbuf_receives(struct rdmadev_mbuf_requests* maker, struct rte_mbuf* const* mbufs, uint32_t count,
                               const struct rdmadev_message** receives);
/** General SENDs of chains. Set what differs, such as `opcode` and `remote`, before posting. */
uint32_t rdmadev_mbuf_chains(struct rdmadev_mbuf_requests* maker, struct rte_mbuf* const* chains, uint32_t count,
                             struct rdmadev_request** requests);

/** The cause and remedy if the latest call stopped at an mbuf that it can never take; otherwise empty. */
const char* rdmadev_mbuf_refusal(const struct rdmadev_mbuf_requests* maker);

/** The mbuf of a successful receive, with its lengths set. */
struct rte_mbuf* rdmadev_received_mbuf(const struct rdmadev_completion* receive);

/* ---- Queues ---- */

struct rdmadev_cq_config {
    uint32_t depth; /**< each QP reserves its send and receive depths of this, and each SRQ its depth */
    uint32_t vector;
};

struct rdmadev_cq_config rdmadev_cq_defaults(void);
int rdmadev_cq_create(const struct rdmadev_device* device, const struct rdmadev_cq_config* config,
                      struct rdmadev_cq** cq);
void rdmadev_cq_destroy(struct rdmadev_cq* cq);

/** Points `completions` at up to `budget` of them, and returns how many. Never blocks. */
uint32_t rdmadev_cq_poll(struct rdmadev_cq* cq, const struct rdmadev_completion** completions, uint32_t budget);

/** 1 if it is now safe to sleep until the descriptor is readable; 0 if there is work, so poll first. */
int rdmadev_cq_arm(struct rdmadev_cq* cq);
int rdmadev_cq_descriptor(const struct rdmadev_cq* cq);

/** Call this before another lcore takes over. */
void rdmadev_cq_disown(struct rdmadev_cq* cq);

struct rdmadev_srq_config {
    uint32_t depth;
    uint32_t max_scatter;
    uint64_t context;
};

struct rdmadev_srq_config rdmadev_srq_defaults(void);
int rdmadev_srq_create(const struct rdmadev_device* device, struct rdmadev_cq* cq,
                       const struct rdmadev_srq_config* config, struct rdmadev_srq** srq);
void rdmadev_srq_close(struct rdmadev_srq* srq);
void rdmadev_srq_destroy(struct rdmadev_srq* srq);

/** Blocks. One SRQ_LOW will come when fewer than `limit` receives are left; 0 disarms. */
int rdmadev_srq_set_limit(struct rdmadev_srq* srq, uint32_t limit);
uint32_t rdmadev_srq_room(const struct rdmadev_srq* srq);
const char* rdmadev_srq_refusal(const struct rdmadev_srq* srq);

/** An RC queue pair gets exactly what it asks for, or is refused with the field and the limit. */
struct rdmadev_qp_config {
    struct rdmadev_srq* srq; /**< in place of a receive queue of its own */
    uint32_t send_depth;
    uint32_t receive_depth;
    uint32_t max_gather;
    uint32_t max_scatter;
    uint32_t max_inline;
    uint64_t context;
    bool background; /**< for a polling lcore: return at once, and report CREATED or FAILED */
};

struct rdmadev_qp_config rdmadev_qp_defaults(void);
int rdmadev_qp_create(const struct rdmadev_device* device, struct rdmadev_cq* cq,
                      const struct rdmadev_qp_config* config, struct rdmadev_qp** qp);

/** Never blocks: its requests come back through the CQ, then CLOSED. Destroying it does the same. */
void rdmadev_qp_close(struct rdmadev_qp* qp);
void rdmadev_qp_destroy(struct rdmadev_qp* qp);

/** Closes it if need be, and builds it anew in the background. */
int rdmadev_qp_reset(struct rdmadev_qp* qp);

enum rdmadev_state rdmadev_qp_state(const struct rdmadev_qp* qp);

/** 0, or the first error that failed it, as if this call had failed. */
int rdmadev_qp_error(const struct rdmadev_qp* qp);

/** The cause and remedy of the latest BAD_REQUEST; empty if there was none. */
const char* rdmadev_qp_refusal(const struct rdmadev_qp* qp);
uint32_t rdmadev_qp_send_room(const struct rdmadev_qp* qp);
uint32_t rdmadev_qp_receive_room(const struct rdmadev_qp* qp);
/** How many READs and atomics may be in flight, as agreed with the peer. 0 unless the QP is ready. */
uint32_t rdmadev_qp_read_depth(const struct rdmadev_qp* qp);

/* ---- Bursts: none blocks. With `submit` a burst rings one doorbell; without, it waits for a later one. ---- */

struct rdmadev_burst rdmadev_qp_send(struct rdmadev_qp* qp, const struct rdmadev_message* sends, uint32_t count,
                                     bool submit);
struct rdmadev_burst rdmadev_qp_write(struct rdmadev_qp* qp, const struct rdmadev_transfer* writes, uint32_t count,
                                      bool submit);
struct rdmadev_burst rdmadev_qp_read(struct rdmadev_qp* qp, const struct rdmadev_transfer* reads, uint32_t count,
                                     bool submit);
struct rdmadev_burst rdmadev_qp_request(struct rdmadev_qp* qp, const struct rdmadev_request* requests, uint32_t count,
                                        bool submit);
struct rdmadev_burst rdmadev_qp_receive(struct rdmadev_qp* qp, const struct rdmadev_message* receives, uint32_t count,
                                        bool submit);
struct rdmadev_burst rdmadev_qp_scatter_receive(struct rdmadev_qp* qp, const struct rdmadev_scatter_receive* receives,
                                                uint32_t count, bool submit);
void rdmadev_qp_submit(struct rdmadev_qp* qp);

struct rdmadev_burst rdmadev_srq_receive(struct rdmadev_srq* srq, const struct rdmadev_message* receives,
                                         uint32_t count, bool submit);
struct rdmadev_burst rdmadev_srq_scatter_receive(struct rdmadev_srq* srq,
                                                 const struct rdmadev_scatter_receive* receives, uint32_t count,
                                                 bool submit);
void rdmadev_srq_submit(struct rdmadev_srq* srq);

/* ---- Connections: an address is HOST:PORT or [IPv6]:PORT on a NIC, and any name on shm. ---- */

struct rdmadev_connect_options {
    const void* private_data;
    uint32_t private_data_size;
    uint32_t timeout_ms;
    uint32_t rnr_delay_us;
    uint32_t ack_timeout_us;
    uint32_t read_depth;
    uint8_t rnr_retries; /**< 7 is for ever */
    uint8_t retries;
    uint8_t traffic_class;
};

struct rdmadev_connect_options rdmadev_connect_defaults(void);

/** Post receives first. Never blocks: the CQ reports CONNECTED or FAILED. `options` may be NULL, here and below. */
int rdmadev_connect(struct rdmadev_qp* qp, const char* address, const struct rdmadev_connect_options* options);

/** For a program with no polling lcore yet: blocks while the QP is being created or connected. */
int rdmadev_qp_wait(struct rdmadev_qp* qp);

/** What the peer sent with its accept or reject, and its size. Untrusted. */
uint32_t rdmadev_qp_private_data(const struct rdmadev_qp* qp, const void** data);

struct rdmadev_listener_options {
    uint32_t backlog; /**< peers are rejected while this many requests are waiting */
};

struct rdmadev_listener_options rdmadev_listener_defaults(void);
int rdmadev_listener_create(const struct rdmadev_device* device, const char* address,
                            const struct rdmadev_listener_options* options, struct rdmadev_listener** listener);
void rdmadev_listener_destroy(struct rdmadev_listener* listener);

/** What peers connect to, with the real port if 0 was asked for. */
const char* rdmadev_listener_address(const struct rdmadev_listener* listener);
int rdmadev_listener_descriptor(const struct rdmadev_listener* listener);

/** 1 with a request, or 0 if none came within the time. With 0 ms it neither blocks nor makes a system call. */
int rdmadev_listener_next(struct rdmadev_listener* listener, uint32_t timeout_ms,
                          struct rdmadev_connect_request** request);

const char* rdmadev_connect_request_peer(const struct rdmadev_connect_request* request);
uint32_t rdmadev_connect_request_private_data(const struct rdmadev_connect_request* request, const void** data);

/** Each of these frees the request. If it fails, the peer is rejected. */
int rdmadev_accept(struct rdmadev_qp* qp, struct rdmadev_connect_request* request,
                   const struct rdmadev_connect_options* options);
int rdmadev_reject(struct rdmadev_connect_request* request, const void* private_data, uint32_t private_data_size);

/* ---- Channels: bursts of mbufs, in the manner of an ethdev queue. ---- */

/** What a channel puts ahead of your own private data, in its request to connect. */
#define RDMADEV_CHANNEL_GREETING_SIZE 16

struct rdmadev_channel_config {
    struct rte_mempool* pool;        /**< to receive into */
    const struct rdmadev_keys* keys; /**< for that pool, and for every mbuf that will be sent */
    uint32_t tx_depth;
    uint32_t rx_depth;
    uint32_t max_packet;   /**< to receive; if 0, what one mbuf holds */
    uint32_t max_segments; /**< to send; if 0, what the device allows, up to 8 */
    bool credits;
};

struct rdmadev_channel_config rdmadev_channel_defaults(void);

/** A channel with a CQ of its own. */
int rdmadev_channel_create(const struct rdmadev_device* device, const struct rdmadev_channel_config* config,
                           struct rdmadev_channel** channel);

struct rdmadev_channel_group_config {
    uint32_t channels;  /**< the most that exist at once */
    uint32_t srq_depth; /**< if not 0, they all receive from one SRQ */
};

/** One CQ for channels of one lcore. */
struct rdmadev_channel_group_config rdmadev_channel_group_defaults(void);
int rdmadev_channel_group_create(const struct rdmadev_device* device, const struct rdmadev_channel_config* each,
                                 const struct rdmadev_channel_group_config* config,
                                 struct rdmadev_channel_group** group);
void rdmadev_channel_group_destroy(struct rdmadev_channel_group* group);
int rdmadev_channel_create_in_group(struct rdmadev_channel_group* group, struct rdmadev_channel** channel);

/** The last of a group to go blocks until every mbuf is back in its pool. */
void rdmadev_channel_destroy(struct rdmadev_channel* channel);

/** Neither blocks: poll until the state is READY or CLOSED. Accepting frees the request. */
int rdmadev_channel_connect(struct rdmadev_channel* channel, const char* address,
                            const struct rdmadev_connect_options* options);
int rdmadev_channel_accept(struct rdmadev_channel* channel, struct rdmadev_connect_request* request,
                           const struct rdmadev_connect_options* options);

/** As rte_eth_tx_burst and rte_eth_rx_burst. */
uint32_t rdmadev_channel_tx_burst(struct rdmadev_channel* channel, struct rte_mbuf* const* packets, uint32_t count);
uint32_t rdmadev_channel_rx_burst(struct rdmadev_channel* channel, struct rte_mbuf** packets, uint32_t room);

/** Frees sent mbufs, refills, and follows the connection: for when you take no packets. */
void rdmadev_channel_poll(struct rdmadev_channel* channel);
uint32_t rdmadev_channel_tx_pending(const struct rdmadev_channel* channel);
void rdmadev_channel_close(struct rdmadev_channel* channel);

/** As on a QP and a CQ. */
enum rdmadev_state rdmadev_channel_state(const struct rdmadev_channel* channel);
int rdmadev_channel_error(const struct rdmadev_channel* channel);
const char* rdmadev_channel_refusal(const struct rdmadev_channel* channel);
int rdmadev_channel_arm(struct rdmadev_channel* channel);
int rdmadev_channel_descriptor(const struct rdmadev_channel* channel);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif

#endif
