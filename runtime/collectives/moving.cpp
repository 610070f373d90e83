// The collectives that only move data.
#include <algorithm>

#include "runtime/collectives/collectives.h"

namespace tpurun::collectives {

/// Down a tree, piece by piece. For a large call the tree is a chain, so that no host sends anything twice.
void Collectives::broadcast(const Call& call, std::byte* data) {
  if (size_ == 1) return;
  barrier(call);
  const size_t ranks = by_host_.size();
  const auto place_of = [&](int member) {
    return static_cast<size_t>(std::ranges::find(by_host_, member) - by_host_.begin());
  };
  const size_t root = place_of(call.root);
  const size_t own = (place_of(rank_) + ranks - root) % ranks;
  const auto member_at = [&](size_t place) { return by_host_[(place + root) % ranks]; };
  const size_t bytes = call.bytes();
  const size_t pieces = (bytes + piece_ - 1) / piece_;
  // A chain only pays once it is full.
  const size_t fan_out = bytes <= tuning_.small_bytes ? tuning_.small_team : pieces < ranks ? 2 : 1;
  for (size_t step = 0; step <= pieces; ++step) {
    const size_t start = step * piece_;
    if (own > 0 && step < pieces)
      receives_.push_back({member_at((own - 1) / fan_out), data + start, std::min(piece_, bytes - start)});
    for (size_t child = (own * fan_out) + 1; step > 0 && child < std::min(ranks, ((own + 1) * fan_out) + 1);
         ++child)
      sends_.push_back({member_at(child), data + start - piece_, std::min(piece_, bytes - (start - piece_))});
    round(call);
  }
}

void Collectives::all_gather(const Call& call, std::byte* out, const std::byte* in) {
  const auto block = [&](int member) { return out + (static_cast<size_t>(member) * call.bytes()); };
  // Each begins with its own neighbour, so that they do not all call on one rank at once.
  for (int step = 1; step < size_; ++step) {
    const int member = (rank_ + step) % size_;
    sends_.push_back({member, in, call.bytes()});
    receives_.push_back({member, block(member), call.bytes()});
  }
  if (size_ > 1) round(call);
  if (in != block(rank_)) std::copy_n(in, call.bytes(), block(rank_));
}

void Collectives::all_to_all(const Call& call, std::byte* out, const size_t* out_counts, const std::byte* in,
                             const size_t* in_counts) {
  for (int member = 0; member < size_; ++member) {
    const auto bytes = [&](const size_t* counts) {
      return counts != nullptr ? counts[member] * call.element_bytes() : call.bytes();
    };
    if (member == rank_) {
      std::copy_n(in, bytes(in_counts), out);
    } else {
      sends_.push_back({member, in, bytes(in_counts)});
      receives_.push_back({member, out, bytes(out_counts)});
    }
    in += bytes(in_counts);
    out += bytes(out_counts);
  }
  std::ranges::rotate(sends_, sends_.begin() + rank_);
  if (size_ > 1) round(call);
}

}  // namespace tpurun::collectives
