#include "cli/result_file.h"

#include <fcntl.h>
#include <fmt/core.h>

#include <filesystem>

#include "cli/console/console.h"

namespace tpurun {
namespace fs = std::filesystem;

ResultFile::ResultFile(std::string path, const std::string& flag) : path_(std::move(path)) {
  if (path_.empty()) throw UsageError(flag + " is empty");
  std::error_code ignored;
  if (path_ == "-") path_ = "/dev/stdout";
  is_stream_ =
      (path_.starts_with("/dev/") && !path_.starts_with("/dev/shm/")) || fs::is_other(path_, ignored);
  if (is_stream_) return;
  if (fs::is_symlink(path_, ignored)) path_ = fs::weakly_canonical(path_, ignored);
  const fs::path folder = fs::absolute(path_, ignored).parent_path();
  make_folders(folder);
  if ((unlink(path_.c_str()) != 0 && errno != ENOENT) || access(folder.c_str(), W_OK) != 0) {
    throw UsageError(fmt::format("cannot write {} {}: {}", flag, path_, error_text(errno)));
  }
}

void ResultFile::write(std::string content, Console& console) const {
  if (path_ == "/dev/stdout") return console.print_to_stdout(std::move(content));
  const Fd stream(is_stream_ ? open(path_.c_str(), O_WRONLY | O_APPEND | O_NONBLOCK | O_CLOEXEC) : -1);
  if (is_stream_ ? stream && write_all(stream.get(), content) : replace_file(path_, content)) return;
  console.error(fmt::format("cannot write {}: {}", path_, error_text(errno)));
}

}  // namespace tpurun
