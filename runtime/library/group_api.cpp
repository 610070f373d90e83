// The C functions on groups. They check their arguments, so that nothing below has to.
#include <numeric>
#include <set>
#include <span>
#include <utility>

#include "runtime/library/boundary.h"
#include "runtime/library/group.h"
#include "runtime/wire.h"

struct tpurun_group : tpurun::library::Group {
  using Group::Group;
};

namespace tpurun::library {
namespace {

using collectives::Collectives;
using collectives::Kind;

constexpr uint64_t kMostElements = uint64_t{1} << 44;

Group& group_or_world(tpurun_group* group) {
  // Never destroyed, since other threads may still be in a call while the process exits.
  static std::atomic<Group*> world = nullptr;
  static std::mutex joining;
  if (group != nullptr) return *group;
  if (Group* known = world.load(std::memory_order_acquire)) return *known;
  const std::scoped_lock lock(joining);
  if (world == nullptr) {
    world = new Group({wire::kWorld, tpurun_rank(), tpurun_world_size()});
  }
  return *world;
}

Call make_call(Kind kind, size_t count, tpurun_type type, tpurun_op op = TPURUN_SUM, int root = 0) {
  require(static_cast<unsigned>(type) <= TPURUN_UINT8, "the type is none of tpurun_type");
  require(static_cast<unsigned>(op) <= TPURUN_AVERAGE, "the operation is none of tpurun_op");
  require(count < kMostElements, "the count is impossibly large; was it negative?");
  return {kind, static_cast<uint8_t>(type), static_cast<uint8_t>(op), root, count};
}

std::span<std::byte> buffer(const void* data, size_t count, const Call& call) {
  require(data != nullptr || count == 0, "a buffer is NULL");
  require((reinterpret_cast<uintptr_t>(data) & (call.element_bytes() - 1)) == 0 || count == 0,
          "a buffer is not aligned for its type");
  return {static_cast<std::byte*>(const_cast<void*>(data)), count * call.element_bytes()};
}

void require_apart(std::span<std::byte> a, std::span<std::byte> b) {
  require(a.empty() || b.empty() || a.data() + a.size() <= b.data() || b.data() + b.size() <= a.data(),
          "the input and the output overlap");
}

/// `whole` has a block for each rank, and `one` is this rank's or lies apart.
void require_block_or_apart(const Group& group, std::span<std::byte> whole, std::span<std::byte> one) {
  if (one.data() != whole.data() + (static_cast<size_t>(group.rank()) * one.size()))
    require_apart(whole, one);
}

void require_root(const Group& group, int root) {
  require(root >= 0 && root < group.size(), "the root is no rank of the group");
}

size_t for_all(const Group& group, size_t count) { return count * static_cast<size_t>(group.size()); }

}  // namespace
}  // namespace tpurun::library

using namespace tpurun;
using namespace tpurun::library;

tpurun_status tpurun_group_join(const char* name, int rank, int size, const int* job_ranks,
                                tpurun_group** group) {
  return guarded([&] {
    require(name != nullptr && group != nullptr, "an argument is NULL");
    require(rank >= 0 && rank < size, "this process is not among the group's ranks");
    peers::Application application{name, rank, size};
    require(application.name.size() <= wire::kLongestKey && application.name != wire::kWorld,
            "that name is too long, or is the world's");
    if (job_ranks != nullptr) application.job_ranks.assign(job_ranks, job_ranks + size);
    const std::set<int> distinct(application.job_ranks.begin(), application.job_ranks.end());
    require(distinct.empty() || (std::cmp_equal(distinct.size(), size) && *distinct.begin() >= 0 &&
                                 *distinct.rbegin() < tpurun_world_size()),
            "the ranks must be workers of the job, and each be listed once");
    *group = new tpurun_group(application);
  });
}

void tpurun_group_leave(tpurun_group* group) {
  if (group != nullptr && group->is_ours()) delete group;
}

tpurun_status tpurun_group_set_timeout(tpurun_group* group, double seconds) {
  return guarded([&] {
    require(seconds >= 0, "the timeout is negative");
    group_or_world(group).set_timeout(
        seconds == 0 || seconds > 1e9 ? kNever : Duration(static_cast<int64_t>(seconds * 1000)));
  });
}

void tpurun_group_abort(tpurun_group* group) {
  guarded([&] { group_or_world(group).abort(); });
}

tpurun_status tpurun_barrier(tpurun_group* group) {
  return guarded([&] {
    group_or_world(group).collective({}, [](Collectives& all, const Call& call) { all.barrier(call); });
  });
}

