#include "launcher/record/report.h"

#include <array>
#include <unordered_map>

#include "launcher/record/json.h"

namespace tpurun {
namespace {

Json duration_json(std::optional<Duration> duration) {
  return duration && *duration < kNever ? Json(seconds(*duration)) : Json("off");
}

Json variables_json(const Variables& variables) {
  // Json's own lookup takes linear time, and a spec may have very many variables.
  Json::object_t object;
  std::unordered_map<std::string_view, ptrdiff_t> places;
  for (const Variable& variable : variables) {
    const auto [place, is_new] = places.try_emplace(variable.name, std::ssize(object));
    if (is_new) object.emplace_back(variable.name, nullptr);
    (object.begin() + place->second)->second = variable.value;
  }
  return object;
}

Json host_json(const Host& host) {
  constexpr std::array kPer{"", "cpus", "gpus", "chips"};
  constexpr std::array kHostKeys{"accept-new", "strict", "off"};
  constexpr std::array kRoles{"worker", "chief", "ps", "evaluator"};
  const Login& login = host.login;
  return {{"name", host.name},
          {"address", host.address},
          {"procs", host.slots.per == Slots::Per::host ? Json(host.slots.count)
                                                       : Json(kPer.at(static_cast<size_t>(host.slots.per)))},
          {"username", text_or_null(login.username)},
          {"port", value_or_null(login.port)},
          {"key_file", text_or_null(login.key_file)},
          {"jump", text_or_null(login.jump)},
          {"host_keys", login.host_keys ? Json(kHostKeys.at(static_cast<size_t>(*login.host_keys))) : Json()},
          {"activate", text_or_null(host.activate)},
          {"role", kRoles.at(static_cast<size_t>(host.role))},
          {"env", variables_json(host.env)}};
}

Json finish_json(const Finish& finish) {
  constexpr std::array kWhen{"auto", "all", "chief"};
  return {{"when", kWhen.at(static_cast<size_t>(finish.when))},
          {"file", text_or_null(finish.file)},
          {"line", text_or_null(finish.line)},
          {"linger", duration_json(finish.linger)},
          {"limit", duration_json(finish.limit)}};
}

Json frameworks_json(const Frameworks& chosen) {
  Json names = Json::array();
  for (const auto& [name, on] : {std::pair("auto", chosen.automatic),
                                 {"torch", chosen.torch},
                                 {"xla", chosen.xla},
                                 {"jax", chosen.jax},
                                 {"tensorflow", chosen.tensorflow},
                                 {"mpi", chosen.mpi}}) {
    if (on) names.push_back(name);
  }
  return names;
}

Json container_json(const Container& container) {
  if (container.image.empty()) return {};
  return {{"image", container.image},
          {"engine", text_or_null(container.engine)},
          {"args", container.arguments},
          {"sudo", container.sudo}};
}

Json tpu_json(const Tpu& tpu) {
  Json slices = Json::array();
  for (const Slice& slice : tpu.slices)
    slices.push_back({{"path", slice.path()}, {"id", text_or_null(slice.id)}, {"type", slice.type}});
  return slices;
}

Json requirements_json(const Requirements& require) {
  Json json{{"device", text_or_null(require.device)}, {"same", require.same}, {"packages", Json::object()}};
  for (const Package& package : require.packages) json["packages"][package.name] = package.version;
  return json;
}

Json service_json(const Service& service, const Plan& plan) {
  Json where = Json::array();
  for (const int host : service.hosts) where.push_back(plan.hosts[static_cast<size_t>(host)].name);
  return {{"name", service.name},
          {"command", command_json(service.command)},
          {"where", where},
          {"ready",
           {{"port", service.ready_port != 0 ? Json(service.ready_port) : Json()},
            {"line", text_or_null(service.ready_line)}}}};
}

}  // namespace

std::string stored_plan_json(const Plan& plan) {
  constexpr std::array kTransports{"auto", "local", "libssh2", "openssh", "command", "srun", "pods"};
  const Timeouts& timeouts = plan.timeouts;
  const Transport& transport = plan.transport;
  Json json{
      {"format", 1},
      {"name", plan.name},
      {"command", command_json(plan.command)},
      {"transport", transport.command.empty() ? Json(kTransports.at(static_cast<size_t>(transport.kind)))
                                              : Json(transport.command)},
      {"container", container_json(plan.container)},
      {"launch", plan.launches_on_chief ? "chief" : "all"},
      {"workdir", plan.workdir.path},
      {"activate", text_or_null(plan.activate)},
      {"env", variables_json(plan.env)},
      {"forward_env", Json::array()},
      {"timeouts",
       {{"connect", duration_json(timeouts.connect)},
        {"host", duration_json(timeouts.host)},
        {"job", duration_json(timeouts.job)},
        {"rendezvous", duration_json(timeouts.rendezvous)},
        {"stall", duration_json(timeouts.stall)},
        {"silence", duration_json(timeouts.silence)},
        {"collective", duration_json(timeouts.collective)},
        {"kill", duration_json(timeouts.kill)},
        {"grace", duration_json(timeouts.grace)}}},
      {"finish", finish_json(plan.finish)},
      {"fail", {{"line", text_or_null(plan.failing_line)}}},
      {"outputs", Json::array()},
      {"sync", text_or_null(plan.sync.from)},
      {"setup", text_or_null(plan.setup)},
      {"restart", {{"max", plan.restart.most}, {"warm", plan.restart.is_warm}}},
      {"on_disconnect", plan.may_detach() ? "continue" : "stop"},
      {"framework", frameworks_json(plan.frameworks)},
      {"require", requirements_json(plan.require)},
      {"tpu", tpu_json(plan.tpu)},
      {"services", Json::array()},
      {"nodes", Json::array()}};
  for (const DeclaredOutput& output : plan.outputs) json["outputs"].push_back(output.pattern);
  for (const Service& service : plan.services) json["services"].push_back(service_json(service, plan));
  for (const Variables* forwarded : {&plan.forwarded_by_pattern, &plan.forwarded_by_name}) {
    for (const Variable& variable : *forwarded) json["forward_env"].push_back(variable.name);
  }
  for (const Host& spare : plan.spares) json["spares"].push_back(host_json(spare));
  for (const Vm& vm : plan.tpu.vms)
    json["instances"].push_back({{"path", vm.path}, {"id", text_or_null(vm.id)}});
  if (plan.queue.is_on)
    json["queue"] = {{"hosts", plan.queue.hosts > 0 ? Json(plan.queue.hosts) : Json()},
                     {"wait", duration_json(plan.queue.wait)}};
  for (const ForwardedPort& port : plan.ports)
    json["ports"].push_back({{"port", port.port},
                             {"host", text_or_null(port.host)},
                             {"local", port.local > 0 ? Json(port.local) : Json()}});
  if (plan.min_hosts > 0) json["min_nodes"] = plan.min_hosts;
  if (const Checkpoints& wish = plan.checkpoints; plan.has_checkpoints())
    json["checkpoints"] = {{"path", wish.path},          {"copies", wish.copies},
                           {"here", wish.here},          {"marker", text_or_null(wish.marker)},
                           {"exclude", wish.exclude},    {"restore", wish.restores_own ? "own" : "all"},
                           {"to", text_or_null(wish.to)}};
  for (const DataSet& set : plan.data) json["data"].push_back({{"from", set.from}, {"to", set.to}});
  if (plan.setup_inputs) json["setup_when_changed"] = *plan.setup_inputs;
  for (const Host& host : plan.hosts) json["nodes"].push_back(host_json(host));
  return dump(json, 2);
}

}  // namespace tpurun
