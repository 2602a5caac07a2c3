// SPDX-License-Identifier: BSD-3-Clause
// What a NIC's front end implements and uses. doc/simulator.md, "Adding a NIC", is the guide.
#pragma once

#include "engine/engine.hpp"
#include "engine/memory.hpp"
#include "engine/queue_pair.hpp"
#include "engine/run.hpp"

#include <rdma/rdma_user_ioctl_cmds.h>

namespace sim {

// One uverbs command, whether it came by write() or wrapped in an ioctl. Whatever follows the fixed core structure is
// in the driver's part, including the lists of POST_SEND and POLL_CQ.
struct Call {
    Bytes core_in;
    Bytes driver_in;
    MutableBytes core_out; // both zeroed beforehand
    MutableBytes driver_out;

    template <typename T>
    T request() const {
        return load<T>(core_in);
    }
    template <typename T>
    T driver_request() const {
        return load<T>(driver_in);
    }
    template <typename T>
    void respond(const T& response) const {
        store(core_out, bytes_of(response));
    }
    template <typename T>
    void driver_respond(const T& response) const {
        store(driver_out, bytes_of(response));
    }
};

// One ioctl method. A missing attribute is refused with EINVAL.
class Method {
public:
    explicit Method(ib_uverbs_ioctl_hdr& header) : header_(header) {}

    bool is(uint32_t object, uint32_t method) const {
        return header_.object_id == object && header_.method_id == method;
    }
    bool has(uint32_t id) const { return find(id) != nullptr; }
    Bytes input(uint32_t id) const;
    MutableBytes output(uint32_t id) const;
    uint64_t number(uint32_t id) const { return load<uint64_t>(input(id)); }
    // An object's handle or a descriptor, in either direction.
    uint32_t handle(uint32_t id) const { return static_cast<uint32_t>(attribute(id).data); }
    void set_handle(uint32_t id, uint32_t value) const { attribute(id).data = value; }

private:
    ib_uverbs_attr* find(uint32_t id) const;
    ib_uverbs_attr& attribute(uint32_t id) const;

    ib_uverbs_ioctl_hdr& header_;
};

struct CqRequest {
    uint32_t depth; // the front end leaves here what the response should report
    uint32_t flags; // ib_uverbs_ex_create_cq_flags
};

// The kernel driver's share of one context. The command layer has checked handles and the limits in Device before it
// calls these; they read the driver's request, write the driver's response, and may refuse().
class Driver : Pinned {
public:
    virtual ~Driver() = default;

    virtual std::shared_ptr<CompletionQueue> create_cq(CqRequest& request, const Call& call) = 0;
    // The response reports the new object's `config`, so round capacities there.
    virtual std::shared_ptr<QueuePair> create_qp(QpConfig config, const Call& call) = 0;
    virtual std::shared_ptr<SharedReceiveQueue> create_srq(SrqConfig config, const Call& call) = 0;
    // What mmap() finds at `offset`; null gives EINVAL.
    virtual std::shared_ptr<DeviceMemory> memory_at(uint64_t offset, size_t length) = 0;

    virtual void query_device(const Call&) {}
    virtual void alloc_pd(Domain&, const Call&) {}
    virtual void reg_mr(Region&, const Call&) {}
    virtual void create_ah(AddressHandle&, const Call&) {}
    // The command layer sets the limit afterwards.
    virtual void resize_srq(SharedReceiveQueue&, uint32_t /*depth*/, const Call&) {
        refuse(EINVAL, "the device cannot resize an SRQ");
    }
    // POST_SEND, POST_RECV, POST_SRQ_RECV, POLL_CQ, REQ_NOTIFY_CQ and RESIZE_CQ.
    virtual void command(ib_uverbs_write_cmds, const Call&) { refuse(EOPNOTSUPP, "the device lacks that command"); }
    // The driver's own ioctl methods. Only this error makes libibverbs fall back to a command.
    virtual void method(const Method&) { refuse(EPROTONOSUPPORT, ""); }
};

// One open /dev/infiniband/uverbs0, with its objects.
class Context : public File, Observer {
public:
    uint32_t add(std::shared_ptr<Object> object);
    // Refuses with EBUSY while another object depends on it.
    void destroy(uint32_t handle);

    // Refuses with EINVAL unless the handle names a T.
    template <typename T>
    std::shared_ptr<T> get(uint32_t handle) const {
        const auto entry = objects_.find(handle);
        auto object = entry == objects_.end() ? nullptr : std::dynamic_pointer_cast<T>(entry->second);
        require(object != nullptr, EINVAL, "the handle names no such object");
        return object;
    }

    // The T with that device-wide number, or null.
    template <typename T>
    std::shared_ptr<T> find(uint32_t number) const {
        for (const auto& [handle, object] : objects_)
            if (const auto* match = dynamic_cast<T*>(object.get()); match != nullptr && match->number == number)
                return std::dynamic_pointer_cast<T>(object);
        return nullptr;
    }

    std::unique_ptr<Driver> driver; // null before GET_CONTEXT
    std::shared_ptr<EventFile> async_events;

    void write(Bytes bytes) override;
    void ioctl(void* argument) override;
    void* map(void* hint, size_t length, int protection, int flags, uint64_t offset) override;
    dev_t device_number() const override;
    void closed() override;

private:
    void device_removed() override;
    void invoke(uint32_t number, Call call);
    void require_present(bool destroys);

    std::map<uint32_t, std::shared_ptr<Object>> objects_;
    NumberPool handles_;
    bool removed_ = false;
};

// For a descriptor's parser to throw, and its caller to report as a violation.
struct Malformed {
    const char* what;
};

inline void expect(bool condition, const char* otherwise) {
    if (!condition)
        throw Malformed{otherwise};
}

struct Profile {
    const char* name;
    const char* summary;
    const char* environment = nullptr; // "NAME=value", for what a provider takes from its environment
};

struct Family {
    const char* name;
    std::span<const Profile> profiles;
    // Reads the run's profiles, and refuses a combination that makes no sense.
    Device (*describe)();
    // Answers GET_CONTEXT.
    std::unique_ptr<Driver> (*open)(Context& context, const Call& call);
};

std::span<const Family* const> families();
// The family of this run.
const Family& family();

} // namespace sim
