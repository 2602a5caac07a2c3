// SPDX-License-Identifier: BSD-3-Clause
// What the manual's C++ fragments take for granted.
#include "rdmadev/driver/send_queue.hpp"

#include <rdmadev/channel.hpp>
#include <rdmadev/runtime.hpp>

#include <dlfcn.h>
#include <rte_mbuf.h>

#include <iostream>

extern int argc;
extern char** argv;
extern rdmadev::Device device;
extern rdmadev::CompletionQueue cq;
extern rdmadev::QueuePair qp;
extern rdmadev::Remote peer;
extern rdmadev::ChannelConfig config;
extern rte_mempool* pool;
extern std::array<rte_mbuf*, 32> mbufs;
extern std::span<const rdmadev::Write> writes;
extern std::span<const rdmadev::Receive> receives;

// A PMD is inside the library's namespace.
namespace driver = rdmadev::driver;
using rdmadev::Burst;
using rdmadev::Write;

// The reader's own.
void consume(auto... what);
void release(auto... what);
