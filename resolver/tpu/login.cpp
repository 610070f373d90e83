#include "resolver/tpu/login.h"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <cctype>

#include "base/file.h"
#include "base/parallel.h"
#include "resolver/tpu/error.h"
#include "resolver/tpu/http.h"
#include "resolver/tpu/json.h"

namespace tpurun::google {
namespace {

using Address = TpuWish::Address;

/// Null if it fails: a policy may forbid the call, and gcloud goes on then too.
Json ask_aside(Api& api, Call call) {
  call.patience = kSidePatience;
  call.may_change_account = false;
  try {
    return api.call(call);
  } catch (const TpuError&) {
    return {};
  }
}

bool is_base64(std::string_view text) {
  return !text.empty() && std::ranges::all_of(text, [](unsigned char c) {
    return std::isalnum(c) != 0 || c == '+' || c == '/' || c == '=';
  });
}

GuestAttributes read_guest(const Json& entry) {
  GuestAttributes guest;
  for (const Json& item : at(entry, "/queryValue/items")) {
    const std::string key = text_at(item, "/key");
    const std::string value = text_at(item, "/value");
    if (key == "hostname" && is_plain_name(value)) guest.instance = value;
    if (text_at(item, "/namespace") != "hostkeys" || !is_plain_name(key) || !is_base64(value)) continue;
    guest.host_keys.insert(key == "ssh-ed25519" ? guest.host_keys.begin() : guest.host_keys.end(),
                           fmt::format("{} {}", key, value));
  }
  return guest;
}

/// An entry does not name its worker; only its position does.
std::vector<GuestAttributes> read_guest_attributes(const Json& reply) {
  std::vector<GuestAttributes> workers;
  for (const Json& entry : at(reply, "/guestAttributes")) workers.push_back(read_guest(entry));
  return workers;
}

std::string tunnel_to(const std::string& instance, const std::string& project, const std::string& zone) {
  return fmt::format(
      "gcloud compute start-iap-tunnel {} %p --listen-on-stdin --project={} --zone={} --verbosity=warning",
      instance, project, zone);
}

bool has_os_login(const Json& project) {
  return std::ranges::any_of(at(project, "/commonInstanceMetadata/items"), [](const Json& item) {
    return text_at(item, "/key") == "enable-oslogin" && lower(text_at(item, "/value")) == "true";
  });
}

std::string primary_username(const Json& profile) {
  std::string name;
  for (const Json& account : at(profile, "/posixAccounts")) {
    if (name.empty() || at(account, "/primary") == true) name = text_at(account, "/username");
  }
  return is_plain_name(name) ? name : "";
}

std::string publishing_command(const Slice& slice, Address address) {
  return fmt::format("gcloud {}compute tpus tpu-vm ssh {}{} --command=true",
                     address == Address::iap ? "alpha " : "", gcloud_target(slice),
                     address == Address::iap        ? " --tunnel-through-iap"
                     : address == Address::internal ? " --internal-ip"
                                                    : "");
}

}  // namespace

std::string gcloud_key_file(const Settings& settings) {
  const std::string path = settings.variable("HOME") + "/.ssh/google_compute_engine";
  return access(path.c_str(), F_OK) == 0 ? path : "";
}

void Logins::prepare(const Slice& slice) {
  if (auto& answer = attributes_[slice.path()]; !answer.valid()) {
    answer = std::async(std::launch::async, [&api = api_, path = slice.path()] {
      return read_guest_attributes(
          ask_aside(api, {.path = "v2/" + path + ":getGuestAttributes", .body = "{}"}));
    });
  }
  ask_about_project(slice.project);
}

void Logins::ask_about_project(const std::string& project) {
  if (auto& answer = project_has_os_login_[project]; !answer.valid() && !has_username_) {
    answer = std::async(std::launch::async, [&api = api_, project] {
      return has_os_login(ask_aside(api, {.service = "compute", .path = "projects/" + project}));
    });
  }
}

std::string Logins::os_login_name(const std::string& project) {
  if (const auto known = os_login_names_.find(project); known != os_login_names_.end()) return known->second;
  Credentials& credentials = api_.credentials();
  // gcloud has published the key for its own account, which need not be that of the default credentials.
  const std::string gclouds = api_.settings().gcloud_account();
  std::string account = credentials.account();
  if (!gclouds.empty() && gclouds != account && credentials.give_way_to_gcloud()) account = gclouds;
  if (account.empty())
    throw TpuError(Problem::os_login,
                   "the TPU uses OS Login, and the account behind " + credentials.origin() + " is unknown",
                   "give the user name as `ssh.username`");
  try {
    return os_login_names_[project] =
               primary_username(api_.call({.service = "oslogin",
                                           .path = fmt::format("v1/users/{}/loginProfile?projectId={}",
                                                               url_encode(account), url_encode(project))}));
  } catch (const TpuError& error) {
    throw TpuError(Problem::os_login,
                   fmt::format("the TPU uses OS Login, and the user name of {} cannot be found: {}", account,
                               error.what()),
                   "give it as `ssh.username`");
  }
}

Login Logins::common_login(const std::string& project, std::optional<bool> os_login,
                           const std::string& command, const std::string& stem) {
  Login common{.key_file = gcloud_key_file(api_.settings())};
  common.cloud.key_hint = fmt::format("your key is not published for this {}; this does that: {}",
                                      wish_.is_for_instances ? "instance" : "TPU", command);
  common.cloud.unreachable_hint =
      wish_.address == Address::iap
          ? "the firewall must admit IAP to port 22"
          : fmt::format("the firewall must admit port 22; `{}.address` can be internal, external or iap",
                        wish_.key());
  // A file for each pod or instance stays small, and one that is created again starts with none.
  common.cloud.known_hosts_files = {state_folder() + "/known_hosts/" + stem,
                                    api_.settings().variable("HOME") + "/.ssh/google_compute_known_hosts"};
  if (has_username_) return common;
  if (!os_login) ask_about_project(project);
  if (os_login ? *os_login : project_has_os_login_.at(project).get()) {
    common.username = os_login_name(project);
    if (common.username.empty())
      throw TpuError(Problem::os_login, "the TPU uses OS Login, and your account has no user there yet",
                     "this makes one: " + command);
  }
  return common;
}

std::vector<Login> Logins::find(const std::vector<Instance>& instances) {
  std::vector<Strings> keys(instances.size());
  for_each_at_once(instances.size(), kMostCallsAtOnce, [&](size_t i) {
    const Call call{.service = "compute",
                    .path = instances[i].path() + "/getGuestAttributes?queryPath=hostkeys%2F"};
    if (instances[i].runs()) keys[i] = read_guest(ask_aside(api_, call)).host_keys;
  });
  // gcloud takes the tunnel where there is no external address. From one of Google's VMs there is no need.
  const auto is_hidden = [](const Instance& each) { return each.runs() && each.external_address.empty(); };
  const bool may_tunnel = wish_.address == Address::automatic && std::ranges::any_of(instances, is_hidden) &&
                          access((api_.settings().gcloud_folder() + "/credentials.db").c_str(), F_OK) == 0 &&
                          !api_.settings().metadata("instance/zone");
  std::vector<Login> logins;
  for (const Instance& instance : instances) {
    const std::string command = fmt::format("gcloud compute ssh {} --zone={} --project={}{} --command=true",
                                            instance.name, instance.zone, instance.project,
                                            wish_.address == Address::internal ? " --internal-ip" : "");
    const std::string alias = "compute." + first_of({instance.id, instance.name});
    CloudLogin& cloud =
        logins.emplace_back(common_login(instance.project, instance.os_login, command, alias)).cloud;
    cloud.host_key_alias = alias;
    cloud.host_keys = keys[logins.size() - 1];
    if (wish_.address == Address::iap || (may_tunnel && is_hidden(instance)))
      cloud.proxy_command = tunnel_to(instance.name, instance.project, instance.zone);
  }
  return logins;
}

std::vector<Login> Logins::find(const TpuNode& node, bool by_internal_address) {
  const Slice& slice = node.slice;
  prepare(slice);
  const std::string stem = "tpu." + first_of({slice.id, slice.name});
  const Login common =
      common_login(slice.project, node.os_login,
                   publishing_command(slice, by_internal_address ? Address::internal : wish_.address), stem);

  std::vector<GuestAttributes> attributes = attributes_.at(slice.path()).get();
  if (attributes.size() != slice.workers.size()) attributes.assign(slice.workers.size(), {});
  std::vector<Login> logins(slice.workers.size(), common);
  for (size_t i = 0; i < logins.size(); ++i) {
    CloudLogin& cloud = logins[i].cloud;
    cloud.host_keys = attributes[i].host_keys;
    cloud.host_key_alias = fmt::format("{}-{}", stem, i);
    if (!cloud.host_keys.empty())
      cloud.host_key_alias +=
          "-" + lower(cloud.host_keys[0].substr(std::max<size_t>(cloud.host_keys[0].size(), 6) - 6));
    if (wish_.address != Address::iap || !wish_.includes(i)) continue;
    if (attributes[i].instance.empty()) {
      throw TpuError(
          Problem::iap,
          fmt::format("IAP needs the name of each VM, and the guest attributes of {} do not give it",
                      slice.name),
          "the policy compute.disableGuestAttributesAccess may forbid them; use another `tpu.address`");
    }
    cloud.proxy_command = tunnel_to(attributes[i].instance, slice.project, slice.zone);
  }
  return logins;
}

}  // namespace tpurun::google
