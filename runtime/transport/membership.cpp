#include "runtime/transport/membership.h"

namespace tpurun::peers {
namespace {

constexpr Duration kVerdictPatience = 500ms;
/// The news of a member's end can outrun the last connection that it made.
constexpr Duration kInFlight = 200ms;

int number(const std::string& text) { return static_cast<int>(parse_integer(text).value_or(0)); }

}  // namespace

Membership::Membership(const Application& application, const std::string& contact) : rank_(application.rank) {
  Strings job_ranks;
  for (const int rank : application.job_ranks) job_ranks.push_back(std::to_string(rank));
  const Strings cards = line_.ask({"join", application.name, std::to_string(rank_),
                                   std::to_string(application.size), join(job_ranks, ","), contact});
  for (size_t i = 0; i + 3 < cards.size(); i += 4)
    members_.push_back({cards[i], number(cards[i + 1]), cards[i + 2], cards[i + 3]});
}

void Membership::say(const Strings& fields) {
  const std::scoped_lock lock(mutex_);
  line_.say(fields);
}

void Membership::read_news() {
  const std::scoped_lock lock(mutex_);
  while (const std::optional<Strings> news = first_reason_.empty() ? line_.hear() : std::nullopt) {
    if (news->front() == "gone") gone_.emplace(number(news->back()), monotonic_now());
    if (news->front() != "error") continue;
    first_reason_ = news->back();
    failed_ = true;
  }
}

bool Membership::has_gone(int rank) {
  const std::scoped_lock lock(mutex_);
  return gone_.contains(rank) && monotonic_now() - gone_[rank] > kInFlight;
}

void Membership::abort(const std::string& reason) {
  const std::scoped_lock lock(mutex_);
  if (failed_.exchange(true)) return;
  own_reason_ = reason;
  patience_ends_ = monotonic_now() + kVerdictPatience;
  line_.say({"fail", reason});
}

void Membership::fail(const std::string& reason) {
  abort(reason);
  // Leaving before tpurun has heard would make this rank the next one's reason.
  while (true) {
    read_news();
    {
      const std::scoped_lock lock(mutex_);
      if (!first_reason_.empty() || monotonic_now() >= patience_ends_)
        throw std::runtime_error(first_reason_.empty() ? own_reason_ : first_reason_);
    }
    pollfd news{fd(), POLLIN, 0};
    poll(&news, 1, 20);
  }
}

}  // namespace tpurun::peers
