#include "runtime/library/group.h"

#include <cstdlib>
#include <set>

namespace tpurun::library {
namespace {

/// The groups that have peers. Most programs exit without leaving them.
struct Register {
  std::mutex mutex;
  std::set<Group*> groups;
};

Register& joined() {
  static auto* const all = [] {
    std::atexit([] {
      const std::unique_lock lock(joined().mutex, std::try_to_lock);  // A fork may have left it locked.
      for (Group* group : lock ? joined().groups : std::set<Group*>{}) group->say_farewell();
    });
    return new Register();
  }();
  return *all;
}

std::unique_ptr<peers::Depot> join(const peers::Application& application) {
  if (application.size == 1) return nullptr;
  if (!rendezvous::runs_under_tpurun())
    throw std::runtime_error("a group of more than one needs processes that tpurun has started");
  return std::make_unique<peers::Depot>(application);
}

std::vector<int> hosts_of(const peers::Depot* depot) {
  if (depot == nullptr) return {0};
  std::vector<int> hosts;
  for (const peers::Member& member : depot->group.members()) hosts.push_back(member.host);
  return hosts;
}

}  // namespace

Group::Group(const peers::Application& application)
    : rank_(application.rank),
      size_(application.size),
      generation_(fork_generation()),
      depot_(join(application)),
      collective_(depot_.get(), peers::Lane::collective),
      collectives_(collective_.courier, hosts_of(depot_.get()), rank_) {
  const std::scoped_lock lock(joined().mutex);
  joined().groups.insert(this);
}

Group::~Group() {
  say_farewell();
  const std::scoped_lock lock(joined().mutex);
  joined().groups.erase(this);
}

void Group::say_farewell() {
  if (!depot_ || !is_ours()) return;
  collective_.courier.report_waiting();
  depot_->group.say({"leave", std::to_string(collective_.calls_begun)});
}

void Group::break_off(const Call& call, const std::exception& error) {
  if (!depot_) return;
  depot_->group.abort(name_of(call) + " lost its peer: " + depot_->group.member(rank_).label +
                      " broke it off (" + error.what() + ")");
}

void Group::abort() {
  if (depot_ && is_ours())
    depot_->group.abort("the group lost its peer: " + depot_->group.member(rank_).label + " has aborted it");
}

void Group::set_timeout(Duration timeout) {
  if (depot_) depot_->timeout = timeout;
}

Group::Lane& Group::message_lane(peers::Lane kind, int peer) {
  if (peer < 0 || peer >= size_ || peer == rank_)
    throw std::invalid_argument("the peer " + std::to_string(peer) + " is no other rank of this group of " +
                                std::to_string(size_));
  const std::scoped_lock lock(lanes_mutex_);
  return message_lanes_.try_emplace({kind, peer}, depot_.get(), kind).first->second;
}

void Group::send(Call call, const std::byte* data, int to) {
  Lane& lane = message_lane(peers::Lane::sending, to);
  const collectives::Outgoing message{to, data, call.bytes()};
  run(lane, call, [&] { lane.courier.round(call, {&message, 1}, {}); });
}

void Group::receive(Call call, std::byte* data, int from) {
  Lane& lane = message_lane(peers::Lane::receiving, from);
  collectives::Incoming message{from, data, call.bytes()};
  run(lane, call, [&] { lane.courier.round(call, {}, {&message, 1}); });
}

}  // namespace tpurun::library
