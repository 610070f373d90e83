#include "launcher/detached/voter_service.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <unistd.h>

#include <csignal>
#include <filesystem>

#include "base/owner_lock.h"
#include "launcher/detached/replication.h"
#include "launcher/detached/spool.h"
#include "launcher/protocol/fields.h"
#include "launcher/protocol/leases.h"
#include "launcher/record/journal.h"
#include "launcher/record/run_directory.h"

namespace tpurun::detached {
namespace {

namespace fs = std::filesystem;

constexpr uintmax_t kMostEarlierOutput = uintmax_t{256} << 20;

/// The earlier rounds together keep no more output than one does.
void drop_old_output(const std::string& first, size_t next_round) {
  uintmax_t bytes = 0;
  std::error_code error;
  for (size_t round = next_round; round-- > 0;) {
    const std::string spool = spool_of_round(first, round);
    for (const std::string& name : list_directory(spool)) {
      if (!name.starts_with("output.")) continue;
      const uintmax_t size = fs::file_size(fs::path(spool) / name, error);
      if (!error) bytes += size;
      if (bytes > kMostEarlierOutput) fs::remove(fs::path(spool) / name, error);
    }
  }
}

}  // namespace

VoterService::VoterService(const JoinVoters& order, Strings agent_command)
    : order_(order),
      agent_command_(std::move(agent_command)),
      listed_(decode_plan(order.plan)),
      origin_(monotonic_now() - order.now),
      folder_(voter_folder(order.spool)) {
  lines_.emplace(order.members, order.self, listed_.peer_key, leases_of(listed_).slack(),
                 [this](size_t from, const run::Voter::Message& message) {
                   if (voter_) voter_->hear(from, message, now());
                 });
  fs::create_directories(folder_);
  owner_lock_ = take_owner_lock(folder_ + run_file::kOwner);
}

VoterService::~VoterService() {
  if (std::error_code ignored; !voter_) fs::remove_all(folder_, ignored);
}

void VoterService::begin() {
  Strings names;
  for (const VoterAddress& member : order_.members) names.push_back(member.name);
  voter_.emplace(listed_, names, order_.self, order_.ledger,
                 run::Voter::Codec{encode_ledger, decode_ledger, decode_ending}, now());
}

void VoterService::on_request(int signal) {
  if (!voter_) return;
  if (signal == run_request::kStop) voter_->note_stop();
  if (signal == run_request::kLetGo) voter_->resign();
}

void VoterService::leave() {
  on_request(run_request::kLetGo);
  if (agent_ && !signal_owner(spool_ + run_file::kOwner, SIGTERM)) agent_.reset();
}

void VoterService::note_end(const std::string& spool) {
  if (!voter_) return;
  LeaseExpiry expiry;
  try {
    expiry = fields::decode<LeaseExpiry>(read_file(spool + kLeaseExpired).value_or(""));
  } catch (const ProtocolError&) {
    expiry = {};
  }
  std::optional<run::Stint> stint;
  if (const std::optional<Time>& launched = expiry.launched_at) {
    const Time until = std::max(expiry.saved_at.value_or(expiry.heard_at), *launched);
    stint = {*launched - origin_, until - origin_, expiry.saved_at > launched};
  }
  voter_->note_end(read_file(spool + kResult).value_or(""), expiry.has_parted, stint);
}

void VoterService::start_agent(const run::Voter::Begin& begin) {
  const Plan& plan = begin.plan;
  const auto member_named = [this](const std::string& name) {
    return std::ranges::find(order_.members, name, &VoterAddress::name);
  };
  std::vector<Order> orders;
  if (begin.host == 0) {
    std::vector<ReplicatedEvent> spares;
    for (size_t i = 0; i < plan.spares.size(); ++i) {
      if (const auto member = member_named(plan.spares[i].name);
          member != order_.members.end() && !plan.spares[i].is_absent)
        spares.push_back({{}, SpareChanged{static_cast<int>(i), Inventory{member->server}}});
    }
    orders = {StartReplica{encode_whole_plan(plan), order_.run_id, order_.started, begin.origin, true,
                           begin.unfetched},
              Replicate{encode_events(spares)}};
  }
  const VoterAddress& chief = *member_named(plan.hosts[0].name);
  spool_ = spool_of_round(order_.spool, begin.round);
  orders.emplace_back(ReplicaAddress{
      static_cast<int>(begin.host), addresses_for(chief.address, order_.members[order_.self].address.network),
      chief.replica_port, replica_key(plan, begin.round), spool_});
  drop_old_output(order_.spool, begin.round);
  try {
    agent_ = std::make_unique<Child>(agent_command_, false);
    write_all(agent_->in.get(), fields::encode(orders));
    agent_->in.reset();
  } catch (const std::system_error&) {
    note_end(spool_);
  }
}

void VoterService::watch_agent(Poller& poller) {
  if (!agent_) return;
  if (agent_->exit_code()) {
    agent_.reset();
    note_end(spool_);
    poller.due(poller.now() + 1ms);
  }
}

void VoterService::write_down(const run::Voter& voter) {
  const run::Paxos& paxos = voter.paxos();
  const std::string head =
      fmt::format("{} {} {}\n", paxos.stamp().term, paxos.stamp().version, paxos.is_agreed() ? 1 : 0);
  if (head != ledger_head_ && replace_file(folder_ + kLedger, head + paxos.value(), 0600))
    ledger_head_ = head;
  if (std::exchange(is_alone_, voter.is_alone(now())) == is_alone_) return;
  if (is_alone_) Fd(creat((folder_ + kAlone).c_str(), 0600)).reset();
  if (!is_alone_) unlink((folder_ + kAlone).c_str());
}

bool VoterService::watch(Poller& poller) {
  if (!voter_) return false;
  // A turn after it has resigned, so that its last letters have gone out.
  if (std::exchange(had_resigned_, voter_->has_resigned())) {
    lines_.reset();
    owner_lock_.reset();
  }
  watch_agent(poller);
  // Not sooner, since at the beginning a voter may call before the others listen.
  if (lines_ && voter_->is_alone(now())) voter_->note_gone(lines_->count_gone());
  const run::Voter::Actions actions = voter_->decide(now());
  if (lines_) {
    // First, so that whoever finds this voter gone also finds all that it has promised.
    write_down(*voter_);
    for (const run::Voter::Letter& letter : actions.letters) lines_->send(letter);
    lines_->watch(poller);
  }
  if (actions.begin) start_agent(*actions.begin);
  if (actions.stops_agent && agent_ && !signal_owner(spool_ + run_file::kOwner, run_request::kLetGo)) {
    agent_.reset();
    note_end(spool_);
  }
  poller.due(std::max(origin_ + actions.wake, poller.now() + 1ms));
  if (voter_->has_resigned() && lines_) poller.due(poller.now() + 1ms);
  return actions.stops_agent && spool_.empty();
}

}  // namespace tpurun::detached
