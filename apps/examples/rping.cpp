// SPDX-License-Identifier: BSD-3-Clause
// Either end of rdma-core's rping, to show that a stock program can be the peer.
//
// Each round the client names a source, which the server READs, and then a sink, to which the server WRITEs it back.
// The server answers each name with a message once it is done.

#include <rdmadev/cm.hpp>

#include <endian.h>

#include <charconv>
#include <cstdio>
#include <cstring>
#include <stdexcept>
#include <string>
#include <utility>

namespace {

using namespace rdmadev;

constexpr const char* usage = "Usage: rdmadev-rping DEVICE listen ADDRESS\n"
                              "       rdmadev-rping DEVICE connect ADDRESS ROUNDS BYTES\n"
                              "Examples:\n"
                              "  rdmadev-rping siw0 listen 192.0.2.1:7174\n"
                              "  rdmadev-rping siw0 connect 192.0.2.1:7174 10 64\n";
constexpr std::uint32_t least_size = 32;
constexpr std::uint32_t most_size = 65535; // as for rping
constexpr std::chrono::seconds patience(60);

/// The only message, in network byte order.
struct Advert {
    std::uint64_t address;
    std::uint32_t key;
    std::uint32_t size;
};

/// A QP with one request and one receive outstanding at most. It sleeps while it waits.
class Link {
public:
    explicit Link(const Device& device)
        : messages_(device.domain().allocate(2 * sizeof(Advert))), cq_(device.create_cq({.depth = 2})),
          qp_(device.create_qp({.cq = cq_, .send_depth = 1, .receive_depth = 1})) {
        expect_message(); // before connecting, since iWARP has no retry for a message that comes too soon
    }

    QueuePair& qp() { return qp_; }

    /// Posts a Send, a Read or a Write, and waits for it.
    template <class Request>
    void perform(const Request& request) {
        if (qp_.post(std::span(&request, 1)).taken != 1 || !wait_for(request_done_)) {
            throw qp_.error().value_or(Error(ErrorCode::invalid_argument, "a request was refused", qp_.refusal()));
        }
    }

    void send(const Advert& message) {
        std::memcpy(messages_.data(), &message, sizeof message);
        perform(Send{messages_.buffer(0, sizeof message)});
    }

    /// Nothing if the connection ends first.
    std::optional<Advert> receive() {
        if (!wait_for(message_came_)) {
            return std::nullopt;
        }
        Advert message{};
        std::memcpy(&message, messages_.data() + sizeof message, sizeof message);
        expect_message();
        return message;
    }

    [[nodiscard]] Status failure() const { return failure_; }

private:
    void expect_message() {
        const Receive receive{messages_.buffer(sizeof(Advert), sizeof(Advert))};
        static_cast<void>(qp_.post(std::span(&receive, 1))); // refused only by a QP whose failure `wait_for` will see
    }

    bool wait_for(bool& outcome) {
        const auto deadline = std::chrono::steady_clock::now() + patience;
        while (!outcome && failure_ == Status::success) {
            if (!cq_.wait(patience) && std::chrono::steady_clock::now() >= deadline) {
                throw std::runtime_error("the peer has been silent for a minute");
            }
            for (const Completion& done : cq_.poll()) {
                note(done);
            }
        }
        return std::exchange(outcome, false);
    }

    void note(const Completion& done) {
        if (done.kind == Kind::failed) {
            failure_ = done.status;
        } else if (done.kind == Kind::send) {
            request_done_ = done.ok();
        } else if (done.kind == Kind::receive && done.ok()) {
            if (done.length != sizeof(Advert)) {
                throw std::runtime_error("the peer sent a message that is not rping's");
            }
            message_came_ = true;
        }
    }

