// What Google's own tools would go by on this machine: variables, gcloud's configuration, the metadata
// server.
#pragma once

#include <map>
#include <optional>

#include "base/text.h"
#include "base/time.h"

namespace tpurun::google {

class Settings {
 public:
  /// `environment` holds NAME=VALUE. Throws TpuError if gcloud's configuration cannot be read.
  explicit Settings(const Strings& environment);

  std::string variable(const std::string& name) const;
  /// A gcloud property such as "core/project", from its variable or the active configuration.
  std::string property(const std::string& name) const;
  /// The base URL, with its slash, of "tpu", "compute" or "oslogin".
  std::string endpoint(const std::string& service) const;
  /// A file of certificates to trust; empty for the system's.
  std::string authorities() const;
  const std::string& gcloud_folder() const { return folder_; }

  /// The metadata server as Google's VMs reach it; empty if it is not to be asked.
  std::string metadata_host_of_vms() const;
  /// Whose rights gcloud uses.
  std::string gcloud_account() const;
  /// A value such as "instance/zone"; nothing if it is absent, or this is no Google VM.
  std::optional<std::string> metadata(const std::string& path) const;

 private:
  std::map<std::string, std::string> variables_, properties_;
  std::string folder_, metadata_host_;
};

/// The values of an INI file, by "section/name" in lower case. Throws TpuError.
std::map<std::string, std::string> read_properties(const std::string& path);

/// The first of `values` that is not empty.
std::string first_of(const Strings& values);

}  // namespace tpurun::google
