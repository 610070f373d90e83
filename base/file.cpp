#include "base/file.h"

#include <dirent.h>
#include <fcntl.h>
#include <glob.h>
#include <poll.h>
#include <unistd.h>

#include <fnmatch.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <array>
#include <climits>
#include <cstdio>
#include <filesystem>
#include <set>
#include <system_error>

namespace tpurun {

void Fd::reset(int fd) {
  const int saved = errno;
  if (fd_ >= 0) close(fd_);
  errno = saved;
  fd_ = fd;
}

void throw_errno(const std::string& operation) {
  throw std::system_error(errno, std::generic_category(), operation);
}

Pipe make_pipe() {
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) throw_errno("cannot make a pipe");
  return {Fd(ends[0]), Fd(ends[1])};
}

void set_nonblocking(int fd) { fcntl(fd, F_SETFL, fcntl(fd, F_GETFL) | O_NONBLOCK); }

std::optional<std::string> read_all(int fd, size_t most_bytes) {
  std::string bytes;
  std::array<char, 16384> buffer;
  while (bytes.size() <= most_bytes) {
    const ssize_t count = read(fd, buffer.data(), buffer.size());
    if (count == 0) return bytes;
    if (count < 0 && errno != EINTR) return std::nullopt;
    if (count > 0) bytes.append(buffer.data(), static_cast<size_t>(count));
  }
  errno = EFBIG;
  return std::nullopt;
}

std::optional<std::string> read_file(const std::string& path, size_t most_bytes) {
  const Fd file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  return file ? read_all(file.get(), most_bytes) : std::nullopt;
}

bool write_all(int fd, std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t count = write(fd, bytes.data(), bytes.size());
    if (count >= 0) {
      bytes.remove_prefix(static_cast<size_t>(count));
    } else if (errno == EAGAIN) {  // Whoever shares the descriptor may have made it non-blocking.
      pollfd writable{fd, POLLOUT, 0};
      poll(&writable, 1, -1);
    } else if (errno != EINTR) {
      return false;
    }
  }
  return true;
}

bool write_at(int fd, uint64_t offset, std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t count = pwrite(fd, bytes.data(), bytes.size(), static_cast<off_t>(offset));
    if (count < 0 && errno != EINTR) return false;
    offset += static_cast<uint64_t>(std::max<ssize_t>(count, 0));
    bytes.remove_prefix(static_cast<size_t>(std::max<ssize_t>(count, 0)));
  }
  return true;
}

std::string read_at(int fd, uint64_t offset, size_t most_bytes) {
  std::string bytes(most_bytes, '\0');
  bytes.resize(static_cast<size_t>(
      std::max<ssize_t>(pread(fd, bytes.data(), most_bytes, static_cast<off_t>(offset)), 0)));
  return bytes;
}

