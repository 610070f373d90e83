// Access tokens: Application Default Credentials, and gcloud as the last resort.
#pragma once

#include <ctime>
#include <map>
#include <mutex>

#include "resolver/tpu/settings.h"

namespace tpurun::google {

/// Safe to use from several threads. Everything here blocks, and may throw TpuError or Interrupted.
class Credentials {
 public:
  Credentials(const Settings& settings, Duration patience);

  /// Renewed when it is near its end, or is the one that Google has `rejected`.
  std::string token(const std::string& rejected = {});
  /// Until that token is near its end.
  Duration time_left() const { return std::chrono::seconds(renew_at_ - std::time(nullptr)); }
  /// Changes to gcloud's account, if there is one and the user did not name these credentials.
  bool give_way_to_gcloud();
  /// The e-mail address that the token stands for; empty if that cannot be found out.
  std::string account();
  /// Where they are from, for messages.
  std::string origin() const;
  /// The project that the credentials belong to, and the one that their calls are billed to.
  std::string project() const;
  std::string quota_project() const;

 private:
  enum class Source : uint8_t { given_token, file, metadata, gcloud };

  void read_key_file(const std::string& path);
  void renew();
  void renew_from_file();
  void exchange(const std::string& url, const std::string& form);
  void accept(const std::string& token, std::string_view seconds);
  bool ask_gcloud(const Strings& arguments);
  std::string token_url() const;
  std::string field(const std::string& name) const;

  const Settings& settings_;
  Duration patience_;
  mutable std::recursive_mutex mutex_;
  Source source_ = Source::metadata;
  bool named_by_user_ = false;
  std::string origin_;
  std::map<std::string, std::string> file_;
  std::string token_;
  std::time_t renew_at_ = 0;  ///< By the wall clock, which also runs while a laptop sleeps.
};

}  // namespace tpurun::google
