// The agent as the process manager of MPI ranks.
#pragma once

#include <map>

#include "base/poller.h"
#include "launcher/agent/watch/processes.h"
#include "launcher/protocol/reports.h"

namespace tpurun::agent {

// The process manager's side of PMI-1, with one rank. It has no socket.

/// What the ranks of one host share.
struct MpiWorld {
  int size = 0;
  std::map<std::string, std::string, std::less<>> values;
  std::function<void()> on_init = [] {};
};

/// One program after another may use it, as a script runs them.
class PmiDialogue {
 public:
  PmiDialogue(MpiWorld& world, std::function<void(MpiCalled)> report)
      : world_(world), report_(std::move(report)) {}

  /// Returns the answers to the lines that `bytes` completes.
  std::string feed(std::string_view bytes);
  /// The answer that ends a barrier, if the rank waits in one.
  std::string release();
  /// Whether a program is between its MPI_Init and its MPI_Finalize.
  bool is_open() const { return is_open_; }
  /// That program has gone.
  void abandon();

 private:
  std::string answer(std::string_view line);
  std::string init(std::string_view line);
  std::string put(std::string_view line);

  MpiWorld& world_;
  std::function<void(MpiCalled)> report_;
  std::string line_;
  std::vector<MpiEntry> unshared_;
  bool is_open_ = false, is_at_barrier_ = false, is_spawning_ = false;
};

// What a host gives to its MPI ranks: a socket for each, their shared values, and a folder that goes with the
// run.

struct PmiSockets {
  Fd agents, workers;
};

class MpiHost : Pinned {
 public:
  MpiHost();
  ~MpiHost();

  /// If `variables` are an MPI rank's, makes its socket, which it must get as `fd`, and adds to its
  /// `environment`. Throws std::system_error.
  PmiSockets admit(const Variables& variables, const std::string& library_folder, int fd,
                   Strings& environment);
  MpiWorld& world() { return world_; }

 private:
  MpiWorld world_;
  std::string folder_ = "/dev/shm/tpurun-mpi-" + random_word(12);
};

// A worker's PMI socket. Its whole process tree holds the other end, so the kernel is asked who speaks.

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
