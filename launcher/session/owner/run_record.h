// A run's directory while one process writes to it, and whoever watches that.
#pragma once

#include "launcher/record/event_log.h"
#include "launcher/record/journal.h"
#include "launcher/record/run_directory.h"
#include "launcher/run/steps.h"

namespace tpurun {

/// Whoever shows the run to a person. No call may block.
class Display : Pinned {
 public:
  virtual ~Display() = default;

  virtual void on_launch(const TaskLabel& /*label*/) {}
  /// The output index now holds this many pieces.
  virtual void on_stored(uint64_t /*pieces*/) {}
  /// Output that could not be stored. Without bytes, it marks the end of the task's output.
  virtual void on_unstored(const Output& /*output*/) {}
  /// Whether it can hold more of that.
  virtual bool has_room() { return true; }
  /// How many pieces of the index it has shown.
  virtual uint64_t count_shown() { return UINT64_MAX; }
  /// A person types into it.
  virtual void on_typed_into(TaskId /*task*/) {}
  virtual void on_chief(TaskId /*task*/) {}
  virtual void on_notice(const Notice& /*notice*/) {}
  virtual void on_verdict(const Verdict& /*verdict*/) {}
};

/// It lasts through all attempts.
class RunRecord {
 public:
  /// `plan` must outlive it, and is that of the current attempt.
  RunRecord(RunDirectory& run_directory, const Plan& plan, Journal stored, Display& run_display);

  /// Since the run began.
  Time now() const { return monotonic_now() - began_; }
  /// What no supervisor has said. A warning goes into the report.
  void say(const Notice& notice);
  Say sayer() {
    return [this](const Notice& notice) { say(notice); };
  }
  void say(std::string message) { say(Notice::info(std::move(message))); }
  /// For a notice that has been logged.
  void show(const Notice& notice);
  /// Keeps the report of the history's last attempt, which another follows. `length` is the run's so far.
  void close_attempt(const Ending& ending, Duration length);
  /// The path of that report.
  std::string attempt_report(size_t attempt) const;
  /// For a verdict that no supervisor has logged.
  void announce(const Verdict& verdict);
  /// The times of events count from now on.
  void begin_attempt() { events.set_origin(journal.state.origin = now()); }
  /// Stores the journal. False, with the reason in errno, if that fails.
  bool commit() { return writer_.commit(journal); }
  void add_task(const TaskLabel& label);
  /// Without bytes, it marks the end of the task's output. Returns whether it is on disk.
  bool store(const Output& piece, std::time_t second = std::time(nullptr));

  RunDirectory& directory;
  Journal journal;
  Display& display;
  EventLog events;
  OutputWriter output;
  std::function<void(const run::Notify&)> on_event = [](const run::Notify&) {};
  std::function<void()> on_checkpoint = [] {};

 private:
  /// For a line that no supervisor logs. Gives its time.
  Time since_origin();

  JournalWriter writer_{directory.path()};
  Time began_;
  bool has_warned_of_storage_ = false;
};

}  // namespace tpurun
