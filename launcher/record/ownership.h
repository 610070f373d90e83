// Who has a run's folder, on this machine or on a host, and how others speak to it.
//
// The owner locks the file `owner` there, and listens on a local socket whose name follows from that file. A
// caller sends one request, and waits for the reply or for the owner to go.
#pragma once

#include <map>

#include "base/file.h"
#include "base/time.h"
#include "launcher/protocol/requests.h"

namespace tpurun {

class Ownership {
 public:
  Ownership() = default;
  /// It is false if the folder cannot be had, with EAGAIN in errno if another has it.
  explicit Ownership(const std::string& folder);
  /// With the lock that the last owner has passed on.
  Ownership(const std::string& folder, Fd lock);

  explicit operator bool() const { return static_cast<bool>(lock_); }
  /// Stops listening, and gives the lock.
  Fd pass_on();

  /// Once this is readable, `take_requests` has some.
  int fd() const { return listener_.get(); }
  std::vector<RunRequest> take_requests();
  bool is_asked(RunRequest request) const { return callers_.contains(request); }
  /// To all who wait with that request. It never blocks.
  void answer(RunRequest request, std::string_view reply = {});

 private:
  Fd lock_, listener_;
  std::multimap<RunRequest, Fd> callers_;
};

bool has_owner(const std::string& folder);

class RequestCall {
 public:
  RequestCall(const std::string& folder, RunRequest request);

  /// False if nobody listens, and once the owner has answered or gone.
  bool is_open() const { return static_cast<bool>(socket_); }
  /// Nothing unless the reply comes within that time.
  std::optional<std::string> await(Duration timeout);

 private:
  Fd socket_;
};

}  // namespace tpurun
