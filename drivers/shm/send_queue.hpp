// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "rdmadev/driver/send_queue.hpp"
#include "shm/link.hpp"
#include "shm/work_store.hpp"

#include <string>

namespace rdmadev::shm {

/// The requester. A request takes one of three routes:
///
/// - *direct*: a WRITE, READ or atomic on a region that we have mapped is done here and now, if the ring has no
///   unfinished request that it would overtake;
/// - *by reference*: a long buffer in a region that the peer has mapped is copied once, by the peer;
/// - *copied*: all else goes into the ring, in as many records as it takes.
///
///     ledger tail ... finished() ... next_ ... ledger head
///              given back next | in the ring | waiting in `work_`
class SendQueue final : public driver::SendQueue {
public:
    SendQueue(const driver::SendQueueSetup& setup, Link& link, Keys keys, Activity& activity);

    Burst enqueue(std::span<const Send> sends, driver::Submit when) noexcept override;
    Burst enqueue(std::span<const Write> writes, driver::Submit when) noexcept override;
    Burst enqueue(std::span<const Read> reads, driver::Submit when) noexcept override;
    Burst enqueue(std::span<const Request> requests, driver::Submit when) noexcept override;
    void submit() noexcept override;

    void start() noexcept;
    void halt() noexcept { halted_ = true; }

    /// Whether `poll` can have anything to do.
    [[nodiscard]] bool busy() const noexcept { return ledger().outstanding() != 0; }

    /// Gives back what has finished, and sends what now fits. Inside an `Activity::Scope`. Unless `thorough`, it
    /// may put off looking for an acknowledgement that it expects with the peer's answer.
    [[gnu::always_inline]] void poll(driver::Sink& sink, bool thorough) noexcept {
        if ((finished() == submitted_ && submitted_ == next_ && sent_ == 0) ||
            (patience_ != 0 && !thorough && --patience_ != 0)) {
            give_back_finished(sink);
        } else {
            reap(sink);
        }
    }

    /// Takes the count that came with a frame of the peer's requests, unless it is old or impossible.
    void note_answer(std::uint64_t requests_done) noexcept {
        if (requests_done - acknowledged_ <= next_ - finished() && !awaits_response()) {
            acknowledged_ = requests_done;
            answered_ = finished() == next_;
        }
    }

    [[nodiscard]] std::size_t ring_bytes() const noexcept { return work_.bytes() + fetches_.bytes(); }
    [[nodiscard]] std::string dump() const;

private:
    enum class Progress : std::uint8_t { done, waiting, bad_key };

    [[nodiscard]] std::uint64_t finished() const noexcept { return acknowledged_ + done_directly_; }
    [[nodiscard]] bool may_go_direct(std::uint64_t position) const noexcept {
        return finished() == position && sent_ == 0 && link_.peer_runs();
    }
    void note_direct_until(std::uint64_t position) noexcept {
        done_directly_ += position - next_;
        next_ = position;
    }

    Burst enqueue_many(std::span<const Send> sends, driver::Submit when) noexcept;
    Burst post_alone(std::span<const Send, 1> send) noexcept;
    bool publish_alone(const Buffer& buffer) noexcept;
    template <class Typed>
    Burst enqueue_one_sided(std::span<const Typed> requests, driver::Submit when) noexcept;
    Burst end_burst(Burst burst, driver::Submit when) noexcept;
    void note_doorbell() noexcept;

    // send_queue_routes.cpp: any request, by any route.
    void issue(const Request& request, std::uint32_t length, std::uint64_t position) noexcept;
    Progress transmit(const Request& request, std::uint32_t length) noexcept;
    [[nodiscard]] std::byte* mapped_target(const Request& request, std::uint32_t length) const noexcept;
    bool transmit_fetch(const Request& request, const Operation& operation) noexcept;
    bool transmit_data(const Request& request, Operation operation) noexcept;
    std::uint32_t transmit_piece(const Buffer& piece, bool by_reference, Operation& operation) noexcept;

    [[gnu::always_inline]] void give_back_finished(driver::Sink& sink) noexcept {
        if (const std::uint64_t end = std::min(finished(), submitted_); end > ledger().tail()) {
            complete(sink, end);
        }
    }

    // send_queue_poll.cpp: what comes back.
    void reap(driver::Sink& sink) noexcept;
    bool read_acknowledgements(driver::Sink& sink) noexcept;
    bool read_responses(driver::Sink& sink) noexcept;
    bool place_response(driver::Sink& sink, std::span<const std::byte> data) noexcept;
    void send_waiting(driver::Sink& sink) noexcept;
    bool protocol_error(const char* detail) noexcept;
    [[nodiscard]] bool awaits_response() const noexcept { return fetches_head_ != fetches_tail_; }
    [[nodiscard]] std::uint64_t oldest_fetch() const noexcept { return fetches_[fetches_tail_ & fetches_mask_]; }

    RingWriter requests_;
    std::uint64_t next_ = 0; // the first position not wholly in the ring
    std::uint64_t submitted_ = 0;
    std::uint64_t acknowledged_ = 0; // of those that went through the ring
    std::uint64_t done_directly_ = 0;
    std::uint32_t sent_ = 0;     // bytes of the request at `next_`
    std::uint32_t detours_ = 0;  // requests in a row that took the ring only because it was busy
    std::uint32_t patience_ = 0; // polls left to wait for an answer
    bool answered_ = false;      // the peer's last frame acknowledged all that we had sent
    bool halted_ = false;
    Link& link_;
    Keys keys_;
    Activity& activity_;

    RingReader responses_;
    WorkStore work_;
    std::uint64_t fetches_mask_;
    base::Array<std::uint64_t> fetches_; // positions of the READs and atomics that await data
    std::uint64_t fetches_head_ = 0;
    std::uint64_t fetches_tail_ = 0;
    std::uint32_t fetched_ = 0; // bytes of the oldest
};

/// From this length on, a reference is cheaper than two copies.
inline constexpr std::uint32_t reference_threshold = 512;

} // namespace rdmadev::shm
