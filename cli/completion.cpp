#include "cli/generated.h"

#include <fmt/core.h>

#include <span>

#include "launcher/record/run_directory.h"

namespace tpurun {
namespace {

constexpr const char* kListRuns = "tpurun ls | tail -n +2 | cut -d ' ' -f 1";

constexpr const char* kZshPrelude = R"(#compdef tpurun
(( $+functions[compdef] )) || { autoload -U compinit && compinit; }
autoload -U bashcompinit && bashcompinit
)";
/// As a file in $fpath, it is run for the first completion itself.
constexpr const char* kZshAutoload =
    "[[ $funcstack[1] != _tpurun ]] || _bash_complete -o default -F _tpurun\n";

std::string bash_script(const std::vector<CommandWords>& commands) {
  Strings names;
  std::string cases;
  for (const CommandWords& command : commands) {
    names.push_back(command.name);
    cases += fmt::format("    {}) flags='{}' words={} ;;\n", command.name, join(command.flags, " "),
                         command.takes_run ? fmt::format("$({})", kListRuns) : "");
  }
  return fmt::format(R"(_tpurun() {{
  local word=${{COMP_WORDS[COMP_CWORD]}} flags='{}' words=
  if [ "$COMP_CWORD" = 1 ]; then words='{}'; else case ${{COMP_WORDS[1]}} in
{}  esac; fi
  case $word in -*) words=$flags ;; esac
  COMPREPLY=($(compgen -W "$words" -- "$word"))
}}
complete -o default -F _tpurun tpurun
)",
                     join(commands[0].flags, " "), join(names, " "), cases);
}

std::string fish_script(const std::vector<CommandWords>& commands) {
  const Strings others = mapped(std::span(commands).subspan(1), &CommandWords::name);
  std::string script;
  for (const CommandWords& command : commands) {
    const std::string condition = &command == commands.data()
                                      ? "not __fish_seen_subcommand_from " + join(others, " ")
                                      : "__fish_seen_subcommand_from " + command.name;
    script += fmt::format("complete -c tpurun -n __fish_use_subcommand -a {} -d {}\n", command.name,
                          shell_quote(command.help));
    if (command.takes_run)
      script += fmt::format("complete -c tpurun -n '{}' -f -a \"({})\"\n", condition, kListRuns);
    for (const std::string& flag : command.flags)
      script += fmt::format("complete -c tpurun -n '{}' {}\n", condition,
                            flag.starts_with("--") ? "-l " + flag.substr(2) : "-s " + flag.substr(1));
  }
  return script;
}

}  // namespace

std::string completion_script(const std::string& shell, const std::vector<CommandWords>& commands) {
  if (lower(shell) == "bash") return bash_script(commands);
  if (lower(shell) == "zsh") return kZshPrelude + bash_script(commands) + kZshAutoload;
  if (lower(shell) == "fish") return fish_script(commands);
  throw UsageError(fmt::format("there is completion for bash, zsh and fish, not for {}", shell));
}

}  // namespace tpurun
