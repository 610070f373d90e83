#include "base/owner_lock.h"

#include <fcntl.h>

#include <algorithm>

namespace tpurun {
namespace {

Fd lock(const std::string& path, short type) {
  Fd file(open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600));
  const struct flock whole{.l_type = type};
  if (file && fcntl(file.get(), F_OFD_SETLK, &whole) != 0) file.reset();
  return file;
}

struct flock find_holder(const std::string& path) {
  const Fd file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  struct flock holder{.l_type = F_WRLCK};
  if (!file || fcntl(file.get(), F_OFD_GETLK, &holder) != 0) holder.l_type = F_UNLCK;
  return holder;
}

}  // namespace

Fd take_owner_lock(const std::string& path) { return lock(path, F_WRLCK); }
Fd hold_file(const std::string& path) { return lock(path, F_RDLCK); }
bool is_held(const std::string& path) { return find_holder(path).l_type != F_UNLCK; }
pid_t find_named_holder(const std::string& path) { return std::max(find_holder(path).l_pid, 0); }

}  // namespace tpurun
