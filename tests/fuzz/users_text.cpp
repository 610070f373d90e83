// What people write: specs, host ranges, Slurm's variables and hostfiles.
#include "base/folding.h"
#include "resolver/frameworks/launchers.h"
#include "resolver/hosts/hostfile.h"
#include "resolver/hosts/slurm.h"
#include "resolver/spec/resolve.h"
#include "tests/fuzz/targets.h"

namespace tpurun::fuzz {

void spec(std::string_view input) {
  Diagnostics diagnostics;
  const Request request{.spec_path = "/nowhere/fit.yaml",
                        .spec_text = std::string(input),
                        .will_log_in = false,
                        .hosts_may_be_unknown = contains(lower(input), "hostfile"),
                        .current_folder = "/nowhere"};
  const std::optional<Draft> draft = resolve(request, diagnostics);
  require(draft.has_value() == diagnostics.render().empty());
  if (draft) advise_on_launcher(draft->plan);
}

void ranges(std::string_view input) {
  Diagnostics diagnostics;
  const size_t gap = std::min(input.find('\n'), input.size());
  const auto variable = [&](std::string_view name) {
    return std::string(name == "SLURM_JOB_NODELIST" ? input.substr(0, gap) : trim(input.substr(gap)));
  };
  read_allocation(variable, {}, diagnostics);
  Strings names;
  for (const HostEntry& entry : parse_host_list(input, AfterColon::port, {}, diagnostics))
    names.push_back(entry.address);
  require(unfold_names(fold_names(names), size_t{1} << 30) == join(names, ","));
  parse_ranges(input);
  parse_duration(input);
  diagnostics.render();
}

void hostfile(std::string_view input) {
  Diagnostics diagnostics;
  const HostEntries entries = parse_hostfile(make_source("hosts", std::string(input)), diagnostics);
  require(!entries.empty() || !diagnostics.render().empty());
}

}  // namespace tpurun::fuzz
