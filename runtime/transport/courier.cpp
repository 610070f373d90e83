#include "runtime/transport/courier.h"

#include <sched.h>

#include <span>
#include <utility>
#include "runtime/wire.h"

namespace tpurun::peers {
namespace {

using std::chrono::duration_cast;
using std::chrono::microseconds;

constexpr int kSpins = 64;
/// Falling asleep and being woken costs tens of microseconds, so a shorter wait is spent yielding.
constexpr microseconds kYielding = 1ms;
/// A yield that takes longer has let another thread run, and spinning would only keep that one waiting.
constexpr auto kLoneYield = 2500ns;
constexpr Duration kAnnounceAfter = 200ms, kLongWait = 2ms, kReportInterval = 10s;

void relax() {
#ifdef __x86_64__
  __builtin_ia32_pause();
#endif
}

}  // namespace

Link* Courier::find_link(int peer) {
  // A lane of messages has a single peer.
  const auto index = static_cast<size_t>(lane_ == Lane::collective ? peer : 0);
  if (index >= links_.size()) links_.resize(index + 1);
  return links_[index] != nullptr ? links_[index]
                                  : links_[index] = depot_->switchboard.link(depot_->group, lane_, peer);
}

void Courier::round(const Call& call, std::span<const Outgoing> sends, std::span<Incoming> receives) {
  pending_.clear();
  for (const Outgoing& send : sends) pending_.push_back({.peer = send.to, .send = &send});
  for (Incoming& receive : receives) pending_.push_back({.peer = receive.from, .receive = &receive});
  while (!pending_.empty()) advance(call) ? end_wait() : wait(call);
}

bool Courier::advance(const Call& call) {
  bool moved = false;
  size_t kept = 0;
  touched_.clear();
  for (Transfer transfer : pending_) {
    if (transfer.link == nullptr) {
      transfer.link = find_link(transfer.peer);
      moved = moved || transfer.link != nullptr;
    }
    Progress progress = Progress::none;
    if (transfer.link != nullptr) {
      progress = transfer.send != nullptr ? transfer.link->send(call, *transfer.send)
                                          : transfer.link->receive(call, *transfer.receive);
      touched_.push_back(transfer.link);
    }
    if (progress >= Progress::closed) fail(call, transfer, progress);
    moved = moved || progress != Progress::none;
    if (progress != Progress::done) pending_[kept++] = transfer;
  }
  pending_.resize(kept);
  // Last, so that the cache misses of sending and of receiving overlap.
  for (Link* link : touched_) link->wake_peer();
  return moved;
}

void Courier::wait(const Call& call) {
  const Link* first = pending_.front().link;
  if (!shares_its_core_ && spins_ < kSpins && first != nullptr && first->is_in_memory()) {
    ++spins_;
    return relax();
  }
  const Clock::time_point now = Clock::now();
  const auto waited = now - *(waiting_since_ = waiting_since_.value_or(now));
  if (waited > kYielding) return sleep(call, duration_cast<Duration>(waited));
  sched_yield();
  shares_its_core_ = Clock::now() - now > kLoneYield;
}

void Courier::sleep(const Call& call, Duration waited) {
  Membership& group = depot_->group;
  ready_to_sleep_ = !ready_to_sleep_;
  if (ready_to_sleep_) {
    descriptors_.clear();
    for (const Transfer& transfer : pending_) {
      Link* link = transfer.link;
      descriptors_.push_back(link != nullptr
                                 ? pollfd{link->fd(), link->prepare_to_sleep(transfer.send != nullptr), 0}
                                 : pollfd{-1, 0, 0});
    }
    return;
  }
  Strings awaited;
  Strings unconnected;
  for (const Transfer& transfer : pending_) {
    awaited.push_back(std::to_string(transfer.peer));
    if (transfer.link != nullptr) continue;
    unconnected.push_back(awaited.back());
    if (group.has_gone(transfer.peer)) fail(call, transfer, Progress::closed);
  }
  const int peer = pending_.front().peer;
  if (waited >= kAnnounceAfter && announced_.empty()) {
    announced_ = lane_ == Lane::collective
                     ? wire::kCollectiveLane
                     : (lane_ == Lane::sending ? "send " : "recv ") + std::to_string(peer);
    group.say({"wait", announced_, std::to_string(call.number), describe(call), join(awaited, ","),
               join(unconnected, ",")});
  }
  if (const Duration timeout = depot_->timeout; waited >= timeout)
    group.fail(group.member(group.rank()).label + " timed out in " + name_of(call) + " after " +
               format_duration(timeout) + ", waiting for " + group.member(peer).label);

  const size_t news = descriptors_.size();
  descriptors_.push_back({group.fd(), POLLIN, 0});
  if (!unconnected.empty()) depot_->switchboard.add_descriptors(descriptors_);
  // Another thread may answer the call that this one waits for.
  rendezvous::doze(descriptors_, unconnected.empty() ? kNever : waited);
  for (size_t i = 0; i < pending_.size(); ++i) {
    if (descriptors_[i].revents != 0) pending_[i].link->on_ready();
  }
  if (descriptors_[news].revents != 0) group.read_news();
  group.throw_if_failed();
}

void Courier::end_wait() {
  spins_ = 0;
  if (!waiting_since_) return;
  const Clock::time_point now = Clock::now();
  const auto waited = now - *waiting_since_;
  waiting_since_.reset();
  ready_to_sleep_ = false;
  if (waited < kLongWait) return;
  waited_microseconds_ += duration_cast<microseconds>(waited).count();
  ++long_waits_;
  if (!announced_.empty()) depot_->group.say({"resume", std::exchange(announced_, {})});
  if (lane_ == Lane::collective && now - last_report_ > kReportInterval) {
    last_report_ = now;
    report_waiting();
  }
}

void Courier::report_waiting() {
  depot_->group.say({"waited", std::to_string(waited_microseconds_ / 1000), std::to_string(long_waits_)});
}

void Courier::fail(const Call& call, const Transfer& transfer, Progress progress) {
  Membership& group = depot_->group;
  const std::string& peer = group.member(transfer.peer).label;
  if (progress == Progress::closed) group.fail(name_of(call) + " lost its peer: " + peer + " has gone");
  const std::string& own = group.member(group.rank()).label;
  const Envelope& theirs = transfer.link->envelope();
  if (theirs.call == call) {
    group.fail("the ranks disagree in " + name_of(call) + ": " + peer + " sent " +
               counted(theirs.bytes, "byte") + ", but " + own + " expected " +
               std::to_string(transfer.receive->bytes));
  }
  const bool is_message = lane_ != Lane::collective;
  group.fail("the ranks disagree: " + peer + (is_message ? " sent " : " called ") + describe(theirs.call) +
             ", but " + own + (is_message ? " expected " : " called ") + describe(call));
}

}  // namespace tpurun::peers
