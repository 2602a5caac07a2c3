// SPDX-License-Identifier: BSD-3-Clause
#pragma once

// A command's way through a connection:
//
//     arrived -> decoded -> [pieces] -> [READs from the host] -> [disk] -> [WRITEs to the host] -> response

#include "nvmf/protocol/queue.hpp"
#include "nvmf/target/disk.hpp"
#include "nvmf/target/stores.hpp"

#include <rdmadev/cm.hpp>

namespace rdmadev::nvmf {

/// What an lcore lends to its connections.
struct Facilities {
    const Device& device;
    Subsystem& subsystem;
    CompletionQueue& cq;
    SharedReceiveQueue& srq; ///< empty unless the device `shares_receives`
    Stores& stores;
    Disk& disk;
    Clock::time_point now{};

    // For building one burst.
    std::vector<Read> reads{};
    std::vector<Write> writes{};
    std::vector<Request> responses{};
};

/// For a request that has passed `Subsystem::judge`.
[[nodiscard]] inline bool asks_for_admin_queue(const ConnectRequest& request) {
    return load<QueueRequest>(request.private_data()).queue_id == 0;
}

/// One NVMe queue on one QP. Its completions carry its address as their `queue`.
class Connection {
public:
    /// Starts building the QP, and accepts once that is done.
    Connection(Facilities& lcore, ConnectRequest request);

    /// The most requests that a queue of this depth has on its QP.
    [[nodiscard]] static std::uint32_t send_depth(std::uint32_t queue_depth) { return 2 * (queue_depth + max_pieces); }
    /// The room that it takes in its CQ, receives included.
    [[nodiscard]] static std::uint32_t cq_room(std::uint32_t queue_depth) {
        return queue_depth + send_depth(queue_depth);
    }

    void handle(const Completion& done);
    void back_from_disk(Task& task) noexcept;

    /// Moves arrived commands on, which frees their capsules.
    void start_commands();

    /// Posts all that is ready, with one doorbell. It may put that off if the lcore has other I/O queues to serve.
    void transmit(bool among_others) noexcept;

    /// Looks at the timers, and for events. Call it some times a second.
    void tick();

    /// Closes the QP. `why` is for the log, and the first one stands.
    void end(std::string_view why);

    [[nodiscard]] bool has_work() const noexcept {
        return arrived_count_ != 0 || unprovided_ != nullptr || !fetching_.empty() || !answering_.empty();
    }

    /// Neither the device nor the disk has anything of it, so it can be released and destroyed.
    [[nodiscard]] bool over() const noexcept { return closed_ && at_disk_ == 0; }
    void release() noexcept;

    [[nodiscard]] bool is_admin() const noexcept { return queue_.id() == 0; }
    [[nodiscard]] std::uint64_t commands() const noexcept { return commands_; }

    /// What has happened that an administrator would want to know, each thing once.
    [[nodiscard]] std::vector<std::string> take_news() { return std::exchange(news_, {}); }

    bool listed = false; ///< for the worker: it is on the list of those with work

private:
    struct Arrival {
        std::uint32_t slot;
        std::uint32_t length;
    };

    void accept();
    void received(const Completion& done);
    void sent(const Completion& done);
    [[nodiscard]] bool may_start();
    [[nodiscard]] bool provide_for(Task& task);
    void drop_arrival() noexcept;
    void execute(Task& task);
    void retire(Task& task) noexcept;
    void ask_for_data(std::uint32_t& room) noexcept;
    void answer(std::uint32_t& room, std::uint32_t most) noexcept;
    void copy_our_share(std::uint32_t& room) noexcept;
    void enqueue_bursts() noexcept;
    void tell(std::string_view what);
    void tell_of_connect(const Task& task);

    Facilities& lcore_;
    std::optional<ConnectRequest> request_;
    std::string peer_;
    Queue queue_;
    const std::uint32_t depth_; ///< as reserved: a Connect may ask for less
    std::uint32_t read_depth_ = 0;
    const Capabilities& can_;
    std::shared_ptr<Inbox> inbox_;
    std::shared_ptr<Allowance> controller_share_; ///< from its first I/O command on
    QueuePair qp_;

    bool connected_ = false;
    bool ending_ = false;
    bool closed_ = false;

    std::vector<Arrival> arrived_; ///< a ring
    std::uint32_t arrived_first_ = 0;
    std::uint32_t arrived_count_ = 0;
    Task* unprovided_ = nullptr; ///< the first arrival, decoded and waiting for pieces
    TaskList fetching_;
    TaskList answering_;

    std::uint32_t tasks_ = 0;
    std::uint32_t pieces_ = 0;
    bool within_shares_ = false; ///< `pieces_` and the controller's share count those that `unprovided_` waits for
    std::uint32_t reads_in_flight_ = 0;
    std::uint32_t at_disk_ = 0;
    std::uint64_t commands_ = 0;
    Clock::time_point last_progress_;
    bool told_of_disk_error_ = false;
    std::vector<std::string> news_;
};

} // namespace rdmadev::nvmf
