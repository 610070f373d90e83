#include "launcher/deputy/client.h"

#include <filesystem>
#include <system_error>
#include <utility>

#include <fcntl.h>
#include "base/owner_lock.h"
#include "launcher/protocol/fields.h"
#include "launcher/record/run_directory.h"

namespace tpurun::deputy {
namespace {

constexpr Duration kDialPatience = 2s;

}  // namespace

Client::~Client() {
  std::error_code ignored;
  if (has_deputy() && !is_in_effect()) std::filesystem::remove_all(settings_.spool, ignored);
}

void Client::note(const Order& order) {
  if (is_decision(order)) ++orders_obeyed_;
  if (const auto* prepare = std::get_if<Prepare>(&order)) is_wanted_ = prepare->may_detach;
  if (const auto* appointment = std::get_if<AppointDeputy>(&order))
    deputy_ = std::make_unique<Deputy>(*appointment);
  if (const auto* journal = std::get_if<Journal>(&order); journal != nullptr && deputy_)
    deputy_->follow(*journal);
  if (const auto* address = std::get_if<DeputyAddress>(&order)) learn_address(*address);
}

/// A host that cannot keep a spool stops its workers when tpurun goes, and so counts as lost.
void Client::learn_address(const DeputyAddress& order) {
  try {
    std::filesystem::create_directories(order.spool);
    owner_lock_ = take_owner_lock(order.spool + run_file::kOwner);
    if (deputy_) deputy_->listen(order);
    settings_ = order;
  } catch (const std::system_error&) {
    deputy_.reset();
  }
}

void Client::note(const Report& report) {
  if (const auto* output = std::get_if<Output>(&report);
      output != nullptr && spool_ && number(output->task) >= 0)
    spool_->append(*output);
  if (!is_wanted_ || !is_fact(report)) return;
  has_said_bye_ = has_said_bye_ || std::holds_alternative<Bye>(report);
  if (is_heard_) return link_.post(encode(report));
  if (!is_in_effect()) reports_.forget_before(monotonic_now() - leases_.backlog());
  reports_.add(report);
}

void Client::on_request(int signal) {
  if (deputy_) deputy_->on_request(signal);
}

void Client::take_effect(const std::vector<Report>& unacknowledged) {
  began_ = monotonic_now();
  SpoolWriter& spool = spool_.emplace(settings_.spool);
  for (const Report& report : unacknowledged) {
    if (const auto* output = std::get_if<Output>(&report); output != nullptr && number(output->task) >= 0)
      spool.append(*output);
  }
  if (deputy_) deputy_->take_over();
}

/// The deputy has no need to start or to read anything, so it is not allowed to.
void Client::on_order(const Order& order) {
  if (const auto* heard = std::get_if<DeputyHeard>(&order);
      heard != nullptr && !std::exchange(is_heard_, true)) {
    if (!reports_.resume_after(heard->reports_heard,
                               [&](const Report& report) { link_.post(encode(report)); }))
      give_up();
  }
  if (const auto* result = std::get_if<KeepResult>(&order)) {
    replace_file(settings_.spool + kResult, result->bytes);
    link_.detach();
  }
  if (is_decision(order) && !std::holds_alternative<Start>(order) && !std::holds_alternative<Prepare>(order))
    obey_(order);
}

/// The mark tells a later tpurun that the attempt is over, though it may never reach the chief.
void Client::give_up() {
  if (!std::exchange(has_failed_, true) && !has_said_bye_)
    Fd(creat((settings_.spool + kDeserted).c_str(), 0600)).reset();
}

void Client::dial(Poller& poller) {
  if (poller.due(next_dial_)) {
    dialling_ = peer::call(settings_.address, settings_.port, settings_.key);
    dialling_->post(fields::encode(PeerHello{static_cast<uint64_t>(settings_.host), orders_obeyed_}));
    // The old connection is only given up once the deputy has answered on the new one.
    dialling_->on_message = [this](std::string_view frames) {
      const peer::ConnectionPtr answered = std::move(dialling_);
      link_.attach(answered, [this](std::string_view message) { on_order(decode_order(message)); });
      answered->on_message(frames);
    };
    poller.due(next_dial_ = poller.now() + std::min(kDialPatience, leases_.host_timeout / 4));
  }
}

void Client::watch(Poller& poller) {
  if (!began_) return;
  if (deputy_) deputy_->watch(poller);
  const std::optional<Time> heard = link_.last_heard();
  if (poller.due(heard ? *heard + leases_.silence() : *began_ + leases_.handover())) give_up();
  if (has_failed_) return link_.detach();
  // TCP backs off for longer and longer, so a fresh connection notices sooner that the network is back.
  if (link_.attached() ? heard && poller.due(*heard + leases_.slack()) : !has_said_bye_) dial(poller);
  if (dialling_) dialling_->watch(poller);
  link_.watch(poller, leases_.heartbeat);
}

}  // namespace tpurun::deputy
