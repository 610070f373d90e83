// Where a job's hosts come from. A provider acquires them, tells what has become of them, and releases them.
//
// This class is the plainest one, a list of hosts. The others change how the hosts are found and what is
// known of their fate. What else the launcher must know of them is in Plan::provider.
#pragma once

#include "launcher/provider/host_queue.h"
#include "launcher/run/steps.h"
#include "resolver/spec/resolve.h"

namespace tpurun {

class Provider : Pinned {
 public:
  /// It blocks, and owns all that it uses, so it may run on any thread.
  using AskForFate = std::function<HostFate(Duration persistence)>;
  struct Acquisition {
    Plan plan;
    Strings taken;  ///< From the queue.
  };

  /// The one that the request's spec names. Prints the errors and gives null if the request is wrong.
  static std::unique_ptr<Provider> open(Request request);

  explicit Provider(Draft draft) : draft_(std::move(draft)) {}
  virtual ~Provider() = default;

  /// Its plan has no hosts if those must be asked for.
  const Draft& draft() const { return draft_; }
  /// Reads the spec's files again, from the current folder. Throws TpuError.
  void read_again(bool needs_hosts);

  // These block, and throw TpuError and Interrupted.
  /// Only finds out which the hosts are.
  Plan find_plan(Fleet& fleet, const Say& say);
  /// The same for a command that treats the spares like any other host.
  Plan find_all_hosts(Fleet& fleet, const Say& say);
  /// Checks that the hosts suit the job's software. It changes nothing on them unless `may_change`.
  virtual void fit_hosts(Fleet& /*fleet*/, const Plan& /*plan*/, bool /*may_change*/, const Say& /*say*/) {}
  /// `place_for` gives a queued run's place in this machine's line. Nothing if the queue's time is up.
  std::optional<Acquisition> acquire(Fleet& fleet, const run::Acquire& wish,
                                     const std::function<std::string(const Plan&)>& place_for,
                                     const Say& say);

  virtual AskForFate prepare_fate(const Plan& /*plan*/) {
    return [](Duration) { return HostFate{}; };
  }
  // For a provider that asks a scheduler for the hosts.

  /// What it would ask for, in the scheduler's own words. Empty if there is no scheduler.
  virtual std::string describe_request(Fleet& /*fleet*/, bool /*as_json*/) const { return {}; }
  struct Trial {
    std::vector<Finding> problems;
    bool has_hosts = false;  ///< They can be looked at without asking for any.
  };
  /// Whether the scheduler would take that.
  virtual Trial try_scheduler(Fleet& /*fleet*/) { return {.has_hosts = true}; }
  /// Ends what dead runs have left with the scheduler, and says what that was. Nothing if there is no
  /// scheduler.
  virtual std::optional<Strings> clean() { return std::nullopt; }
  /// The owner leaves the run. With `is_needed`, the hosts may have the only copy of something.
  virtual void finish(bool /*is_needed*/) {}
  /// It hears why the hosts have not come yet, and an empty text once they have.
  std::function<void(const std::string&)> on_wait = [](const std::string&) {};

  /// Other runs may have the hosts once the fleet has dismissed their agents.
  void release() { queue_.reset(); }

 protected:
  virtual Plan find_hosts(Fleet& /*fleet*/, const Say& /*say*/) { return draft_.plan; }

 private:
  Draft draft_;
  std::optional<HostQueue> queue_;
};

std::unique_ptr<Provider> make_google_provider(Draft draft);
std::unique_ptr<Provider> make_slurm_provider(Draft draft);
std::unique_ptr<Provider> make_batch_provider(Draft draft);
std::unique_ptr<Provider> make_kubernetes_provider(Draft draft);

}  // namespace tpurun
