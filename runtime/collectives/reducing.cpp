// The collectives that reduce. Inputs are always combined in the order of their team, never of their arrival.
#include <algorithm>
#include <span>

#include <bit>
#include "runtime/collectives/collectives.h"

namespace tpurun::collectives {
namespace {

/// The `index`th of `parts` near-equal slices, which may be empty.
std::span<std::byte> slice(const Call& call, std::span<std::byte> data, size_t index, size_t parts) {
  if (parts == 1) return data;
  const size_t element = call.element_bytes();
  const size_t count = data.size() / element;
  const size_t first = count * index / parts;
  return data.subspan(first * element, ((count * (index + 1) / parts) - first) * element);
}

/// Also for no bytes there is one chunk, which carries the call.
template <class Work>
void for_each_chunk(size_t bytes, size_t chunk_bytes, const Work& work) {
  size_t done = 0;
  do {
    work(done, std::min(chunk_bytes, bytes - done));
  } while ((done += chunk_bytes) < bytes);
}

/// A partial result of these would lose bits that the final one needs.
bool must_round_once(const Call& call) {
  const bool is_float = call.type == TPURUN_FLOAT32 || call.type == TPURUN_FLOAT64;
  const bool is_half = call.type == TPURUN_FLOAT16 || call.type == TPURUN_BFLOAT16;
  return call.op == TPURUN_AVERAGE ? !is_float
                                   : is_half && (call.op == TPURUN_SUM || call.op == TPURUN_PRODUCT);
}

}  // namespace

void Collectives::receive_from_team(const Level& level, size_t bytes) {
  for (const int member : level.team) {
    if (member != rank_) receives_.push_back({member, nullptr, bytes});
  }
}

void Collectives::combine(const Call& call, bool is_final, const Level& level, const std::byte* own,
                          Bytes out) {
  if (level.team.size() == 1 || out.empty()) return;
  inputs_.clear();
  for (size_t i = 0; i < level.team.size(); ++i)
    inputs_.push_back(i == level.own_place ? own : received_[i > level.own_place ? i - 1 : i].data);
  const auto op = call.op == TPURUN_AVERAGE && !is_final ? TPURUN_SUM : static_cast<tpurun_op>(call.op);
  reducer_for(static_cast<tpurun_type>(call.type), op)(
      out.data(), inputs_, out.size() >> std::countr_zero(call.element_bytes()), size_);
}

void Collectives::all_reduce_chunk(const Call& call, std::span<const Level> levels, Bytes data) {
  const Level& level = levels.front();
  const auto send_to_team = [&](Bytes bytes) {
    for (const int member : level.team) {
      if (member != rank_) sends_.push_back({member, bytes.data(), bytes.size()});
    }
  };
  const auto for_other_owners = [&](const auto& transfer) {
    for (size_t i = 0; i < level.owners; ++i) {
      if (i != level.own_place) transfer(level.team[i], slice(call, data, i, level.owners));
    }
  };
  if (level.owners == 0) {
    send_to_team(data);
    receive_from_team(level, data.size());
    round(call);
    return combine(call, true, level, data.data(), data);
  }
  const bool is_owner = level.own_place < level.owners;
  const Bytes own = is_owner ? slice(call, data, level.own_place, level.owners) : Bytes();
  for_other_owners([&](int owner, Bytes bytes) { sends_.push_back({owner, bytes.data(), bytes.size()}); });
  if (is_owner) receive_from_team(level, own.size());
  round(call);
  if (is_owner) {
    combine(call, levels.size() == 1, level, own.data(), own);
    if (levels.size() > 1) all_reduce_chunk(call, levels.subspan(1), own);
    send_to_team(own);
  }
  for_other_owners([&](int owner, Bytes bytes) { receives_.push_back({owner, bytes.data(), bytes.size()}); });
  round(call);
}

void Collectives::barrier(const Call& call) {
  if (size_ > 1) all_reduce_chunk(call, schedules_[1][0].levels, {});
}

void Collectives::all_reduce(const Call& call, std::byte* data) {
  if (size_ == 1) return;
  const Schedule& schedule =
      schedules_[call.bytes() <= tuning_.small_bytes ? 1 : 0][must_round_once(call) ? 1 : 0];
  for_each_chunk(call.bytes(), schedule.chunk_bytes, [&](size_t start, size_t bytes) {
    all_reduce_chunk(call, schedule.levels, {data + start, bytes});
  });
}

/// The root gets all inputs of a small call, and otherwise a reduced slice from each rank.
void Collectives::reduce(const Call& call, std::byte* data) {
  if (size_ == 1) return;
  barrier(call);
  const bool is_root = rank_ == call.root;
  const auto ranks = static_cast<size_t>(size_);
  const bool by_root_alone = size_ == 2 || call.bytes() <= tuning_.small_bytes;
  for_each_chunk(call.bytes(), by_root_alone ? piece_ : piece_ * ranks, [&](size_t start, size_t bytes) {
    const Bytes chunk(data + start, bytes);
    const auto share = [&](int member) {
      return by_root_alone ? chunk : slice(call, chunk, static_cast<size_t>(member), ranks);
    };
    for (const int member : everyone_.team) {
      if (member != rank_ && (member == call.root || !by_root_alone))
        sends_.push_back({member, share(member).data(), share(member).size()});
    }
    const Bytes own = share(rank_);
    if (is_root || !by_root_alone) receive_from_team(everyone_, own.size());
    round(call);
    if (is_root) combine(call, true, everyone_, own.data(), own);
    if (by_root_alone) return;
    if (!is_root) {
      scratch_.resize(own.size());
      combine(call, true, everyone_, own.data(), scratch_);
      sends_.push_back({call.root, scratch_.data(), scratch_.size()});
    }
    for (const int member : everyone_.team) {
      if (is_root && member != rank_)
        receives_.push_back({member, share(member).data(), share(member).size()});
    }
    round(call);
  });
}

void Collectives::reduce_scatter(const Call& call, std::byte* out, const std::byte* in) {
  if (size_ == 1) return void(std::copy_n(in, out == in ? 0 : call.bytes(), out));
  const auto block = [&](int member) { return in + (static_cast<size_t>(member) * call.bytes()); };
  for_each_chunk(call.bytes(), piece_, [&](size_t start, size_t bytes) {
    for (const int member : everyone_.team) {
      if (member != rank_) sends_.push_back({member, block(member) + start, bytes});
    }
    receive_from_team(everyone_, bytes);
    round(call);
    combine(call, true, everyone_, block(rank_) + start, {out + start, bytes});
  });
}

}  // namespace tpurun::collectives
