// tpurun's part in a run that may go on without it: keeping the chief's replica up to date, naming the
// voters, and handing over.
#pragma once

#include "launcher/detached/replication.h"
#include "launcher/session/attempt/spares.h"
#include "launcher/session/owner/run_record.h"
#include "resolver/plan/layout.h"

namespace tpurun {

class ReplicaFeed {
 public:
  /// `listed` is the plan with its hosts as the spec lists them.
  ReplicaFeed(const Plan& plan, const Plan& listed, RunRecord& record, HostGroup& hosts, const Spares& spares)
      : plan_(plan),
        listed_(listed),
        record_(record),
        hosts_(hosts),
        spares_(spares),
        facts_(plan.hosts.size()) {}

  void begin();
  /// Before it is acted on, so that the replica is never behind the hosts for long.
  void record(const detached::ReplicatedEvent& entry);
  void note(size_t host, const Report& report);
  /// For as long as the workers run. The hosts of a run that may go on learn where the replica is, and with
  /// --detach it takes over. After `tpurun detach` it does so once every host has found that this would work.
  void arrange(const Layout& layout);
  /// The job has its verdict, so tpurun sees it to the end.
  void cancel();
  /// For a tpurun that has lost all hosts. Returns whether they go on without it.
  bool yield_to_replica();

  bool has_handed_over() const { return has_handed_over_; }
  bool was_asked() const { return was_asked_; }

 private:
  /// What it needs of a Prepared.
  struct HostFacts {
    std::string spool;
    VoterAddress address;
  };

  static HostFacts facts_of(const std::string& name, const Prepared& prepared);
  bool has_replica() const { return !plan_.provider().ends_with_tpurun; }
  /// The job's hosts, and the spares that stand by at this moment.
  std::map<size_t, HostFacts> list_ready() const;
  void tell_address(bool is_trial);
  void try_to_detach();
  bool stand_by(bool is_confirmed);
  void name_voters(bool is_confirmed);
  void refuse_to_detach(const std::string& why);
  void hand_over();

  const Plan& plan_;
  const Plan& listed_;
  RunRecord& record_;
  HostGroup& hosts_;
  const Spares& spares_;
  std::vector<detached::ReplicatedEvent> unsent_;
  std::vector<HostFacts> facts_;
  const Layout* layout_ = nullptr;  ///< While the workers run.
  std::vector<size_t> voters_;      ///< Numbered as in Plan::host_or_spare.
  size_t trials_awaited_ = 0;
  std::string trial_trouble_;
  bool is_standing_by_ = false, has_handed_over_ = false, was_asked_ = false;
};

}  // namespace tpurun
