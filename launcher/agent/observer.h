// When the agent looks at its tasks, and how it answers tpurun's questions about them.
#pragma once

#include <deque>
#include <list>

#include "launcher/agent/device_alarm.h"
#include "launcher/agent/task.h"
#include "launcher/agent/uplink.h"

namespace tpurun::agent {

class Observer {
 public:
  Observer(std::list<Task>& tasks, Uplink& uplink) : tasks_(tasks), uplink_(uplink) {}

  void begin(JobFiles files) { files_ = std::move(files); }
  /// Makes `task` one that is observed. Only after `begin`.
  void adopt(Task& task, const Start& order, ControlSocket control);
  void ask(const Ask& question) { questions_.push_back(question); }
  std::vector<WrittenFile> written_files() const;
  void watch(Poller& poller);

 private:
  void look_for_devices();
  void sample(bool thorough);
  /// Whether the answer has been sent.
  bool answer(const Ask& question, Poller& poller);
  std::vector<Task*> observed();

  std::list<Task>& tasks_;
  Uplink& uplink_;
  Snapshot snapshot_;
  DeviceAlarm device_alarm_;
  std::optional<JobFiles> files_;
  std::optional<Time> next_sample_;
  std::deque<Ask> questions_;
  std::optional<Time> stacks_deadline_;
  Duration last_period_{};
  bool finish_file_seen_ = false;
};

}  // namespace tpurun::agent
