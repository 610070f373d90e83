// The agent: carries out tpurun's orders on one host and reports facts. It decides only one thing by
// itself: to stop its workers once tpurun has gone.
#pragma once

#include <list>

#include "launcher/agent/checkpoints/checkpointing.h"
#include "launcher/agent/link/link_test.h"
#include "launcher/agent/link/self_server.h"
#include "launcher/agent/pmi/host.h"
#include "launcher/agent/prepare/claim.h"
#include "launcher/agent/prepare/metadata.h"
#include "launcher/agent/prepare/syncing.h"
#include "launcher/agent/prepare/workplace.h"
#include "launcher/agent/queries/stores.h"
#include "launcher/agent/queries/tickets.h"
#include "launcher/agent/watch/observer.h"
#include "launcher/agent/workers/input_pipe.h"
#include "launcher/agent/workers/shared_memory.h"
#include "launcher/detached/upstream.h"
#include "launcher/detached/voter_service.h"
#include "launcher/protocol/port_streams.h"

namespace tpurun::agent {

class Agent {
 public:
  Agent(LinkSettings link, std::string agent_path);

  /// It must have its first link before `run`.
  Uplink& uplink() { return uplink_; }
  /// In place of a link, for a round that a voter has begun.
  void take_first_orders(const std::vector<Order>& orders);
  /// Returns once no process of the job is left, and its voter has nothing more to do.
  void run();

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
  void obey(const Survey& order);
  void obey(const Clear& order);
  void obey(const Quit& order);
  void obey(const Input& order) { input_.add(order.bytes); }
  void obey(const SyncListing& order);
  void obey(const SyncBlock& order);
  void obey(const SyncRelay& order);
  void obey(const OfferAgent& order);
  void obey(const ReadFiles& order);
  void obey(const OpenLink& order);
  void obey(const HoldTickets& order);
  void obey(const NameNetwork& order);
  void obey(const PortData& order);
  void obey(const ReadMetadata& order);
  void obey(const MeasureLink& order);
  void obey(const ListFiles& order);
  void obey(const RemoveRun& order);
  void obey(const HandOver& order);
  void obey(const JoinVoters& order);
  void obey(const AskStore& order) { visit_store(order); }
  void obey(const InspectStore& order) { visit_store(order); }
  void obey(const CleanStore& order) { visit_store(order); }
  void obey(const ListStored& order) { visit_store(order); }
  void visit_store(const auto& order) {
    post_from_disk([order] { return answer_visit(order); });
  }
  void obey(const GatherFiles& order) { pass_to_checkpointing(order); }
  void obey(const PlaceFiles& order) { pass_to_checkpointing(order); }
  void obey(const WatchSaves& order);
  void obey(const KeepSave& order) { pass_to_checkpointing(order); }
  void obey(const NoteCheckpoint& order) { pass_to_checkpointing(order); }
  void pass_to_checkpointing(const auto& order) {
    if (checkpointing_) checkpointing_->take(order);
  }
  // These are for the replica's client.
  static void obey(const StartReplica& /*order*/) {}
  static void obey(const Replicate& /*order*/) {}
  static void obey(const ReplicaAddress& /*order*/) {}
  static void obey(const ReplicaHeard& /*order*/) {}
  static void obey(const KeepResult& /*order*/) {}
  void dispatch(const Order& order);

  void see_attempt_through();
  void stay_as_voter();
  void begin_sync();
  void advance_sync(Poller& poller);
  void begin_workplace();
  void tell_progress(const char* step);
  /// Whether nobody supervises the workers any more.
  bool is_abandoned(Poller& poller);
  void advance_preparation(const Exited& last);
  void finish_preparation(const Report& result);
  void open_checkpoints(Prepared prepared);
  /// Notes the declared files as they are now, before anything of the job runs.
  void note_files(const std::set<std::string>& restored, std::function<void(const Strings& recovered)> then);
  void read_signals();
  void note_cancellation();
  void leave();
  void leave_because(const std::string& reason);
  void renew_leases(Poller& poller);
  void press_kills(Poller& poller);
  bool finished(Poller& poller);
  void say_bye(std::optional<WrittenFiles> written);
  /// Posts the result of a look at the disk, which is made off the loop.
  void post_from_disk(std::function<Report()> look);
  bool has_children();

  std::string agent_path_;
  Uplink uplink_;
  detached::Upstream upstream_{uplink_.leases(), [this](const Order& order) { dispatch(order); },
                               [this](const Report& report) { uplink_.post(report); }};
  std::optional<detached::VoterService> voter_service_;
  std::optional<Checkpointing> checkpointing_;
  Fd signals_;
  Prepare preparation_;
  Claim claim_;
  std::optional<SyncListing> listing_;
  std::optional<Syncing> syncing_;
  std::optional<SelfServer> self_server_;
  std::optional<LinkSink> link_sink_;
  std::string step_told_;
  Time next_progress_{}, sync_moved_at_{};
  InputPipe input_;
  std::optional<Workplace> workplace_;
  std::optional<Prober> prober_;
  MpiHost mpi_;
  std::list<Task> tasks_;
  std::vector<const Task*> workers_;
  Tracer tracer_;
  WorkQueue disk_, devices_;
  std::optional<NoticeWatch> notices_;
  SharedMemory shared_memory_;
  std::shared_ptr<Tickets> tickets_ = std::make_shared<Tickets>(agent_path_);
  std::optional<PortStreams> port_streams_;
  Observer observer_{tasks_, uplink_, tracer_, disk_, agent_path_};
  Duration kill_timeout_{};
  std::optional<Time> kill_all_at_;  ///< Set once the agent is on its way out.
  std::optional<Time> emptied_at_, began_bye_, said_bye_;
  Time next_kill_{}, next_renewal_{};
  int64_t prepared_since_ = 0;  ///< By the clock of files.
  bool has_strays_ = false, was_told_to_quit_ = false, is_cancelled_ = false, is_voters_child_ = false;
};

}  // namespace tpurun::agent
