// How to log in to a pod's workers, as `gcloud compute tpus tpu-vm ssh` would, but changing nothing at
// Google.
#pragma once

#include <future>
#include <map>

#include "resolver/plan/plan.h"
#include "resolver/tpu/search.h"

namespace tpurun::google {

struct GuestAttributes {
  Strings host_keys;  ///< "TYPE BASE64", Ed25519 first.
  std::string instance;
};

/// Its questions are asked ahead, beside the one for the TPU itself, so that together they cost one round
/// trip.
class Logins {
 public:
  Logins(Api& api, const TpuWish& wish, bool has_username)
      : api_(api), wish_(wish), has_username_(has_username) {}

  /// Begins to ask about a TPU that may not exist.
  void prepare(const Slice& slice);
  /// Drops answers that are from before the TPU was ready.
  void forget() { attributes_.clear(); }
  /// One for each worker. Throws TpuError and Interrupted.
  std::vector<Login> find(const TpuNode& node, bool by_internal_address);

  std::vector<Login> find(const std::vector<Instance>& instances);

 private:
  void ask_about_project(const std::string& project);
  /// What all hosts share. `command` is gcloud's, which publishes the key.
  Login common_login(const std::string& project, std::optional<bool> os_login, const std::string& command,
                     const std::string& stem);
  std::string os_login_name(const std::string& project);

  Api& api_;
  const TpuWish& wish_;
  bool has_username_;
  std::map<std::string, std::shared_future<std::vector<GuestAttributes>>> attributes_;
  std::map<std::string, std::shared_future<bool>> project_has_os_login_;
  std::map<std::string, std::string> os_login_names_;
};

/// gcloud's key; empty if it has made none.
std::string gcloud_key_file(const Settings& settings);

}  // namespace tpurun::google
