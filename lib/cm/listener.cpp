// SPDX-License-Identifier: BSD-3-Clause
#include "cm/request.hpp"
#include "rdmadev/base/present.hpp"
#include "rdmadev/core/handles.hpp"

#include <atomic>
#include <deque>
#include <mutex>

namespace rdmadev {

/// Carries requests from the control thread to whoever polls.
class cm::Listener {
public:
    Listener(std::shared_ptr<core::Device> device, const std::string& wanted, std::uint32_t backlog)
        : device_(std::move(device)), backlog_(backlog), listening_(*device_, [&](driver::Device& driver) {
              auto listening = driver.connector()->listen(
                  wanted, [this](std::unique_ptr<driver::Incoming> incoming) { arrive(std::move(incoming)); });
              address_ = listening->address;
              return listening;
          }) {}

    [[nodiscard]] const std::string& address() const noexcept { return address_; }
    [[nodiscard]] int descriptor() const noexcept { return signal_.descriptor(); }

    [[nodiscard]] std::unique_ptr<Request> take(bool may_block) {
        if (waiting_count_.load(std::memory_order_relaxed) == 0) {
            return nullptr;
        }
        const auto lock = may_block ? std::unique_lock(mutex_) : std::unique_lock(mutex_, std::try_to_lock);
        if (!lock) {
            return nullptr;
        }
        std::unique_ptr<Request> request = std::move(waiting_.front());
        waiting_.pop_front();
        if (--waiting_count_ == 0) {
            signal_.clear();
        }
        request->keep_open(device_);
        return request;
    }

private:
    void arrive(std::unique_ptr<driver::Incoming> incoming) {
        if (waiting_count_ >= backlog_) {
            incoming->reject({});
            return;
        }
        auto request = std::make_unique<Request>(*device_, std::move(incoming));
        const std::lock_guard lock(mutex_);
        waiting_.push_back(std::move(request));
        ++waiting_count_;
        signal_.raise();
    }

    std::shared_ptr<core::Device> device_;
    std::uint32_t backlog_;
    std::string address_;
    base::Signal signal_;
    std::mutex mutex_;
    std::deque<std::unique_ptr<Request>> waiting_;
    std::atomic<std::uint32_t> waiting_count_{0};
    core::Held<driver::Listening> listening_;
};

Listener::Listener(const Device& device, std::string_view address, const ListenOptions& options) {
    const auto& core = core::Handles::core_of(device);
    core->check_address(std::string(address));
    core->check_range("the backlog", options.backlog, 1, 65536);
    listener_ = std::make_unique<cm::Listener>(core, std::string(address), options.backlog);
}

Listener::Listener(Listener&&) noexcept = default;
Listener& Listener::operator=(Listener&&) noexcept = default;
Listener::~Listener() = default;

std::optional<ConnectRequest> Listener::poll() {
    auto request = base::present(listener_, "a Listener").take(false);
    return request ? std::optional(ConnectRequest(std::move(request))) : std::nullopt;
}

std::optional<ConnectRequest> Listener::wait(std::chrono::milliseconds timeout) {
    base::wait_readable(descriptor(), timeout);
    auto request = listener_->take(true);
    return request ? std::optional(ConnectRequest(std::move(request))) : std::nullopt;
}

int Listener::descriptor() const {
    return base::present(listener_, "a Listener").descriptor();
}

const std::string& Listener::address() const {
    return base::present(listener_, "a Listener").address();
}

} // namespace rdmadev
