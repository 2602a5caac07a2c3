// SPDX-License-Identifier: BSD-3-Clause
#include "c/handles.hpp"

namespace rdmadev::c {
namespace {

static_assert(RDMADEV_CHANNEL_GREETING_SIZE == Channel::greeting_size);

ChannelConfig config_of(const rdmadev_channel_config* config) {
    const rdmadev_channel_config& asked = given(config, "config");
    return {.pool = asked.pool,
            .keys = given(asked.keys, "config->keys"),
            .tx_depth = asked.tx_depth,
            .rx_depth = asked.rx_depth,
            .max_packet = asked.max_packet,
            .max_segments = asked.max_segments,
            .credits = asked.credits};
}

} // namespace
} // namespace rdmadev::c

using namespace rdmadev;

rdmadev_channel_config rdmadev_channel_defaults() {
    const ChannelConfig usual;
    return {.tx_depth = usual.tx_depth,
            .rx_depth = usual.rx_depth,
            .max_packet = usual.max_packet,
            .max_segments = usual.max_segments,
            .credits = usual.credits};
}

int rdmadev_channel_create(const rdmadev_device* device, const rdmadev_channel_config* config,
                           rdmadev_channel** channel) {
    return c::create(channel, [&] { return Channel(c::given(device, "device"), c::config_of(config)); });
}

rdmadev_channel_group_config rdmadev_channel_group_defaults() {
    const ChannelGroupConfig usual;
    return {.channels = usual.channels, .srq_depth = usual.srq_depth};
}

int rdmadev_channel_group_create(const rdmadev_device* device, const rdmadev_channel_config* each,
                                 const rdmadev_channel_group_config* config, rdmadev_channel_group** group) {
    return c::create(group, [&] {
        const rdmadev_channel_group_config& asked = c::given(config, "config");
        return ChannelGroup(c::given(device, "device"), c::config_of(each),
                            {.channels = asked.channels, .srq_depth = asked.srq_depth});
    });
}

void rdmadev_channel_group_destroy(rdmadev_channel_group* group) {
    delete group;
}

int rdmadev_channel_create_in_group(rdmadev_channel_group* group, rdmadev_channel** channel) {
    return c::create(channel, [&] { return Channel(c::given(group, "group")); });
}

void rdmadev_channel_destroy(rdmadev_channel* channel) {
    delete channel;
}

int rdmadev_channel_connect(rdmadev_channel* channel, const char* address, const rdmadev_connect_options* options) {
    return c::guard(
        [&] { c::given(channel, "channel").connect(&c::given(address, "address"), c::options_of(options)); });
}

int rdmadev_channel_accept(rdmadev_channel* channel, rdmadev_connect_request* request,
                           const rdmadev_connect_options* options) {
    return c::guard([&] {
        ConnectRequest taken = c::take(request);
        c::given(channel, "channel").accept(std::move(taken), c::options_of(options));
    });
}

uint32_t rdmadev_channel_tx_burst(rdmadev_channel* channel, rte_mbuf* const* packets, uint32_t count) {
    return channel->tx_burst({packets, count});
}

uint32_t rdmadev_channel_rx_burst(rdmadev_channel* channel, rte_mbuf** packets, uint32_t room) {
    return channel->rx_burst({packets, room});
}

void rdmadev_channel_poll(rdmadev_channel* channel) {
    channel->poll();
}

uint32_t rdmadev_channel_tx_pending(const rdmadev_channel* channel) {
    return channel->tx_pending();
}

void rdmadev_channel_close(rdmadev_channel* channel) {
    channel->close();
}

rdmadev_state rdmadev_channel_state(const rdmadev_channel* channel) {
    return static_cast<rdmadev_state>(channel->state());
}

int rdmadev_channel_error(const rdmadev_channel* channel) {
    return c::guard([&] { c::throw_if(c::given(channel, "channel").error()); });
}

const char* rdmadev_channel_refusal(const rdmadev_channel* channel) {
    return channel->refusal();
}

int rdmadev_channel_arm(rdmadev_channel* channel) {
    return c::guard([&] { return c::given(channel, "channel").arm(); });
}

int rdmadev_channel_descriptor(const rdmadev_channel* channel) {
    return c::guard([&] { return c::given(channel, "channel").descriptor(); });
}