    Region messages_;
    CompletionQueue cq_;
    QueuePair qp_;
    bool request_done_ = false;
    bool message_came_ = false;
    Status failure_ = Status::success;
};

Remote target_of(const Advert& advert) {
    return {be64toh(advert.address), be32toh(advert.key)};
}

void serve(const Device& device, const std::string& address) {
    const Region text = device.domain().allocate(most_size, Access::remote_write); // iWARP READs into such memory
    Link link(device);
    Listener listener(device, address);
    std::printf("listening on %s\n", listener.address().c_str());
    std::fflush(stdout);
    std::optional<ConnectRequest> request = listener.wait(std::chrono::hours(1));
    if (!request) {
        throw std::runtime_error("no client came");
    }
    request->accept(link.qp(), {.timeout = patience});
    link.qp().wait();

    unsigned rounds = 0;
    for (; const std::optional<Advert> source = link.receive(); ++rounds) {
        const std::uint32_t size = be32toh(source->size);
        if (size > most_size) {
            throw std::runtime_error("the client names " + std::to_string(size) + " bytes, and the most is 65535");
        }
        link.perform(Read{text.buffer(0, size), target_of(*source)});
        link.send({});
        const std::optional<Advert> sink = link.receive();
        if (!sink) {
            throw std::runtime_error("the client left in the middle of a round");
        }
        link.perform(Write{text.buffer(0, size), target_of(*sink)});
        try {
            link.send({});
        } catch (const Error&) { // a client that has its last answer may hang up before acknowledging it
        }
    }
    if (link.failure() != Status::disconnected) {
        throw link.qp().error().value();
    }
    std::printf("served %u rounds\n", rounds);
}

void ping(const Device& device, const std::string& address, std::uint32_t rounds, std::uint32_t size) {
    const Region source = device.domain().allocate(size, Access::remote_read);
    const Region sink = device.domain().allocate(size, Access::remote_write);
    Link link(device);
    connect(link.qp(), address, {.timeout = patience});
    link.qp().wait();

    char* const text = reinterpret_cast<char*>(source.data());
    for (std::uint32_t round = 0; round != rounds; ++round) {
        // rping's server echoes a string, so the last byte stays 0.
        for (std::uint32_t i = std::snprintf(text, size, "rdma-ping-%u: ", round); i != size - 1; ++i) {
            text[i] = static_cast<char>('a' + (round + i) % 26);
        }
        for (const Region* region : {&source, &sink}) {
            link.send({htobe64(region->remote().address), htobe32(region->remote().key), htobe32(size)});
            if (!link.receive()) {
                throw link.qp().error().value();
            }
        }
        if (std::memcmp(source.data(), sink.data(), size) != 0) {
            throw std::runtime_error("round " + std::to_string(round) + " came back changed");
        }
    }
    std::printf("checked %u rounds of %u bytes\n", rounds, size);
}

std::uint32_t number(const char* name, std::string_view text, std::uint32_t least, std::uint32_t most) {
    std::uint32_t value = 0;
    const auto [end, error] = std::from_chars(text.begin(), text.end(), value);
    if (error != std::errc() || end != text.end() || value < least || value > most) {
        throw std::invalid_argument(std::string(name) + " is a number from " + std::to_string(least) + " to " +
                                    std::to_string(most) + ", not '" + std::string(text) + "'");
    }
    return value;
}

} // namespace

int main(int count, char** words) try {
    if (count == 4 && std::strcmp(words[2], "listen") == 0) {
        serve(Device::open(words[1]), words[3]);
    } else if (count == 6 && std::strcmp(words[2], "connect") == 0) {
        const std::uint32_t rounds = number("ROUNDS", words[4], 1, UINT32_MAX);
        const std::uint32_t size = number("BYTES", words[5], least_size, most_size);
        ping(Device::open(words[1]), words[3], rounds, size);
    } else if (count == 2 && std::strcmp(words[1], "--version") == 0) {
        std::printf("rdmadev-rping %s\n", version());
    } else if (count == 2 && std::strcmp(words[1], "--help") == 0) {
        std::fputs(usage, stdout);
    } else {
        std::fputs(usage, stderr);
        return 2;
    }
    return 0;
} catch (const std::exception& error) {
    std::fprintf(stderr, "rdmadev-rping: %s\n", error.what());
    return 1;
}
