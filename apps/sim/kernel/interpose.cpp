// SPDX-License-Identifier: BSD-3-Clause
// The preloaded library's exports: the C library's entry points to the system calls that reach an RDMA device.
// They are defined under their link names, clear of the headers' large-file and fortify aliases.
#include "engine/engine.hpp"
#include "engine/eviction.hpp"
#include "engine/memory.hpp"
#include "engine/run.hpp"
#include "kernel/deferral.hpp"
#include "kernel/nodes.hpp"
#include "kernel/upsets.hpp"

#include <cstdarg>

#include <dirent.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <linux/netlink.h>
#include <rdma/rdma_user_ioctl_cmds.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>

namespace sim {
namespace {

// Defines the export `name`, in whose body `real` is the function that it hides.
#define INTERPOSE(Result, name, parameters, ...)                                                                       \
    extern "C" [[gnu::visibility("default")]] Result sim_##name parameters __asm__(#name);                             \
    Result sim_##name parameters {                                                                                     \
        static std::atomic<void*> next;                                                                                \
        if (next.load(std::memory_order_relaxed) == nullptr)                                                           \
            next.store(::dlsym(RTLD_NEXT, #name), std::memory_order_relaxed);                                          \
        const auto real = reinterpret_cast<decltype(&sim_##name)>(next.load(std::memory_order_relaxed));               \
        __VA_ARGS__                                                                                                    \
    }

bool ours(int fd) {
    return is_simulated(fd) && !Lock::held();
}

// Runs `call` under the lock, and turns a refusal into errno. If it would block, waits on `fd` as the program asked.
template <typename Call>
long system_call(int fd, const Call& call) {
    const int saved_errno = errno;
    for (;;) {
        int error = 0;
        long result = 0;
        std::shared_ptr<File> awaited; // as in the kernel, closing the descriptor does not end the wait
        {
            const Lock lock;
            try {
                result = static_cast<long>(call());
            } catch (const Refusal& refusal) {
                error = refusal.error;
                if (run().verbose && !refusal.reason.empty())
                    say(fmt::format("{}: {}", std::strerror(error), refusal.reason));
            } catch (const DmaFault&) {
                error = EFAULT;
            } catch (const WouldBlock&) {
                awaited = find_file(fd);
            }
        }
        if (!awaited) {
            errno = error != 0 ? error : saved_errno;
            return error != 0 ? -1 : result;
        }
        char token = 0;
        if (::recv(fd, &token, 1, MSG_PEEK) < 0)
            return -1;
    }
}

template <typename Call>
long on_file(int fd, const Call& call) {
    return system_call(fd, [&] {
        const std::shared_ptr<File> file = find_file(fd);
        require(file != nullptr, is_simulated(fd) ? EACCES : EBADF, "the descriptor is not this process's own");
        return call(*file);
    });
}

ssize_t read_file(int fd, void* buffer, size_t size) {
    return on_file(fd, [&](File& file) { return file.read({static_cast<uint8_t*>(buffer), size}); });
}

ssize_t write_file(int fd, const void* buffer, size_t size) {
    return on_file(fd, [&](File& file) {
        file.write({static_cast<const uint8_t*>(buffer), size});
        return size;
    });
}

void release(int fd) {
    if (ours(fd) && owns_state()) {
        const Lock lock;
        forget_file(fd);
    }
}

void release_range(unsigned first, unsigned last) {
    for (unsigned fd = first; fd <= last && fd < descriptors_seen(); ++fd)
        release(static_cast<int>(fd));
}

// A path, moved into the run's directory if it is one of those that an RDMA device adds.
class Redirected {
public:
    explicit Redirected(const char* path) : path_(path) {
        const std::string_view text = path == nullptr ? "" : path;
        if (!(text.starts_with("/sys/class/infiniband") || text.starts_with("/sys/class/misc/rdma_cm") ||
              text.starts_with("/dev/infiniband")) ||
            find_run() == nullptr)
            return;
        // The connection manager outlives the device.
        moved_ = fmt::format("{}/{}{}", run().directory,
                             run().removed() && text.ends_with(rdma_cm_node) ? "root.removed" : "root", text);
        if (text.starts_with("/dev/"))
            node_ = text.ends_with(uverbs_node) ? uverbs_number() : text.ends_with(rdma_cm_node) ? rdma_cm_number() : 0;
    }

    operator const char*() const { return moved_.empty() ? path_ : moved_.c_str(); }
    dev_t node() const { return node_; }

private:
    const char* path_;
    std::string moved_;
    dev_t node_ = 0;
};

template <typename Open>
int open_path(const char* path, int flags, const Open& open_really) {
    const Redirected redirected(path);
    if (redirected.node() == 0)
        return open_really(redirected);
    return static_cast<int>(system_call(-1, [&] {
        const bool uverbs = redirected.node() == uverbs_number();
        require(!uverbs || !run().removed(), ENOENT, "the device was removed");
        const int fd = (uverbs ? open_uverbs() : open_rdma_cm())->fd();
        ::fcntl(fd, F_SETFL, flags & O_NONBLOCK);
        return fd;
    }));
}

int as_device(int result, dev_t number, struct stat* status) {
    if (result == 0 && number != 0) {
        status->st_mode = S_IFCHR | 0666;
        status->st_rdev = number;
    }
    return result;
}

dev_t device_number(int fd) {
    if (!ours(fd))
        return 0;
    const Lock lock;
    const std::shared_ptr<File> file = find_file(fd);
    return file ? file->device_number() : 0;
}

const sigset_t* without_faults(const sigset_t* set, sigset_t& room) {
    if (set == nullptr)
        return nullptr;
    room = *set;
    ::sigdelset(&room, SIGSEGV);
    return &room;
}

void set_netlink_address(void* address, socklen_t* length, uint32_t port) {
    if (address == nullptr)
        return;
    store({static_cast<uint8_t*>(address), *length}, bytes_of(sockaddr_nl{.nl_family = AF_NETLINK, .nl_pid = port}));
    *length = sizeof(sockaddr_nl);
}

// Reading an argument that the caller left out is harmless on x86-64 and arm64.
#define LAST_ARGUMENT(Type, name, after)                                                                               \
    va_list rest;                                                                                                      \
    va_start(rest, after);                                                                                             \
    const auto name = va_arg(rest, Type); /* NOLINT(bugprone-macro-parentheses): a declaration */                      \
    va_end(rest);

#define OPEN(name)                                                                                                     \
    INTERPOSE(int, name, (const char* path, int flags, ...),                                                           \
              LAST_ARGUMENT(mode_t, mode, flags) return open_path(                                                     \
                  path, flags, [&](const char* to) { return real(to, flags, mode); });)
#define OPEN_AT(name)                                                                                                  \
    INTERPOSE(int, name, (int at, const char* path, int flags, ...),                                                   \
              LAST_ARGUMENT(mode_t, mode, flags) return open_path(                                                     \
                  path, flags, [&](const char* to) { return real(at, to, flags, mode); });)
#define OPEN_FORTIFIED(name)                                                                                           \
    INTERPOSE(int, name, (const char* path, int flags),                                                                \
              return open_path(path, flags, [&](const char* to) { return real(to, flags); });)
#define STAT(name)                                                                                                     \
    INTERPOSE(int, name, (const char* path, struct stat* status), const Redirected to(path);                           \
              return as_device(real(to, status), to.node(), status);)
#define STAT_AT(name)                                                                                                  \
    INTERPOSE(int, name, (int at, const char* path, struct stat* status, int flags), const Redirected to(path);        \
              return as_device(real(at, to, status, flags), to.node(), status);)
#define FSTAT(name)                                                                                                    \
    INTERPOSE(int, name, (int fd, struct stat* status), return as_device(real(fd, status), device_number(fd), status);)
#define SCANDIR(name)                                                                                                  \
    INTERPOSE(int, name, (const char* path, void* list, void* filter, void* order),                                    \
              return real(Redirected(path), list, filter, order);)
#define MMAP(name)                                                                                                     \
    INTERPOSE(void*, name, (void* hint, size_t length, int protection, int flags, int fd, off_t offset),               \
              if ((flags & MAP_ANONYMOUS) != 0 || !ours(fd)) return real(hint, length, protection, flags, fd, offset); \
              return reinterpret_cast<void*>(on_file(fd, [&](File& file) {                                             \
                  return reinterpret_cast<long>(file.map(hint, length, protection, flags, offset));                    \
              }));)

} // namespace

// clang-format off
OPEN(open) OPEN(open64)
OPEN_AT(openat) OPEN_AT(openat64)
OPEN_FORTIFIED(__open_2) OPEN_FORTIFIED(__open64_2)
STAT(stat) STAT(stat64) STAT(lstat) STAT(lstat64)
STAT_AT(fstatat) STAT_AT(fstatat64)
FSTAT(fstat) FSTAT(fstat64)
SCANDIR(scandir) SCANDIR(scandir64)
MMAP(mmap) MMAP(mmap64)

INTERPOSE(FILE*, fopen, (const char* path, const char* mode), return real(Redirected(path), mode);)
INTERPOSE(FILE*, fopen64, (const char* path, const char* mode), return real(Redirected(path), mode);)
INTERPOSE(DIR*, opendir, (const char* path), return real(Redirected(path));)
INTERPOSE(int, access, (const char* path, int mode), return real(Redirected(path), mode);)
INTERPOSE(int, faccessat, (int at, const char* path, int mode, int flags),
    return real(at, Redirected(path), mode, flags);)
INTERPOSE(ssize_t, readlink, (const char* path, char* target, size_t size),
    return real(Redirected(path), target, size);)
INTERPOSE(char*, realpath, (const char* path, char* resolved), return real(Redirected(path), resolved);)
INTERPOSE(int, statx, (int at, const char* path, int flags, unsigned mask, void* status),
    return real(at, Redirected(path), flags, mask, status);)

INTERPOSE(ssize_t, read, (int fd, void* buffer, size_t size),
    return ours(fd) ? read_file(fd, buffer, size) : real(fd, buffer, size);)
INTERPOSE(ssize_t, __read_chk, (int fd, void* buffer, size_t size, size_t room),
    return ours(fd) && size <= room ? read_file(fd, buffer, size) : real(fd, buffer, size, room);)
INTERPOSE(ssize_t, write, (int fd, const void* buffer, size_t size),
    if (deferral::enabled && is_simulated(fd) && deferral::keep_write(fd, buffer, size))
        return static_cast<ssize_t>(size);
    return ours(fd) ? write_file(fd, buffer, size) : real(fd, buffer, size);)
INTERPOSE(int, close, (int fd),
    release(fd);
    return real(fd);)
INTERPOSE(int, close_range, (unsigned first, unsigned last, int flags),
    if ((flags & CLOSE_RANGE_CLOEXEC) == 0)
        release_range(first, last);
    return real(first, last, flags);)
INTERPOSE(void, closefrom, (int first),
    release_range(first, UINT_MAX);
    real(first);)
INTERPOSE(int, dup3, (int from, int to, int flags),
    if (from != to)
        release(to);
    return real(from, to, flags);)
INTERPOSE(int, dup2, (int from, int to),
    if (from != to)
        release(to);
    return real(from, to);)
INTERPOSE(int, ioctl, (int fd, unsigned long request, ...),
    LAST_ARGUMENT(void*, argument, request)
    if (!ours(fd) || static_cast<uint32_t>(request) != static_cast<uint32_t>(RDMA_VERBS_IOCTL))
        return real(fd, request, argument);
    if (deferral::enabled && deferral::keep_ioctl(fd, argument))
        return 0;
    return static_cast<int>(on_file(fd, [&](File& file) { file.ioctl(argument); return 0; }));)

// A trapped store is a SIGSEGV, which must reach us whatever the program blocks or handles.
INTERPOSE(int, sigaction, (int number, const struct sigaction* action, struct sigaction* previous),
    return number == SIGSEGV && chain_fault_action(action, previous) ? 0 : real(number, action, previous);)
INTERPOSE(sighandler_t, signal, (int number, sighandler_t handler),
    struct sigaction action {};
    action.sa_handler = handler;
    return number == SIGSEGV && chain_fault_action(&action, &action) ? action.sa_handler : real(number, handler);)
INTERPOSE(int, pthread_sigmask, (int how, const sigset_t* set, sigset_t* previous),
    sigset_t room;
    return real(how, without_faults(set, room), previous);)
INTERPOSE(int, sigprocmask, (int how, const sigset_t* set, sigset_t* previous),
    sigset_t room;
    return real(how, without_faults(set, room), previous);)

// Netlink. No other simulated descriptor is a socket to the program.
INTERPOSE(int, socket, (int domain, int type, int protocol),
    if (domain != AF_NETLINK || protocol != NETLINK_RDMA || find_run() == nullptr)
        return real(domain, type, protocol);
    return static_cast<int>(system_call(-1, [] { return open_netlink()->fd(); }));)
INTERPOSE(int, bind, (int fd, const sockaddr* address, socklen_t length),
    return ours(fd) ? 0 : real(fd, address, length);)
INTERPOSE(int, getsockname, (int fd, sockaddr* address, socklen_t* length),
    if (!ours(fd))
        return real(fd, address, length);
    set_netlink_address(address, length, ::getpid());
    return 0;)
INTERPOSE(ssize_t, send, (int fd, const void* buffer, size_t size, int flags),
    return ours(fd) ? write_file(fd, buffer, size) : real(fd, buffer, size, flags);)
INTERPOSE(ssize_t, sendto, (int fd, const void* buffer, size_t size, int flags, const sockaddr* to, socklen_t length),
    return ours(fd) ? write_file(fd, buffer, size) : real(fd, buffer, size, flags, to, length);)
INTERPOSE(ssize_t, sendmsg, (int fd, const msghdr* message, int flags),
    if (!ours(fd) || message->msg_iovlen != 1)
        return real(fd, message, flags);
    return write_file(fd, message->msg_iov->iov_base, message->msg_iov->iov_len);)
INTERPOSE(ssize_t, recv, (int fd, void* buffer, size_t size, int flags),
    return ours(fd) && (flags & MSG_PEEK) == 0 ? read_file(fd, buffer, size) : real(fd, buffer, size, flags);)
INTERPOSE(ssize_t, recvmsg, (int fd, msghdr* message, int flags),
    if (!ours(fd) || message->msg_iovlen != 1)
        return real(fd, message, flags);
    set_netlink_address(message->msg_name, &message->msg_namelen, 0);
    message->msg_flags = 0;
    message->msg_controllen = 0;
    return read_file(fd, message->msg_iov->iov_base, message->msg_iov->iov_len);)
// clang-format on

} // namespace sim

// For tests, which find it with dlsym. It takes the commands of `rdmadev-sim --control`, and those named here. When
// it returns, this process has seen the effect. The result is -1, with errno, for an unknown command.
extern "C" [[gnu::visibility("default")]] long rdmadev_sim_control(const char* command) {
    return sim::system_call(-1, [&]() -> uint64_t {
        sim::require(sim::find_run() != nullptr && command != nullptr, EINVAL, "");
        const std::string_view action = command;
        if (action == "step" || action == "step-and-evict") {
            sim::deferral::deliver();
            action == "step" ? sim::engine().step() : sim::eviction::after([] { sim::engine().step(); });
            return 0;
        }
        if (action == "objects")
            return sim::Counted::alive;
        if (action == "defer-posts") {
            sim::deferral::enabled = true;
            return 0;
        }
        if (sim::upset(action))
            return 0;
        const uint64_t result = sim::control(command).value_or(0);
        sim::engine().notice_removal();
        return result;
    });
}
