// An rclone of tpurun's own, which takes commands on a socket that nobody else can reach.
//
// It is one static program with both clouds' credential chains, retries and parallel parts, and it keeps TLS
// out of the agent.
#pragma once

#include <nlohmann/json_fwd.hpp>
#include <stdexcept>

#include <atomic>
#include "base/child.h"
#include "base/lifetime.h"
#include "base/problem.h"
#include "launcher/sync/listing.h"

namespace tpurun::bucket {

using sync::Progress;

struct Error : std::runtime_error {
  enum class Is : uint8_t { other, no_object, refusal, no_keys };
  Error(Problem problem, const std::string& message, std::string advice = {}, Is what = Is::other)
      : std::runtime_error(message), kind(problem), hint(std::move(advice)), is(what) {}

  Problem kind;
  std::string hint;
  Is is;
};

struct Launch {
  std::string program;
  Strings environment;
  Duration patience{};  ///< A command fails once nothing has moved for so long.
};

/// It must not outlive the thread that has made it. Any thread may give it commands, which block.
class Rclone : Pinned {
 public:
  /// `progress` is called all through each wait, and is told whether anything has moved. It may throw.
  using Watch = std::function<void(bool has_moved)>;
  Rclone(const Launch& launch, Watch watch);
  ~Rclone();

  /// Throws Error.
  nlohmann::json call(const std::string& command, const nlohmann::json& arguments);
  /// Waits without giving a command.
  void pause(Duration length) const;

 private:
  Fd send(const std::string& command, const nlohmann::json& arguments) const;
  int64_t count_moves() const;

  Duration patience_;
  Watch watch_;
  std::optional<Child> child_;
  Fd socket_;  ///< Its file, which no longer has a name.
  std::atomic<bool> was_cut_ = false;
};

/// Whether that child of this process is such an rclone, and so no part of a job.
bool is_rclone(pid_t pid);

}  // namespace tpurun::bucket
