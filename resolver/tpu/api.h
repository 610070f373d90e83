// Calls to Google's APIs, and what their refusals mean.
#pragma once

#include <nlohmann/json_fwd.hpp>

#include "resolver/tpu/credentials.h"

namespace tpurun::google {

constexpr int kMostPages = 1000;  ///< Of one list.
/// For answers that a job can do without.
constexpr Duration kSidePatience = 10s;

struct Call {
  std::string service = "tpu";
  std::string path;                 ///< After the base URL.
  std::optional<std::string> body;  ///< Makes it a POST.
  std::optional<Duration> patience;
  bool may_change_account = true;  ///< Whether a refusal is a reason to try gcloud's.
};

/// Safe to use from several threads. Everything here blocks, and may throw TpuError or Interrupted.
class Api {
 public:
  Api(const Strings& environment, Duration patience) : settings_(environment), patience_(patience) {}

  const Settings& settings() const { return settings_; }
  /// Read on first use, since a pod that finds itself through metadata needs none.
  Credentials& credentials();

  /// Null for what does not exist.
  nlohmann::json call(const Call& call);

 private:
  Settings settings_;
  Duration patience_;
  std::mutex mutex_;
  std::optional<Credentials> credentials_;
};

}  // namespace tpurun::google
