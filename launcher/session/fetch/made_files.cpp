#include <map>

#include "base/bucket_url.h"
#include "base/interruption.h"
#include "launcher/session/fetch/fetching.h"
#include "launcher/sync/listing.h"

namespace tpurun {

void note_made_files(const std::string& run_directory, const MadeFiles& news, bool is_last) {
  std::map<std::pair<std::string, std::string>, MadeFile> all;
  for (MadeFile& file : load_made_files(run_directory)) all[{file.name, file.host}] = std::move(file);
  for (const MadeFile& file : news) {
    MadeFile& known = all[{file.name, file.host}];
    if (file.hash || file.to != known.to || file.modified != known.modified) known = file;
  }
  if (all.empty()) return;
  MadeFiles files = values_of(all);
  int64_t room = is_last ? kMostHashed : -1;
  for (MadeFile& file : files) {
    if (file.hash || is_in_bucket(file.to) || file.bytes > room || noted_stop_signal() != 0) continue;
    if (date_of(file.to) != file.modified) continue;
    file.hash = sync::hash_file(file.to);
    room -= file.bytes;
  }
  store_made_files(run_directory, files);
}

}  // namespace tpurun
