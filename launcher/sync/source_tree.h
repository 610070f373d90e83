// The files of this machine that a job's `sync` names.
#pragma once

#include <system_error>

#include "launcher/sync/listing.h"
#include "resolver/plan/plan.h"

namespace tpurun::sync {

struct SourceTree {
  std::string folder;
  Listing listing;
  std::vector<LeftOut> left_out;  ///< Without what is in a folder that is left out. An output has no rule.
  bool has_missed_git = false;    ///< Files that git tracks may be among them, since it could not be asked.
  std::string store;              ///< The folder that holds the contents of a snapshot; empty for none.

  std::string content_path(const Entry& entry) const {
    return store.empty() ? folder + "/" + entry.path : store + "/" + content_of(entry).name();
  }
};

/// Something in the tree cannot be sent.
struct SourceError : std::system_error {
  SourceError(int error_number, const std::string& what)
      : std::system_error(error_number, std::generic_category(), what) {}
};

/// Blocks. Throws SourceError and Interrupted.
SourceTree read_source_tree(const Plan& plan);
/// "data (12 GiB)" for each of the skipped things that is large, as far as a short look tells.
Strings name_large_skipped(const SourceTree& tree);

}  // namespace tpurun::sync
