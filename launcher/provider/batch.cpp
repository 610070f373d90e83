// An allocation that tpurun asks Slurm for. The batch job only holds the nodes. tpurun supervises from the
// login node, through srun, and so can ask for another allocation when this one ends.
#include <fmt/core.h>

#include "base/child.h"
#include "base/interruption.h"
#include "launcher/provider/claims.h"
#include "launcher/provider/holder.h"
#include "launcher/provider/provider.h"
#include "launcher/record/json.h"
#include "launcher/transport/shell.h"
#include "resolver/hosts/slurm.h"
#include "resolver/hosts/squeue.h"
#include "resolver/tpu/error.h"

namespace tpurun {
namespace {

constexpr Duration kShortestPause = 100ms, kLongestPause = 10s, kQuickAnswer = 2s;

// It ends once the first node has had no agent of the job's for 10 s, however tpurun has ended, or after a
// minute if none has come. Slurm would take its end for the job's, so after SIGTERM it stays for as long as
// the workers save.
constexpr const char* kScript = R"sh(trap : USR1 USR2
has_agent() {
  for process in /proc/[0-9]*; do
    read -r name <$process/comm && [ "$name" = tpurun-agent ] && tr '\0' '\n' <$process/environ | grep -qx SLURM_JOB_ID=$SLURM_JOB_ID && return
  done 2>/dev/null
  false
}
left=600 pause=0.1 usual=2 patience=5
trap 'left=1 pause=0.1 usual=0.2 patience=1' TERM
while [ $left -gt 0 ]; do
  sleep $pause
  if has_agent; then left=$patience pause=$usual; else left=$((left - 1)); fi
done)sh";

/// Nothing if Slurm does not answer. A job that it has forgotten has no state.
std::optional<JobState> ask_job(const std::string& job, Duration timeout) {
  const auto finished =
      run_to_end({"squeue", "--noheader", "--states=all", "--jobs=" + job, JobState::kFormat}, timeout);
  if (!finished || (finished->exit_code != 0 && !contains(finished->err, "Invalid job id")))
    return std::nullopt;
  return read_job_state(finished->out);
}

/// While a job's processes are going, Slurm only calls it COMPLETING. This one never completes by itself
/// while it has agents.
HostFate fate_of(const std::string& job, const JobState& now) {
  const char* hint = "with `restart` and `checkpoints`, the job is queued again and resumes";
  const std::string name = "Slurm's job " + job;
  if (now.state == "TIMEOUT" || now.reason == "TimeLimit")
    return {Problem::preempted, name + " has met its time limit", hint};
  if (now.state == "PREEMPTED" || now.is_preempted)
    return {Problem::preempted, name + " has been preempted", hint};
  if (now.state == "NODE_FAIL" || now.reason == "NodeDown") return {.message = name + " has lost a node"};
  if (now.state == "CANCELLED" || now.state == "COMPLETING")
    return {Problem::cancelled, name + " has been cancelled"};
  return {.message = now.state == "RUNNING" ? "" : name + " is " + (now.state.empty() ? "gone" : now.state)};
}

class Batch final : public Provider {
 public:
  using Provider::Provider;
  ~Batch() override { cancel(); }

  AskForFate prepare_fate(const Plan& /*plan*/) override {
    return [job = job_](Duration) {
      const std::optional<JobState> now = ask_job(job, kQuickAnswer);
      return now ? fate_of(job, *now) : HostFate{};
    };
  }

  std::string describe_request(Fleet& /*fleet*/, bool as_json) const override {
    return as_json ? std::string(trim(dump(sbatch()))) : shell_words(sbatch());
  }

  Trial try_scheduler(Fleet& /*fleet*/) override try {
    submit(true);
    return {.has_hosts = find_running_job().has_value()};
  } catch (const TpuError& error) {
    return {{{.kind = error.kind, .message = error.what(), .hint = error.hint}}};
  }

  std::optional<Strings> clean() override {
    const Duration timeout = draft().plan.timeouts.connect;

    Strings done;
    for (const ListedJob& job : list_own_jobs()) {
      if (!claim(job.comment)) continue;
      if (output_of({"scancel", job.id}, timeout)) done.push_back("cancelled Slurm's job " + job.id);
      unlink(claim_path(job.comment).c_str());
    }
    return done;
  }

  /// Its steps have ended, so nothing more can be fetched through it.
  void finish(bool /*is_needed*/) override { cancel(); }

 private:
  BatchWish wish() const { return draft().spec.batch.value_or(BatchWish{}); }

  std::string mark() const { return "tpurun-" + owner_mark(draft().plan) + "-"; }

  /// Those that tpurun has submitted for this spec.
  std::vector<ListedJob> list_own_jobs() const {
    const std::optional<std::string> lines =
        output_of({"squeue", "--me", "--noheader", ListedJob::kFormat}, draft().plan.timeouts.connect);
    pause_for(0ms);
    if (!lines) throw TpuError(Problem::api_unreachable, "squeue does not answer");
    return read_jobs(*lines, mark());
  }

  std::optional<ListedJob> find_running_job() const {
    const std::vector<ListedJob> jobs = list_own_jobs();
    const ListedJob* running = find_by(jobs, "RUNNING", &ListedJob::state);
    return running != nullptr ? std::optional(*running) : std::nullopt;
  }

