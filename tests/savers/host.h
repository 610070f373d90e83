// A host of the savers' story: a real folder, with the agent's real code watching it, in a time of its own.
#pragma once

#include <deque>

#include "launcher/agent/checkpoints/restoring.h"
#include "tests/savers/saver.h"

namespace tpurun::savers {

inline int64_t date_at(Time time) { return std::chrono::nanoseconds(time).count(); }
Contents read_contents(const std::string& folder);

struct Host {
  Host(const std::string& root, const std::string& name, int64_t capacity);

  /// Does what the job does, and dates it.
  void act(const Deed& deed, Time now);
  /// As a kill does.
  void close_files() { open_.clear(); }
  std::map<std::string, agent::Opening> openings() const;
  /// Nothing that the job has written lately, and nothing that was not flushed, has reached the disk.
  void cut_power(Time now, Dice& dice);
  int64_t free_bytes() const { return folder.free_bytes(""); }

  std::string disk;
  agent::CheckpointFolder folder;
  // These last for one attempt.
  std::unique_ptr<agent::SaveWatch> watch;
  std::unique_ptr<agent::Copier> copier;
  std::unique_ptr<agent::Restoring> restoring;
  agent::Interruptions interruptions;
  Duration latency{};
  Time next_look = kNever;
  bool is_down = false, has_worker = false;

 private:
  std::map<std::string, std::pair<Fd, agent::Opening>> open_;
};

}  // namespace tpurun::savers
