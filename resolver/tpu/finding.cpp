// From a wish to ready TPUs and their hosts.
#include <fmt/core.h>

#include <algorithm>
#include <set>
#include <span>
#include <utility>

#include "base/interruption.h"
#include "resolver/tpu/both_apis.h"
#include "resolver/tpu/cloud.h"
#include "resolver/tpu/instances.h"
#include "resolver/tpu/login.h"
#include "resolver/tpu/own_pod.h"
#include "resolver/tpu/topology.h"

namespace tpurun {
namespace {

using namespace google;
using Kind = TpuName::Kind;
using Address = TpuWish::Address;

constexpr Duration kLongestPoll = 10s, kProgressInterval = 60s;

std::string describe_health(const TpuNode& node) {
  return fmt::format("the TPU {} is unhealthy ({}{}{})", node.slice.name, node.health,
                     node.health_description.empty() ? "" : ": ", node.health_description);
}

/// Why the TPU is not ready, if waiting may help. Throws if it cannot.
std::optional<TpuError> obstacle(const TpuNode& node, bool will_wait) {
  const Slice& slice = node.slice;
  if (node.is_preempted()) {
    throw TpuError(Problem::tpu_preempted,
                   fmt::format("the TPU {} was preempted (it is {}), and cannot be started again", slice.name,
                               node.state),
                   "create it anew, after: gcloud compute tpus tpu-vm delete " + gcloud_target(slice));
  }
  if (node.state == "STOPPED" || node.state == "STOPPING")
    throw TpuError(Problem::tpu_stopped, fmt::format("the TPU {} is {}", slice.name, lower(node.state)),
                   "gcloud compute tpus tpu-vm start " + gcloud_target(slice));
  if (node.state == "DELETING")
    throw TpuError(Problem::tpu_stopped, fmt::format("the TPU {} is being deleted", slice.name));
  if (node.under_maintenance)
    return TpuError(Problem::tpu_unhealthy,
                    fmt::format("the TPU {} is unhealthy: it is under maintenance", slice.name));
  if (node.state != "READY")
    return TpuError(Problem::tpu_not_ready, fmt::format("the TPU {} is {}", slice.name, node.state));
  if (slice.workers.empty() || std::ranges::count(slice.workers, "", &TpuWorker::internal_address) > 0)
    return TpuError(Problem::tpu_not_ready, fmt::format("the TPU {} lacks addresses", slice.name));
  // A TPU VM's health agent often fails while the VM works, and gcloud logs in regardless.
  if (!node.is_healthy() && (node.is_remote || will_wait))
    return TpuError(Problem::tpu_unhealthy, describe_health(node));
  return std::nullopt;
}

class Finder {
 public:
  Finder(Api& api, const TpuWish& wish, Cloud::Needs needs, const Remark& remark)
      : api_(api), wish_(wish), needs_(needs), remark_(remark), logins_(api, wish, needs.has_username) {}

  FoundTpu find() {
    FoundTpu found = wish_.is_for_instances ? find_machines() : find_slices();
    if (!found.tpu.is_remote) found.tpu.metadata_host = api_.settings().metadata_host_of_vms();
    return found;
  }

 private:
  FoundTpu find_machines() {
    Machines machines = find_instances(api_, wish_);
    while (!machines.awaited.empty()) {
      pause_over(TpuError(Problem::tpu_not_ready, machines.awaited));
      machines = find_instances(api_, wish_);
    }
    FoundTpu found;
    add_instances(machines.instances, found);
    for (PodHost& spare : std::span(found.hosts).last(machines.spares)) spare.is_spare = true;
    for (const Instance& instance : machines.instances) {
      if (instance.maintenance == "PENDING")
        remark_on_maintenance(instance.name, first_of({instance.maintenance_start, "some time soon"}));
    }
    return found;
  }

  FoundTpu find_slices() {
    for (const TpuName& name : wish_.names) {
      const Found found = await(name);
      nodes_.insert(nodes_.end(), found.nodes.begin(), found.nodes.end());
    }
    FoundTpu found{{.is_remote = nodes_[0].is_remote, .joined_by_launcher = wish_.names.size() > 1}};
    check_slices();
    for (const TpuNode& node : nodes_) {
      remark_on(node);
      if (!node.instances.empty()) add_instances(node.instances, found);
      if (!node.is_remote && node.instances.empty()) add_hosts(node, found);
      found.is_unordered = found.is_unordered || !node.instances.empty();
      found.tpu.slices.push_back(node.slice);
    }
    if (found.is_unordered && !needs_.logins) order_without_asking(found);
    return found;
  }

