// A worker's PMI socket. Its whole process tree holds the other end, so the kernel is asked who speaks.
#pragma once

#include <optional>

#include "base/file.h"
#include "base/poller.h"
#include "launcher/agent/pmi/dialogue.h"
#include "launcher/agent/watch/processes.h"

namespace tpurun::agent {

class PmiLine {
 public:
  PmiLine(MpiWorld& world, Fd socket, std::function<void(MpiCalled)> report)
      : socket_(std::move(socket)), dialogue_(world, std::move(report)) {}

  void watch(Poller& poller);
  /// Reads what is waiting, and reports a program that has gone without MPI_Finalize.
  void catch_up();
  void release() { say(dialogue_.release()); }

 private:
  void read();
  void say(const std::string& answers);

  Fd socket_;
  PmiDialogue dialogue_;
  ProcessStat speaker_;
  Time next_look_{};
};

}  // namespace tpurun::agent
