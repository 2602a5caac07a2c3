// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "rdmadev/core/capture.hpp"
#include "rdmadev/core/queue.hpp"
#include "rdmadev/core/queue_pair_life.hpp"

#include <array>
#include <functional>

namespace rdmadev::core {

/// The owner's half of a QP: its state (see `State`), and its side of the close sequence (see `driver::QueuePair`).
class QueuePair final : public Queue {
public:
    /// Its CQ owns the result.
    static QueuePair& create(CompletionQueue& cq, std::shared_ptr<Domain> domain, SharedReceiveQueue* srq,
                             const QueuePairConfig& config);

    [[nodiscard]] driver::SendPath& send_path() const noexcept { return *send_path_; }
    [[nodiscard]] std::uint32_t send_room() const noexcept;
    [[nodiscard]] std::uint32_t receive_room() const noexcept;
    [[nodiscard]] std::uint32_t read_depth() const noexcept {
        return state_ == State::ready ? agreement_.read_depth : 0;
    }
    [[nodiscard]] std::span<const std::byte> private_data() const noexcept { return agreement_.private_data; }
    [[nodiscard]] bool uses(const Queue& srq) const noexcept override;

    void submit() noexcept override {
        receive_path_->submit(); // first, so that an answer to these sends finds its receive
        send_path_->submit();
    }

    void close(std::chrono::milliseconds deadline) noexcept;
    void reset();
    void wait();

    /// Runs `start` on the control thread; the driver then reports the outcome.
    void begin_handshake(std::function<void(driver::QueuePair&)> start, std::chrono::milliseconds timeout,
                         std::string peer);

    [[nodiscard]] Endpoint endpoint() const;
    void connect(const Endpoint& peer, const PathOptions& path);
    [[nodiscard]] QueuePairInfo query() const;
    void modify(const QueuePairChanges& changes);
    void set_multicast(const Endpoint& group, bool member);
    [[nodiscard]] std::string dump() const;

    void start_capture(std::uint32_t records);
    void stop_capture() noexcept;
    [[nodiscard]] std::string read_capture();

    // On the control thread.

    void report_failure(Status status, Error error, std::vector<std::byte> private_data) override;
    void report_connected(driver::Agreement agreement) override;
    void report_last_receive() noexcept override { life_.note_last_receive(); }
    [[nodiscard]] bool uses_key(std::uint32_t key) const noexcept override { return life_.uses_key(key); }
    [[nodiscard]] Glance glance() const noexcept override { return {to_string(shape_.transport), life_.glance()}; }
    void shut_down() noexcept override { life_.end(); }

private:
    QueuePair(CompletionQueue& cq, std::shared_ptr<Domain> domain, const QueuePairShape& shape,
              std::uint64_t queue_context);

    [[nodiscard]] std::uint32_t reservation() const noexcept { return shape_.send_depth + shape_.receive_depth; }
    void take_room();
    void give_up_room() noexcept;
    void begin_life() noexcept;
    void adopt(const QueuePairLife::Birth& birth) noexcept;
    void become_ready(driver::Agreement agreement) noexcept;
    void begin_close() noexcept override;
    void continue_close(driver::Sink& sink) noexcept override;
    void give_back_the_rest(driver::Sink& sink) noexcept;
    void sweep() noexcept;
    void note_destroyed() noexcept;
    [[nodiscard]] Error elaborate(const Error& general) const override;

    /// Call this whenever a path has been pointed at the driver.
    void resume_capture() noexcept;

    // On the control thread.
    void create_in_background() noexcept;
    void stop() noexcept { life_.stop(patience_); }
    void note_drained() noexcept { life_.note_drained(); }
    void note_swept() noexcept { life_.note_swept(); }

    driver::SendPath* send_path_ = &send_refuser_;
    Refuser send_refuser_{*this};
    const QueuePairShape shape_;
    driver::QueuePair* driver_ = nullptr; // from adoption until it has closed
    driver::Agreement agreement_;
    std::uint64_t received_in_earlier_lives_ = 0;
    std::uint64_t sends_back_at_close_ = 0;
    std::uint32_t qkey_ = 0;
    std::chrono::milliseconds patience_{};
    bool drained_ = false;
    bool sweeping_ = false;
    bool destroyed_ = false;
    bool resetting_ = false;
    bool capturing_ = false;
    std::unique_ptr<Capture> capture_;                        // kept when it stops, to be read
    std::array<base::Array<std::uint64_t>, 2> last_contexts_; // the last life's completions point into these

    // Each is posted at most once a life, so closing allocates nothing.
    base::MemberTask<QueuePair, &QueuePair::create_in_background> create_task_{*this};
    base::MemberTask<QueuePair, &QueuePair::stop> stop_task_{*this};
    base::MemberTask<QueuePair, &QueuePair::note_drained> drained_task_{*this};
    base::MemberTask<QueuePair, &QueuePair::sweep> sweep_task_{*this};
    base::MemberTask<QueuePair, &QueuePair::note_swept> swept_task_{*this};
    base::MemberTask<QueuePair, &QueuePair::note_destroyed> destroyed_task_{*this};
    base::MemberTask<Queue, &Queue::shut_down> retire_task_{*this};

    QueuePairLife life_{*this, sweep_task_, destroyed_task_};
};

} // namespace rdmadev::core
