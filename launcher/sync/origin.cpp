#include "launcher/sync/origin.h"

#include <fcntl.h>

#include "launcher/sync/listing.h"

namespace tpurun::sync {
namespace {

/// It lists the runs that were sent from this folder.
std::string marks_of(const std::string& folder) { return folder + "/" + kOwnFolder + "/sent"; }

}  // namespace

void mark_origin(const std::string& folder, const std::string& run_id) {
  if (!exists(lock_of(folder)) || is_origin(folder, run_id)) return;
  const Fd marks(open(marks_of(folder).c_str(), O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0666));
  if (marks) write_all(marks.get(), run_id + "\n");
}

bool is_origin(const std::string& folder, const std::string& run_id) {
  const std::string marks = file_text(marks_of(folder));
  return has(words(marks), run_id);
}

}  // namespace tpurun::sync
