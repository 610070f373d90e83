#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace tpurun {

/// `s3://BUCKET/PREFIX` or `gs://BUCKET/PREFIX`.
struct BucketUrl {
  std::string scheme, bucket;
  std::string prefix;  ///< Without a slash at either end.

  /// Nothing for another scheme, a bucket's name that no cloud allows, or a prefix with `.` or `..` in it.
  static std::optional<BucketUrl> parse(std::string_view text);
  std::string text() const { return scheme + "://" + bucket + (prefix.empty() ? "" : "/" + prefix); }
};

/// For a place that the spec has let pass: tells a bucket from a folder.
inline bool is_in_bucket(std::string_view place) {
  return place.starts_with("s3://") || place.starts_with("gs://");
}
inline std::string scheme_of(std::string_view url) { return std::string(url.substr(0, url.find(':'))); }

}  // namespace tpurun
