#include "launcher/agent/voting.h"

#include <filesystem>

#include "launcher/detached/replication.h"
#include "launcher/protocol/fields.h"

namespace tpurun::agent {
namespace {

using namespace detached;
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

Voting::Voting(JoinVoters order, const std::string& agent_path)
    : order_(std::move(order)),
      listed_(decode_plan(order_.plan)),
      origin_(monotonic_now() - order_.now),
      folder_(voter_folder(order_.spool)) {
  links_.emplace(order_.voters, order_.self, listed_.peer_key, leases_of(listed_).slack(),
                 [this](size_t from, const run::Voter::Message& message) {
                   if (voter_) voter_->hear(from, message, now());
                 });
  const bool is_new = fs::create_directories(folder_);
  ownership_ = Ownership(folder_);
  // After the lock is taken, so that tpurun either finds this voter or has kept it from joining.
  if (!ownership_ || (is_new ? !replace_file(folder_ + kVoterAgent, agent_path)
                             : read_file(folder_ + kVoterAgent) != agent_path))
    throw std::system_error(ECANCELED, std::generic_category(), "it cannot be a voter in " + folder_);
}

Voting::~Voting() {
  if (!voter_) remove_tree(folder_);
}

void Voting::begin(bool rejoins) {
  run::PaxosRecord stored = decode_record(file_text(folder_ + kLedger));
  if (stored.value.empty()) stored = {.value = order_.ledger};
  voter_.emplace(listed_, mapped(order_.voters, &VoterAddress::name), order_.self, stored, rejoins,
                 kLedgerCodec, now());
}

void Voting::take_requests() {
  for (const RunRequest request : ownership_.take_requests()) {
    if (voter_ && ends_job(request)) voter_->note_stop();
    if (voter_ && request == RunRequest::resign) voter_->resign();
    order_.now = now();
    const bool is_alone = voter_ && voter_->is_alone(now());
    ownership_.answer(request, request == RunRequest::invite ? fields::encode(order_)
                               : is_alone                    ? kAlone
                                                             : "");
  }
}

void Voting::note_end(const PartEnded& ended) {
  std::optional<run::Stint> stint;
  if (const std::optional<Time>& launched = ended.launched_at) {
    const Time until = std::max(ended.saved_at.value_or(ended.heard_at), *launched);
    stint = {*launched - origin_,
             until - origin_,
             ended.saved_at > launched,
             false,
             ended.stepped_at.value_or(*launched) - origin_,
             ended.heard_at - origin_};
  }
  if (voter_) voter_->note_end(ended.result, ended.has_parted, stint);
}

std::vector<Order> Voting::orders_for(const run::Voter::Begin& begin) const {
  const Plan& plan = begin.plan;
  const auto voter_named = [this](const std::string& name) {
    return std::ranges::find(order_.voters, name, &VoterAddress::name);
  };
  std::vector<Order> orders;
  if (begin.host == 0) {
    std::vector<ReplicatedEvent> spares;
    for (size_t i = 0; i < plan.spares.size(); ++i) {
      if (const auto voter = voter_named(plan.spares[i].name);
          voter != order_.voters.end() && !plan.spares[i].is_absent)
        spares.push_back({{}, SpareChanged{static_cast<int>(i), Inventory{voter->server}}});
    }
    orders = {StartReplica{encode_whole_plan(plan), order_.run_id, order_.started, begin.origin, true,
                           begin.unfetched},
              Replicate{encode_events(spares)}};
  }
  const VoterAddress& chief = *voter_named(plan.hosts[0].name);
  orders.emplace_back(ReplicaAddress{
      static_cast<int>(begin.host), addresses_for(chief.address, order_.voters[order_.self].address.network),
      chief.replica_port, replica_key(plan, begin.round), spool_of_round(order_.spool, begin.round)});
  return orders;
}

Voting::Wishes Voting::watch(Poller& poller) {
  // A turn after it has resigned, so that its last messages have gone out.
  if (had_resigned_ && voter_ && links_ && (!disk_.is_busy() || voter_->is_alone(now()))) {
    unlink((folder_ + kVoterAgent).c_str());
    links_.reset();
    ownership_ = {};
  }
  poller.on(ownership_.fd(), POLLIN, [this] { take_requests(); });
  if (!voter_) return {};
  // Not sooner, since at the beginning a voter may call before the others listen.
  if (links_ && voter_->is_alone(now())) voter_->note_gone(links_->count_gone());
  const run::Voter::Actions actions = voter_->decide(now());
  if (const std::optional<run::PaxosRecord>& record = actions.write)
    disk_.run(
        [path = folder_ + kLedger, bytes = encode_record(*record)] { return commit_file(path, bytes, 0600); },
        [this](bool has_worked) { voter_->note_write(has_worked, now()); });
  disk_.watch(poller);
  if (links_) {
    for (const auto& [to, message] : actions.messages) links_->send(to, message);
    links_->watch(poller);
  }
  had_resigned_ = voter_->has_resigned();
  poller.due(had_resigned_ && links_ ? poller.now() + 1ms
                                     : std::max(origin_ + actions.wake, poller.now() + 1ms));
  if (!actions.begin) return {.stops_workers = actions.stops_workers};
  drop_old_output(order_.spool, actions.begin->round);
  return {orders_for(*actions.begin)};
}

}  // namespace tpurun::agent
