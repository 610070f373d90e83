// What people write: specs, host ranges, Slurm's words, hostfiles, scripts, .gitignore and ssh_config.
#include "base/file.h"
#include "base/folding.h"
#include "launcher/agent/watch/scripts.h"
#include "launcher/sync/selection.h"
#include "launcher/transport/ssh_settings.h"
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
  explain_pending(std::string(input));
  Strings names;
  for (const HostEntry& entry : parse_host_list(input, AfterColon::port, {}, diagnostics))
    names.push_back(entry.address);
  require(unfold_names(fold_names(names), size_t{1} << 30) == join(names, ","));
  parse_ranges(input);
  parse_duration(input);
  parse_bytes(input);
  diagnostics.render();
}

void hostfile(std::string_view input) {
  Diagnostics diagnostics;
  const HostEntries entries = parse_hostfile(make_source("hosts", std::string(input)), diagnostics);
  require(!entries.empty() || !diagnostics.render().empty());
}

/// The first line is the program that the rest, a shell script, is asked about.
void scripts(std::string_view input) {
  const size_t gap = std::min(input.find('\n'), input.size());
  const std::string program(input.substr(0, gap));
  const agent::Script script = agent::parse_script(input.substr(gap));
  agent::handles_failure(script, program);
  agent::hides_failure(script, program);
  agent::may_exec(script);
}

/// The first line is the path, or the host, that the rest is asked about.
void patterns(std::string_view input) {
  const size_t gap = std::min(input.find('\n'), input.size());
  const auto parts = split(input.substr(0, gap), '/');
  const Strings path(parts.begin(), parts.end());
  const sync::IgnoreRules rules(input.substr(gap));
  require(rules.select(path, false) == nullptr || rules.match(path, false) != nullptr);
  rules.may_match_inside(path);

  if (contains(lower(input), "include")) return;  // It would read this machine's files.
  static const std::string kConfig = environment_value("TPURUN_FUZZ_FOLDER") + "/config";
  replace_file(kConfig, input.substr(gap));
  SshConfigScan config;
  config.add_file(kConfig, "/nowhere", "/nowhere");
  config.signature(std::string(input.substr(0, gap)));
}

}  // namespace tpurun::fuzz