  Strings sbatch() const {
    const BatchWish asked = wish();
    Strings words{"sbatch",
                  "--parsable",
                  "--job-name=" + draft().plan.name,
                  fmt::format("--nodes={}", asked.nodes),
                  "--ntasks-per-node=1",
                  "--no-requeue",
                  "--comment=" + comment_,
                  "--output=/dev/null"};
    for (const auto& [flag, value] : {std::pair("--partition=", asked.partition),
                                      {"--time=", asked.time},
                                      {"--gpus-per-node=", asked.gpus_per_node}}) {
      if (!value.empty()) words.push_back(flag + value);
    }
    append(words, asked.arguments);
    return words;
  }

  std::string submit(bool is_trial) const {
    Strings words = sbatch();
    if (is_trial) words.emplace_back("--test-only");
    words.push_back(std::string("--wrap=") + kScript);
    const std::optional<Finished> finished = run_to_end(words, draft().plan.timeouts.connect);
    if (finished && finished->exit_code == 0) return std::string(trim(split(finished->out, ';')[0]));
    pause_for(0ms);
    if (!finished)
      throw TpuError(Problem::api_unreachable, "sbatch has not answered within `timeouts.connect`");
    if (finished->exit_code == 127)
      throw TpuError(Problem::no_machines, "there is no sbatch on this machine's PATH",
                     "name a login node in `via`");
    throw TpuError(Problem::no_machines, "Slurm refuses the job: " + last_words(finished->err),
                   "check the keys of `slurm` against `sinfo`");
  }

  void cancel() {
    holder_.reset();
    if (job_.empty()) return;

    const SignalPutOff put_off;
    if (!output_of({"scancel", "--quiet", job_}, draft().plan.timeouts.connect))
      fmt::print(stderr, "tpurun: warning: Slurm's job {} could not be cancelled; it ends by itself\n", job_);
    job_.clear();
    claim_.reset();
    unlink(claim_path(comment_).c_str());
  }

  /// Whether the next attempt can have the last one's allocation.
  bool is_sound() {
    const std::optional<JobState> now = ask_job(job_, draft().plan.timeouts.connect);
    if (const HostFate fate = now ? fate_of(job_, *now) : HostFate{}; fate.kind == Problem::cancelled)
      throw TpuError(Problem::no_machines, fate.message);
    HostGroup* held = holder_ ? holder_->group() : nullptr;
    return held != nullptr && held->reached(0) && (!now || now->state == "RUNNING");
  }

  std::string await_nodes(const Say& say) {
    const Time began = monotonic_now();
    for (std::string told;;
         pause_for(std::clamp<Duration>((monotonic_now() - began) / 10, kShortestPause, kLongestPause))) {
      const std::optional<JobState> now = ask_job(job_, draft().plan.timeouts.connect);
      if (now && now->state == "RUNNING") return now->nodes;
      if (now && !now->is_waiting())
        throw TpuError(Problem::no_machines, fate_of(job_, *now).message + " before it has started");
      const SlurmWait wait = now ? explain_pending(now->reason) : SlurmWait{"Slurm does not answer"};
      if (wait.is_hopeless)
        throw TpuError(Problem::no_machines, "Slurm will never start the job: " + wait.sentence,
                       "check the keys of `slurm` against `sinfo`");
      if (monotonic_now() > began + wish().wait)
        throw TpuError(Problem::no_machines, fmt::format("after {} (`slurm.wait`), the job still waits: {}",
                                                         format_duration(wish().wait), wait.sentence));
      if (wait.sentence.empty() || std::exchange(told, wait.sentence) == wait.sentence) continue;
      const bool has_start = now && now->start != "N/A" && !now->start.empty();
      const std::string why = fmt::format("Slurm's job {} waits: {}{}", job_, wait.sentence,
                                          has_start ? "; it may start at " + now->start : "");
      say(Notice::info(why));
      on_wait(why);
    }
  }

  Plan plan_on(const std::string& nodes) const {
    Diagnostics diagnostics;
    std::optional<Plan> plan = plan_on_hosts(draft(), {nodes}, diagnostics);
    if (!plan) throw TpuError(Problem::spec, diagnostics.errors()[0].message, diagnostics.errors()[0].help);
    plan->transport.job = job_;
    return *std::move(plan);
  }

  Plan find_hosts(Fleet& fleet, const Say& say) override {
    if (!draft().request.will_log_in) return plan_on(fmt::format("node[1-{}]", wish().nodes));
    // Whoever looks at the hosts means those on which the job runs.
    const bool is_run = draft().request.will_run && !draft().request.is_for_each_host;
    if (const std::optional<ListedJob> running = is_run ? std::nullopt : find_running_job()) {
      Plan plan = plan_on(running->nodes);
      plan.transport.job = running->id;
      return plan;
    }
    if (!job_.empty() && is_sound()) return plan_on(nodes_);
    // The last attempt's agents would keep its nodes from the next job.
    if (!job_.empty()) fleet.dismiss({});
    cancel();
    claim_ = claim(comment_);
    job_ = submit(false);
    say(Notice::info(fmt::format("asked Slurm for {} as job {}",
                                 counted(static_cast<size_t>(wish().nodes), "node"), job_)));
    Plan plan = plan_on(nodes_ = await_nodes(say));
    on_wait({});
    Plan first = plan;
    first.hosts.resize(1);
    first.transport = {.kind = Transport::Kind::srun, .job = job_};
    holder_.emplace(fleet.images()).hold(first);
    return plan;
  }

  std::string job_, nodes_;
  std::string comment_ = mark() + random_word(5);
  Fd claim_;
  std::optional<Holder> holder_;
};

}  // namespace

std::unique_ptr<Provider> make_batch_provider(Draft draft) {
  return std::make_unique<Batch>(std::move(draft));
}

}  // namespace tpurun
