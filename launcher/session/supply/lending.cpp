#include "launcher/session/supply/lending.h"

#include <condition_variable>
#include <thread>

#include "base/interruption.h"
#include "base/process.h"
#include "launcher/provider/keys.h"
#include "launcher/session/supply/couriers.h"

namespace tpurun {
namespace {

constexpr Duration kShortestLife = 1s, kBetweenTries = 30s, kLastWait = 3s;

struct Loan {
  Keys keys;
  Time found_at{};  ///< By the wall clock, which also runs while a laptop sleeps.
  std::map<std::string, Host> borrowers;
  Time renew_at = kNever * 2;

  void find(const std::string& scheme, Duration patience) {
    found_at = wall_clock_now();
    keys = find_keys(scheme, patience);
  }
  Time end() const { return found_at + std::max(keys.life, kShortestLife); }
};

/// Returns whether every borrower has been told.
bool deliver(const std::string& scheme, const Loan& loan, Plan plan, const std::string& run_id,
             AgentImages agents) {
  plan.hosts = values_of(loan.borrowers);
  plan.spares.clear();
  Fleet fleet(agents);
  HostGroup group(fleet, plan, {.to_workplace = true}, {});
  // A host that is gone must not hold up the others for longer than their keys last.
  group.await_logins([](size_t) { return true; }, std::max(loan.keys.life / 2, kShortestLife));
  const auto told = group.ask<ErrandDone>(
      [&](size_t host) {
        return Errand{LendKeys{loan.keys.variables, run_id, plan.hosts[host].name}, scheme + "://"};
      },
      plan.timeouts.connect);
  return all_of(told, [](const std::optional<ErrandDone>& done) { return done.has_value(); });
}

}  // namespace

struct Lender::Shared {
  std::string run_id;
  AgentImages agents;
  std::mutex mutex;
  std::condition_variable changed;
  Plan plan;
  std::map<std::string, Loan> loans;  ///< By their schemes.
  bool is_renewing = false, is_closed = false;

  void renew(const std::string& scheme, std::unique_lock<std::mutex>& lock) {
    Loan loan = loans[scheme];
    const Plan reached = plan;
    const Duration pause = std::clamp(loan.keys.life / 4, kShortestLife, kBetweenTries);
    lock.unlock();
    bool is_done = false;
    try {
      loan.find(scheme, reached.timeouts.connect);
      is_done = !loan.keys.variables.empty() && deliver(scheme, loan, reached, run_id, agents);
    } catch (const std::exception&) {
      is_done = false;  // A request has interrupted it, or this machine is short of something.
    }
    lock.lock();
    Loan& known = loans[scheme];
    if (!loan.keys.variables.empty())
      std::tie(known.keys, known.found_at) = std::tie(loan.keys, loan.found_at);
    known.renew_at = is_done ? loan.end() : wall_clock_now() + pause;
  }

  /// The caller has the mutex.
  static void keep_renewing(const std::shared_ptr<Shared>& shared) {
    if (shared->run_id.empty() || std::exchange(shared->is_renewing, true)) return;
    std::thread([shared] {
      std::unique_lock lock(shared->mutex);
      while (!shared->is_closed) {
        const auto due = std::ranges::find_if(
            shared->loans, [](const auto& entry) { return entry.second.renew_at <= wall_clock_now(); });
        due != shared->loans.end() ? shared->renew(due->first, lock)
                                   : void(shared->changed.wait_for(lock, 250ms));
      }
      shared->is_renewing = false;
      shared->changed.notify_all();
    }).detach();
  }
};

Lender::Lender() : shared_(std::make_shared<Shared>()) {}

Lender::Lender(std::string run_id, AgentImages agents) : Lender() {
  shared_->run_id = std::move(run_id);
  shared_->agents = agents;
}

Lender::~Lender() { close(); }

void Lender::close() {
  std::unique_lock lock(shared_->mutex);
  if (std::exchange(shared_->is_closed, true)) return;
  shared_->changed.notify_all();
  shared_->changed.wait_for(lock, kLastWait, [this] { return !shared_->is_renewing; });
}

Strings Lender::lend(const std::string& scheme, const Plan& plan, const std::vector<Host>& borrowers) {
  const std::scoped_lock lock(shared_->mutex);
  Loan& loan = shared_->loans[scheme];
  if (loan.keys.variables.empty() || wall_clock_now() >= loan.end()) loan.find(scheme, plan.timeouts.connect);
  if (loan.keys.variables.empty()) return {};
  for (const Host& host : borrowers) loan.borrowers[host.name] = host;
  shared_->plan = plan;
  loan.renew_at = std::min(loan.renew_at, loan.end());
  if (loan.keys.life < kNever) Shared::keep_renewing(shared_);
  return loan.keys.variables;
}

Strings Lender::loans() const {
  const std::scoped_lock lock(shared_->mutex);
  Strings loans;
  for (const auto& [scheme, loan] : shared_->loans) {
    for (const auto& entry : loan.keys.life < kNever ? loan.borrowers : std::map<std::string, Host>{})
      loans.push_back(scheme + " " + entry.first);
  }
  return loans;
}

void Lender::adopt(const Plan& plan, const Strings& loans) {
  const std::scoped_lock lock(shared_->mutex);
  shared_->plan = with_all_hosts(plan);
  for (const std::string& text : loans) {
    const Host* host = find_by(shared_->plan.hosts, text.substr(text.find(' ') + 1), &Host::name);
    if (host == nullptr) continue;
    Loan& loan = shared_->loans[text.substr(0, text.find(' '))];
    loan.borrowers[host->name] = *host;
    loan.keys.life = kBetweenTries;
    loan.renew_at = {};
    Shared::keep_renewing(shared_);
  }
}

bucket::Bucket open_bucket(const std::string& url, bool writes, Duration patience) {
  Strings environment;
  for (const Variable& each : find_bucket_settings()) environment.push_back(each.name + "=" + each.value);
  if (const std::string authorities = find_authorities(); !authorities.empty())
    environment.push_back("AWS_CA_BUNDLE=" + authorities);
  append(environment, current_environment());
  const std::string carried = find_carried_client();
  bucket::Access access;
  access.configure({carried.empty() ? "rclone" : carried, environment, patience});
  access.lend(scheme_of(url), find_keys(scheme_of(url), patience).variables);
  return access.open(url, writes, [](bool) { pause_for(0ms); });
}

}  // namespace tpurun
