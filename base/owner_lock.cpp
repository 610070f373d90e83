#include "base/owner_lock.h"

#include <fcntl.h>

#include <csignal>

namespace tpurun {

Fd take_owner_lock(const std::string& path) {
  Fd file(open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600));
  const struct flock whole{.l_type = F_WRLCK};
  if (file && fcntl(file.get(), F_SETLK, &whole) != 0) file.reset();
  return file;
}

Fd hold_file(const std::string& path) {
  Fd file(open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600));
  const struct flock whole{.l_type = F_RDLCK};
  if (file && fcntl(file.get(), F_OFD_SETLK, &whole) != 0) file.reset();
  return file;
}

bool is_held(const std::string& path) {
  const Fd file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  struct flock holder{.l_type = F_WRLCK};
  return file && fcntl(file.get(), F_OFD_GETLK, &holder) == 0 && holder.l_type != F_UNLCK;
}

bool signal_owner(const std::string& path, int signal) {
  const Fd file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  struct flock holder{.l_type = F_WRLCK};
  if (!file || fcntl(file.get(), F_GETLK, &holder) != 0 || holder.l_type == F_UNLCK) return false;
  // A holder on another machine, or in another namespace, has no pid here.
  if (signal != 0 && holder.l_pid > 0) kill(holder.l_pid, signal);
  return true;
}

}  // namespace tpurun
