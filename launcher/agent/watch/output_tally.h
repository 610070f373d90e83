// Whether a task's program has put out anything new, wherever that has gone.
//
// A pipe does not say who wrote to it, so this goes by each thread's count of written bytes. What a main
// thread has written beyond the lines that have been read has gone somewhere unseen, and so counts as new.
#pragma once

#include "launcher/agent/watch/lines.h"
#include "launcher/agent/watch/tree.h"

namespace tpurun::agent {

/// What has been added to a file that is open.
struct Growth {
  std::string path;  ///< Through /proc, since the file may have been renamed.
  int64_t from = 0, to = 0;
};
/// The end of it. Nothing if it cannot be read, or is no text. It may block.
std::optional<std::string> read_growth(const Growth& growth);

class OutputTally {
 public:
  /// From the least to the most.
  enum class News : uint8_t {
    none,
    chatter,  ///< A bystander has printed new figures, as it did while the program was at work.
    own,
  };

  /// A rank that waits for the others keeps asking on these.
  explicit OutputTally(std::vector<int> meeting_ports) : meeting_ports_(std::move(meeting_ports)) {}

  News review(Tree& tree, const Printed& printed, Time now);
  /// These must be read, and their lines be part of a later `printed`.
  std::vector<Growth> take_growth() { return std::exchange(growth_, {}); }
  void note_unreadable_growth() { has_unreadable_growth_ = true; }

 private:
  struct Writers {
    bool main = false, newcomer = false, bystander = false, monitor = false;
    Writers operator|(const Writers& other) const;
  };
  static Writers find_writers(Tree& tree, bool is_program_at_work);
  uint64_t follow_files(Tree& tree);
  bool has_written_unseen(Tree& tree, uint64_t seen_bytes);
  bool has_used_network(const Member& member) const;

  std::vector<int> meeting_ports_;
  std::array<Writers, 2> earlier_{};  ///< Lines are read a little after they are written.
  std::map<std::string, int64_t> offsets_;
  std::vector<Growth> growth_;
  uint64_t unseen_ = 0, seen_early_ = 0;
  bool has_unreadable_growth_ = false;
};

}  // namespace tpurun::agent
