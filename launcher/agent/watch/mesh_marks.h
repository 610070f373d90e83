// Which processes have done no work since they printed the mesh master line.
//
// A pipe does not say who wrote to it. So when the line comes, every process that has just written is
// marked, and loses its mark when it works. Where the marks cannot be matched to lines, nobody counts.
#pragma once

#include <map>

#include "launcher/agent/watch/tree.h"

namespace tpurun::agent {

class MeshMarks {
 public:
  /// `tree` has just been updated. `others_follow` says that ordinary lines came right after these.
  void on_lines(int count, bool others_follow, Tree& tree);
  void on_other_output(size_t waiting_bytes, bool ordinary);
  /// `tree` has just been judged.
  void review(Tree& tree, std::vector<ProcessView>& views);
  /// What has been written since the last review was tpurun's own doing.
  void excuse_writes(Tree& tree);
  bool empty() const { return marks_.empty(); }

 private:
  struct Mark {
    Time made;
    uint64_t written = 0;  ///< By it and its descendants.
    uint64_t excused = 0;
    bool ordinary_output = false;
  };
  bool is_ambiguous(const ProcessView& view, const std::vector<ProcessView>& views, Tree& tree) const;

  std::map<pid_t, Mark> marks_;
  std::vector<pid_t> worked_;  ///< They were marked too, so one of them may have printed the line.
  int lines_ = 0;
  Duration last_marked_{};  ///< As an uptime, like the start of a process.
};

}  // namespace tpurun::agent
