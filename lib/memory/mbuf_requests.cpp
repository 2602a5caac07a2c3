// SPDX-License-Identifier: BSD-3-Clause
#include <rdmadev/memory.hpp>

#include "memory/key_cache.hpp"
#include "rdmadev/base/errors.hpp"

#include <rte_mbuf.h>

#include <algorithm>
#include <array>
#include <cstdarg>
#include <cstdio>
#include <utility>

namespace rdmadev {
namespace {

constexpr std::uint32_t most_in_burst = 65535;
constexpr std::uint32_t most_segments = 1024;

std::uint64_t context_of(const rte_mbuf& mbuf) noexcept {
    return reinterpret_cast<std::uintptr_t>(&mbuf);
}

std::uint16_t room_of(const rte_mbuf& segment) noexcept {
    return static_cast<std::uint16_t>(segment.buf_len - segment.data_off);
}

bool shares_data(const rte_mbuf& segment) noexcept {
    return RTE_MBUF_CLONED(&segment) || rte_mbuf_refcnt_read(&segment) > 1 ||
           (RTE_MBUF_HAS_EXTBUF(&segment) && rte_mbuf_ext_refcnt_read(segment.shinfo) > 1);
}

} // namespace

namespace memory {

enum class Part : bool { data, room };

/// The body of `MbufRequests`.
class MbufConverter {
public:
    MbufConverter(MemoryKeys keys, const MbufRequestsConfig& config);
    MbufConverter(const MbufConverter&) = delete;
    MbufConverter& operator=(const MbufConverter&) = delete;
    ~MbufConverter() = default;

    std::span<const Send> sends(std::span<rte_mbuf* const> mbufs) noexcept;
    std::span<const Write> writes(std::span<rte_mbuf* const> mbufs, std::span<const Remote> targets) noexcept;
    std::span<const Receive> receives(std::span<rte_mbuf* const> mbufs) noexcept;
    std::span<const ScatterReceive> scatter_receives(std::span<rte_mbuf* const> chains) noexcept;
    std::span<Request> requests(std::span<rte_mbuf* const> chains, const Request& pattern) noexcept;
    [[nodiscard]] const char* refusal() const noexcept { return refusal_.data(); }

private:
    template <Part part>
    bool describe(const rte_mbuf& segment, Buffer& buffer) noexcept;
    template <Part part>
    bool describe_single(const rte_mbuf& mbuf, Buffer& buffer) noexcept;
    template <Part part>
    bool describe_chain(const rte_mbuf& chain, std::size_t place, BufferList& list) noexcept;
    template <class Item, class Fill>
    std::span<Item> convert(std::span<rte_mbuf* const> mbufs, std::vector<Item>& items, Fill fill) noexcept;
    [[gnu::cold, gnu::format(printf, 2, 3)]] bool refuse(const char* format, ...) noexcept;

