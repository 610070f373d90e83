// The code that a run's attempts get: a snapshot from its start, with whatever its hooks change.
#pragma once

#include "launcher/session/owner/run_record.h"
#include "launcher/sync/source_tree.h"

namespace tpurun {

class Code {
 public:
  explicit Code(RunRecord& record) : record_(record) {}

  /// So that the hook's changes can be told from earlier edits. Throws Interrupted.
  void note_before_hook(const Plan& plan);
  /// Settles the code of the current attempt, unless that has been done. Throws SourceError and Interrupted.
  void settle(const Plan& plan);
  /// Whether the attempt starts from a snapshot, which it loads, and not from the folder as it is now. Throws
  /// SourceError.
  bool is_frozen(const Plan& plan);
  /// Null if nothing is synced.
  const sync::SourceTree* tree() const { return tree_ ? &*tree_ : nullptr; }
  /// Adds what is known of the code.
  void describe(Plan& plan) const;

 private:
  void store(sync::SourceTree& tree);

  RunRecord& record_;
  std::optional<sync::SourceTree> tree_;
  std::optional<sync::Listing> before_hook_;
  GitState git_;
  size_t settled_attempts_ = 0;
};

// What decides the weights that a run trains, so that it can tell when it resumes those of another.

/// `code` is null without `sync`. Forwarded variables are left out, since no trace of them may be stored.
Inputs inputs_of(const Plan& plan, const sync::SourceTree* code);

}  // namespace tpurun
