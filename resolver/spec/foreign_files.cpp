#include "resolver/spec/foreign_files.h"

#include <fmt/core.h>

namespace tpurun {

bool check_is_spec(const Node& root, Diagnostics& diagnostics) {
  const Strings keys = mapped(root.entries, [](const Node::Entry& entry) { return lower(entry.key); });
  const auto has_any = [&](const Strings& wanted) {
    return any_of(wanted, [&](const std::string& key) { return has(keys, key); });
  };
  const auto refuse = [&](const char* what, const std::string& help) {
    diagnostics.error({root.place.source}, fmt::format("this is {}, and not a spec of tpurun's", what), help);
    return false;
  };
  if (has(keys, "command")) return true;
  if (has_any({"compute_environment", "distributed_type"}))
    return refuse(
        "a config of Accelerate",
        "write a spec with `nodes`, `procs_per_node: gpus` and `command: python train.py`; for its other "
        "settings, use `command: accelerate launch --config_file FILE train.py`");
  if (has(keys, "apiversion") && has(keys, "kind"))
    return refuse("a manifest of Kubernetes",
                  "write a spec with `command`, `container` and `kubernetes: {pods, resources, template}`");
  if (!has_any({"run", "file_mounts"}) && !(has(keys, "resources") && has_any({"num_nodes", "setup"})))
    return true;
  Strings changes;
  for (const auto& [theirs, ours] : {std::pair("run", "`command`"),
                                     {"workdir", "`sync`"},
                                     {"envs", "`env`"},
                                     {"secrets", "`forward_env`"},
                                     {"file_mounts", "`data` and `outputs`"}}) {
    if (has(keys, theirs)) changes.push_back(fmt::format("{} for `{}`, ", ours, theirs));
  }
  return refuse(
      "a task of SkyPilot",
      "write " + join(changes, "") + "and `nodes`, `tpu` or `kubernetes` for `resources` and `num_nodes`");
}

}  // namespace tpurun
