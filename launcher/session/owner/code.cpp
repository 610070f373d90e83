#include "launcher/session/owner/code.h"

#include <fmt/core.h>

namespace tpurun {
namespace {

/// Nothing tells the hook's changes from the user's, who may be editing for the next run of a sweep.
void warn_of_changes(const sync::Listing& kept, const sync::Listing& now, RunRecord& record) {
  std::map<std::string, const sync::Entry*> present;
  for (const sync::Entry& entry : now) present[entry.path] = &entry;
  Strings changed;
  for (const sync::Entry& entry : kept) {
    const sync::Entry* other = present[entry.path];
    if (other == nullptr || other->hash != entry.hash || other->target != entry.target)
      changed.push_back(entry.path);
  }
  if (changed.empty()) return;
  record.say(Notice::warning(Problem::hook,
                             join_some(changed) +
                                 " changed while `hooks.before_attempt` ran, so this run has "
                                 "other code than it was started with",
                             "if that was your own edit and not the hook's, start the run again"));
}

}  // namespace

bool Code::is_frozen(const Plan& plan) {
  const Journal& journal = record_.journal;
  if (journal.snapshot.empty() || plan.sync.from.empty() ||
      (plan.sync.refresh && journal.earlier_attempts() > 0))
    return false;
  if (!tree_) tree_ = sync::load_snapshot(journal.snapshot, plan.sync.from);
  if (!tree_) throw sync::SourceError(ENOENT, "the run's snapshot of its code is no longer whole");
  return true;
}

void Code::note_before_hook(const Plan& plan) try {
  before_hook_.reset();
  if (is_frozen(plan)) before_hook_ = sync::read_source_tree(plan).listing;
} catch (const sync::SourceError&) {
  // With nothing to compare, all that is there after the hook counts as its work.
  before_hook_.emplace();
}

void Code::settle(const Plan& plan) {
  Journal& journal = record_.journal;
  if (settled_attempts_ > journal.earlier_attempts()) return;
  const bool is_first = journal.earlier_attempts() == 0;
  const bool frozen = is_frozen(plan);
  // A run that repeats another, or is behind `--via`, has been told.
  const bool is_known =
      is_first ? !plan.sync.from.empty() && !journal.run.git.commit.empty() : !plan.sync.refresh;
  git_ = frozen || is_known ? journal.run.git : sync::read_git_state(plan.local_folder);
  if (is_first) journal.run.git = git_;

  if (!plan.sync.from.empty() && (!frozen || before_hook_)) {
    sync::SourceTree tree = sync::read_source_tree(plan);
    if (frozen && tree_ && before_hook_) {
      tree.listing = sync::with_changes(tree_->listing, *before_hook_, tree.listing);
      if (is_first) warn_of_changes(tree_->listing, tree.listing, record_);
    }
    if (tree.has_missed_git)
      record_.say("git cannot list the tracked files here, so all that .gitignore names is left out");
    store(tree);
    tree_ = std::move(tree);
  } else if (tree_) {
    // A run that repeats another needs the snapshot too.
    store(*tree_);
  }
  if (is_first) journal.first_snapshot = journal.snapshot;
  settled_attempts_ = journal.earlier_attempts() + 1;
}

void Code::store(sync::SourceTree& tree) try {
  record_.journal.snapshot = sync::store_snapshot(tree, record_.directory.path());
} catch (const std::system_error& error) {
  if (!tree.store.empty()) return;
  record_.journal.snapshot.clear();
  record_.say(
      Notice::warning(Problem::no_snapshot, fmt::format("the code cannot be kept: {}", error.what()),
                      "the job goes on, but a restart gets the code as it is then, and `tpurun rerun` "
                      "cannot repeat it"));
}

void Code::describe(Plan& plan) const {
  plan.git = git_;
  if (!tree_) return;
  plan.sync.left_out = tree_->left_out;
  plan.code = sync::hash_of(tree_->listing);
}

}  // namespace tpurun
