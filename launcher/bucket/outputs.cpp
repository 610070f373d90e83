#include "launcher/bucket/outputs.h"

#include <mutex>

#include "base/parallel.h"

namespace tpurun::bucket {
namespace {

struct Gone : std::runtime_error {
  using std::runtime_error::runtime_error;
};

/// Returns whether another's object had to be kept first.
bool upload_file(Bucket& bucket, const UploadFiles::File& file, int64_t keeps_since,
                 const std::string& run_id) {
  const std::optional<Object> there = bucket.find(file.name);
  if (is_made_from(there, file.size, file.modified)) return false;
  const Fd handle = open_to_read(file.path);
  struct stat status{};
  if (!handle || fstat(handle.get(), &status) != 0) throw Gone(error_text(errno));
  if (!file.may_change && (status.st_size != file.size || modified_at(status) != file.modified))
    throw Gone("it has changed since the job wrote it");
  // Only the first that a run replaces is another's.
  const std::string kept = replaced_folder(run_id) + "/" + file.name;
  const bool keeps = there && !file.is_own && there->modified > keeps_since && !bucket.find(kept);
  if (keeps) bucket.copy(file.name, kept);
  bucket.upload(handle.get(), file.name);
  return keeps;
}

}  // namespace

ErrandDone upload_files(Bucket& bucket, const UploadFiles& order, const std::string& run_id) {
  ErrandDone done;
  std::mutex mutex;
  std::string outage;  // After that, each further file would take the whole patience.
  for_each_at_once(order.files.size(), 2 * kAtOnce, [&](size_t i) {
    std::unique_lock lock(mutex);
    ErrandDone::FileTrouble trouble{static_cast<uint32_t>(i), outage};
    lock.unlock();
    bool has_kept = false;
    bool is_outage = false;
    try {
      has_kept = trouble.reason.empty() && upload_file(bucket, order.files[i], order.keeps_since, run_id);
    } catch (const Gone& error) {
      trouble = {trouble.file, error.what(), true};
    } catch (const Error& error) {
      trouble.reason = bucket.url() + ": " + error.what();
      is_outage = error.kind == Problem::bucket_unreachable;
    }
    lock.lock();
    if (is_outage) outage = trouble.reason;
    if (has_kept) done.replaced.push_back(order.files[i].name);
    if (!trouble.reason.empty()) done.troubles.push_back(std::move(trouble));
  });
  try {
    for (const std::string& name : done.troubles.empty() ? order.withdrawn : Strings{}) bucket.remove(name);
  } catch (const Error&) {
    return done;  // A leftover part harms nobody.
  }
  return done;
}

}  // namespace tpurun::bucket
