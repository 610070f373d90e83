// A worker's line to tpurun, which its agent relays. runtime/wire.h has the words.
#pragma once

#include <poll.h>

#include <span>
#include <stdexcept>

#include "base/time.h"
#include "runtime/rendezvous/private_fd.h"

namespace tpurun::rendezvous {

struct Interruption : std::runtime_error {
  Interruption() : std::runtime_error("the call was interrupted") {}
};

/// See tpurun_set_interrupt_check.
void set_interrupt_check(int (*check)());
/// Sleeps until a descriptor is ready, for a tenth of a second at most. Throws Interruption.
void doze(std::span<pollfd> descriptors, Duration longest = kNever);

bool runs_under_tpurun();
/// For an agent that cannot be reached, with the reason in errno.
std::runtime_error unreachable();

/// Failures are thrown as std::runtime_error.
class Line {
 public:
  Line();

  int fd() const { return socket_.get(); }
  /// It does not fail; `hear` tells of a line that is dead.
  void say(const Strings& fields);
  /// A message that has come, without waiting. A dead line gives an error.
  std::optional<Strings> hear();
  /// The fields of the answer after its "ok". tpurun decides how long that may take.
  Strings ask(const Strings& fields);

 private:
  PrivateFd socket_;
  std::string heard_;
};

}  // namespace tpurun::rendezvous
