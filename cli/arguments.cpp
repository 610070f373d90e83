#include "cli/arguments.h"

namespace tpurun {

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
