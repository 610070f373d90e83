// The lines on which one task's processes speak to tpurun. The agent only relays them.
#pragma once

#include <map>

#include "base/file.h"
#include "base/poller.h"
#include "launcher/protocol/reports.h"

namespace tpurun::agent {

class Callers {
 public:
  Callers(TaskId task, Fd listener, std::function<void(Report)> report)
      : task_(task), report_(std::move(report)), listener_(std::move(listener)) {}

  void watch(Poller& poller);
  /// Reports what has been said and is still unread.
  void catch_up();
  void pass_on(const Reply& reply);

 private:
  struct Line {
    Fd socket;
    std::string in, out;
  };

  void accept_all();
  void read(int caller);
  static void flush(Line& line);

  TaskId task_;
  std::function<void(Report)> report_;
  Fd listener_;
  std::map<int, Line> lines_;
  int last_caller_ = 0;
};

}  // namespace tpurun::agent
