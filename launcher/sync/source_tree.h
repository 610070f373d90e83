// The files of this machine that a job's `sync` names.
#pragma once

#include <system_error>

#include "launcher/sync/listing.h"
#include "resolver/plan/plan.h"

namespace tpurun::sync {

struct SourceTree {
  std::string folder;
  Listing listing;
  Strings skipped;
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
