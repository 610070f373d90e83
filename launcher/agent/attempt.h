// One attempt on one host: it carries out the supervisor's orders and reports facts. It decides only one
// thing by itself: to stop its workers once it has no supervisor.
#pragma once

#include <list>

#include "launcher/agent/backup.h"
#include "launcher/agent/checkpoints/checkpointing.h"
#include "launcher/agent/errands/errands.h"
#include "launcher/agent/prepare/claim.h"
#include "launcher/agent/prepare/metadata.h"
#include "launcher/agent/prepare/syncing.h"
#include "launcher/agent/prepare/workplace.h"
#include "launcher/agent/queries/queries.h"
#include "launcher/agent/standby/standbys.h"
#include "launcher/agent/watch/observer.h"
#include "launcher/agent/workers/shared_memory.h"
#include "launcher/detached/upstream.h"

namespace tpurun::agent {

/// What the agent keeps from one attempt to the next.
struct Lasting {
  std::string agent_path;
  Uplink uplink;
  std::optional<Syncing> syncing;  ///< It marks the synced folder as in use.
  std::optional<checkpoint::StoreServer> store;
  PortClaims ports;  ///< The replica's and the voter's.
  Backup backup;
  Standbys standbys;
  Errands errands{agent_path, [this](const Report& report) { uplink.post(report); }};
  uint64_t synced = 0, set_up = 0;  ///< The code that the host has, and its Prepared::set_up.
  bool is_evicted = false;
  Fd cache_lock;  ///< Other runs do not remove the compile caches meanwhile.
};

class Attempt : Pinned {
 public:
  Attempt(Lasting& lasting, Leases leases) : lasting_(lasting), leases_(leases) {}
  ~Attempt();

  /// An order from tpurun.
  void take(const Order& order);
  /// In place of those, for a round that the voters have begun.
  void take_first_orders(const std::vector<Order>& orders);
  void note(const Report& report);
  void watch(Poller& poller);
  /// Once the link has had its turn. Returns whether no process is left, and all has been said.
  bool is_over(Poller& poller);

  /// Returns whether the agent is to stay, since the job is being stopped in order.
  bool absorbs_sigterm();
  void leave_because(const std::string& reason);
  /// Reaps the children that have ended, and returns whether any is left.
  bool has_children();
  bool is_leaving() const { return kill_all_at_.has_value(); }
  bool has_workers() const { return !workers_.empty(); }
  std::string folder() const { return workplace_ ? workplace_->folder() : "."; }
  detached::PartEnded ending() const { return upstream_.ending(); }

 private:
  void obey(const Prepare& order);
  void obey(const Probe& order);
  void obey(const Start& order);
  void obey(const Forward& order);
  void obey(const Stop& order);
  void obey(const Ask& order);
  void obey(const Nudge& order);
  void obey(const Reply& order);
  void obey(const MpiShare& order);
  void obey(const Quit& order);
  void obey(const Input& order) { input_.add(order.bytes); }
  void obey(const SyncListing& order);
  void obey(const WatchSaves& order);
  void obey(const ExpectWorkers& order);
  void obey(const TakeCaches& order);
  void obey(const Errand& order) {
    lasting_.errands.take(order, checkpointing_ ? checkpointing_->folder() : CheckpointFolder());
  }
  /// The rest are for one of its parts, or for the agent.
  void obey(const auto& order) {
    if constexpr (requires { checkpointing_->take(order); }) {
      if (checkpointing_) checkpointing_->take(order);
    } else if constexpr (requires { lasting_.syncing->take(order); }) {
      if (lasting_.syncing) lasting_.syncing->take(order);
    }
  }
  void dispatch(const Order& order);
  Worker worker_for(const Start& order, Program program) const;

  // preparing.cpp
  void begin_sync();
  void advance_sync(Poller& poller);
  void begin_workplace();
  void tell_progress(const char* step);
  void advance_preparation(const Exited& last);
  void finish_preparation(const Report& result);
  void open_caches(Prepared prepared);
  void open_checkpoints(Prepared prepared);
  void post_prepared(Prepared prepared);
  /// Starts the server of the host's stores, if need be. Throws std::system_error.
  StoreAddress serve_stores();
  std::string cache_folder() const {
    return compile_caches_folder(agent_path_) + "/" + preparation_.cache_name;
  }
  /// Notes the declared files as they are now, before anything of the job runs.
  void note_files(const std::set<std::string>& restored, std::function<void(const Strings& recovered)> then);

  /// Without those that outlast the attempt.
  ProcessStats read_job_processes() const;
  /// Whether nobody supervises the workers any more.
  bool is_abandoned(Poller& poller);
  Time freeze_at() const;
  void leave();
  void end(Poller& poller, Time kill_at);
  void renew_leases(Poller& poller);
  void press_kills(Poller& poller);
  void say_bye(std::optional<WrittenFiles> written);

  Lasting& lasting_;
  Leases leases_;
  const std::string& agent_path_ = lasting_.agent_path;
  Uplink& uplink_ = lasting_.uplink;
  std::function<void(const Report&)> post_ = [this](const Report& report) { uplink_.post(report); };
  detached::Upstream upstream_{leases_, [this](const Order& order) { dispatch(order); }, post_};
  std::optional<Checkpointing> checkpointing_;
  Prepare preparation_;
  Claim claim_;
  std::optional<SyncListing> listing_;
  std::string step_told_;
  Time next_progress_{}, sync_moved_at_{};
  InputPipe input_;
  std::optional<Workplace> workplace_;
  std::optional<Prober> prober_;
  MpiHost mpi_;
  Tracer tracer_;
  std::list<Task> tasks_;
  std::vector<const Task*> workers_;
  WorkQueue disk_, devices_, caching_, pruning_;
  std::optional<NoticeWatch> notices_;
  SharedMemory shared_memory_;
  Observer observer_{tasks_, uplink_, tracer_, disk_, agent_path_};
  std::optional<Time> kill_all_at_;  ///< Set once the attempt is on its way out.
  std::optional<Time> emptied_at_, began_bye_, said_bye_;
  Time next_kill_{}, next_renewal_{};
  int64_t prepared_since_ = 0;  ///< By the clock of files.
  bool has_strays_ = false, was_told_to_quit_ = false, is_cancelled_ = false;
};

}  // namespace tpurun::agent
