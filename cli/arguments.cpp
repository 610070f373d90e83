#include "cli/arguments.h"

namespace tpurun {
namespace {

void forget_hosts(Request& request) {
  request.hosts.clear();
  request.exclude.clear();
  request.hostfile = request.tpu = std::nullopt;
  request.local = false;
}

/// A flag beats the spec, so an earlier one would hide a later `--set` of its key.
void forget_flags_for(const std::string& assignment, Request& request) {
  const std::string key = assigned_key(assignment);
  if (has(Strings{"nodes", "hostfile", "tpu", "tpu.name", "instances", "kubernetes", "slurm"}, key))
    forget_hosts(request);
  if (key == "tpu.zone") request.zone.reset();
  if (key == "tpu.project") request.project.reset();
  if (key == "procs_per_node") request.procs_per_node.reset();
  if (key == "command" && !request.appends) request.command.clear();
  std::erase_if(request.variables, [&](const std::string& variable) {
    if (key == "env") return contains(variable, "=");
    return key.starts_with("env.") &&
           variable.substr(0, variable.find('=')) == assignment.substr(0, key.size()).substr(4);
  });
}

}  // namespace

std::string assigned_key(const std::string& assignment) {
  return lower(assignment.substr(0, assignment.find('=')));
}

Strings spec_flags(const Request& request) {
  Strings arguments;
  for (const auto& [flag, values] : {std::pair("--hosts=", request.hosts),
                                     {"--exclude=", request.exclude},
                                     {"--env=", request.variables},
                                     {"--set=", request.assignments}}) {
    for (const std::string& value : values) arguments.push_back(flag + value);
  }
  for (const auto& [flag, value] : {std::pair("--hostfile=", request.hostfile),
                                    {"--tpu=", request.tpu},
                                    {"--zone=", request.zone},
                                    {"--project=", request.project},
                                    {"--procs-per-node=", request.procs_per_node}}) {
    if (value) arguments.push_back(flag + *value);
  }
  for (const auto& [flag, is_given] : {std::pair("--local", request.local),
                                       {"--append", request.appends},
                                       {"--fresh", request.is_fresh},
                                       {"--queue", request.queues}}) {
    if (is_given) arguments.emplace_back(flag);
  }
  const Strings& words = request.appended.empty() ? request.command : request.appended;
  if (!words.empty()) arguments.emplace_back("--");
  append(arguments, words);
  return arguments;
}

Strings job_arguments(const Request& request) {
  Strings arguments{"run"};
  if (request.spec_path) arguments.push_back(*request.spec_path);
  if (request.via) arguments.push_back("--via=" + *request.via);
  if (request.stdin_rank) arguments.push_back("--stdin=" + *request.stdin_rank);
  append(arguments, spec_flags(request));
  return arguments;
}

Request with_later_flags(Request earlier, const Request& later) {
  for (const std::string& assignment : later.assignments) forget_flags_for(assignment, earlier);
  if (later.names_hosts() || later.tpu || later.local) {
    earlier.hosts = later.hosts;
    earlier.hostfile = later.hostfile;
    earlier.tpu = later.tpu;
    earlier.local = later.local;
    earlier.exclude.clear();
    if (!later.tpu) earlier.zone = earlier.project = std::nullopt;
  }
  for (const auto flag :
       {&Request::zone, &Request::project, &Request::procs_per_node, &Request::stdin_rank}) {
    if (later.*flag) earlier.*flag = later.*flag;
  }
  for (const auto flags : {&Request::exclude, &Request::variables, &Request::assignments})
    append(earlier.*flags, later.*flags);
  earlier.queues = earlier.queues || later.queues;
  if (later.command.empty()) return earlier;
  if (later.appends && !earlier.appends && earlier.command.size() == 1) {
    // One word was a shell string, and a second would make it a program's name.
    // --set reads a value that begins with a bracket as YAML.
    const bool has_bracket = earlier.command[0].find_first_of("[{") == 0;
    earlier.assignments.push_back((has_bracket ? "command= " : "command=") + earlier.command[0]);
    earlier.command.clear();
  }
  if (!later.appends) earlier.command.clear();
  earlier.appends = later.appends && (earlier.appends || earlier.command.empty());
  append(earlier.command, later.command);
  return earlier;
}

}  // namespace tpurun
