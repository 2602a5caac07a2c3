// SPDX-License-Identifier: BSD-3-Clause
#include "engine/file.hpp"

#include <atomic>
#include <map>

#include <sys/socket.h>

namespace sim {
namespace {

constexpr int descriptor_limit = 1 << 20;
std::atomic<bool> simulated[descriptor_limit];
std::atomic<unsigned> seen;

// Never destroyed: the program may use its descriptors from exit handlers.
using FileTable = std::map<int, std::shared_ptr<File>>;
FileTable* open_files;

FileTable& files() {
    if (open_files == nullptr)
        open_files = new FileTable;
    return *open_files;
}

} // namespace

File::File() {
    int ends[2];
    checked(::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends), "socketpair");
    fd_ = ends[0];
    our_end_ = Descriptor(ends[1]);
}

// One byte waits in the socket while the file is readable. Each call replaces it, which edge-triggered epoll needs.
void File::set_readable(bool readable) {
    if (fd_ < 0)
        return;
    char token = 0;
    if (readable)
        ::send(our_end_.get(), &token, 1, MSG_DONTWAIT | MSG_NOSIGNAL);
    if (std::exchange(readable_, readable))
        ::recv(fd_, &token, 1, MSG_DONTWAIT);
}

void File::hang_up() {
    ::shutdown(our_end_.get(), SHUT_WR);
}

void EventFile::push(const void* owner, Bytes record) {
    if (fd() < 0)
        return;
    records_.push_back({owner, Buffer(record.begin(), record.end())});
    set_readable(true);
}

std::vector<EventFile::Record> EventFile::extract(const void* owner) {
    std::vector<Record> extracted;
    for (Record& record : std::exchange(records_, {})) {
        if (record.owner == owner)
            extracted.push_back(std::move(record));
        else
            records_.push_back(std::move(record));
    }
    if (records_.empty())
        set_readable(false);
    return extracted;
}

uint32_t EventFile::discard(const void* owner) {
    return static_cast<uint32_t>(extract(owner).size());
}

bool EventFile::pending(const void* owner) const {
    return std::any_of(records_.begin(), records_.end(), [&](const Record& record) { return record.owner == owner; });
}

void EventFile::shut() {
    shut_ = true;
    hang_up();
}

EventFile::Record EventFile::pop() {
    if (records_.empty()) {
        require(!shut_, EIO, "the device was removed");
        throw WouldBlock{};
    }
    Record record = std::move(records_.front());
    records_.pop_front();
    if (records_.empty())
        set_readable(false);
    return record;
}

size_t EventFile::read(MutableBytes room) {
    require(records_.empty() || records_.front().bytes.size() <= room.size(), EINVAL, "no room for the event");
    const Record record = pop();
    store(room, record.bytes);
    return record.bytes.size();
}

bool is_simulated(int fd) {
    return fd >= 0 && fd < descriptor_limit && simulated[fd].load(std::memory_order_relaxed);
}

unsigned descriptors_seen() {
    return seen;
}

void adopt_file(std::shared_ptr<File> file) {
    const int fd = file->fd();
    require(fd < descriptor_limit, EMFILE, "the descriptor's number is too high");
    files()[fd] = std::move(file);
    simulated[fd] = true;
    seen = std::max<unsigned>(seen, fd + 1);
}

std::shared_ptr<File> find_file(int fd) {
    const auto entry = files().find(fd);
    return entry == files().end() ? nullptr : entry->second;
}

void forget_file(int fd) {
    simulated[fd] = false;
    if (const auto entry = files().extract(fd)) {
        entry.mapped()->closed();
        entry.mapped()->fd_ = -1;
    }
}

// Destroying the parent's objects would release its QP numbers and ports, so they are left as they are.
void disown_files() {
    static std::vector<FileTable*>* inherited = new std::vector<FileTable*>;
    inherited->push_back(std::exchange(open_files, nullptr));
}

} // namespace sim
