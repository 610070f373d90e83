#include "resolver/tpu/settings.h"

#include <fmt/core.h>

#include <algorithm>
#include <boost/property_tree/ini_parser.hpp>
#include <sstream>

#include "base/file.h"
#include "resolver/hosts/diagnostics.h"
#include "resolver/tpu/error.h"
#include "resolver/tpu/http.h"

namespace tpurun::google {
namespace {

constexpr Duration kMetadataPatience = 3s;

std::string read_text(const std::string& path) {
  return make_source(path, read_file(path).value_or(""))->text;
}

}  // namespace

std::map<std::string, std::string> read_properties(const std::string& path) {
  std::istringstream text(read_text(path));
  boost::property_tree::ptree sections;
  try {
    boost::property_tree::read_ini(text, sections);
  } catch (const boost::property_tree::ini_parser_error& error) {
    throw TpuError(Problem::gcloud_config, fmt::format("cannot read gcloud's configuration, {}:{}: {}", path,
                                                       error.line(), error.message()));
  }
  std::map<std::string, std::string> properties;
  for (const auto& [section, entries] : sections) {
    for (const auto& [name, value] : entries)
      properties[lower(fmt::format("{}/{}", section, name))] = value.data();
  }
  return properties;
}

std::string first_of(const Strings& values) {
  const auto found = std::ranges::find(values, false, &std::string::empty);
  return found != values.end() ? *found : "";
}

Settings::Settings(const Strings& environment) {
  for (const std::string& entry : environment) {
    if (const size_t equals = entry.find('='); equals != std::string::npos)
      variables_.emplace(entry.substr(0, equals), trim(std::string_view(entry).substr(equals + 1)));
  }
  folder_ = first_of({variable("CLOUDSDK_CONFIG"), variable("HOME") + "/.config/gcloud"});
  const std::string active = first_of({variable("CLOUDSDK_ACTIVE_CONFIG_NAME"),
                                       std::string(trim(read_text(folder_ + "/active_config"))), "default"});
  properties_ = read_properties(folder_ + "/configurations/config_" + active);

  // The firmware's name tells a Google VM without a packet, where a ping would cost a laptop its timeout.
  const bool on_google = read_file("/sys/class/dmi/id/product_name").value_or("").starts_with("Google");
  if (lower(variable("NO_GCE_CHECK")) != "true") {
    metadata_host_ = first_of({variable("GCE_METADATA_HOST"), variable("GCE_METADATA_ROOT"),
                               variable("GCE_METADATA_IP"), on_google ? "metadata.google.internal" : ""});
  }
}

std::string Settings::variable(const std::string& name) const {
  const auto found = variables_.find(name);
  return found != variables_.end() ? found->second : "";
}

std::string Settings::property(const std::string& name) const {
  const std::string as_variable = "CLOUDSDK_" + upper(replace_all(name, "/", "_"));
  const auto found = properties_.find(name);
  return first_of({variable(as_variable), found != properties_.end() ? found->second : ""});
}

std::string Settings::endpoint(const std::string& service) const {
  std::string url =
      first_of({property("api_endpoint_overrides/" + service), "https://" + service + ".googleapis.com/"});
  if (!url.starts_with("https://") && !url.starts_with("http://"))
    throw TpuError(Problem::gcloud_config,
                   fmt::format("the endpoint override for {} is no http or https URL: {}", service, url));
  if (!url.ends_with('/')) url += '/';
  // gcloud's override for Compute Engine, unlike the others, holds the version.
  return service == "compute" && !url.ends_with("/compute/v1/") ? url + "compute/v1/" : url;
}

std::string Settings::metadata_host_of_vms() const {
  return lower(variable("NO_GCE_CHECK")) == "true" ? ""
                                                   : first_of({metadata_host_, "metadata.google.internal"});
}

std::string Settings::gcloud_account() const {
  // The last of a chain is the one that is impersonated.
  const std::string chain = property("auth/impersonate_service_account");
  return first_of({std::string(trim(split(chain, ',').back())), property("core/account")});
}

std::string Settings::authorities() const {
  return first_of(
      {property("core/custom_ca_certs_file"), variable("CURL_CA_BUNDLE"), variable("SSL_CERT_FILE")});
}

std::optional<std::string> Settings::metadata(const std::string& path) const {
  if (metadata_host_.empty()) return std::nullopt;
  const HttpReply reply = fetch({.url = fmt::format("http://{}/computeMetadata/v1/{}", metadata_host_, path),
                                 .headers = {"Metadata-Flavor: Google"},
                                 .patience = kMetadataPatience,
                                 .direct = true});
  return reply.status == 200 ? std::optional(std::string(trim(reply.body))) : std::nullopt;
}

}  // namespace tpurun::google
