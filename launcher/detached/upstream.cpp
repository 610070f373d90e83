#include "launcher/detached/upstream.h"

#include <filesystem>
#include <system_error>

#include <fcntl.h>

#include "launcher/protocol/fields.h"

namespace tpurun::detached {
namespace {

constexpr Duration kDialTimeout = 2s, kTrialTimeout = 4s;
/// After a refusal, since the replica of a new round may be about to listen.
constexpr Duration kRedialPause = 20ms;

}  // namespace

Upstream::~Upstream() {
  if (!settings_.spool.empty() && !is_in_effect()) remove_tree(settings_.spool);
}

void Upstream::note(const Order& order) {
  if (is_decision(order)) ++orders_obeyed_;
  note_progress(order);
  if (const auto* prepare = std::get_if<Prepare>(&order)) is_wanted_ = prepare->may_detach;
  if (const auto* appointment = std::get_if<StartReplica>(&order))
    replica_ = std::make_unique<Replica>(*appointment, ownership_);
  if (const auto* journal = std::get_if<Replicate>(&order); journal != nullptr && replica_)
    replica_->follow(*journal);
  if (const auto* address = std::get_if<ReplicaAddress>(&order)) learn_address(*address);
}

/// A host that cannot keep a spool stops its workers when tpurun goes, and so counts as lost.
void Upstream::learn_address(const ReplicaAddress& order) {
  try {
    if (!ownership_) {
      std::filesystem::create_directories(order.spool);
      ownership_ = Ownership(order.spool);
      if (!ownership_ && order.is_trial) throw_errno("cannot write in " + order.spool);
      if (replica_) replica_->listen(order);
    }
    if (!has_replica()) settings_ = order;
    if (order.is_trial) trial_began_at_ = monotonic_now();
  } catch (const std::system_error& error) {
    ownership_ = {};
    order.is_trial ? tell_(ReplicaTried{error.what()}) : replica_.reset();
  }
}

void Upstream::note_progress(const Order& order) {
  if (std::holds_alternative<Start>(order)) ended_.launched_at = monotonic_now();
  if (const auto* note = std::get_if<NoteCheckpoint>(&order))
    ended_.saved_at = note->checkpoint.saved_at - wall_clock_now() + monotonic_now();
}

void Upstream::try_replica(Poller& poller) {
  if (!trial_began_at_) return;
  if (!(trial_ && trial_->watch(poller)) && poller.due(dialled_at_ + kRedialPause)) {
    trial_.emplace(settings_.addresses, settings_.port, settings_.key, "", [](auto&&...) {}).watch(poller);
    dialled_at_ = poller.now();
  }
  const bool is_reached = trial_ && trial_->picked_up_at();
  if (!is_reached && !poller.due(*trial_began_at_ + kTrialTimeout)) return;
  trial_.reset();
  trial_began_at_.reset();
  tell_(
      ReplicaTried{is_reached ? "" : "it cannot reach the chief on port " + std::to_string(settings_.port)});
}

void Upstream::note(const Report& report) {
  if (const auto* output = std::get_if<Output>(&report);
      output != nullptr && spool_ && number(output->task) >= 0)
    spool_->append(*output);
  if (const auto* milestone = std::get_if<Milestone>(&report);
      milestone != nullptr && milestone->kind == Milestone::Kind::stepped)
    ended_.stepped_at = ended_.stepped_at.value_or(monotonic_now());
  if (!is_wanted_ || !is_fact(report)) return;
  has_said_bye_ = has_said_bye_ || std::holds_alternative<Bye>(report);
  if (is_heard_) return link_.post(encode(report));
  if (!is_in_effect()) reports_.forget_before(monotonic_now() - leases_.backlog());
  reports_.add(report);
}

/// A stop is sent to every host, since tpurun may not reach the chief.
void Upstream::take_requests() {
  for (const RunRequest request : ownership_.take_requests()) {
    if (replica_) replica_->observe(Requested{request});
    if (!replica_ || ends_job(request)) ownership_.answer(request);
    if (replica_ || !ends_job(request) || stop_ == request) continue;
    stop_ = request;
    tell_(StopAsked{request});
  }
}

void Upstream::take_effect(const std::vector<Report>& unacknowledged) {
  link_.lease = {leases_, monotonic_now()};
  SpoolWriter& spool = spool_.emplace(settings_.spool);
  for (const Report& report : unacknowledged) {
    if (const auto* output = std::get_if<Output>(&report); output != nullptr && number(output->task) >= 0)
      spool.append(*output);
  }
  if (replica_) replica_->take_over();
}

/// A replica that has taken over has no need to start or to read anything, so it is not allowed to.
void Upstream::on_order(const Order& order) {
  note_progress(order);
  if (const auto* heard = std::get_if<ReplicaHeard>(&order);
      heard != nullptr && !std::exchange(is_heard_, true)) {
    if (!reports_.resume_after(heard->reports_heard,
                               [&](const Report& report) { link_.post(encode(report)); }))
      give_up();
  }
  if (const auto* result = std::get_if<KeepResult>(&order)) {
    replace_file(settings_.spool + kResult, ended_.result = result->bytes);
    link_.detach();
  }
  const auto* start = std::get_if<Start>(&order);
  if (start != nullptr && is_trusting_) {
    const Fd tasks(open((settings_.spool + kTasks).c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600));
    write_all(tasks.get(), std::to_string(number(start->task)) + " " + start->service + "\n");
  }
  if (is_decision(order) && (is_trusting_ || (start == nullptr && !std::holds_alternative<Prepare>(order))))
    obey_(order);
}

/// The mark tells a later tpurun that the attempt is over, though it may never reach the chief.
void Upstream::give_up() {
  const bool is_news = !has_failed_ && !has_said_bye_;
  has_failed_ = true;
  if (!is_news) return;
  ended_.has_parted = link_.lease.has_parted(monotonic_now());
  Fd(creat((settings_.spool + kLeaseExpired).c_str(), 0600)).reset();
}

PartEnded Upstream::ending() const {
  PartEnded ended = ended_;
  ended.heard_at = link_.lease.heard_at();
  if (replica_) ended.result = replica_->result();
  return ended;
}

/// TCP backs off for longer and longer, so a fresh connection notices sooner that the network is back.
void Upstream::dial(Poller& poller) {
  const bool is_ringing = dialling_ && dialling_->watch(poller);
  if (const auto called = dialling_ ? dialling_->picked_up_at() : std::nullopt)
    link_.lease.note_call(*called);
  const Duration timeout = std::min(kDialTimeout, leases_.host_timeout / 4);
  if (!poller.due(dialled_at_ + (is_ringing || is_heard_ ? timeout : kRedialPause))) return;
  const auto attach = [this](const peer::ConnectionPtr& answered, std::string_view frames) {
    link_.attach(answered, [this](std::string_view message) { on_order(decode_order(message)); });
    answered->on_message(frames);
  };
  dialling_
      .emplace(settings_.addresses, settings_.port, settings_.key,
               fields::encode(PeerHello{static_cast<uint64_t>(settings_.host), orders_obeyed_}), attach)
      .watch(poller);
  poller.due((dialled_at_ = poller.now()) + kRedialPause);
}

void Upstream::watch(Poller& poller) {
  if (replica_) replica_->watch(poller);
  if (!is_in_effect()) return try_replica(poller);
  poller.on(ownership_.fd(), POLLIN, [this] { take_requests(); });
  link_.hang_up_if_silent(poller);
  // A job that is to be stopped need not wait for a chief that has fallen silent.
  if (poller.due(lease_end()) || (stop_ && poller.due(link_.lease.hang_up_at()))) give_up();
  if (has_failed_) return link_.detach();
  if (!link_.attached() && !has_said_bye_) dial(poller);
  link_.watch(poller, leases_.heartbeat);
}

}  // namespace tpurun::detached
