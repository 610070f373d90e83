#include "runtime/rendezvous/private_fd.h"

#include <fcntl.h>
#include <pthread.h>
#include <unistd.h>

#include <mutex>
#include <set>

namespace tpurun {
namespace {

std::mutex mutex;
unsigned generation = 0;

/// Never destroyed, since other threads may run on while the process exits.
std::set<int>& open_descriptors() {
  static auto* const descriptors = [] {
    pthread_atfork([] { mutex.lock(); }, [] { mutex.unlock(); },
                   [] {
                     ++generation;
                     // Their numbers stay taken, because their owners will still close them.
                     const Fd nothing(open("/dev/null", O_RDWR | O_CLOEXEC));
                     for (const int fd : open_descriptors()) dup3(nothing.get(), fd, O_CLOEXEC);
                     mutex.unlock();
                   });
    return new std::set<int>();
  }();
  return *descriptors;
}

}  // namespace

PrivateFd::PrivateFd(Fd fd) : fd_(std::move(fd)) {
  std::set<int>& descriptors = open_descriptors();
  const std::scoped_lock lock(mutex);
  if (fd_) descriptors.insert(fd_.get());
}

PrivateFd::~PrivateFd() {
  if (!fd_) return;
  const std::scoped_lock lock(mutex);
  open_descriptors().erase(fd_.get());
  fd_.reset();
}

unsigned fork_generation() { return generation; }

}  // namespace tpurun
