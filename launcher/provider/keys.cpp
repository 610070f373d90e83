#include "launcher/provider/keys.h"

#include <nlohmann/json.hpp>

#include "base/child.h"
#include "base/process.h"
#include "base/timestamp.h"
#include "resolver/tpu/credentials.h"
#include "resolver/tpu/error.h"

namespace tpurun {
namespace {

using google::Credentials, google::first_of, google::read_properties, google::Settings;

/// Whatever has written temporary keys into a file may write new ones.
constexpr Duration kBetweenReadings = 5min;

std::string aws_profile() {
  return lower(
      first_of({environment_value("AWS_PROFILE"), environment_value("AWS_DEFAULT_PROFILE"), "default"}));
}

/// The profile's settings by their names.
std::map<std::string, std::string> read_aws_file(const char* variable, const std::string& name) try {
  const std::string profile = aws_profile();
  const std::string section = (name == "config" && profile != "default" ? "profile " : "") + profile + "/";
  std::map<std::string, std::string> settings;
  for (const auto& [key, value] : read_properties(
           first_of({environment_value(variable), environment_value("HOME") + "/.aws/" + name}))) {
    if (key.starts_with(section)) settings[key.substr(section.size())] = value;
  }
  return settings;
} catch (const TpuError&) {
  return {};  // rclone reads it too, and says what is wrong with it.
}

Keys aws_keys(const std::string& id, const std::string& secret, const std::string& token, Duration life) {
  if (id.empty() || secret.empty()) return {};
  return {{"AWS_ACCESS_KEY_ID=" + id, "AWS_SECRET_ACCESS_KEY=" + secret, "AWS_SESSION_TOKEN=" + token}, life};
}

/// It knows single sign-on, roles and `credential_process`.
Keys ask_aws_command(Duration patience) try {
  const auto said = nlohmann::json::parse(
      output_of({"aws", "configure", "export-credentials", "--format", "process"}, patience).value_or(""));
  const std::optional<Time> end = parse_timestamp(said.value("Expiration", ""));
  const std::string token = said.value("SessionToken", "");
  return aws_keys(said.at("AccessKeyId"), said.at("SecretAccessKey"), token,
                  end             ? (*end - wall_clock_now()) / 2
                  : token.empty() ? kNever
                                  : kBetweenReadings);
} catch (const nlohmann::json::exception&) {
  return {};
}

Keys find_aws_keys(Duration patience) {
  Keys keys = aws_keys(environment_value("AWS_ACCESS_KEY_ID"), environment_value("AWS_SECRET_ACCESS_KEY"),
                       environment_value("AWS_SESSION_TOKEN"), kNever);
  if (keys.variables.empty()) keys = ask_aws_command(patience);
  if (!keys.variables.empty()) return keys;
  auto file = read_aws_file("AWS_SHARED_CREDENTIALS_FILE", "credentials");
  file.merge(read_aws_file("AWS_CONFIG_FILE", "config"));
  const std::string token = file["aws_session_token"];
  return aws_keys(file["aws_access_key_id"], file["aws_secret_access_key"], token,
                  token.empty() ? kNever : kBetweenReadings);
}

Keys find_google_keys(Duration patience) try {
  const Settings settings(current_environment());
  Credentials credentials(settings, patience);
  const std::string token = credentials.token();
  return {{"RCLONE_GCS_ACCESS_TOKEN=" + token}, credentials.time_left()};
} catch (const TpuError&) {
  return {};
}

Strings google_settings() try {
  const Settings settings(current_environment());
  return {settings.property("api_endpoint_overrides/storage"), settings.authorities()};
} catch (const TpuError&) {
  return {"", ""};
}

}  // namespace

Variables find_bucket_settings() {
  auto config = read_aws_file("AWS_CONFIG_FILE", "config");
  Variables settings{
      {"AWS_ENDPOINT_URL", first_of({environment_value("AWS_ENDPOINT_URL_S3"),
                                     environment_value("AWS_ENDPOINT_URL"), config["endpoint_url"]})},
      {"AWS_DEFAULT_REGION", first_of({environment_value("AWS_REGION"),
                                       environment_value("AWS_DEFAULT_REGION"), config["region"]})},
      {"STORAGE_EMULATOR_HOST",
       first_of({google_settings()[0], environment_value("STORAGE_EMULATOR_HOST")})}};
  std::erase_if(settings, [](const Variable& each) { return each.value.empty(); });
  for (Variable& each : settings) each.mode = Variable::Mode::fallback;
  return settings;
}

std::string find_authorities() {
  const Strings paths{environment_value("AWS_CA_BUNDLE"),
                      read_aws_file("AWS_CONFIG_FILE", "config")["ca_bundle"], google_settings()[1],
                      "/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt"};
  const std::string* found = find_first(paths, exists);
  return found != nullptr ? *found : "";
}

Keys find_keys(const std::string& scheme, Duration patience) {
  Keys keys = scheme == "gs" ? find_google_keys(patience) : find_aws_keys(patience);
  if (keys.variables.empty())
    keys.variables = strings_of(words(environment_value((kViaKeysVariable + scheme).c_str())));
  return keys;
}

}  // namespace tpurun
