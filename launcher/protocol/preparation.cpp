#include "launcher/protocol/preparation.h"

#include <set>

namespace tpurun {

Prepare preparation_for(const Plan& plan, size_t host, const Strings& more_packages) {
  Prepare order{.workdir = plan.workdir,
                .activate = std::string(trim(plan.hosts[host].activate + "\n" + plan.activate)),
                .slots = plan.hosts[host].slots,
                .is_chief = host == 0,
                .expects_probes = host == 0 && plan.hosts.size() > 1,
                .master_port = host == 0 ? plan.master_port : 0,
                .kill_timeout = plan.timeouts.kill,
                .outputs = plan.outputs,
                .finish_file = plan.finish.file};
  std::set<std::string> packages(more_packages.begin(), more_packages.end());
  packages.insert(plan.require.same.begin(), plan.require.same.end());
  for (const Package& package : plan.require.packages) packages.insert(package.name);
  order.packages.assign(packages.begin(), packages.end());
  if (!packages.empty()) order.command = plan.command;
  for (const Variables* variables :
       {&plan.forwarded_by_pattern, &plan.forwarded_by_name, &plan.env, &plan.hosts[host].env})
    order.user_variables.insert(order.user_variables.end(), variables->begin(), variables->end());
  return order;
}

Probe probe_of(const Prepared& listener) {
  Probe probe{.port = listener.master_port, .greeting = listener.greeting};
  for (const HostAddress& candidate : listener.addresses) probe.addresses.push_back(candidate.address);
  return probe;
}

}  // namespace tpurun