    MemoryKeys keys_;
    KeyCache cache_;
    std::uint32_t max_segments_;
    std::vector<Send> sends_;
    std::vector<Write> writes_;
    std::vector<Receive> receives_;
    std::vector<ScatterReceive> scatter_receives_;
    std::vector<Request> requests_;
    std::vector<Buffer> segments_;
    std::array<char, 200> refusal_{};
};

MbufConverter::MbufConverter(MemoryKeys keys, const MbufRequestsConfig& config)
    : keys_(std::move(keys)), cache_(keys_), max_segments_(config.max_segments) {
    base::check_range("burst", config.burst, 1, most_in_burst, "MbufRequests");
    base::check_range("max_segments", config.max_segments, 1, most_segments, "MbufRequests");
    sends_.resize(config.burst);
    writes_.resize(config.burst);
    receives_.resize(config.burst);
    scatter_receives_.resize(config.burst);
    requests_.resize(config.burst);
    segments_.resize(std::size_t{config.burst} * config.max_segments);
}

bool MbufConverter::refuse(const char* format, ...) noexcept {
    va_list values;
    va_start(values, format);
    std::vsnprintf(refusal_.data(), refusal_.size(), format, values);
    va_end(values);
    return false;
}

template <Part part>
[[gnu::always_inline]] inline bool MbufConverter::describe(const rte_mbuf& segment, Buffer& buffer) noexcept {
    if (part == Part::room && shares_data(segment)) [[unlikely]] {
        return refuse("mbuf %p shares its data with another, which a receive would overwrite\n"
                      "Receive into newly allocated mbufs.",
                      static_cast<const void*>(&segment));
    }
    buffer.address = rte_pktmbuf_mtod(&segment, void*);
    buffer.length = part == Part::data ? segment.data_len : room_of(segment);
    if (!cache_.find(buffer)) [[unlikely]] {
        return refuse("the %u bytes at %p are not inside one registered region\n"
                      "Register the pool or the external memory that holds them, and add it to the keys.",
                      buffer.length, buffer.address);
    }
    return true;
}

template <Part part>
[[gnu::always_inline]] inline bool MbufConverter::describe_single(const rte_mbuf& mbuf, Buffer& buffer) noexcept {
    // `nb_segs` is in the first cache line, and `next` is not.
    if (mbuf.nb_segs != 1) [[unlikely]] {
        return refuse("mbuf %p is a chain of %u segments, and a typed request takes one buffer\n"
                      "Use requests() or scatter_receives() for chains.",
                      static_cast<const void*>(&mbuf), mbuf.nb_segs);
    }
    return describe<part>(mbuf, buffer);
}

template <Part part>
bool MbufConverter::describe_chain(const rte_mbuf& chain, std::size_t place, BufferList& list) noexcept {
    Buffer* buffers = &segments_[place * max_segments_];
    std::size_t count = 0;
    for (const rte_mbuf* segment = &chain; segment != nullptr; segment = segment->next) {
        // Some NICs read a length of 0 as 2 GiB.
        if ((part == Part::data ? segment->data_len : room_of(*segment)) == 0) {
            continue;
        }
        if (count == max_segments_) [[unlikely]] {
            return refuse("mbuf %p is a chain of %u segments, and max_segments is %u\n"
                          "Raise it with the queue's max_gather or max_scatter, or use rte_pktmbuf_linearize.",
                          static_cast<const void*>(&chain), chain.nb_segs, max_segments_);
        }
        if (!describe<part>(*segment, buffers[count++])) [[unlikely]] {
            return false;
        }
    }
    list = std::span<const Buffer>(buffers, count);
    return true;
}

template <class Item, class Fill>
[[gnu::always_inline]] inline std::span<Item> MbufConverter::convert(std::span<rte_mbuf* const> mbufs,
                                                                     std::vector<Item>& items, Fill fill) noexcept {
    refusal_[0] = '\0';
    const std::span<Item> wanted(items.data(), std::min(mbufs.size(), items.size()));
    for (std::size_t place = 0; place < wanted.size(); ++place) {
        if (!fill(*mbufs[place], wanted[place], place)) [[unlikely]] {
            return wanted.first(place);
        }
        wanted[place].context = context_of(*mbufs[place]);
    }
    return wanted;
}

std::span<const Send> MbufConverter::sends(std::span<rte_mbuf* const> mbufs) noexcept {
    return convert(mbufs, sends_, [&](const rte_mbuf& mbuf, Send& send, std::size_t) {
        return describe_single<Part::data>(mbuf, send.local);
    });
}

std::span<const Write> MbufConverter::writes(std::span<rte_mbuf* const> mbufs,
                                             std::span<const Remote> targets) noexcept {
    return convert(mbufs, writes_, [&](const rte_mbuf& mbuf, Write& write, std::size_t place) {
        if (place >= targets.size()) [[unlikely]] {
            return refuse("there are %zu targets for %zu mbufs\nGive one for each.", targets.size(), mbufs.size());
        }
        write.remote = targets[place];
        return describe_single<Part::data>(mbuf, write.local);
    });
}

std::span<const Receive> MbufConverter::receives(std::span<rte_mbuf* const> mbufs) noexcept {
    return convert(mbufs, receives_, [&](const rte_mbuf& mbuf, Receive& receive, std::size_t) {
        return describe_single<Part::room>(mbuf, receive.local);
    });
}

std::span<const ScatterReceive> MbufConverter::scatter_receives(std::span<rte_mbuf* const> chains) noexcept {
    return convert(chains, scatter_receives_, [&](const rte_mbuf& chain, ScatterReceive& receive, std::size_t place) {
        return describe_chain<Part::room>(chain, place, receive.buffers);
    });
}

std::span<Request> MbufConverter::requests(std::span<rte_mbuf* const> chains, const Request& pattern) noexcept {
    return convert(chains, requests_, [&](const rte_mbuf& chain, Request& request, std::size_t place) {
        request = pattern;
        return describe_chain<Part::data>(chain, place, request.buffers);
    });
}

} // namespace memory

MbufRequests::MbufRequests(MemoryKeys keys, const MbufRequestsConfig& config)
    : converter_(std::make_unique<memory::MbufConverter>(std::move(keys), config)) {}
MbufRequests::MbufRequests(MbufRequests&& other) noexcept = default;
MbufRequests& MbufRequests::operator=(MbufRequests&& other) noexcept = default;
MbufRequests::~MbufRequests() = default;

std::span<const Send> MbufRequests::sends(std::span<rte_mbuf* const> mbufs) noexcept {
    return converter_ ? converter_->sends(mbufs) : std::span<const Send>();
}

std::span<const Write> MbufRequests::writes(std::span<rte_mbuf* const> mbufs,
                                            std::span<const Remote> targets) noexcept {
    return converter_ ? converter_->writes(mbufs, targets) : std::span<const Write>();
}

std::span<const Receive> MbufRequests::receives(std::span<rte_mbuf* const> mbufs) noexcept {
    return converter_ ? converter_->receives(mbufs) : std::span<const Receive>();
}

std::span<const ScatterReceive> MbufRequests::scatter_receives(std::span<rte_mbuf* const> chains) noexcept {
    return converter_ ? converter_->scatter_receives(chains) : std::span<const ScatterReceive>();
}

std::span<Request> MbufRequests::requests(std::span<rte_mbuf* const> chains, const Request& pattern) noexcept {
    return converter_ ? converter_->requests(chains, pattern) : std::span<Request>();
}

const char* MbufRequests::refusal() const noexcept {
    return converter_ ? converter_->refusal() : "";
}

rte_mbuf* received_mbuf(const Completion& receive) noexcept {
    rte_mbuf* head = mbuf_of(*receive.first_context);
    // The length of a WRITE with immediate is of bytes that went elsewhere.
    std::uint32_t left = receive.opcode == Opcode::write_immediate ? 0 : receive.length;
    head->pkt_len = left;
    if (head->nb_segs == 1) [[likely]] {
        head->data_len = static_cast<std::uint16_t>(left);
        return head;
    }
    head->nb_segs = 1;
    for (rte_mbuf* segment = head;; segment = segment->next, ++head->nb_segs) {
        segment->data_len = static_cast<std::uint16_t>(std::min<std::uint32_t>(left, room_of(*segment)));
        left -= segment->data_len;
        if (left == 0 || segment->next == nullptr) {
            rte_pktmbuf_free(std::exchange(segment->next, nullptr));
            return head;
        }
    }
}

} // namespace rdmadev
