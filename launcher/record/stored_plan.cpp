#include "launcher/record/stored_plan.h"

#include <array>

#include "launcher/record/json.h"

namespace tpurun {
namespace {

Json command_json(const Command& command) {
  return command.arguments.empty() ? Json(command.shell) : Json(command.arguments);
}

Json duration_json(std::optional<Duration> duration) {
  return duration && *duration < kNever ? Json(seconds(*duration)) : Json("off");
}

Json variables_json(const Variables& variables) {
  Json json = Json::object();
  for (const Variable& variable : variables) json[variable.name] = variable.value;
  return json;
}

Json host_json(const Host& host) {
  constexpr std::array kPer{"", "cpus", "gpus", "chips"};
  constexpr std::array kHostKeys{"accept-new", "strict", "off"};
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
          {"env", variables_json(host.env)}};
}

}  // namespace

std::string stored_plan_json(const Plan& plan) {
  constexpr std::array kTransports{"auto", "local", "libssh2", "openssh"};
  const Timeouts& timeouts = plan.timeouts;
  const Transport& transport = plan.transport;
  Json json{
      {"format", 1},
      {"name", plan.name},
      {"command", command_json(plan.command)},
      {"transport", transport.command.empty() ? Json(kTransports.at(static_cast<size_t>(transport.kind)))
                                              : Json(transport.command)},
      {"workdir", plan.workdir.path},
      {"activate", text_or_null(plan.activate)},
      {"env", variables_json(plan.env)},
      {"forward_env", Json::array()},
      {"timeouts",
       {{"connect", duration_json(timeouts.connect)},
        {"host", duration_json(timeouts.host)},
        {"job", duration_json(timeouts.job)},
        {"kill", duration_json(timeouts.kill)},
        {"grace", duration_json(timeouts.grace)}}},
      {"nodes", Json::array()}};
  for (const Variables* forwarded : {&plan.forwarded_by_pattern, &plan.forwarded_by_name}) {
    for (const Variable& variable : *forwarded) json["forward_env"].push_back(variable.name);
  }
  for (const Host& host : plan.hosts) json["nodes"].push_back(host_json(host));
  return dump(json, 2);
}

}  // namespace tpurun