  void order_without_asking(FoundTpu& found) const {
    std::vector<int> numbers;
    bool is_known = true;
    for (const PodHost& host : found.hosts) {
      const std::vector<Instance>& instances = nodes_[host.place.slice].instances;
      numbers.push_back(instances.size() < 2 ? 0 : instances[host.place.worker].worker);
      is_known = is_known && numbers.back() >= 0;
    }
    if (is_known) return order_workers(found, numbers, wish_);
    found.is_unordered = false;
    remark_(
        {.message = "only the hosts know their workers' numbers, so a run will have them in another order"});
  }

  Found look(const TpuName& name) {
    if (name.kind == Kind::self) {
      from_inside_ = true;
      const Found own = find_own_pod(api_.settings());
      return own.nodes.empty() ? look_up(own.exact) : own;
    }
    if (name.kind != Kind::address) return look_up(name);
    try {
      Found found = look_up(name);
      remark_({.message = fmt::format("{} is an address of the TPU {}; using all of that TPU", name.name,
                                      found.exact.name)});
      return found;
    } catch (const TpuError& error) {
      throw TpuError(Problem::tpu_address,
                     fmt::format("{} is one address, and a pod needs its name, or its other hosts are never "
                                 "found; looking it up failed: {}",
                                 name.name, error.what()),
                     "write `tpu: NAME`; `gcloud compute tpus tpu-vm list` shows the names. For a plain "
                     "host, use `nodes`");
    }
  }

  Found look_up(const TpuName& name) {
    const Whereabouts where = whereabouts(api_, wish_, name);
    api_.credentials().token();
    const std::string origin = api_.credentials().origin();
    if (needs_.logins && name.kind <= Kind::node && !where.zone.empty() && !waited_)
      logins_.prepare({name.name, where.project, where.zone});
    Found found = search_both_apis(api_, where, name);
    if (origin != api_.credentials().origin()) {
      remark_({.message = fmt::format("{} has no access; using gcloud's account", origin)});
      logins_.forget();
    }
    return found;
  }

  Found await(TpuName name) {
    while (true) {
      Found found = look(name);
      std::optional<TpuError> problem;
      if (!found.awaited.empty()) problem.emplace(Problem::tpu_not_ready, found.awaited);
      for (const TpuNode& node : found.nodes) {
        if (auto own = obstacle(node, wish_.wait > 0ms); own && !problem) problem = own;
      }
      if (!problem) return found;
      pause_over(*problem);
      name = found.exact;
      waited_ = true;
      logins_.forget();
    }
  }

  /// Throws once the wish's patience is used up.
  void pause_over(const TpuError& problem) {
    const Duration passed = monotonic_now() - began_;
    if (wish_.wait == 0ms)
      throw TpuError(problem.kind, problem.what(),
                     fmt::format("to wait for it, use --set {}.wait=30m", wish_.key()));
    if (passed >= wish_.wait)
      throw TpuError(problem.kind,
                     fmt::format("{}, after a wait of {}", problem.what(), format_duration(wish_.wait)),
                     fmt::format("raise `{}.wait`", wish_.key()));
    if (std::exchange(said_, problem.what()) != problem.what() || passed >= next_word_) {
      remark_({.message = fmt::format("{}; waiting ({} of {})", said_, format_duration(passed),
                                      format_duration(wish_.wait))});
      next_word_ = passed + kProgressInterval;
    }
    pause_for(std::min(std::exchange(pause_, std::min(pause_ * 2, kLongestPoll)), wish_.wait - passed));
  }

  void remark_on_maintenance(const std::string& name, const std::string& start) const {
    remark_({Problem::maintenance, fmt::format("maintenance of {} is planned for {}", name, start),
             "`checkpoints` and `restart` see a job through it"});
  }

  void add_instances(const std::vector<Instance>& instances, FoundTpu& found) {
    const std::vector<Login> logins =
        needs_.logins ? logins_.find(instances) : std::vector<Login>(instances.size());
    for (size_t i = 0; i < instances.size(); ++i) {
      const Instance& instance = instances[i];
      if (wish_.address == Address::external && instance.runs() && instance.external_address.empty())
        throw TpuError(Problem::tpu_address, instance.name + " has no external address",
                       fmt::format("set `{}.address` to internal or iap", wish_.key()));
      const bool outside = wish_.address != Address::internal && wish_.address != Address::iap;
      found.hosts.push_back({.name = instance.name,
                             .address = first_of({outside ? instance.external_address : "",
                                                  instance.internal_address, instance.name}),
                             .place = {found.tpu.slices.size(), i},
                             .login = logins[i],
                             .is_down = !instance.runs()});
      found.tpu.vms.push_back({instance.name, instance.path(), instance.id});
    }
  }

