// HTTP through libcurl, with retries under a deadline.
#pragma once

#include <optional>

#include "base/text.h"
#include "base/time.h"

namespace tpurun {

struct HttpRequest {
  std::string url;
  Strings headers;
  std::optional<std::string> body;  ///< Makes it a POST.
  Duration patience{};              ///< For all attempts together.
  bool direct = false;              ///< Past any proxy.
  std::string authorities;          ///< A file of certificates to trust in place of the system's.
};

struct HttpReply {
  int status = 0;  ///< 0 if none came; `error` then says why.
  std::string body, error;
};

/// Repeats after a broken connection, 408, 429 or 5xx. Blocks. Throws Interrupted, and TpuError without
/// libcurl.
HttpReply fetch(const HttpRequest& request);
std::string url_encode(std::string_view text);

}  // namespace tpurun
