#pragma once

#include <sys/stat.h>
#include <unistd.h>

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "base/text.h"

namespace tpurun {

/// Owns a file descriptor.
class Fd {
 public:
  Fd() = default;
  explicit Fd(int fd) : fd_(fd) {}
  Fd(Fd&& other) noexcept : fd_(std::exchange(other.fd_, -1)) {}
  Fd& operator=(Fd&& other) noexcept {
    reset(std::exchange(other.fd_, -1));
    return *this;
  }
  ~Fd() { reset(); }

  int get() const { return fd_; }
  explicit operator bool() const { return fd_ >= 0; }
  void reset(int fd = -1);
  int release() { return std::exchange(fd_, -1); }

 private:
  int fd_ = -1;
};

struct Pipe {
  Fd read, write;
};
/// Throws std::system_error when no descriptors are left.
Pipe make_pipe();
void set_nonblocking(int fd);
[[noreturn]] void throw_errno(const std::string& operation);

// These leave the reason for a failure in errno.
std::optional<std::string> read_all(int fd, size_t most_bytes);
std::optional<std::string> read_file(const std::string& path, size_t most_bytes = size_t{64} << 20);
bool write_all(int fd, std::string_view bytes);
bool write_at(int fd, uint64_t offset, std::string_view bytes);
/// Readers see the old file or the whole new one.
bool replace_file(const std::string& path, std::string_view bytes, mode_t mode = 0666);
/// The same, and the new one outlasts a power cut.
bool commit_file(const std::string& path, std::string_view bytes, mode_t mode = 0666);
/// Waits until a file's content, or the names in a folder, have reached the disk.
bool flush_path(const std::string& path);
/// The same for many. They are on one disk, or on a few.
bool flush_paths(const Strings& paths);
/// Starts that without waiting, so that less is left for the end.
void begin_flush(int fd);
/// For this user, on the disk of `path` or of the nearest folder above it.
int64_t free_bytes_at(const std::string& path);
/// Of all the files in a folder.
int64_t bytes_under(const std::string& path);

/// Takes up room on the folder's disk, which is free again once the result is closed.
Fd reserve_room(const std::string& folder, size_t bytes);
/// `path` if nothing has that name, or else the first of `path.1`, `path.2` and so on that is free.
std::string unused_name(const std::string& path);
/// Moves a file, link or folder, also to another disk, and makes the folders above `to`.
bool move_path(const std::string& from, const std::string& to);

/// When a file was last written, in nanoseconds since 1970; 0 if it is not there.
int64_t date_of(const std::string& path);
/// Less at the file's end, and nothing after an error.
std::string read_at(int fd, uint64_t offset, size_t most_bytes);
uint64_t size_of_file(int fd);
/// The name under which a child can open a descriptor of this process.
std::string path_of_descriptor(int fd);
/// Whether `path` still names this open file.
bool is_still_at(int fd, const std::string& path);

// For where a file that cannot be read counts as empty.
inline std::string file_text(const std::string& path) { return read_file(path).value_or(""); }
inline Strings file_lines(const std::string& path) { return strings_of(split(file_text(path), '\n')); }
/// It does not wait for a pipe's writer. Empty on failure.
Fd open_to_read(const std::string& path);

/// Of a link itself. All zeros if nothing is there.
struct stat status_of(const std::string& path);
/// In nanoseconds since 1970.
inline int64_t modified_at(const struct stat& status) {
  return (status.st_mtim.tv_sec * 1'000'000'000) + status.st_mtim.tv_nsec;
}
bool set_date(const std::string& path, int64_t modified);
inline bool exists(const std::string& path) { return access(path.c_str(), F_OK) == 0; }

// These two do what they can, for callers whose next step shows a failure or does not mind one.
void make_folders(const std::string& path);
void remove_tree(const std::string& path);

Strings list_directory(const std::string& path);
/// Where a symbolic link points; empty if it cannot be read.
std::string read_link(const std::string& path);
/// The paths that match a shell pattern.
Strings expand_glob(const std::string& pattern);
/// Whether a shell pattern matches `path`, or a folder that it is in. Its first `**/` stands for any number
/// of folders.
bool is_named_by(const std::string& pattern, const std::string& path);
/// Whether a path is relative and has no `..`, and so stays within the folder where it starts.
bool stays_inside(const std::string& path);
/// Where tpurun keeps what outlasts a run.
std::string state_folder();
/// Replaces a leading "~" with `home`.
std::string expand_home(const std::string& path, const std::string& home);

}  // namespace tpurun