int64_t date_of(const std::string& path) {
  struct stat status{};
  return stat(path.c_str(), &status) == 0 ? (status.st_mtim.tv_sec * 1'000'000'000) + status.st_mtim.tv_nsec
                                          : 0;
}

uint64_t size_of_file(int fd) {
  struct stat status{};
  return fstat(fd, &status) == 0 ? static_cast<uint64_t>(status.st_size) : 0;
}

bool is_still_at(int fd, const std::string& path) {
  struct stat opened{};
  struct stat named{};
  return fstat(fd, &opened) == 0 && stat(path.c_str(), &named) == 0 && opened.st_ino == named.st_ino;
}

namespace {

bool write_and_rename(const std::string& path, std::string_view bytes, mode_t mode, bool flushes) {
  const std::string draft = path + "." + random_word(8) + ".tmp";
  Fd file(open(draft.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode));
  if (!file) return false;
  // NFS only tells of a full disk when the file is closed.
  if (write_all(file.get(), bytes) && (!flushes || fdatasync(file.get()) == 0) &&
      close(file.release()) == 0 && rename(draft.c_str(), path.c_str()) == 0)
    return true;
  const int reason = errno;
  unlink(draft.c_str());
  errno = reason;
  return false;
}

}  // namespace

bool replace_file(const std::string& path, std::string_view bytes, mode_t mode) {
  return write_and_rename(path, bytes, mode, false);
}

bool commit_file(const std::string& path, std::string_view bytes, mode_t mode) {
  return write_and_rename(path, bytes, mode, true) &&
         flush_path(std::filesystem::absolute(path).parent_path());
}

bool flush_path(const std::string& path) {
  const Fd file(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  return file && (fsync(file.get()) == 0 || errno == EINVAL);  // Some disks have nothing to flush.
}

bool flush_paths(const Strings& paths) {
  constexpr size_t kMostOneByOne = 64;
  if (paths.size() <= kMostOneByOne) return std::ranges::all_of(paths, flush_path);
  std::set<dev_t> disks;
  return std::ranges::all_of(paths, [&](const std::string& path) {
    struct stat status{};
    return stat(path.c_str(), &status) == 0 &&
           (!disks.insert(status.st_dev).second ||
            syncfs(Fd(open(path.c_str(), O_RDONLY | O_CLOEXEC)).get()) == 0);
  });
}

std::string path_of_descriptor(int fd) {
  return "/proc/" + read_link("/proc/self") + "/fd/" + std::to_string(fd);
}

void begin_flush(int fd) { sync_file_range(fd, 0, 0, SYNC_FILE_RANGE_WRITE); }

int64_t free_bytes_at(const std::string& path) {
  struct statvfs disk{};
  for (std::filesystem::path at = path; statvfs(at.c_str(), &disk) != 0 && at.has_relative_path();)
    at = at.parent_path();
  // Some network disks give no size at all.
  return disk.f_blocks == 0 ? INT64_MAX / 2 : static_cast<int64_t>(disk.f_bavail * disk.f_frsize);
}

int64_t bytes_under(const std::string& path) {
  struct stat status{};
  if (lstat(path.c_str(), &status) != 0) return 0;
  if (!S_ISDIR(status.st_mode)) return S_ISREG(status.st_mode) ? status.st_size : 0;
  int64_t bytes = 0;
  for (const std::string& name : list_directory(path))
    bytes += bytes_under(std::filesystem::path(path) / name);
  return bytes;
}

Fd reserve_room(const std::string& folder, size_t bytes) {
  const std::string path = folder + "/.reserve";
  Fd file(open(path.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0600));
  unlink(path.c_str());
  fallocate(file.get(), 0, 0, static_cast<off_t>(bytes));
  return file;
}

std::string unused_name(const std::string& path) {
  std::string name = path;
  struct stat status{};
  for (int i = 1; lstat(name.c_str(), &status) == 0; ++i) name = path + "." + std::to_string(i);
  return name;
}

bool move_path(const std::string& from, const std::string& to) {
  namespace fs = std::filesystem;
  std::error_code error;
  fs::create_directories(fs::path(to).parent_path(), error);
  if (rename(from.c_str(), to.c_str()) == 0) return true;
  if (errno == ENOENT && error) errno = error.value();  // Why the folder is missing says more.
  if (errno != EXDEV) return false;
  fs::copy(from, to, fs::copy_options::recursive | fs::copy_options::copy_symlinks, error);
  std::error_code ignored;
  fs::remove_all(error ? to : from, ignored);
  errno = error.value();
  return !error;
}

Fd open_to_read(const std::string& path) { return Fd(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)); }

struct stat status_of(const std::string& path) {
  struct stat status{};
  return lstat(path.c_str(), &status) == 0 ? status : decltype(status){};
}

bool set_date(const std::string& path, int64_t modified) {
  const std::array<timespec, 2> times{
      {{0, UTIME_OMIT}, {modified / 1'000'000'000, modified % 1'000'000'000}}};
  return utimensat(AT_FDCWD, path.c_str(), times.data(), AT_SYMLINK_NOFOLLOW) == 0;
}

void make_folders(const std::string& path) {
  std::error_code ignored;
  std::filesystem::create_directories(path, ignored);
}

void remove_tree(const std::string& path) {
  std::error_code ignored;
  std::filesystem::remove_all(path, ignored);
}

Strings list_directory(const std::string& path) {
  Strings names;
  DIR* directory = opendir(path.c_str());
  if (directory == nullptr) return names;
  while (const dirent* entry = readdir(directory)) {
    const std::string_view name = entry->d_name;
    if (name != "." && name != "..") names.emplace_back(name);
  }
  closedir(directory);
  return names;
}

std::string read_link(const std::string& path) {
  std::array<char, PATH_MAX> target;
  const ssize_t length = readlink(path.c_str(), target.data(), target.size());
  return length > 0 ? std::string(target.data(), static_cast<size_t>(length)) : "";
}

Strings expand_glob(const std::string& pattern) {
  glob_t matches{};
  Strings paths;
  if (glob(pattern.c_str(), 0, nullptr, &matches) == 0) {
    paths.assign(matches.gl_pathv, matches.gl_pathv + matches.gl_pathc);
  }
  globfree(&matches);
  return paths;
}

std::string expand_home(const std::string& path, const std::string& home) {
  return path == "~" || path.starts_with("~/") ? home + path.substr(1) : path;
}

bool stays_inside(const std::string& path) {
  return !path.starts_with('/') && !contains("/" + path + "/", "/../");
}

std::string state_folder() {
  const std::string state = environment_value("XDG_STATE_HOME");
  return (state.starts_with('/') ? state : environment_value("HOME") + "/.local/state") + "/tpurun";
}

bool is_named_by(const std::string& pattern, const std::string& path) {
  // A name with brackets may be meant as it stands.
  if ((path + "/").starts_with(pattern + "/")) return true;
  const auto fits = [&](const std::string& plain) {
    return fnmatch(plain.c_str(), path.c_str(), FNM_PATHNAME | FNM_PERIOD | FNM_LEADING_DIR) == 0;
  };
  const size_t stars = ("/" + pattern).find("/**/");
  if (stars == std::string::npos) return fits(pattern);
  std::string folders = pattern.substr(0, stars);
  for (ptrdiff_t depth = std::ranges::count(path, '/'); depth >= 0; --depth, folders += "*/") {
    if (fits(folders + pattern.substr(stars + 3))) return true;
  }
  return false;
}

}  // namespace tpurun
