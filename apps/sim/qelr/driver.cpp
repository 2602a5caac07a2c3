// SPDX-License-Identifier: BSD-3-Clause
// The kernel driver, qedr (Linux drivers/infiniband/hw/qedr/verbs.c).
#include "engine/store_decoder.hpp"
#include "qelr/queues.hpp"

namespace sim::qelr {
namespace {

constexpr uint32_t max_cq_pages = 8192;

class QedrDriver : public Driver {
public:
    explicit QedrDriver(const Call& call)
        : region_(std::make_shared<DoorbellRegion>(call.driver_request<qedr_alloc_ucontext_req>())) {
        call.driver_respond(region_->terms);
    }
    ~QedrDriver() override { region_->end_packet(); }

    void alloc_pd(Domain& domain, const Call& call) override {
        call.driver_respond(qedr_alloc_pd_uresp{.pd_id = domain.number});
    }

    std::shared_ptr<CompletionQueue> create_cq(CqRequest& wanted, const Call& call) override {
        require(wanted.flags == 0, EOPNOTSUPP, "the device takes no CQ flags");
        const auto request = whole_request<qedr_create_cq_ureq>(call);
        const Ring ring(request.addr, request.len, max_cq_pages);
        // The kernel sizes the queue from one and its page list from the other, and never compares them.
        if (request.len != round_up((wanted.depth + uint64_t{1}) * cqe::size, page_size)) {
            violation(rule::command, "a CQ's len is not its cqe plus one, in whole pages");
            refuse(EINVAL, "len does not match cqe");
        }
        if (!all_zero(ring.read(0, ring.size())))
            violation(rule::cq, "the ring is not zeroed");
        const auto entries = static_cast<uint32_t>(request.len / cqe::size);
        const auto cq = std::make_shared<Cq>(region_, request.addr, entries);
        wanted.depth = entries - 1;
        call.driver_respond(
            qedr_create_cq_uresp{.db_offset = doorbell::cq, .icid = cq->icid(), .db_rec_addr = cq->record_offset()});
        return cq;
    }

    std::shared_ptr<QueuePair> create_qp(QpConfig config, const Call& call) override {
        require(config.capacity.max_inline_data <= traits().max_inline(), EINVAL, "max_inline_data is over the limit");
        config.capacity.max_inline_data = traits().max_inline();
        const auto qp = std::make_shared<Qp>(std::move(config), region_, whole_request<qedr_create_qp_ureq>(call));
        call.driver_respond(qp->response());
        return qp;
    }

    std::shared_ptr<SharedReceiveQueue> create_srq(SrqConfig config, const Call& call) override {
        const auto srq = std::make_shared<Srq>(std::move(config), whole_request<qedr_create_srq_ureq>(call));
        call.driver_respond(qedr_create_srq_uresp{.srq_id = static_cast<uint16_t>(srq->number)});
        return srq;
    }

    std::shared_ptr<DeviceMemory> memory_at(uint64_t offset, size_t length) override {
        if (offset == region_->terms.db_pa)
            return round_up(length, page_size) == DoorbellRegion::size ? region_->page : nullptr;
        const auto record = region_->records.find(offset);
        return record != region_->records.end() && length <= page_size ? record->second : nullptr;
    }

private:
    template <typename T>
    static T whole_request(const Call& call) {
        require(call.driver_in.size() >= sizeof(T), EINVAL, "the driver's part of the request is short");
        return call.driver_request<T>();
    }

    std::shared_ptr<DoorbellRegion> region_;
};

Device describe() {
    const Traits& is = traits();
    require(!is.iwarp || !is.enhanced_dpm, EINVAL, "iWARP has no enhanced direct packets; use the profile ldpm");
    require(is.recovery || !is.drops_doorbells, EINVAL, "drop-doorbells needs recovery; leave out one of the two");
    require(!is.traps || can_trap_stores, EINVAL, "that profile traps doorbells, which works only on x86-64");
    Device nic(is.iwarp ? Link::iwarp : Link::roce, RDMA_DRIVER_QEDR, QEDR_ABI_VERSION);
    nic.limits.vendor_id = nic.pci_vendor = 0x1077;
    nic.limits.vendor_part_id = nic.pci_device = 0x8070;
    nic.limits.fw_ver = 8 << 24 | 59 << 16 | 1 << 8;
    nic.limits.device_cap_flags |= IBV_DEVICE_MEM_MGT_EXTENSIONS;
    nic.limits.max_qp = nic.limits.max_cq = 16000; // so that each has an icid
    nic.limits.max_qp_wr = nic.limits.max_srq_wr = max_wqes;
    nic.limits.max_cqe = max_cq_pages * page_size / cqe::size - 1;
    nic.limits.max_sge = nic.limits.max_sge_rd = nic.limits.max_srq_sge = max_sges;
    nic.limits.max_mcast_grp = nic.limits.max_mcast_qp_attach = nic.limits.max_total_mcast_qp_attach = 0;
    nic.limits.atomic_cap = run().has_profile("no-atomics") ? IBV_ATOMIC_NONE : IBV_ATOMIC_GLOB;
    nic.completion_vectors = 4;
    nic.first_qp_number = 0xff0002;
    nic.has_uc = nic.has_ud = nic.reports_last_wqe = nic.reports_first_packet = false;
    nic.reads_as_writes = run().has_profile("reads-as-writes");
    if (is.enhanced_dpm) { // which cannot go from an address to itself
        Gid second = loopback_gid;
        second.back() = 2;
        nic.gids.insert(nic.gids.begin() + 2, {{second, false}, {second, true}});
    }
    return nic;
}

constexpr Profile profiles[] = {
    {"iwarp", "iWARP; the default is RoCE"},
    {"edpm", "enhanced direct packets, and 127.0.0.2 to send them to"},
    {"ldpm", "legacy direct packets"},
    {"old-edpm", "edpm, from an older kernel and firmware"},
    {"no-recovery", "an older kernel: no doorbell recovery records"},
    {"drop-doorbells", "drops one doorbell in four, and replays its record"},
    {"reads-as-writes", "a READ's own buffers need remote write access, as iWARP allows"},
    {"mpa-timeout", "with iwarp: every handshake times out once it is accepted"},
    {"no-atomics", "no PCIe atomics"},
    {"pedantic", "also the rules that the stock provider breaks"},
};

} // namespace

const Traits& traits() {
    static const Traits chosen = [] {
        Traits is{.iwarp = run().has_profile("iwarp"),
                  .enhanced_dpm = run().has_profile("edpm") || run().has_profile("old-edpm"),
                  .legacy_dpm = run().has_profile("ldpm"),
                  .old_dpm = run().has_profile("old-edpm"),
                  .recovery = !run().has_profile("no-recovery"),
                  .drops_doorbells = run().has_profile("drop-doorbells"),
                  .pedantic = run().has_profile("pedantic")};
        is.traps = run().strict || is.enhanced_dpm || is.legacy_dpm || !is.recovery || is.drops_doorbells;
        return is;
    }();
    return chosen;
}

} // namespace sim::qelr

namespace sim {

extern const Family qelr_family{
    "qelr", qelr::profiles, qelr::describe,
    [](Context&, const Call& call) -> std::unique_ptr<Driver> { return std::make_unique<qelr::QedrDriver>(call); }};

} // namespace sim
