#include "launcher/agent/watch/scripts.h"

#include <filesystem>
#include <set>

#include "launcher/agent/watch/processes.h"
#include "launcher/protocol/programs.h"

namespace tpurun::agent {
namespace {

using Lines = std::vector<std::string_view>;

constexpr size_t kLargestScript = size_t{256} << 10, kMostFilesRead = 32;

/// Empty unless it is a small file of text.
std::string read_text(const std::string& folder, std::string_view name) {
  const std::string path = std::filesystem::path(folder) / name;
  struct stat status{};
  if (stat(path.c_str(), &status) != 0 || !S_ISREG(status.st_mode) ||
      std::cmp_greater(status.st_size, kLargestScript))
    return {};
  const std::string text = file_text(path);
  return text.find('\0') == std::string::npos ? text : "";
}

/// Those that name the program, or all if none does.
Lines lines_about(const Script& script, const std::string& program) {
  const Lines all = split(script.text, '\n');
  Lines own;
  std::ranges::copy_if(all, std::back_inserter(own),
                       [&](auto line) { return !program.empty() && contains(line, program); });
  return own.empty() ? all : own;
}

/// From the program's name to the end of its list of commands.
std::string_view command_of(std::string_view line, const std::string& program) {
  const size_t at = program.empty() ? std::string_view::npos : line.rfind(program);
  if (at == std::string_view::npos) return line;
  const std::string_view rest = line.substr(at);
  const bool is_in_group = line.substr(0, at).find_first_of("({") != std::string_view::npos;
  return is_in_group ? rest : rest.substr(0, rest.find(';'));
}

bool is_tested(std::string_view line) {
  const Lines first = words(line);
  return !first.empty() && programs::is_one_of(first[0], {"if", "elif", "while", "until", "!"});
}

}  // namespace

ShellCall read_shell_call(pid_t pid) { return {read_arguments(pid), read_link(proc_path(pid, "cwd"))}; }

Script parse_script(std::string_view text) {
  Script script;
  const std::string joined = replace_all(std::string(text), "\\\n", " ");
  for (const std::string_view line : split(joined, '\n')) {
    if (!trim(line).starts_with('#')) script.text.append(line).push_back('\n');
  }
  script.has_pipefail = contains(script.text, "pipefail");
  return script;
}

Script read_script(const ShellCall& call) {
  bool is_given = false;
  bool has_pipefail = false;
  for (size_t i = 1; i < call.arguments.size(); ++i) {
    const std::string& word = call.arguments[i];
    const std::string& before = call.arguments[i - 1];
    is_given = is_given || (word.starts_with('-') && !word.starts_with("--") && contains(word, "c"));
    has_pipefail = has_pipefail || word == "pipefail";
    if (word.starts_with('-') || (before.starts_with('-') && before.ends_with('o'))) continue;
    Script script = parse_script(is_given ? word : read_text(call.folder, word));
    script.has_pipefail = script.has_pipefail || has_pipefail;
    return script;
  }
  return {};
}

Ancestry read_ancestry(pid_t python, pid_t keeper) {
  Ancestry ancestry;
  const Strings arguments = read_arguments(python);
  for (size_t i = 1; i < arguments.size() && ancestry.program.empty() && arguments[i] != "-c"; ++i) {
    if (!arguments[i].starts_with('-')) ancestry.program = std::filesystem::path(arguments[i]).filename();
  }
  const std::string output = read_link(proc_path(python, "fd/1"));
  for (pid_t pid = stat_of(python).parent; pid > 1 && pid != keeper; pid = stat_of(pid).parent) {
    const bool shares_output = read_link(proc_path(pid, "fd/1")) == output;
    if (runs_shell(pid)) {
      ShellCall call = read_shell_call(pid);
      // The script may have changed its folder since it was opened. Shells keep it at these numbers.
      for (const char* fd : {"fd/255", "fd/10"}) {
        const std::filesystem::path open = read_link(proc_path(pid, fd));
        const auto names_it = [&](const std::string& word) {
          return open.has_parent_path() && std::filesystem::path(word).filename() == open.filename();
        };
        std::ranges::replace_if(call.arguments, names_it, open.string());
      }
      shares_output ? ancestry.inner.push_back(call) : void(ancestry.pipeline_owner = call);
    }
    if (!shares_output) break;
  }
  return ancestry;
}

bool handles_failure(const Script& script, const std::string& program) {
  return contains(script.text, "$?") || any_of(lines_about(script, program), [&](std::string_view line) {
           return contains(command_of(line, program), "||") || is_tested(line);
         });
}

bool hides_failure(const Script& script, const std::string& program) {
  if (script.has_pipefail || contains(lower(script.text), "pipestatus")) return false;
  const Lines lines = lines_about(script, program);
  const auto may_see = [&](std::string_view line) {
    const std::string_view command = command_of(line, program);
    return contains(command, "||") || contains(command.substr(0, command.rfind('|')), "$?");
  };
  return contains(replace_all(script.text, "||", ""), "|") && none_of(lines, may_see);
}

bool is_failure_handled(const Ancestry& ancestry) {
  const auto handles = [&](const ShellCall& call) {
    return handles_failure(read_script(call), ancestry.program);
  };
  return any_of(ancestry.inner, handles) || (ancestry.pipeline_owner && handles(*ancestry.pipeline_owner));
}

bool is_failure_hidden(const Ancestry& ancestry) {
  if (!ancestry.pipeline_owner) return false;
  const Script owner = read_script(*ancestry.pipeline_owner);
  return hides_failure(owner, ancestry.program) && none_of(ancestry.inner, [&](const ShellCall& call) {
           const Script inner = read_script(call);
           return inner.text != owner.text && handles_failure(inner, ancestry.program);
         });
}

bool may_exec(const Script& script) {
  const std::string spaced = replace_all(script.text, ";", " ; ");
  const Lines all = words(spaced);
  for (size_t i = 0; i + 1 < all.size(); ++i) {
    const std::string_view next = all[i + 1];
    if (all[i] == "exec" && next.find_first_of("<>") == std::string_view::npos && !contains(next, "python"))
      return true;
  }
  return false;
}

bool sets_python_path(const Strings& arguments, const std::string& folder) {
  Strings texts{join(arguments, " ")};
  std::set<std::string> tried;
  for (size_t read = 0; read < texts.size();) {
    std::string text = texts[read++];
    if (contains(text, "PYTHONPATH")) return true;
    std::ranges::replace_if(text, [](char c) { return contains(";&|()\"'=", {&c, 1}); }, ' ');
    for (const std::string_view word : words(text)) {
      const bool may_be_script =
          word.ends_with("sh") || word.ends_with("env") || word.starts_with("./") || word == "make";
      if (!may_be_script || tried.size() >= kMostFilesRead || !tried.emplace(word).second) continue;
      texts.push_back(read_text(folder, word == "make" ? "Makefile" : word));
    }
  }
  return false;
}

}  // namespace tpurun::agent
