#include "launcher/detached/fallback.h"

#include <sys/socket.h>

#include <filesystem>
#include <system_error>
#include <utility>

#include "base/network.h"
#include "base/owner_lock.h"
#include "launcher/protocol/codec.h"
#include "launcher/record/run_directory.h"

namespace tpurun::detached {
namespace {

constexpr Duration kDialPatience = 2s;

}  // namespace

Fallback::~Fallback() {
  std::error_code ignored;
  if (stands_by() && !is_in_effect()) std::filesystem::remove_all(settings_.spool, ignored);
}

void Fallback::note(const Order& order) {
  if (is_decision(order)) ++orders_obeyed_;
  if (const auto* prepare = std::get_if<Prepare>(&order)) is_wanted_ = prepare->may_detach;
  if (const auto* shadow = std::get_if<Shadow>(&order)) stand_in_ = std::make_unique<StandIn>(*shadow);
  if (const auto* journal = std::get_if<Journal>(&order); journal != nullptr && stand_in_)
    stand_in_->follow(*journal);
  if (const auto* standby = std::get_if<Standby>(&order)) stand_by(*standby);
}

/// A host that cannot stand by stops its workers when tpurun goes, and so counts as lost.
void Fallback::stand_by(const Standby& order) {
  try {
    std::filesystem::create_directories(order.spool);
    owner_lock_ = take_owner_lock(order.spool + run_file::kOwner);
    if (stand_in_) stand_in_->listen(order);
    settings_ = order;
  } catch (const std::system_error&) {
    stand_in_.reset();
  }
}

void Fallback::note(const Report& report) {
  if (const auto* output = std::get_if<Output>(&report); output != nullptr && spool_ && output->task >= 0)
    spool_->append(*output);
  if (!is_wanted_ || !is_fact(report)) return;
  has_said_bye_ = has_said_bye_ || std::holds_alternative<Bye>(report);
  if (is_heard_) return link_.post(encode(report));
  if (!is_in_effect()) reports_.forget_before(monotonic_now() - leases_.backlog());
  reports_.add(report);
}

void Fallback::on_request(int signal) {
  if (stand_in_) stand_in_->on_request(signal);
}

void Fallback::take_effect(const std::vector<Report>& unacknowledged) {
  began_ = monotonic_now();
  SpoolWriter& spool = spool_.emplace(settings_.spool);
  for (const Report& report : unacknowledged) {
    if (const auto* output = std::get_if<Output>(&report); output != nullptr && output->task >= 0)
      spool.append(*output);
  }
  if (stand_in_) stand_in_->take_over();
}

/// This link is not encrypted, so it can start nothing and read nothing.
void Fallback::on_order(const Order& order) {
  if (const auto* retell = std::get_if<Retell>(&order); retell != nullptr && !std::exchange(is_heard_, true))
    has_failed_ = !reports_.resume_after(retell->reports_heard,
                                         [&](const Report& report) { link_.post(encode(report)); });
  if (is_decision(order) && !std::holds_alternative<Start>(order) && !std::holds_alternative<Prepare>(order))
    obey_(order);
}

void Fallback::dial(agent::Poller& poller) {
  if (poller.due(next_dial_)) {
    const std::optional<Endpoint> chief = Endpoint::parse(settings_.address, settings_.port);
    dialling_ = chief ? begin_connect(*chief) : Fd();
    poller.due(next_dial_ = poller.now() + std::min(kDialPatience, leases_.host_timeout / 4));
  }
  if (!dialling_) return;
  poller.on(dialling_.get(), POLLOUT, [this] {
    Fd socket = std::move(dialling_);
    PeerHello hello{.host = static_cast<uint64_t>(settings_.host), .orders_obeyed = orders_obeyed_};
    settings_.secret.copy(hello.secret.data(), hello.secret.size());
    if (send(socket.get(), &hello, sizeof hello, MSG_NOSIGNAL) == sizeof hello)
      link_.attach(std::move(socket));
  });
}

void Fallback::watch(agent::Poller& poller) {
  if (!began_) return;
  if (stand_in_) stand_in_->watch(poller);
  const std::optional<Time> heard = link_.last_heard();
  has_failed_ = has_failed_ || poller.due(heard ? *heard + leases_.silence() : *began_ + leases_.handover());
  if (has_failed_) return link_.detach();
  // TCP backs off for longer and longer, so a fresh connection notices sooner that the network is back.
  if (link_.attached() ? heard && poller.due(*heard + leases_.slack()) : !has_said_bye_) dial(poller);
  link_.watch(poller, leases_.heartbeat,
              [this](std::string_view message) { on_order(decode_order(message)); });
}

}  // namespace tpurun::detached
