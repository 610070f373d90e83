// The outputs that a run has delivered, by which a file is traced back to it.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace tpurun {

struct MadeFile {
  std::string host, name;
  int64_t bytes = 0;
  std::string to;  ///< A path on this machine, or an object's URL. Empty if it has stayed on its host.
  std::optional<uint64_t> hash;
  int64_t modified = 0;  ///< Of the file on this machine, while its hash is still to be read.
};
using MadeFiles = std::vector<MadeFile>;

/// A file that tpurun does not copy is read for its hash alone, while the hosts still cost. So each machine
/// only reads this much.
inline constexpr int64_t kMostHashed = int64_t{16} << 30;

MadeFiles load_made_files(const std::string& run_directory);
void store_made_files(const std::string& run_directory, const MadeFiles& files);

}  // namespace tpurun
