#include "resolver/tpu/api.h"

#include <fmt/core.h>

#include <algorithm>

#include "resolver/tpu/error.h"
#include "resolver/tpu/http.h"
#include "resolver/tpu/json.h"

namespace tpurun::google {
namespace {

/// The word after `key` in a path such as "v2/projects/P/locations/Z/nodes".
std::string part_after(const std::string& path, std::string_view key) {
  const auto parts = split(std::string_view(path).substr(0, path.find('?')), '/');
  const auto found = std::ranges::find(parts, key);
  return parts.end() - found > 1 ? std::string(found[1]) : "PROJECT";
}

TpuError explain_denial(const Call& call, const Json& reply, const std::string& said,
                        const std::string& origin) {
  std::string project = part_after(call.path, "projects");
  for (const Json& detail : at(reply, "/error/details")) {
    const std::string reason = text_at(detail, "/reason");
    if (reason == "ACCESS_TOKEN_SCOPE_INSUFFICIENT") {
      return {Problem::tpu_permission,
              fmt::format("the token from {} lacks the scope cloud-platform", origin),
              "give the VM that scope, or run `gcloud auth application-default login`"};
    }
    if (reason != "SERVICE_DISABLED") continue;
    // That is the quota project, where the credentials name one.
    if (const std::string consumer = text_at(detail, "/metadata/consumer"); !consumer.empty())
      project = part_after(consumer, "projects");
    return {Problem::api_disabled,
            fmt::format("the API {}.googleapis.com is disabled in the project {}", call.service, project),
            fmt::format("gcloud services enable {}.googleapis.com --project={}", call.service,
                        shell_quote(project))};
  }
  if (said.starts_with("Location ")) {
    return {Problem::tpu_zone,
            fmt::format("the project {} has no TPU zone {}: {}", project, part_after(call.path, "locations"),
                        said),
            "check the zone's spelling; without one, all zones are searched"};
  }
  return {Problem::tpu_permission, fmt::format("no permission with {}: {}", origin, said),
          fmt::format("check that {} is the right project, and that the account has roles/{}.viewer there",
                      project, call.service == "tpu" ? "tpu" : "compute")};
}

TpuError explain(const Call& call, const HttpReply& reply, const std::string& token,
                 const std::string& origin) {
  const Json json = parse_object(reply.body);
  const std::string said = replace_all(
      first_of({reply.error, text_at(json, "/error/message"), "it is not Google's JSON"}), token, "...");
  if (reply.status == 0) {
    return {Problem::api_unreachable, fmt::format("cannot reach Google's {} API: {}", call.service, said),
            "check this machine's network and proxy, or raise `timeouts.connect`"};
  }
  if (reply.status == 401) {
    return {Problem::credentials, fmt::format("Google rejected the token from {}: {}", origin, said),
            "it may have expired; run `gcloud auth application-default login`"};
  }
  const bool is_limited = reply.status == 429 || contains(lower(reply.body), "ratelimitexceeded");
  if (reply.status == 403 && !is_limited) return explain_denial(call, json, said, origin);
  return {Problem::api_error,
          fmt::format("Google's {} API answered {}: {}", call.service, reply.status, said),
          is_limited || reply.status >= 500 ? "try again later, or raise `timeouts.connect` for more retries"
                                            : ""};
}

}  // namespace

Credentials& Api::credentials() {
  const std::scoped_lock lock(mutex_);
  return credentials_ ? *credentials_ : credentials_.emplace(settings_, patience_);
}

Json Api::call(const Call& call) {
  Credentials& own = credentials();
  std::string token = own.token();
  for (int renewals = 0;;) {
    HttpRequest request{.url = settings_.endpoint(call.service) + call.path,
                        .headers = {"Authorization: Bearer " + token},
                        .body = call.body,
                        .patience = std::min(call.patience.value_or(patience_), patience_),
                        .authorities = settings_.authorities()};
    if (call.body) request.headers.emplace_back("Content-Type: application/json");
    if (const std::string payer = own.quota_project(); !payer.empty())
      request.headers.push_back("x-goog-user-project: " + url_encode(payer));
    const HttpReply reply = fetch(request);
    Json json = parse_object(reply.body);
    if (reply.status == 200 && !json.is_null()) return json;
    if (reply.status == 404 && json.contains("error")) return {};

    const std::string used = token;
    if (reply.status == 401 && renewals++ < 2) token = own.token(used);
    if (reply.status == 403 && call.may_change_account && own.give_way_to_gcloud()) token = own.token();
    if (token == used) throw explain(call, reply, used, own.origin());
  }
}

}  // namespace tpurun::google
