#include "resolver/tpu/credentials.h"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>

#include "base/child.h"
#include "base/file.h"
#include "base/interruption.h"
#include "resolver/tpu/assertion.h"
#include "resolver/tpu/error.h"
#include "resolver/tpu/http.h"
#include "resolver/tpu/json.h"

namespace tpurun::google {
namespace {

constexpr int64_t kRenewEarlySeconds = 225;
/// gcloud does not say how long its token lasts, but never prints one that is about to end.
constexpr const char* kGcloudSeconds = "300";
constexpr const char* kLogInHint =
    "run `gcloud auth application-default login`, or name a service account's key with "
    "GOOGLE_APPLICATION_CREDENTIALS";

}  // namespace

Credentials::Credentials(const Settings& settings, Duration patience)
    : settings_(settings), patience_(patience), origin_("this VM's service account") {
  const std::string named = first_of({settings.variable("GOOGLE_APPLICATION_CREDENTIALS"),
                                      settings.property("auth/credential_file_override")});
  const std::string usual = settings.gcloud_folder() + "/application_default_credentials.json";
  if (!settings.variable("CLOUDSDK_AUTH_ACCESS_TOKEN").empty() ||
      !settings.property("auth/access_token_file").empty()) {
    source_ = Source::given_token;
    origin_ = settings.variable("CLOUDSDK_AUTH_ACCESS_TOKEN").empty()
                  ? settings.property("auth/access_token_file")
                  : "CLOUDSDK_AUTH_ACCESS_TOKEN";
  } else if (!named.empty() || access(usual.c_str(), F_OK) == 0) {
    read_key_file(named.empty() ? usual : named);
  }
  named_by_user_ = source_ == Source::given_token || !named.empty();
}

void Credentials::read_key_file(const std::string& path) {
  source_ = Source::file;
  origin_ = path;
  const auto text = read_file(path, size_t{1} << 20);
  if (!text)
    throw TpuError(Problem::credentials,
                   fmt::format("cannot read the credentials {}: {}", path, error_text(errno)), kLogInHint);
  const Json json = parse_object(*text);
  if (text_at(json, "/type").empty())
    throw TpuError(Problem::credentials,
                   path + " is not a Google credentials file: it is no JSON object with a `type`",
                   kLogInHint);
  for (const auto& [name, value] : json.items()) file_[name] = text_at(value, "");
}

std::string Credentials::field(const std::string& name) const {
  const std::scoped_lock lock(mutex_);
  const auto found = file_.find(name);
  return found != file_.end() ? found->second : "";
}

std::string Credentials::origin() const {
  const std::scoped_lock lock(mutex_);
  return origin_;
}

std::string Credentials::project() const { return field("project_id"); }

std::string Credentials::quota_project() const {
  return first_of({settings_.variable("GOOGLE_CLOUD_QUOTA_PROJECT"), field("quota_project_id")});
}

std::string Credentials::token_url() const {
  return first_of({settings_.property("auth/token_host"),
                   field("type") == "service_account" ? field("token_uri") : "",
                   "https://oauth2.googleapis.com/token"});
}

std::string Credentials::token(const std::string& rejected) {
  const std::scoped_lock lock(mutex_);
  if (token_ != rejected && !token_.empty() && std::time(nullptr) < renew_at_) return token_;
  try {
    renew();
  } catch (const TpuError&) {
    if (!give_way_to_gcloud()) throw;
  }
  return token_;
}

bool Credentials::give_way_to_gcloud() {
  const std::scoped_lock lock(mutex_);
  if (named_by_user_ || source_ == Source::gcloud || settings_.property("core/account").empty()) return false;
  try {
    return ask_gcloud({"auth", "print-access-token"});
  } catch (const TpuError&) {
    return false;  // What was wrong with the first choice is the better message.
  }
}

void Credentials::renew() {
  if (source_ == Source::given_token) {
    const std::string given = settings_.variable("CLOUDSDK_AUTH_ACCESS_TOKEN");
    return accept(given.empty() ? read_file(origin_).value_or("") : given, "0");
  }
  if (source_ == Source::file) return renew_from_file();
  if (source_ == Source::metadata) {
    if (const auto reply = settings_.metadata("instance/service-accounts/default/token")) {
      const Json json = parse_object(*reply);
      return accept(text_at(json, "/access_token"), text_at(json, "/expires_in"));
    }
  }
  if (!ask_gcloud({"auth", "print-access-token"}))
    throw TpuError(Problem::credentials, "there are no Google credentials on this machine", kLogInHint);
}

void Credentials::renew_from_file() {
  const auto needed = [&](const char* name) {
    if (field(name).empty())
      throw TpuError(Problem::credentials, fmt::format("the credentials {} have no `{}`", origin_, name),
                     kLogInHint);
    return field(name);
  };
  if (field("type") == "authorized_user") {
    std::string form = "grant_type=refresh_token";
    for (const char* name : {"client_id", "client_secret", "refresh_token"})
      form += fmt::format("&{}={}", name, url_encode(needed(name)));
    exchange(token_url(), form);
  } else if (field("type") == "service_account") {
    const std::string account = needed("client_email");
    const std::string assertion = sign_assertion(account, field("private_key_id"), needed("private_key"));
    if (assertion.empty())
      throw TpuError(Problem::credentials, fmt::format("the `private_key` in {} is damaged", origin_),
                     "download a new key");
    exchange(token_url(), fmt::format("grant_type={}&assertion={}",
                                      url_encode("urn:ietf:params:oauth:grant-type:jwt-bearer"), assertion));
  } else if (!ask_gcloud({"auth", "application-default", "print-access-token"})) {
    throw TpuError(Problem::credentials,
                   fmt::format("credentials of the type {}, as in {}, need gcloud", field("type"), origin_),
                   "install it, or put a token in CLOUDSDK_AUTH_ACCESS_TOKEN");
  }
}

void Credentials::exchange(const std::string& url, const std::string& form) {
  const HttpReply reply =
      fetch({.url = url, .body = form, .patience = patience_, .authorities = settings_.authorities()});
  const Json json = parse_object(reply.body);
  if (reply.status == 200) return accept(text_at(json, "/access_token"), text_at(json, "/expires_in"));
  if (reply.status == 0)
    throw TpuError(Problem::api_unreachable, fmt::format("cannot get a token from {}: {}", url, reply.error),
                   "check this machine's network and proxy");
  std::string said = fmt::format("{} ({})", first_of({text_at(json, "/error"), std::to_string(reply.status)}),
                                 text_at(json, "/error_description"));
  for (const std::string_view pair : split(form, '&')) {
    const std::string_view value = pair.substr(pair.find('=') + 1);
    if (!pair.starts_with("grant_type")) said = replace_all(said, value, "...");
  }
  if (const std::string secret = field("refresh_token"); !secret.empty())
    said = replace_all(said, secret, "...");
  throw TpuError(Problem::credentials, fmt::format("Google gave no token for {}: {}", origin_, said),
                 field("type") == "service_account"
                     ? "check that the key still exists, and that this machine's clock is right"
                     : kLogInHint);
}

void Credentials::accept(const std::string& token, std::string_view seconds) {
  const std::string_view trimmed = trim(token);
  if (trimmed.empty() || std::ranges::any_of(trimmed, [](char c) { return c <= ' ' || c > '~'; }))
    throw TpuError(Problem::credentials, fmt::format("what came from {} is no access token", origin_),
                   kLogInHint);
  token_ = trimmed;
  const int64_t life = parse_integer(seconds).value_or(0);
  renew_at_ = std::time(nullptr) + std::max(life - kRenewEarlySeconds, life / 2);
}

/// False if gcloud is not installed.
bool Credentials::ask_gcloud(const Strings& arguments) {
  Strings command{"gcloud"};
  command.insert(command.end(), arguments.begin(), arguments.end());
  const auto finished = run_to_end(command, patience_);
  pause_for(0ms);
  if (finished && finished->exit_code == 127) return false;
  if (!finished || finished->exit_code != 0) {
    std::string said = finished ? std::string(trim(finished->err)) : "it timed out";
    if (const size_t error = said.find("ERROR: "); error != std::string::npos) said.erase(0, error + 7);
    throw TpuError(Problem::credentials,
                   fmt::format("`{}` failed: {}", join(command, " "), said.substr(0, said.find('\n'))),
                   "run `gcloud auth login`");
  }
  accept(finished->out, kGcloudSeconds);
  if (arguments[1] == "application-default") return true;
  source_ = Source::gcloud;
  origin_ = "gcloud's account";
  file_.clear();
  return true;
}

std::string Credentials::account() {
  const std::scoped_lock lock(mutex_);
  const std::string current = token();
  const std::string configured = settings_.gcloud_account();
  std::string known = source_ == Source::metadata
                          ? settings_.metadata("instance/service-accounts/default/email").value_or("")
                      : source_ == Source::gcloud ? configured
                                                  : first_of({field("client_email"), field("account")});
  if (!known.empty()) return known;
  const HttpReply reply = fetch({.url = token_url() + "info",
                                 .body = "access_token=" + url_encode(current),
                                 .patience = patience_,
                                 .authorities = settings_.authorities()});
  return first_of({text_at(parse_object(reply.body), "/email"), configured});
}

}  // namespace tpurun::google
