// One run: the I/O around the supervisor. It feeds it events, carries out its actions and decides nothing.
#pragma once

#include <deque>

#include "launcher/record/event_log.h"
#include "launcher/record/run_directory.h"
#include "launcher/supervisor/supervisor.h"
#include "launcher/transport/link.h"

namespace tpurun {

/// Whoever shows the run to a person. No call may block.
class Audience {
 public:
  Audience() = default;
  Audience(const Audience&) = delete;
  Audience& operator=(const Audience&) = delete;
  virtual ~Audience() = default;

  virtual void on_launch(const TaskLabel& label) = 0;
  /// The output index now holds this many pieces.
  virtual void on_stored(uint64_t pieces) = 0;
  /// Output that could not be stored. Without bytes, it marks the end of the task's output.
  virtual void on_unstored(const Output& output) = 0;
  /// Whether it can hold more of that.
  virtual bool has_room() = 0;
  virtual void on_chief(TaskId task) = 0;
  virtual void on_notice(const Notice& notice) = 0;
  virtual void on_verdict(const Verdict& verdict) = 0;
};

/// What only the resolver knows.
struct ResolverCalls {
  std::function<Variables(const Layout& layout, size_t host, TaskId task)> variables_for;
  /// It blocks, and so runs on another thread. It must own all that it uses.
  std::function<CloudAnswered(Duration persistence)> ask_cloud;
};

class Session {
 public:
  Session(const Plan& plan, RunDirectory& directory, EventLog& events, OutputWriter& output, AgentImage agent,
          ResolverCalls resolver, Audience& audience);

  /// Returns when nothing is left to wait for.
  Summary run();

 private:
  void catch_signals();
  void on_report(int host, Report report);
  void store(const Output& output);
  void observe(const Event& event);
  void decide();
  void carry_out(const Action& action);
  void launch(const Launch& action);
  void ask_cloud(Duration persistence);
  void relieve_links();
  Link& link(int host) { return links_[static_cast<size_t>(host)]; }
  Time now() const { return monotonic_now() - began_; }

  const Plan& plan_;
  RunDirectory& directory_;
  EventLog& events_;
  OutputWriter& output_;
  ResolverCalls resolver_;
  Audience& audience_;
  Time began_ = monotonic_now();
  EventLoop loop_;
  DialContext dial_context_;
  std::deque<Link> links_;
  Supervisor supervisor_;
  Timer next_decision_, next_relief_;
  bool decision_pending_ = false, relief_pending_ = false;
  std::optional<Finding> storage_warning_;
};

}  // namespace tpurun
