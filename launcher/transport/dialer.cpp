#include "launcher/transport/dialer.h"

#include <fmt/core.h>

#include <system_error>

#include "base/child.h"
#include "launcher/protocol/container.h"
#include "launcher/transport/gateway.h"
#include "launcher/transport/shells.h"

namespace tpurun {
namespace {

using Kind = Transport::Kind;

constexpr Duration kPromptTimeout = 2min;
constexpr Duration kRedialTimeout = 10s;
constexpr size_t kFewestHostsForSeed = 4;
/// A pod that has not got the agent from another by then may have no program for that.
constexpr Duration kDoorTimeout = 3s, kBetweenKnocks = 20ms;
/// How long the other hosts wait for a seed that is not getting on.
constexpr Duration kSeedTimeout = 3s, kSeedPoll = 5ms;
/// TCP backs off for longer and longer, so a fresh connection notices sooner that the network is back.
constexpr Duration kRedialConnectTimeout = 2s;

}  // namespace

Dialer::Dialer(DialContext& context, const Host& host, std::string agent_name)
    : context_(context),
      host_(host),
      agent_name_(std::move(agent_name)),
      deadline_(context.loop),
      retry_(context.loop) {}

void Dialer::dial() {
  busy_ = true;
  set_deadline(context_.plan.timeouts.connect);
  find_access_then_attempt(context_.plan.transport.kind);
}

void Dialer::redial() {
  doorless_since_.reset();
  busy_ = resuming_ = true;
  set_deadline(kRedialTimeout);
  attempt();
}

void Dialer::cancel() {
  busy_ = false;
  deadline_.cancel();
  retry_.cancel();
  if (shell_) std::exchange(shell_, nullptr)->close();
  if (std::exchange(prompting_, false)) {
    context_.prompt_queue.pop_front();
    if (!context_.prompt_queue.empty()) context_.loop.post(context_.prompt_queue.front());
  }
}

std::string Dialer::transport_name() const {
  if (is_local()) return "directly";
  if (access_->kind == Kind::srun) return "through srun";
  if (access_->kind == Kind::pods) return is_doorless() ? "through kubectl" : "through its door";
  if (access_->kind == Kind::command) return "through " + context_.plan.transport.command.at(0);
  return access_->kind == Kind::libssh2 ? "through libssh2" : "through OpenSSH";
}

void Dialer::set_deadline(Duration timeout) {
  deadline_.set(timeout, [this, timeout] { time_out(timeout); });
}

void Dialer::time_out(Duration timeout) {
  // The hosts share this machine's uplink, so one may wait behind the uploads to the others.
  const Duration left = context_.upload_moved.value_or(-kNever) + timeout - monotonic_now();
  if (left > 0ms && !resuming_) return deadline_.set(left, [this, timeout] { time_out(timeout); });
  Failure failure{Problem::connect_timeout, "timed out looking up the name", "check this machine's DNS"};
  if (shell_) failure = shell_->timeout_failure();
  if (percent_uploaded_)
    failure = {Problem::connect_timeout,
               fmt::format("the upload of the agent stopped moving at {}%", *percent_uploaded_),
               "check the network between this machine and the host"};
  failure = last_drop_.value_or(failure);
  failure.reason += fmt::format(" ({}, `timeouts.connect`)", format_duration(timeout));
  fail(failure);
}

void Dialer::find_access_then_attempt(Kind wanted) {
  const auto found = std::make_shared<std::variant<Access, Failure>>();
  context_.loop.offload(
      [found, wanted, host = host_, ssh = context_.ssh, timeout = context_.plan.timeouts.connect] {
        try {
          *found = find_access(host, wanted, *ssh, timeout);
        } catch (const std::system_error& error) {
          *found = Failure{Problem::transport, error.what()};
        }
      },
      [this, found] {
        if (!busy_) return;
        if (const auto* failure = std::get_if<Failure>(found.get()))
          return spare_access_ ? on_attempt_failed(*failure) : fail(*failure);
        on_access(std::get<Access>(std::move(*found)));
      });
}

void Dialer::on_access(Access access) {
  access.ssh.carries_bulk = context_.carries_bulk;
  access_ = std::make_shared<Access>(std::move(access));
  if (!context_.carries_bulk || access_->kind != Kind::libssh2 ||
      context_.plan.transport.kind != Kind::automatic)
    return attempt();
  spare_access_ = access_;
  find_access_then_attempt(Kind::openssh);
}

bool Dialer::is_doorless() const {
  return doorless_since_ && monotonic_now() > *doorless_since_ + kDoorTimeout &&
         has(context_.plan.transport.pods.known, host_.address, &Pods::Known::address);
}

std::shared_ptr<Shell> Dialer::open_shell() {
  if (access_->kind == Kind::pods && !is_doorless())
    return context_.gateway->open_shell(context_.plan, host_);
  const Duration connect = context_.plan.timeouts.connect + 1s;  // The dialer's own deadline comes first.
  const Duration timeout = !resuming_             ? connect
                           : access_->ssh.proxied ? kRedialTimeout
                                                  : kRedialConnectTimeout;
  if (access_->kind == Kind::libssh2) return open_libssh2_shell(context_.loop, access_, timeout);
  if (access_->kind == Kind::openssh) {
    return open_child_shell(
        context_.loop,
        openssh_arguments(host_, access_->ssh, prompting_, prompting_ ? kPromptTimeout : timeout), prompting_,
        [access = access_](int code, std::string_view errors) {
          return explain_openssh_exit(*access, code, errors);
        });
  }
  if (is_local()) {
    return open_child_shell(context_.loop, {"/bin/sh"}, false,
                            [](int, std::string_view errors) { return shell_ended(errors); });
  }
  Strings arguments = transport_command(context_.plan.transport, host_, false);
  arguments.emplace_back("sh");
  return open_child_shell(context_.loop, arguments, false,
                          access_->kind == Kind::srun   ? explain_srun_exit
                          : access_->kind == Kind::pods ? explain_kubectl_exit
                                                        : explain_command_exit);
}

void Dialer::attempt() {
  try {
    shell_ = open_shell();
  } catch (const std::system_error& error) {
    return fail(
        {Problem::transport, error.what(), "raise this machine's limits on processes and open files"});
  }
  shell_->on_data = [this](std::string_view bytes) { on_data(bytes); };
  shell_->on_end = [this](const Failure& failure) { on_attempt_failed(failure); };
  percent_uploaded_.reset();
  const Duration piece_time = std::min<Duration>(context_.plan.timeouts.connect / 8, 1s);
  // In a container the seed's agent would only run once its image has been pulled.
  const bool may_use_seed = context_.plan.hosts.size() >= kFewestHostsForSeed && !is_contained() &&
                            !is_local() && access_->kind != Kind::pods;
  shell_->send(bootstrap_.emplace(context_.agent, piece_time).script(agent_arguments(), may_use_seed));
}

Strings Dialer::agent_arguments() const {
  const Plan& plan = context_.plan;
  const Duration lease = has_one_life() ? 0ms : kRedialLease;
  Strings arguments{resuming_ ? "resume" : "start", agent_name_, std::to_string(plan.timeouts.host.count()),
                    std::to_string(leases_of(plan).heartbeat.count()), std::to_string(lease.count())};
  for (std::string& word : is_contained() ? container_words({plan.container, plan.workdir}) : Strings{})
    arguments.push_back(std::move(word));
  return arguments;
}

void Dialer::on_data(std::string_view bytes) {
  if (!bootstrap_) return;
  last_drop_.reset();
  const Bootstrap::Step step = bootstrap_->feed(bytes);
  if (step.failure) return fail(*step.failure);
  if (step.asks_for_seed) name_seed();
  if (step.piece && is_seed()) context_.seed.moved_at = monotonic_now();
  if (step.piece) {
    shell_->send(step.piece->header);
    if (!step.piece->bytes.empty()) shell_->send_in_place(step.piece->bytes);
    percent_uploaded_ = step.percent_taken.value_or(0);
    context_.upload_moved = monotonic_now();
  }
  if (step.percent_taken) on_progress("upload", fmt::format("{}%", *step.percent_taken));
  if (step.pulling) {
    const Duration timeout = context_.plan.timeouts.stall.value_or(kNever);
    deadline_.set(timeout, [this, timeout] {
      fail({Problem::stall,
            fmt::format("the container engine made no progress for {} (`timeouts.stall`)",
                        format_duration(timeout)),
            "try the image at a prompt on that host"});
    });
    on_progress(kContainerStep, *step.pulling);
  }
  if (!step.first_frames) return;
  const std::shared_ptr<Shell> shell = std::exchange(shell_, nullptr);
  cancel();
  on_reached(shell, *step.first_frames);
}

void Dialer::name_seed() {
  if (!shell_) return;
  Seed& seed = context_.seed;
  if (seed.host == nullptr) seed = {&host_, monotonic_now()};
  const Duration timeout = std::min(kSeedTimeout, context_.plan.timeouts.connect / 4);
  if (!is_seed() && !seed.address && monotonic_now() < seed.moved_at + timeout)
    return retry_.set(kSeedPoll, [this] { name_seed(); });
  shell_->send(Bootstrap::seed_line(is_seed() ? PeerAddress{} : seed.address.value_or(PeerAddress{})));
  // Trying the seed must not use up the time for an upload.
  if (!is_seed()) set_deadline(context_.plan.timeouts.connect + 2 * kSeedTimeout);
}

void Dialer::on_attempt_failed(Failure failure) {
  shell_.reset();
  if (spare_access_ && !resuming_) {
    access_ = std::move(spare_access_);
    return attempt();
  }
  if (failure.next == Failure::Next::retry) {
    last_drop_ = failure;
    if (failure.reason == pods::kNoDoor && !doorless_since_) doorless_since_ = monotonic_now();
    if (doorless_since_ && monotonic_now() < *doorless_since_ + 2 * kDoorTimeout)
      return retry_.set(kBetweenKnocks, [this] { attempt(); });
    return retry_.set(jittered_backoff(retries_++, 40ms), [this] { attempt(); });
  }
  last_drop_.reset();
  if (resuming_) return fail(failure);
  if (failure.next == Failure::Next::use_openssh && context_.plan.transport.kind == Kind::automatic) {
    return find_access_then_attempt(Kind::openssh);
  }
  if (failure.kind == Problem::key_rejected && access_->kind == Kind::openssh && !prompting_ && can_prompt())
    return queue_for_prompt();
  const std::string printed = bootstrap_ ? last_words(bootstrap_->chatter()) : "";
  if (failure.kind == Problem::no_agent && !printed.empty()) failure.reason += "; it printed: " + printed;
  // The cached copy is started unseen, and on a shared home it may be another machine's.
  if (contains(failure.reason, "Exec format error")) {
    failure = {Problem::architecture, "it cannot run tpurun's agent, which is for another architecture",
               kOtherAgentHint};
  }
  fail(failure);
}

void Dialer::queue_for_prompt() {
  deadline_.cancel();  // Those ahead in the queue have deadlines of their own.
  context_.prompt_queue.emplace_back([this] {
    prompting_ = has_prompted_ = true;
    if (!busy_) return cancel();
    set_deadline(kPromptTimeout);
    attempt();
  });
  if (context_.prompt_queue.size() == 1) context_.loop.post(context_.prompt_queue.front());
}

void Dialer::fail(const Failure& failure) {
  cancel();
  const CloudLogin& cloud = host_.login.cloud;
  const bool unreachable = failure.kind == Problem::connect_timeout || failure.kind == Problem::unreachable;
  const std::string hint = failure.kind == Problem::key_rejected ? cloud.key_hint
                           : unreachable                         ? cloud.unreachable_hint
                                                                 : "";
  on_failed(hint.empty() ? failure : Failure{failure.kind, failure.reason, hint});
}

}  // namespace tpurun
