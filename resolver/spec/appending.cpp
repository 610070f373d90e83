#include "resolver/spec/appending.h"

#include <algorithm>

#include "resolver/frameworks/shell_words.h"

namespace tpurun {
namespace {

bool is_among(std::string_view word, std::initializer_list<std::string_view> choices) {
  return std::ranges::count(choices, word) > 0;
}

/// Just past each "$@". One within braces belongs to a function.
std::vector<size_t> marked_places(std::string_view outline) {
  std::vector<size_t> places;
  int depth = 0;
  for (size_t at = 0; at < outline.size(); ++at) {
    depth += outline[at] == '{' ? 1 : outline[at] == '}' ? -1 : 0;
    if (depth == 0 && outline.substr(at).starts_with(kAllArguments))
      places.push_back(at + kAllArguments.size());
  }
  return places;
}

/// Empty if the program can take more words.
std::string obstacle_in(const Strings& words, bool follows_others = false) {
  if (words.empty()) return {};
  const std::string program = words[0].substr(words[0].rfind('/') + 1);
  if (is_among(program, {"fi", "done", "esac", "}", "tee", "wait"})) return "`" + program + "`";
  // These tidy up after a job, or filter its output.
  if (follows_others &&
      is_among(program, {":",     "true", "exit", "echo", "printf", "date", "sleep", "sync",
                         "touch", "cp",   "mv",   "rm",   "rsync",  "tar",  "gzip",  "gsutil",
                         "ls",    "cat",  "grep", "sed",  "awk",    "head", "tail",  "kill"}))
    return "`" + program + "`";
  const bool is_script = is_among(program, {"sh", "bash", "zsh"}) && words.size() > 2 &&
                         is_among(words[words.size() - 2], {"-c", "-ec", "-lc"});
  return is_script && !contains(words.back(), "$0") ? "the script of `" + program + " -c`" : "";
}

std::string obstacle_at_end(const std::string& code, std::string_view outline) {
  if (outline.ends_with('&') || outline.ends_with(')')) return std::string("`") + outline.back() + "`";
  const size_t alternative = outline.rfind("||");
  if (alternative != std::string_view::npos &&
      trim(outline.substr(alternative + 2)).find_first_of(";&\n") == std::string_view::npos)
    return "what follows `||`";
  const size_t document = outline.rfind("<<");
  const std::vector<Strings> commands = simple_commands(code);
  const Strings& last = commands.back();
  if (document != std::string_view::npos && last.size() == 1 &&
      code.find(last[0], document) < code.find('\n', document) && contains(code.substr(document), "\n"))
    return "a here-document";
  return obstacle_in(last, commands.size() > 1);
}

/// Gives what is in the way, or nothing.
std::string append_to_shell(const Strings& words, std::string& shell) {
  std::string quoted;
  for (const std::string& word : words) quoted += " " + shell_quote(word);
  std::string outline = outline_of(shell);
  if (const std::vector<size_t> places = marked_places(outline); !places.empty()) {
    for (size_t i = places.size(); i-- > 0;) shell.insert(places[i], quoted);
    return {};
  }
  outline.erase(outline.find_last_not_of(" \t\r\n;") + 1);
  shell.resize(outline.size());
  std::string obstacle = obstacle_at_end(shell, outline);
  shell += quoted;
  return obstacle;
}

}  // namespace

void append_words(const Strings& words, Spec& spec, Diagnostics& diagnostics) {
  Command& command = spec.plan.command;
  if (words.empty() || command.empty()) return;
  const bool is_list = !command.arguments.empty();
  const std::string obstacle =
      is_list ? obstacle_in(command.arguments) : append_to_shell(words, command.shell);
  if (is_list) command.arguments.insert(command.arguments.end(), words.begin(), words.end());
  if (!obstacle.empty())
    diagnostics.error(
        spec.command_place,
        "--append would not reach the job's program, since the command ends with " + obstacle,
        R"(make `command` one shell string, with "$@" where the words belong: python train.py "$@" | tee log)");
}

}  // namespace tpurun
