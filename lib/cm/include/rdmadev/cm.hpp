// SPDX-License-Identifier: BSD-3-Clause
#pragma once

// Connections. The handshake runs on the device's control thread, so nothing here blocks unless it says so.
//
// Each side creates an RC QP on the lcore that will own it, posts receives, and only then connects or accepts. The
// outcome comes through that QP's CQ, as `Kind::connected` or `Kind::failed`; `QueuePair::wait` blocks for it instead.
// A peer that is quick to send can have a receive reported just ahead of `Kind::connected`.
//
// An address is `HOST:PORT` or `[IPv6]:PORT` on a NIC, and any name of up to 80 bytes on shm.

#include <rdmadev/device.hpp>

#include <chrono>
#include <cstddef>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>

namespace rdmadev {

namespace cm {
class Listener;
class Request;
} // namespace cm

struct ConnectOptions {
    std::span<const std::byte> private_data; ///< copied at once; at most the device's `max_private_data`
    std::chrono::milliseconds timeout{5000};
    PathOptions path;
};

/// Starts connecting an idle RC QP. Called by its owner.
RDMADEV_API void connect(QueuePair& qp, std::string_view address, const ConnectOptions& options = {});

/// A peer that waits for an answer. Hand it to any lcore; destroying it unanswered rejects the peer.
class RDMADEV_API ConnectRequest {
public:
    ConnectRequest(ConnectRequest&& other) noexcept;
    ConnectRequest& operator=(ConnectRequest&& other) noexcept;
    ~ConnectRequest();

    /// Untrusted bytes. InfiniBand and RoCE pad them with zeros.
    [[nodiscard]] std::span<const std::byte> private_data() const;

    /// Who it is, in words.
    [[nodiscard]] const std::string& peer() const;

    /// Connects an idle RC QP of the listener's `Device` to the peer. Called by the QP's owner.
    void accept(QueuePair& qp, const ConnectOptions& options = {});

    void reject(std::span<const std::byte> private_data = {});

private:
    friend class Listener;
    explicit ConnectRequest(std::unique_ptr<cm::Request> request) noexcept;

    std::unique_ptr<cm::Request> request_;
};

struct ListenOptions {
    std::uint32_t backlog = 1024; ///< peers are rejected while this many requests are waiting for `poll`
};

/// One thread at a time may use a listener. Creating and destroying it block.
class RDMADEV_API Listener {
public:
    Listener(const Device& device, std::string_view address, const ListenOptions& options = {});
    Listener(Listener&& other) noexcept;
    Listener& operator=(Listener&& other) noexcept;
    ~Listener();

    /// The next request, if one has come. With none, it makes no system call.
    [[nodiscard]] std::optional<ConnectRequest> poll();

    /// Blocks for the next request. Empty if the time ran out or a signal came first.
    [[nodiscard]] std::optional<ConnectRequest> wait(std::chrono::milliseconds timeout);

    /// Readable while `poll` has a request, and from a moment before, since `poll` waits for no lock. Do not read it.
    [[nodiscard]] int descriptor() const;

    /// What peers connect to, with the real port if 0 was asked for.
    [[nodiscard]] const std::string& address() const;

private:
    std::unique_ptr<cm::Listener> listener_;
};

} // namespace rdmadev
