// A group of pods before any cluster is asked: its names, the script that each pod begins with, and its plan.
#include <fmt/core.h>
#include <openssl/sha.h>

#include "launcher/peer/cipher.h"
#include "launcher/protocol/pods.h"
#include "launcher/provider/kubernetes/pod_group.h"

#include "resolver/tpu/error.h"

namespace tpurun::kubernetes {
namespace {

/// A pod that nobody has entered after so long has been given up, or its tpurun has died.
constexpr Duration kPatience = 2min;
/// A run always has an agent in its pods, but for the moments in which it logs in again.
constexpr Duration kLinger = 10s;
/// After the workers of an evicted pod have had their grace, what they have saved is still to be copied.
constexpr Duration kForLastFetch = 30s;

// A stock image has no agent. tpurun puts one into the pod that it enters, and each of the others gets it
// from any pod that has it, with whatever program it has for that. A pod that has none is entered too.
// Kubernetes would take `$(` for the beginning of a variable of its own, but leaves what is none as it is.
constexpr std::string_view kScript = R"sh(trap 'exit 143' TERM
[ -w "$HOME" ] || export HOME=/tmp
mkdir -p -m 700 @FOLDER@
case $(uname -m) in @AGENTS@ esac
home=${XDG_CACHE_HOME:-$HOME/.cache}/tpurun/$hash
mkdir -p -m 700 "$home" 2>/dev/null || home=@FOLDER@/$hash
take() {
  if command -v bash >/dev/null; then timeout 3 bash --norc -c 'exec cat </dev/tcp/$0/$1' "$1" @PROGRAM_PORT@
  elif command -v python3 >/dev/null; then python3 -c 'import socket,sys;sys.stdout.buffer.write(socket.create_connection((sys.argv[1],@PROGRAM_PORT@),3).makefile("rb").read())' "$1"
  else nc -w 3 "$1" @PROGRAM_PORT@ </dev/null; fi
}
mkdir -p "$home"
draft=$home/$(hostname).draft end=$(expr $(date +%s) + @PATIENCE@) tries=0
until [ -x @AGENT@ ]; do
  [ $(date +%s) -lt $end ] || exit 0
  for peer in @PEERS@; do
    take $peer >"$draft" 2>/dev/null && [ -s "$draft" ] && [ "$(sha256sum <"$draft")" = "$sum  -" ] && chmod 700 "$draft" &&
      { ln "$draft" "$home/tpurun-agent"; ln -s "$home/tpurun-agent" @AGENT@; } 2>/dev/null && break 2
  done
  tries=$(expr $tries + 1)
  [ $tries -lt 200 ] && sleep 0.05 || sleep 1
done
rm -f "$draft"
exec "$(readlink @AGENT@)" door @PORT@ @LOCK@ @PATIENCE@ @LINGER@
)sh";

/// Small images have no b2sum.
std::string describe_agents(AgentImages agents) {
  std::string cases;
  for (const AgentImage& image : agents) {
    std::array<unsigned char, SHA256_DIGEST_LENGTH> digest{};
    SHA256(reinterpret_cast<const unsigned char*>(image.bytes.data()), image.bytes.size(), digest.data());
    cases += fmt::format("{}) hash={} sum=", image.architecture, image.hash);
    for (const unsigned char byte : digest) cases += fmt::format("{:02x}", byte);
    cases += " ;; ";
  }
  return cases;
}

std::string seconds_in(Duration length) {
  return std::to_string(std::chrono::ceil<std::chrono::seconds>(length).count());
}

}  // namespace

/// Pods with the host's network may share a node with another run's.
int port_of(const std::string& group) { return 18000 + (2 * static_cast<int>(sync::hash_of(group) % 1000)); }

Group describe_group(const Draft& draft, AgentImages agents, const std::string& name, const std::string& key,
                     const std::string& run_id) {
  const Plan& plan = draft.plan;
  const PodWish wish = draft.spec.pods.value_or(PodWish{});
  Group group{.wish = wish,
              .owner = owner_mark(plan),
              .grace = plan.timeouts.grace + kForLastFetch,
              .host_timeout = plan.timeouts.host,
              .restarts = plan.restart.most};
  group.shape =
      short_hash({std::string(agents[0].hash), Json(job_manifests(group)).dump(), seconds_in(wish.keep)});
  group.name = name;
  group.run_id = run_id;
  // A controller rests between its tries at what a run owes, and may then have no agent anywhere.
  const Duration linger = !run_id.empty() ? plan.timeouts.host + kLinger : std::max(wish.keep, kLinger);
  const std::string entered =
      run_id.empty() ? address_of(wish, name, wish.pods - 1) : controller_name(name) + "." + name;
  std::string script(kScript);
  for (const auto& [mark, value] : std::initializer_list<std::pair<const char*, std::string>>{
           {"@FOLDER@", pods::kFolder},
           {"@AGENT@", pods::kAgentFile},
           {"@AGENTS@", describe_agents(agents)},
           {"@PEERS@", join({name, entered}, " ")},
           {"@PROGRAM_PORT@", std::to_string(pods::program_port(port_of(name)))},
           {"@PORT@", std::to_string(port_of(name))},
           {"@LOCK@", peer::lock_of(key)},
           {"@PATIENCE@", seconds_in(kPatience)},
           {"@LINGER@", seconds_in(linger)}})
    script = replace_all(std::move(script), mark, value);
  group.command = {"sh", "-c", script};
  return group;
}

Plan plan_on_pods(const Draft& draft, Pods pods) {
  const PodWish wish = draft.spec.pods.value_or(PodWish{});
  Strings names;
  for (int i = 0; i < wish.pods; ++i) names.push_back(fmt::format("pod-{}", i));
  Diagnostics diagnostics;
  std::optional<Plan> plan = plan_on_hosts(draft, names, diagnostics);
  if (!plan) throw TpuError(Problem::spec, diagnostics.errors()[0].message, diagnostics.errors()[0].help);
  for (int i = 0; Host & host : plan->hosts) {
    host.address = address_of(wish, pods.group, i);
    append(host.env, tpu_variables(wish, pods.group, i++));
  }
  pods.port = port_of(pods.group);
  plan->transport.pods = std::move(pods);
  return *std::move(plan);
}

void set_linger(HostGroup& pods, Duration linger, Duration timeout) {
  pods.skips_silent = true;
  pods.ask<ErrandDone>([&](size_t) { return Errand{SetLinger{linger}}; }, timeout);
}

}  // namespace tpurun::kubernetes
