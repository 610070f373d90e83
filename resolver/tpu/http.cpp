#include "resolver/tpu/http.h"

#include <curl/curl.h>
#include <dlfcn.h>

#include <algorithm>
#include <array>
#include <memory>

#include "base/file.h"
#include "base/interruption.h"
#include "resolver/tpu/error.h"

namespace tpurun {
namespace {

constexpr size_t kLargestReply = size_t{64} << 20;
constexpr Duration kConnectPatience = 5s;
/// A name that does not resolve, or a closed port, seldom mends within the deadline.
constexpr int kMostAttemptsWithoutServer = 5;

template <class Function>
Function* curl_function(const char* name) {
  // Loaded on first use: libcurl brings thirty libraries, which would slow the start of every other job.
  static void* const library = [] {
    void* loaded = dlopen("libcurl.so.4", RTLD_LAZY);
    if (loaded == nullptr)
      throw TpuError(Problem::no_libcurl, "looking up a TPU needs libcurl", "install the package libcurl4");
    reinterpret_cast<decltype(curl_global_init)*>(dlsym(loaded, "curl_global_init"))(CURL_GLOBAL_DEFAULT);
    return loaded;
  }();
  return reinterpret_cast<Function*>(dlsym(library, name));
}
#define CURL_CALL(name) curl_function<decltype(curl_##name)>("curl_" #name)

size_t keep_body(char* bytes, size_t /*one*/, size_t count, void* body) {
  return static_cast<std::string*>(body)->append(bytes, count).size() > kLargestReply ? 0 : count;
}

int wants_to_stop(void* /*data*/, curl_off_t /*a*/, curl_off_t /*b*/, curl_off_t /*c*/, curl_off_t /*d*/) {
  return noted_stop_signal();
}

struct Attempt {
  HttpReply reply;
  CURLcode code = CURLE_OK;
  Duration retry_after{};
};

Attempt attempt(const HttpRequest& request, Duration patience) {
  // It keeps its connections, so that a thread with many calls to make shakes hands once.
  thread_local const std::unique_ptr<CURL, void (*)(CURL*)> curl(CURL_CALL(easy_init)(),
                                                                 CURL_CALL(easy_cleanup));
  std::unique_ptr<curl_slist, void (*)(curl_slist*)> headers(nullptr, CURL_CALL(slist_free_all));
  for (const std::string& header : request.headers)
    headers.reset(CURL_CALL(slist_append)(headers.release(), header.c_str()));
  const auto set = [&](CURLoption option, auto value) { CURL_CALL(easy_setopt)(curl.get(), option, value); };
  const auto get = [&](CURLINFO what, auto* value) { CURL_CALL(easy_getinfo)(curl.get(), what, value); };
  Attempt result;
  std::array<char, CURL_ERROR_SIZE> error{};
  set(CURLOPT_URL, request.url.c_str());
  set(CURLOPT_HTTPHEADER, headers.get());
  set(CURLOPT_USERAGENT, "tpurun");
  set(CURLOPT_ACCEPT_ENCODING, "");
  set(CURLOPT_NOSIGNAL, 1L);
  set(CURLOPT_QUICK_EXIT, 1L);  // A name lookup that hangs is left behind.
  set(CURLOPT_TIMEOUT_MS, static_cast<long>(std::max(patience, 1ms).count()));
  set(CURLOPT_CONNECTTIMEOUT_MS, static_cast<long>(kConnectPatience.count()));
  set(CURLOPT_ERRORBUFFER, error.data());
  set(CURLOPT_WRITEFUNCTION, keep_body);
  set(CURLOPT_WRITEDATA, &result.reply.body);
  set(CURLOPT_XFERINFOFUNCTION, wants_to_stop);
  set(CURLOPT_NOPROGRESS, 0L);
  if (request.body) set(CURLOPT_POSTFIELDS, request.body->c_str());
  if (request.direct) set(CURLOPT_PROXY, "");
  // Parsing the system's bundle takes longer than all the rest; its folder is read only as needed.
  const char* folder = nullptr;
  get(CURLINFO_CAPATH, &folder);
  if (folder != nullptr) set(CURLOPT_CAINFO, nullptr);
  // The libcurl in tpurun's wheel only knows of a bundle on the machine that built it.
  for (const char* bundle :
       {"/etc/ssl/ca-bundle.pem", "/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/certs/ca-certificates.crt"}) {
    if (folder == nullptr && exists(bundle)) set(CURLOPT_CAINFO, bundle);
  }
  if (!request.authorities.empty()) set(CURLOPT_CAINFO, request.authorities.c_str());

  result.code = CURL_CALL(easy_perform)(curl.get());
  long status = 0;
  curl_off_t seconds = 0;
  get(CURLINFO_RESPONSE_CODE, &status);
  get(CURLINFO_RETRY_AFTER, &seconds);
  result.retry_after = std::chrono::seconds(std::clamp<curl_off_t>(seconds, 0, 86400));
  result.reply.status = result.code == CURLE_OK ? static_cast<int>(status) : 0;
  if (result.code != CURLE_OK)
    result.reply.error = error[0] != 0 ? error.data() : CURL_CALL(easy_strerror)(result.code);
  CURL_CALL(easy_reset)(curl.get());
  return result;
}

bool may_mend(const Attempt& last, int attempts) {
  switch (last.code) {
    case CURLE_OK:
      // Compute Engine's rate limit is a 403.
      if (last.reply.status == 403) return contains(lower(last.reply.body), "ratelimitexceeded");
      return last.reply.status == 408 || last.reply.status == 429 || last.reply.status >= 500;
    case CURLE_COULDNT_RESOLVE_HOST:
    case CURLE_COULDNT_RESOLVE_PROXY:
    case CURLE_COULDNT_CONNECT:
    case CURLE_SSL_CONNECT_ERROR:
      return attempts < kMostAttemptsWithoutServer;
    case CURLE_OPERATION_TIMEDOUT:
    case CURLE_GOT_NOTHING:
    case CURLE_PARTIAL_FILE:
    case CURLE_SEND_ERROR:
    case CURLE_RECV_ERROR:
    case CURLE_HTTP2:
    case CURLE_HTTP2_STREAM:
      return true;
    default:
      return false;
  }
}

}  // namespace

HttpReply fetch(const HttpRequest& request) {
  const Time deadline = monotonic_now() + request.patience;
  HttpReply earlier;
  for (int attempts = 1;; ++attempts) {
    pause_for(0ms);
    // A request that hangs leaves time for another.
    const Duration left = deadline - monotonic_now();
    const Attempt last = attempt(request, attempts == 1 ? left * 2 / 3 : left);
    pause_for(0ms);
    // A retry that the deadline has cut short says less than the attempt before it.
    if (attempts > 1 && last.code == CURLE_OPERATION_TIMEDOUT && monotonic_now() + 100ms >= deadline)
      return earlier;
    earlier = last.reply;
    const Duration pause = std::max(last.retry_after, jittered_backoff(attempts, 100ms));
    if (!may_mend(last, attempts) || monotonic_now() + pause + 100ms >= deadline) return last.reply;
    pause_for(pause);
  }
}

std::string url_encode(std::string_view text) {
  if (text.empty()) return {};
  const std::unique_ptr<char, void (*)(void*)> encoded(
      CURL_CALL(easy_escape)(nullptr, text.data(), static_cast<int>(text.size())), CURL_CALL(free));
  return encoded.get();
}

}  // namespace tpurun
