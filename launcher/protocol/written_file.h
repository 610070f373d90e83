// A file of the job's on a host, as its agent has found it.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

namespace tpurun {

/// Runs store these numbers, so new ones go last.
enum class Condition : uint8_t {
  whole,
  doubtful,    ///< It was being written at about the time when some process of the job was killed.
  unfinished,  ///< It is open for writing, or was so when its writer was killed.
};

/// What is added to the name of an unfinished file when it is fetched.
inline constexpr std::string_view kUnfinishedSuffix = ".partial";

/// A regular file or a symbolic link.
struct WrittenFile {
  int output = 0;          ///< Which of the declared outputs it belongs to.
  std::string name, path;  ///< As the output's pattern names it, and in full.
  int64_t size = 0, modified = 0;
  uint64_t inode = 0;
  uint32_t mode = 0;
  std::string target;  ///< Only a link has one.
  Condition condition = Condition::whole;
};
using WrittenFiles = std::vector<WrittenFile>;
/// A list that is longer has been cut.
inline constexpr size_t kMostWrittenFiles = 30'000;

/// It changes whenever the file is written, and is the same on hosts that share the disk. The change time is
/// no part of it, since a chmod or a new link moves that too.
inline uint64_t fingerprint(const WrittenFile& file) {
  return std::hash<std::string>()(file.name + "/" + std::to_string(file.inode) + "/" +
                                  std::to_string(file.size) + "/" + std::to_string(file.modified));
}

struct HostFile {
  std::string host;
  WrittenFile file;
};
using HostFiles = std::vector<HostFile>;

}  // namespace tpurun
