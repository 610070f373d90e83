#include "launcher/agent/prepare/programs.h"

#include "base/process.h"

namespace tpurun::agent {
namespace {

// `conda` and `module` are functions that only the start-up files of an interactive login define.
// /etc/profile may overwrite PATH, and a .bashrc may try to exec another shell.
constexpr const char* kLoginPreamble = R"sh(
unset HISTFILE PROMPT_COMMAND
tpurun_path=$PATH tpurun_folder=$PWD
exec() { :; }
{
  [ -r /etc/profile ] && . /etc/profile
  IFS=: read -ra tpurun_entries <<<"$PATH"
  for tpurun_entry in "${tpurun_entries[@]}"; do
    [[ :$tpurun_path: == *:"$tpurun_entry":* ]] || tpurun_path+=:$tpurun_entry
  done
  PATH=$tpurun_path
  tpurun_profile=/dev/null
  for tpurun_entry in ~/.profile ~/.bash_login ~/.bash_profile; do
    [ -r "$tpurun_entry" ] && tpurun_profile=$tpurun_entry
  done
  . "$tpurun_profile"
  [[ $(<"$tpurun_profile") == *bashrc* ]] || { [ -r ~/.bashrc ] && . ~/.bashrc; }
  builtin cd "$tpurun_folder"
} >/dev/null
unset -f exec
)sh";

}  // namespace

Program activation_program(const std::string& script, const Environment& environment,
                           const std::string& folder, const std::string& agent_path, int result_fd) {
  const std::string body =
      "exec 2>&1\nset -e\neval " + shell_quote(script) + "\nexec " + shell_quote(agent_path) + " activated";
  Program program{{"/bin/sh", "-c", body}, environment.entries(), folder, result_fd};
  if (const std::string bash = environment.find_program("bash"); !bash.empty()) {
    // The outer shell silences the inner one's complaint that it has no terminal.
    program.arguments = {bash, "--norc",
                         "-c", R"(exec "$0" --norc --noprofile +H -i -c "$1" 2>/dev/null)",
                         bash, kLoginPreamble + body};
  }
  return program;
}

std::optional<Environment> read_activation(int result_fd, const Environment& before) {
  lseek(result_fd, 0, SEEK_SET);
  const std::string bytes = read_all(result_fd, size_t{16} << 20).value_or("");
  if (bytes.empty()) return std::nullopt;
  Environment after(strings_of(split(bytes, '\0')));
  after.set("PWD", before.get("PWD"));
  return after;
}

int write_activation() {
  Strings entries = current_environment();
  entries.push_back(limits_entry());
  return write_all(kExtraFd, join(entries, {"\0", 1})) ? 0 : 1;
}

}  // namespace tpurun::agent