tpurun_status tpurun_all_reduce(tpurun_group* group, void* data, size_t count, tpurun_type type,
                                tpurun_op op) {
  return guarded([&] {
    const Call wanted = make_call(Kind::all_reduce, count, type, op);
    std::byte* bytes = buffer(data, count, wanted).data();
    group_or_world(group).collective(
        wanted, [&](Collectives& all, const Call& call) { all.all_reduce(call, bytes); });
  });
}

tpurun_status tpurun_reduce(tpurun_group* group, void* data, size_t count, tpurun_type type, tpurun_op op,
                            int root) {
  return guarded([&] {
    const Call wanted = make_call(Kind::reduce, count, type, op, root);
    std::byte* bytes = buffer(data, count, wanted).data();
    require_root(group_or_world(group), root);
    group_or_world(group).collective(wanted,
                                     [&](Collectives& all, const Call& call) { all.reduce(call, bytes); });
  });
}

tpurun_status tpurun_broadcast(tpurun_group* group, void* data, size_t count, tpurun_type type, int root) {
  return guarded([&] {
    const Call wanted = make_call(Kind::broadcast, count, type, TPURUN_SUM, root);
    std::byte* bytes = buffer(data, count, wanted).data();
    require_root(group_or_world(group), root);
    group_or_world(group).collective(wanted,
                                     [&](Collectives& all, const Call& call) { all.broadcast(call, bytes); });
  });
}

tpurun_status tpurun_all_gather(tpurun_group* group, void* out, const void* in, size_t count,
                                tpurun_type type) {
  return guarded([&] {
    const Call wanted = make_call(Kind::all_gather, count, type);
    Group& members = group_or_world(group);
    const auto whole = buffer(out, for_all(members, count), wanted);
    const auto own = buffer(in, count, wanted);
    require_block_or_apart(members, whole, own);
    members.collective(
        wanted, [&](Collectives& all, const Call& call) { all.all_gather(call, whole.data(), own.data()); });
  });
}

tpurun_status tpurun_reduce_scatter(tpurun_group* group, void* out, const void* in, size_t count,
                                    tpurun_type type, tpurun_op op) {
  return guarded([&] {
    const Call wanted = make_call(Kind::reduce_scatter, count, type, op);
    Group& members = group_or_world(group);
    const auto whole = buffer(in, for_all(members, count), wanted);
    const auto own = buffer(out, count, wanted);
    require_block_or_apart(members, whole, own);
    members.collective(wanted, [&](Collectives& all, const Call& call) {
      all.reduce_scatter(call, own.data(), whole.data());
    });
  });
}

tpurun_status tpurun_all_to_all(tpurun_group* group, void* out, const void* in, size_t count,
                                tpurun_type type) {
  return guarded([&] {
    const Call wanted = make_call(Kind::all_to_all, count, type);
    Group& members = group_or_world(group);
    const auto output = buffer(out, for_all(members, count), wanted);
    const auto input = buffer(in, for_all(members, count), wanted);
    require_apart(output, input);
    members.collective(wanted, [&](Collectives& all, const Call& call) {
      all.all_to_all(call, output.data(), nullptr, input.data(), nullptr);
    });
  });
}

tpurun_status tpurun_all_to_all_uneven(tpurun_group* group, void* out, const size_t* out_counts,
                                       const void* in, const size_t* in_counts, tpurun_type type) {
  return guarded([&] {
    const Call wanted = make_call(Kind::all_to_all_uneven, 0, type);
    require(out_counts != nullptr && in_counts != nullptr, "a list of counts is NULL");
    Group& members = group_or_world(group);
    const auto total = [&](const size_t* counts) {
      return std::accumulate(counts, counts + members.size(), size_t{0}, [&](size_t sum, size_t count) {
        return sum + make_call(wanted.kind, count, type).count;
      });
    };
    const auto output = buffer(out, total(out_counts), wanted);
    const auto input = buffer(in, total(in_counts), wanted);
    require_apart(output, input);
    require(out_counts[members.rank()] == in_counts[members.rank()],
            "this rank's own block has two different counts");
    members.collective(wanted, [&](Collectives& all, const Call& call) {
      all.all_to_all(call, output.data(), out_counts, input.data(), in_counts);
    });
  });
}

tpurun_status tpurun_send(tpurun_group* group, const void* data, size_t count, tpurun_type type, int to,
                          int tag) {
  return guarded([&] {
    const Call call = make_call(Kind::message, count, type, TPURUN_SUM, tag);
    group_or_world(group).send(call, buffer(data, count, call).data(), to);
  });
}

tpurun_status tpurun_recv(tpurun_group* group, void* data, size_t count, tpurun_type type, int from,
                          int tag) {
  return guarded([&] {
    const Call call = make_call(Kind::message, count, type, TPURUN_SUM, tag);
    group_or_world(group).receive(call, buffer(data, count, call).data(), from);
  });
}
