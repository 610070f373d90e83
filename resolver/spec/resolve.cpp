#include "resolver/spec/resolve.h"

#include <fnmatch.h>

#include <algorithm>
#include <filesystem>

#include "resolver/spec/choose_hosts.h"
#include "resolver/spec/pasted_text.h"

namespace tpurun {
namespace {

NodePtr load_document(const Request& request, Diagnostics& diagnostics) {
  NodePtr root = std::make_shared<const Node>();
  if (request.spec_path) {
    const auto source = load_source(*request.spec_path, {}, diagnostics);
    if (!source || !check_pasted_text(source, diagnostics)) return nullptr;
    root = parse_document(source, diagnostics);
    if (!root) return nullptr;
    if (root->kind == Node::Kind::text || root->kind == Node::Kind::list) {
      Reader(*root, "", diagnostics)
          .mismatch("a map of keys such as `command: ...`", "to run a program, put it after `--`");
      return nullptr;
    }
  }
  for (const std::string& assignment : request.assignments)
    root = with_assignment(root, assignment, diagnostics);
  return root;
}

void forward(const std::string& pattern, const Request& request, Plan& plan) {
  const bool by_name = pattern.find_first_of("*?[") == std::string::npos;
  for (const std::string& entry : request.environment) {
    const size_t equals = entry.find('=');
    const std::string name = entry.substr(0, equals);
    if (equals == std::string::npos || fnmatch(pattern.c_str(), name.c_str(), 0) != 0) continue;
    if (name == kTokenVariable && !by_name && !plan.tpu.slices.empty()) continue;
    (by_name ? plan.forwarded_by_name : plan.forwarded_by_pattern)
        .push_back({name, entry.substr(equals + 1)});
  }
}

void apply_variables(const Request& request, Spec& spec, Diagnostics& diagnostics) {
  Plan& plan = spec.plan;
  for (const std::string& pattern : spec.forward_env) forward(pattern, request, plan);
  for (const std::string& flag : request.variables) {
    const size_t equals = flag.find('=');
    const std::string name = flag.substr(0, equals);
    if (!check_variable_name(name, flag_place("-e"), diagnostics)) continue;
    const auto same_name = [&](const Variable& variable) { return variable.name == name; };
    std::erase_if(plan.forwarded_by_name, same_name);
    if (equals == std::string::npos) forward(name, request, plan);
    if (equals == std::string::npos && std::ranges::none_of(plan.forwarded_by_name, same_name)) continue;
    for (Host& host : plan.hosts) std::erase_if(host.env, same_name);
    const auto replaced = std::ranges::find_if(plan.env, same_name);
    const auto place = replaced == plan.env.end() ? replaced : plan.env.erase(replaced);
    // In the same place, because the variables after it may refer to it.
    if (equals != std::string::npos)
      plan.env.insert(place, {name, flag.substr(equals + 1), Variable::Mode::expanded});
  }
  for (const Variables* variables : {&plan.forwarded_by_name, &plan.env}) {
    const auto port = std::ranges::find(*variables, "MASTER_PORT", &Variable::name);
    const int64_t number = port == variables->end() ? 0 : parse_integer(port->value).value_or(0);
    if (number > 0 && number <= kHighestPort) plan.master_port = static_cast<int>(number);
  }
}

Plan complete(const Draft& draft, const FoundTpu* found, Diagnostics& diagnostics) {
  Spec spec = draft.spec;
  Plan& plan = spec.plan;
  if (found != nullptr) plan.tpu = found->tpu;
  choose_hosts(draft.request, draft.spec_folder, spec, found, diagnostics);
  apply_variables(draft.request, spec, diagnostics);
  if (spec.tpu && found == nullptr) {
    plan.hosts.clear();
    return std::move(plan);
  }
  place_services(spec.services, plan, diagnostics);
  if (!spec.says_when && std::ranges::count(plan.hosts, Role::ps, &Host::role) > 0)
    plan.finish.when = Finish::When::chief;
  return std::move(plan);
}

}  // namespace

std::optional<Plan> plan_on_tpu(const Draft& draft, const FoundTpu& found, Diagnostics& diagnostics) {
  Plan plan = complete(draft, &found, diagnostics);
  return diagnostics.empty() ? std::optional(std::move(plan)) : std::nullopt;
}

std::optional<Draft> resolve(const Request& request, Diagnostics& diagnostics) {
  const NodePtr root = load_document(request, diagnostics);
  if (!root) return std::nullopt;
  Spec spec = read_spec(*root, diagnostics);
  Plan& plan = spec.plan;

  const std::filesystem::path spec_path =
      local_path(request.spec_path.value_or("run"), request.current_folder, request);
  const bool piped = spec_path.string().starts_with("/dev/fd/") || spec_path == "/dev/stdin";
  const std::string spec_folder = piped ? request.current_folder : spec_path.parent_path().string();
  if (plan.name.empty()) plan.name = piped ? "run" : spec_path.stem().string();

  if (request.command.size() == 1)
    plan.command = {.shell = std::string(trim(request.command[0]).empty() ? "" : request.command[0])};
  if (request.command.size() > 1) plan.command = {.arguments = request.command};
  if (request.needs_command && plan.command.empty() && (!spec.has_command || !request.command.empty())) {
    diagnostics.error({root->place.source}, "there is no command to run",
                      "add `command:` to the spec, or give one after `--`");
  }
  apply_tpu_flags(request, spec, diagnostics);
  if (plan.workdir.path.empty()) {
    plan.workdir.path = request.command.empty() ? spec_folder : request.current_folder;
  } else if (!plan.workdir.path.starts_with('~')) {  // That is each host's own home.
    plan.workdir.path = local_path(plan.workdir.path, spec_folder, request);
  }
  Draft draft{request, spec_folder, std::move(spec)};
  draft.plan = complete(draft, nullptr, diagnostics);
  return diagnostics.empty() ? std::optional(std::move(draft)) : std::nullopt;
}

}  // namespace tpurun
