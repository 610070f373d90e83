// A `sh` on a host, as a stream of bytes. That is all a transport has to give.
#pragma once

#include <functional>
#include <memory>
#include <string_view>

#include "launcher/transport/failure.h"
#include "launcher/transport/outbox.h"

namespace tpurun {

/// Handlers run from the event loop, never from within `send`, and may call `close`.
class Shell : public std::enable_shared_from_this<Shell> {
 public:
  Shell() = default;
  Shell(const Shell&) = delete;
  Shell& operator=(const Shell&) = delete;
  virtual ~Shell() = default;

  /// May be called before the login is complete.
  void send(std::string_view bytes) {
    outbox_.add(bytes);
    flush();
  }
  /// For the agent's image, which outlives every shell and is too large to copy for each host.
  void send_in_place(std::string_view bytes) {
    outbox_.lend(bytes);
    flush();
  }
  /// Ends the connection at once; no handler runs afterwards.
  virtual void close() = 0;
  /// What to say if the time runs out now.
  virtual Failure timeout_failure() const = 0;

  std::function<void(std::string_view)> on_data;
  std::function<void(const Failure&)> on_end;

 protected:
  virtual void flush() = 0;

  Outbox outbox_;
};

/// For a shell that was reached and ended; `errors` is what it wrote to stderr.
Failure shell_ended(std::string_view errors);
/// The last lines of `text`, as one.
std::string last_words(std::string_view text);

}  // namespace tpurun
