#include "launcher/deputy/stewardship.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <unistd.h>

#include <csignal>
#include <filesystem>

#include "base/owner_lock.h"
#include "launcher/deputy/journal.h"
#include "launcher/deputy/spool.h"
#include "launcher/protocol/fields.h"
#include "launcher/protocol/leases.h"
#include "launcher/record/run_directory.h"
#include "launcher/record/run_state.h"

namespace tpurun::deputy {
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

Stewardship::Stewardship(const Commission& order, Strings agent_command)
    : order_(order),
      agent_command_(std::move(agent_command)),
      listed_(decode_plan(order.plan)),
      origin_(monotonic_now() - order.now),
      folder_(steward_folder(order.spool)) {
  lines_.emplace(order.members, order.self, listed_.peer_key, leases_of(listed_).slack(),
                 [this](size_t from, const run::Steward::Message& message) {
                   if (steward_) steward_->hear(from, message, now());
                 });
  fs::create_directories(folder_);
  owner_lock_ = take_owner_lock(folder_ + run_file::kOwner);
}

Stewardship::~Stewardship() {
  if (std::error_code ignored; !steward_) fs::remove_all(folder_, ignored);
}

void Stewardship::begin() {
  Strings names;
  for (const Member& member : order_.members) names.push_back(member.name);
  steward_.emplace(listed_, names, order_.self, order_.ledger,
                   run::Steward::Codec{encode_ledger, decode_ledger, decode_ending}, now());
}

void Stewardship::on_request(int signal) {
  if (!steward_) return;
  if (signal == run_request::kStop) steward_->note_stop();
  if (signal == run_request::kLetGo) steward_->resign();
}

void Stewardship::leave() {
  on_request(run_request::kLetGo);
  if (agent_ && !signal_owner(spool_ + run_file::kOwner, SIGTERM)) agent_.reset();
}

void Stewardship::note_end(const std::string& spool) {
  if (!steward_) return;
  Desertion desertion;
  try {
    desertion = fields::decode<Desertion>(read_file(spool + kDeserted).value_or(""));
  } catch (const ProtocolError&) {
    desertion = {};
  }
  std::optional<run::Stint> stint;
  if (const std::optional<Time>& launched = desertion.launched_at) {
    const Time until = std::max(desertion.saved_at.value_or(desertion.heard_at), *launched);
    stint = {*launched - origin_, until - origin_, desertion.saved_at > launched};
  }
  steward_->note_end(read_file(spool + kResult).value_or(""), desertion.has_parted, stint);
}

void Stewardship::start_agent(const run::Steward::Begin& begin) {
  const Plan& plan = begin.plan;
  const auto member_named = [this](const std::string& name) {
    return std::ranges::find(order_.members, name, &Member::name);
  };
  std::vector<Order> orders;
  if (begin.host == 0) {
    std::vector<JournalEntry> spares;
    for (size_t i = 0; i < plan.spares.size(); ++i) {
      if (const auto member = member_named(plan.spares[i].name);
          member != order_.members.end() && !plan.spares[i].is_absent)
        spares.push_back({{}, SpareChanged{static_cast<int>(i), Holdings{member->depot}}});
    }
    orders = {AppointDeputy{encode_whole_plan(plan), order_.run_id, order_.started, begin.origin, true,
                            begin.unfetched},
              Journal{encode_journal(spares)}};
  }
  const Member& chief = *member_named(plan.hosts[0].name);
  spool_ = spool_of_round(order_.spool, begin.round);
  orders.emplace_back(DeputyAddress{static_cast<int>(begin.host),
                                    addresses_for(chief.address, order_.members[order_.self].address.network),
                                    chief.deputy_port, deputy_key(plan, begin.round), spool_});
  drop_old_output(order_.spool, begin.round);
  try {
    agent_ = std::make_unique<Child>(agent_command_, false);
    write_all(agent_->in.get(), fields::encode(orders));
    agent_->in.reset();
  } catch (const std::system_error&) {
    note_end(spool_);
  }
}

void Stewardship::watch_agent(Poller& poller) {
  if (!agent_) return;
  if (agent_->exit_code()) {
    agent_.reset();
    note_end(spool_);
    poller.due(poller.now() + 1ms);
  }
}

void Stewardship::write_down(const run::Steward& steward) {
  const run::Council& council = steward.council();
  const std::string head =
      fmt::format("{} {} {}\n", council.stamp().term, council.stamp().version, council.is_agreed() ? 1 : 0);
  if (head != ledger_head_ && replace_file(folder_ + kLedger, head + council.value(), 0600))
    ledger_head_ = head;
  if (std::exchange(is_alone_, steward.is_alone(now())) == is_alone_) return;
  if (is_alone_) Fd(creat((folder_ + kAlone).c_str(), 0600)).reset();
  if (!is_alone_) unlink((folder_ + kAlone).c_str());
}

bool Stewardship::watch(Poller& poller) {
  if (!steward_) return false;
  // A turn after it has resigned, so that its last letters have gone out.
  if (std::exchange(had_resigned_, steward_->has_resigned())) {
    lines_.reset();
    owner_lock_.reset();
  }
  watch_agent(poller);
  // Not sooner, since at the beginning a steward may call before the others listen.
  if (lines_ && steward_->is_alone(now())) steward_->note_gone(lines_->count_gone());
  const run::Steward::Actions actions = steward_->decide(now());
  if (lines_) {
    // First, so that whoever finds this steward gone also finds all that it has promised.
    write_down(*steward_);
    for (const run::Steward::Letter& letter : actions.letters) lines_->send(letter);
    lines_->watch(poller);
  }
  if (actions.begin) start_agent(*actions.begin);
  if (actions.stops_agent && agent_ && !signal_owner(spool_ + run_file::kOwner, run_request::kLetGo)) {
    agent_.reset();
    note_end(spool_);
  }
  poller.due(std::max(origin_ + actions.wake, poller.now() + 1ms));
  if (steward_->has_resigned() && lines_) poller.due(poller.now() + 1ms);
  return actions.stops_agent && spool_.empty();
}

}  // namespace tpurun::deputy
