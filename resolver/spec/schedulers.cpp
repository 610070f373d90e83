#include "resolver/spec/schedulers.h"

#include <fmt/core.h>

#include <nlohmann/json.hpp>

#include "resolver/kubernetes/manifests.h"

namespace tpurun {
namespace {

using Json = nlohmann::ordered_json;

/// As kubectl reads YAML: what is not quoted may be a number or a truth.
Json json_of(const Node& node) {
  if (node.kind == Node::Kind::nothing) return {};
  if (node.kind == Node::Kind::list)
    return mapped(node.items, [](const NodePtr& item) { return json_of(*item); });
  if (node.kind == Node::Kind::map) {
    Json map = Json::object();
    for (const Node::Entry& entry : node.entries) map[entry.key] = json_of(*entry.value);
    return map;
  }
  const bool is_octal = node.text.size() > 1 && node.text[0] == '0';
  const std::optional<int64_t> number =
      node.is_quoted ? std::nullopt : parse_integer(node.text, is_octal ? 8 : 10);
  if (number) return *number;
  const std::string word = lower(node.text);
  return !node.is_quoted && (word == "true" || word == "false") ? Json(word == "true") : Json(node.text);
}

std::string read_map(const Reader& reader, const char* example) {
  if (!reader.is_map()) reader.mismatch("a map", std::string("as in ") + example);
  return reader.is_map() ? json_of(reader.node()).dump(-1, ' ', false, Json::error_handler_t::replace) : "";
}

std::string read_template(const Reader& reader) {
  const std::string text = read_map(reader, "{spec: {nodeSelector: {pool: a100}}}");
  if (const std::string trouble = text.empty() ? "" : kubernetes::check_template(text); !trouble.empty())
    reader.diagnostics().error(reader.place(), trouble);
  return text;
}

void read_gke_tpu(const Reader& reader, PodWish& wish) {
  constexpr std::array<std::pair<const char*, const char*>, 6> kTypes{
      {{"v4", "tpu-v4-podslice"},
       {"v5e", "tpu-v5-lite-podslice"},
       {"v5p", "tpu-v5p-slice"},
       {"v6e", "tpu-v6e-slice"},
       {"tpu7x", "tpu7x"},
       {"v5litepod", "tpu-v5-lite-podslice"}}};
  const auto read_type = [&](const Reader& r) {
    const std::string type = lower(r.text());
    for (const auto& [name, label] : kTypes) {
      if (type == name || type == label) wish.tpu_accelerator = label;
    }
    if (wish.tpu_accelerator.empty())
      r.mismatch("v4, v5e, v5p, v6e or tpu7x", "the size goes into `topology`, as in 4x4");
  };
  reader.fields({{"type", read_type},
                 {"topology", [&](const Reader& r) { wish.tpu_topology = lower(r.text()); }},
                 {"slices", [&](const Reader& r) { wish.slices = r.count(256).value_or(1); }}});
  const bool is_flat = contains(wish.tpu_accelerator, "lite") || contains(wish.tpu_accelerator, "v6e");
  const std::vector<std::string_view> sides = split(wish.tpu_topology, 'x');
  int64_t chips = sides.size() == (is_flat ? 2U : 3U) ? 1 : 0;
  for (const std::string_view side : sides) chips *= std::clamp<int64_t>(number_in(side), 0, 4096);
  // A flat slice of eight chips is one machine.
  wish.chips_per_pod = static_cast<int>(is_flat && chips == 8 ? 8 : std::min<int64_t>(chips, 4));
  if (wish.tpu_accelerator.empty() || chips == 0 || chips % wish.chips_per_pod != 0 ||
      std::cmp_greater(chips * wish.slices, kMostHosts))
    return reader.diagnostics().error(reader.place(),
                                      "this TPU needs a `type`, and a `topology` that fits it",
                                      "as in {type: v6e, topology: 4x4} or {type: v5p, topology: 2x2x2}");
  wish.pods = static_cast<int>(chips / wish.chips_per_pod) * wish.slices;
}

void refuse_with_pods(const Request& request, const Spec& spec, Diagnostics& diagnostics) {
  const Plan& plan = spec.plan;
  const auto refuse = [&](bool is_given, const char* what, const char* help) {
    if (is_given)
      diagnostics.error(spec.scheduler_place, fmt::format("{} does not go with `kubernetes`", what), help);
  };
  if (plan.container.image.empty() &&
      (!spec.pods || spec.pods->pod_template.empty() || !contains(spec.pods->pod_template, "\"image\"")))
    diagnostics.error(spec.scheduler_place, "the pods need an image",
                      "add one such as `container: pytorch/pytorch`");
  refuse(!plan.container.arguments.empty() || !plan.container.engine.empty() || plan.container.sudo,
         "a container's `args`, `engine` or `sudo`", "say that in `kubernetes.template`");
  refuse(!spec.spares.empty() || plan.min_hosts > 0, "`spares` or `min_nodes`",
         "the cluster replaces a pod that is lost");
  refuse(plan.queue.is_on, "tpurun's own queue",
         "each run has pods of its own; `kubernetes.queue` names one of Kueue's");
  refuse(plan.transport.kind != Transport::Kind::automatic, "`transport`",
         "tpurun enters the pods through kubectl");
  refuse(!request.exclude.empty(), "--exclude",
         "keep pods off a node with an affinity in `kubernetes.template`");
}

void apply_kubernetes(const Request& request, Spec& spec, PodWish& wish, Diagnostics& diagnostics) {
  Plan& plan = spec.plan;
  refuse_with_pods(request, spec, diagnostics);
  wish.image = std::exchange(plan.container, {}).image;
  plan.transport = {Transport::Kind::pods};
  // The image's own.
  if (plan.sync.from.empty() && !plan.workdir.required) plan.workdir.path = ".";
  // The pods go with the run, and their disks with them.
  if (!spec.says_here && plan.checkpoints.to.empty()) plan.checkpoints.here = plan.has_checkpoints();
  spec.has_controller = spec.continues_on_disconnect == true || plan.detach;
  plan.continues_on_disconnect = plan.detach = false;
}

}  // namespace

PodWish read_kubernetes(const Reader& reader) {
  PodWish wish;
  std::optional<int> pods;
  const auto read_name = [](const Reader& r) {
    std::string name = r.text();
    if (words(name).size() > 1) r.mismatch("one word");
    return name;
  };
  reader.fields({
      {"pods", [&](const Reader& r) { pods = r.count(kMostHosts).value_or(1); }},
      {"resources",
       [&](const Reader& r) { wish.resources = read_map(r, "{nvidia.com/gpu: 8, memory: 64Gi}"); }},
      {"context", [&](const Reader& r) { wish.context = r.text(); }},
      {"namespace", [&](const Reader& r) { wish.space = read_name(r); }},
      {"queue", [&](const Reader& r) { wish.queue = read_name(r); }},
      {"wait", [&](const Reader& r) { wish.wait = r.duration(); }},
      {"keep", [&](const Reader& r) { wish.keep = r.duration(true); }},
      {"template", [&](const Reader& r) { wish.pod_template = read_template(r); }},
      {"controller", [&](const Reader& r) { wish.controller_template = read_template(r); }},
      {"tpu", [&](const Reader& r) { read_gke_tpu(r, wish); }},
  });
  if (wish.keep == kNever) wish.keep = 0ms;  // `off`
  const int of_tpu = wish.pods;
  if (of_tpu > 0 && pods.value_or(of_tpu) != of_tpu)
    reader.diagnostics().error(reader.place(),
                               fmt::format("this TPU has {}", counted(static_cast<size_t>(of_tpu), "pod")),
                               "leave `pods` out");
  wish.pods = of_tpu > 0 ? of_tpu : pods.value_or(1);
  return wish;
}

BatchWish read_batch(const Reader& reader) {
  BatchWish wish{1};
  // To Slurm a bare number is minutes, and in a spec it is seconds.
  const auto read_time = [&](const Reader& r) {
    wish.time = r.text();
    if (parse_integer(wish.time)) return r.mismatch("a time with its unit", "as in 90m, 4h or 1-12:00:00");
    if (wish.time.find_first_not_of("0123456789:-") == std::string::npos) return;
    const Duration time = r.duration();
    wish.time = time == kNever ? "0" : std::to_string(std::chrono::ceil<std::chrono::minutes>(time).count());
  };
  const auto read_arguments = [&](const Reader& r) {
    for (const Reader& item : r.items()) {
      if (!wish.arguments.emplace_back(item.text()).starts_with('-') && wish.arguments.size() == 1)
        item.mismatch("a flag of sbatch", "as in [--account=lab, --mem=64G]");
    }
  };
  reader.fields({
      {"nodes", [&](const Reader& r) { wish.nodes = r.count(kMostHosts).value_or(1); }},
      {"partition", [&](const Reader& r) { wish.partition = r.text(); }},
      {"time", read_time},
      {"gpus_per_node", [&](const Reader& r) { wish.gpus_per_node = r.text(); }},
      {"args", read_arguments},
      {"wait", [&](const Reader& r) { wish.wait = r.duration(); }},
  });
  return wish;
}

void apply_scheduler(const Request& request, Spec& spec, Diagnostics& diagnostics) {
  if (request.local || request.names_hosts() || request.tpu) {
    spec.pods.reset();
    spec.batch.reset();
  }
  if (spec.pods) apply_kubernetes(request, spec, *spec.pods, diagnostics);
  if (!spec.batch) return;
  Plan& plan = spec.plan;
  if (!spec.spares.empty() || plan.queue.is_on)
    diagnostics.error(spec.scheduler_place,
                      "neither `spares` nor tpurun's own queue goes with an allocation that tpurun asks for",
                      "each run waits in Slurm's queue, and is queued again if a node is lost");
  if (spec.continues_on_disconnect == true && !plan.detach && plan.via.host.empty())
    diagnostics.error(spec.scheduler_place, "a job that is started through srun cannot go on without tpurun",
                      "start it with --detach");
  plan.in_slurm = plan.submits_batch = true;
  if (plan.transport.kind == Transport::Kind::automatic) plan.transport.kind = Transport::Kind::srun;
  plan.continues_on_disconnect = plan.detach = false;
}

}  // namespace tpurun