  void check_slices() const {
    const Slice& first = nodes_[0].slice;
    std::set<std::string> seen;
    for (const TpuNode& node : nodes_) {
      const Slice& slice = node.slice;
      if (!seen.insert(slice.name).second)
        throw TpuError(Problem::tpu_slices, fmt::format("the TPU {} is named twice", slice.name));
      if (node.is_remote && nodes_.size() > 1)
        throw TpuError(Problem::tpu_slices,
                       fmt::format("{} is a TPU Node, which cannot be a slice of a job", slice.name));
      if (slice.type != first.type || slice.workers.size() != first.workers.size()) {
        throw TpuError(
            Problem::tpu_slices,
            fmt::format("the slices of a job must be alike, but {} is a {} with {} and {} a {} with {}",
                        first.name, first.type, counted(first.workers.size(), "host"), slice.name, slice.type,
                        slice.workers.size()));
      }
    }
    for (const auto& [lowest, highest] : wish_.workers) {
      if (nodes_[0].is_remote)
        throw TpuError(Problem::tpu_workers, first.name + " is a TPU Node, which is used whole",
                       "leave `tpu.workers` out");
      if (std::cmp_greater_equal(highest, first.workers.size()))
        throw TpuError(Problem::tpu_workers,
                       fmt::format("the TPU {} has no worker {}; its last is {}", first.name, highest,
                                   first.workers.size() - 1),
                       "change `tpu.workers`");
    }
  }

  void remark_on(const TpuNode& node) const {
    const Slice& slice = node.slice;
    const size_t hosts = slice.workers.size();
    const std::optional<Topology> topology = topology_of(slice.type);
    const std::string parts =
        topology ? fmt::format(", {}, {}", counted(static_cast<size_t>(topology->chips), "chip"),
                               counted(static_cast<size_t>(topology->cores), "core"))
                 : "";
    remark_(
        {.message = fmt::format(
             "{} is a {}{} in {}: {}{}", slice.name,
             topology ? slice.type : fmt::format("TPU of a type that tpurun does not know ({})", slice.type),
             node.is_remote ? " TPU Node" : "", slice.zone, counted(hosts, "host"), parts)});
    if (topology && std::cmp_not_equal(topology->chips / slice.chips_per_host, hosts)) {
      remark_({Problem::tpu_topology,
               fmt::format("a {} has {}, but Google lists {} for {}; using those", slice.type,
                           counted(static_cast<size_t>(topology->hosts), "host"), hosts, slice.name),
               "if hosts are missing, libtpu will wait for them"});
    }
    if (!node.planned_maintenance.empty()) remark_on_maintenance(slice.name, node.planned_maintenance);
    if (!node.is_healthy())
      remark_({Problem::tpu_unhealthy, describe_health(node) + "; trying it anyway",
               "`tpu.wait` waits until it is healthy"});
    if (node.in_multislice && nodes_.size() == 1) {
      remark_({Problem::tpu_subset,
               slice.name + " is one slice of a multislice job, and libtpu will wait for the others",
               "name its queued resource to run on all of them"});
    }
  }

  void add_hosts(const TpuNode& node, FoundTpu& found) {
    const Slice& slice = node.slice;
    const bool internal =
        wish_.address == Address::internal || (from_inside_ && wish_.address == Address::automatic);
    std::vector<Login> logins(slice.workers.size());
    if (needs_.logins && from_inside_ && slice.id.empty()) {
      for (Login& login : logins) {
        login.key_file = gcloud_key_file(api_.settings());
        login.cloud.key_hint =
            "this VM needs a key for the others: log in to it with agent forwarding (ssh -A), or set "
            "`ssh.key_file`";
      }
    } else if (needs_.logins) {
      logins = logins_.find(node, internal);
    }
    for (size_t i = 0; i < slice.workers.size(); ++i) {
      const TpuWorker& worker = slice.workers[i];
      if (!wish_.includes(i)) continue;
      if (wish_.address == Address::external && worker.external_address.empty())
        throw TpuError(Problem::tpu_address,
                       fmt::format("worker {} of {} has no external address", i, slice.name),
                       "set `tpu.address` to internal or iap");
      const bool outside = !internal && wish_.address != Address::iap && !worker.external_address.empty();
      found.hosts.push_back({fmt::format("{}-w{}", slice.name, i),
                             outside ? worker.external_address : worker.internal_address,
                             {found.tpu.slices.size(), i},
                             std::move(logins[i])});
    }
  }

  Api& api_;
  const TpuWish& wish_;
  Cloud::Needs needs_;
  const Remark& remark_;
  Logins logins_;
  Time began_ = monotonic_now();
  Duration pause_ = 250ms;
  Time next_word_{};
  std::string said_;
  bool waited_ = false, from_inside_ = false;
  std::vector<TpuNode> nodes_;
};

}  // namespace

Cloud::Cloud(const Strings& environment, Duration patience)
    : api_(std::make_shared<Api>(environment, patience)) {}

FoundTpu Cloud::find(const TpuWish& wish, Needs needs, const Remark& remark) const {
  return Finder(*api_, wish, needs, remark).find();
}

}  // namespace tpurun
