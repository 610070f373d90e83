// When the agent looks at its tasks, and how it answers tpurun's questions about them. The looks themselves
// are background jobs, so that neither a large tree of processes nor a disk that hangs holds up the agent's
// loop.
#pragma once

#include <deque>
#include <list>

#include "launcher/agent/link/uplink.h"
#include "launcher/agent/watch/accelerators.h"
#include "launcher/agent/watch/output_watch.h"
#include "launcher/agent/watch/recorder.h"
#include "launcher/agent/watch/scanner.h"
#include "launcher/agent/watch/spy.h"
#include "launcher/agent/workers/task.h"

namespace tpurun::agent {

class Observer {
 public:
  Observer(std::list<Task>& tasks, Uplink& uplink, Tracer& tracer, WorkQueue& disk, std::string agent_path)
      : tasks_(tasks), uplink_(uplink), tracer_(tracer), disk_(disk), agent_path_(std::move(agent_path)) {}

  void begin(JobFiles files);
  const JobFiles& files() const { return files_; }
  /// Makes `task` one that is observed. Only after `begin`.
  void adopt(Task& task, const Start& order, ControlSocket control);
  void ask(const Ask& question) { questions_.push_back(question); }
  /// Gives the files of the declared outputs that have been written, at once if none were declared.
  void find_written_files(const std::function<void(WrittenFiles)>& then);
  void watch(Poller& poller);
  /// When the look at /proc began that has not come back yet.
  std::optional<Time> scanning_since() const { return scanning_since_; }

 private:
  using Purpose = TaskWatch::Purpose;
  using Stacks = std::map<TaskId, std::vector<ProcessStack>>;

  void scan(Purpose purpose, std::function<void()> then = [] {});
  void schedule_next_sample(std::chrono::nanoseconds cost);
  void look_for_finish_file();
  void take_up_question();
  void take_stacks();
  void take_gpu_use();
  void await_stacks(Poller& poller, Time deadline);
  void answer(std::string gpu_trouble = {});
  void take_gpu_trouble();
  void read_growth_of(const std::vector<Task*>& tasks);
  std::vector<Task*> observed();

  std::list<Task>& tasks_;
  Uplink& uplink_;
  Tracer& tracer_;
  WorkQueue& disk_;
  std::string agent_path_;
  WorkQueue proc_, spying_;
  std::shared_ptr<Spy> spy_ = std::make_shared<Spy>();
  Recorders recorders_{[this](const Report& report) { uplink_.post(report); }};
  Stacks stacks_;
  std::vector<GpuUse> gpus_;
  std::shared_ptr<Scanner> scanner_ = std::make_shared<Scanner>();
  DeviceAlarm device_alarm_;
  JobFiles files_;
  OutputWatch outputs_{disk_, [this](const Report& report) { uplink_.post(report); }};
  std::optional<Time> next_sample_, scanning_since_, stacks_deadline_;
  std::deque<Ask> questions_;
  Duration last_period_{};
  bool finish_file_seen_ = false, device_was_opened_ = false, is_ending_ = false, is_answering_ = false;
};

}  // namespace tpurun::agent
