#include "base/bucket_url.h"

#include "base/text.h"

namespace tpurun {

std::optional<BucketUrl> BucketUrl::parse(std::string_view text) {
  if (!is_in_bucket(lower(text)) || printable(std::string(text)) != text) return std::nullopt;
  Strings parts = strings_of(split(text.substr(5), '/'));
  const std::string bucket = parts[0];
  // The braces are those of {name} and {run}.
  const auto is_allowed = [](char c) {
    return isalnum(static_cast<unsigned char>(c)) != 0 || contains("-_.{}", {&c, 1});
  };
  if (bucket.empty() || !all_of(bucket, is_allowed) || has(parts, ".") || has(parts, ".."))
    return std::nullopt;
  parts.erase(parts.begin());
  std::erase(parts, "");
  return BucketUrl{lower(text.substr(0, 2)), bucket, join(parts, "/")};
}

}  // namespace tpurun
