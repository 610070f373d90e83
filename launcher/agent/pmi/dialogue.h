// The process manager's side of PMI-1, with one rank. It has no socket.
#pragma once

#include <functional>
#include <map>
#include <string>
#include <string_view>

#include "launcher/protocol/reports.h"

namespace tpurun::agent {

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

}  // namespace tpurun::agent
