#include "launcher/bucket/replies.h"

#include <nlohmann/json.hpp>

#include "base/timestamp.h"

namespace tpurun::bucket {
namespace {

using nlohmann::json;

/// Each layer of rclone and of the clouds' libraries puts its own words in front.
std::string last_reason(std::string text) {
  for (const std::string_view lead :
       {"api error ", "googleapi: ", "request send failed, ", "get credentials: ", "\": "}) {
    if (const size_t at = text.rfind(lead); at != std::string::npos) text.erase(0, at + lead.size());
  }
  return printable(text.substr(0, std::min<size_t>(text.find('\n'), 300)));
}

int64_t nanoseconds_of(const std::string& timestamp) {
  std::string fraction;
  for (size_t at = timestamp.find('.'); at != std::string::npos && is_digit(timestamp[at + 1]); ++at)
    fraction += timestamp[at + 1];
  fraction.resize(9, '0');
  // An object may have any date, but the nanoseconds between any two must fit into 64 bits.
  constexpr Duration kFarthest = std::chrono::years(145);
  const Duration whole =
      std::clamp<Duration>(parse_timestamp(timestamp).value_or(0ms), -kFarthest, kFarthest);
  return std::chrono::nanoseconds(whole).count() + number_in(fraction);
}

}  // namespace

Error error_of(const std::string& text) {
  const std::string reason = last_reason(text);
  if (text.ends_with("object not found"))
    return {Problem::bucket, "an object is missing", "", Error::Is::no_object};
  if (contains_any(text, {"directory not found", "NoSuchBucket", "Error 404"}))
    return {Problem::bucket, "there is no such bucket",
            "tpurun makes no bucket; check its name, and the endpoint"};
  if (contains_any(text, {"StatusCode: 401", "StatusCode: 403", "Error 401", "Error 403", "ExpiredToken",
                          "InvalidToken", "get identity", "oauth2", "metadata:", "failed to configure",
                          "couldn't load configuration"}))
    return {Problem::bucket, "it refuses the credentials (" + reason + ")",
            "they must allow listing and reading there, and for checkpoints and outputs also writing and "
            "deleting",
            Error::Is::refusal};
  if (contains_any(text, {"no space left", "quota exceeded", "source file is being updated"}))
    return {Problem::system, reason};
  if (contains_any(text, {"StatusCode: 301", "StatusCode: 400", "Error 400", "x509"}) &&
      !contains(text, "RequestTimeout"))
    return {Problem::bucket, reason, "check the endpoint, its certificate and AWS_REGION"};
  return {Problem::bucket_unreachable, reason, "check the network, and the endpoint"};
}

Object object_of(const json& item, std::string name) {
  return {std::move(name), item.value("Size", int64_t{0}), nanoseconds_of(item.value("ModTime", "")),
          item.value("Hashes", json::object()).value("md5", "")};
}

std::vector<Object> objects_of(const json& reply, const std::string& prefix) {
  const size_t lead = prefix.empty() ? 0 : prefix.size() + 1;
  std::vector<Object> objects;
  for (const json& item : reply.value("list", json::array())) {
    if (const std::string path = item.value("Path", ""); path.size() > lead)
      objects.push_back(object_of(item, path.substr(lead)));
  }
  std::ranges::sort(objects, {}, &Object::name);
  return objects;
}

}  // namespace tpurun::bucket
