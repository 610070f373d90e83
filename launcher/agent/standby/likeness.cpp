// Which commands can have a standby, and whether one that has been started is still the worker that is
// wanted.
#include "launcher/agent/prepare/environment.h"
#include "launcher/agent/standby/standbys.h"
#include "launcher/protocol/programs.h"

namespace tpurun::agent {
namespace {

bool is_python(std::string_view word) {
  const std::string name = leaf_of(word);
  return name.starts_with("python") && name.find_first_not_of("0123456789.", 6) == std::string::npos;
}

/// How many of the words come before the script; 0 unless a Python runs one. Other flags could keep the hook
/// out.
size_t count_words_before_script(const Strings& all, bool is_for_shell) {
  size_t i = 0;
  const auto is_prefix = [](const std::string& word) {
    return word == "exec" || (contains(word, "=") && word.find_first_of("'\"") == std::string::npos);
  };
  while (is_for_shell && i < all.size() && is_prefix(all[i])) ++i;
  if (i == all.size() || !is_python(all[i])) return 0;
  ++i;
  while (i < all.size() && programs::is_one_of(all[i], {"-u", "-B", "-O", "-OO"})) ++i;
  return i < all.size() && (all[i] == "-m" || !all[i].starts_with('-')) ? i : 0;
}

/// Whether a shell would do nothing for it but replace variables, and start one program.
bool is_simple(const std::string& text, const Environment& environment) {
  const std::string known = environment.expand(text);
  const bool asks_shell = any_of(std::array{"RANDOM", "SECONDS", "EPOCH", "PID", "$$"},
                                 [&](const char* name) { return contains(text, name); });
  return !asks_shell && known.find_first_of(";&|<>()`#*?[$\n") == std::string::npos;
}

std::string name_in(const std::string& entry) { return entry.substr(0, entry.find('=')); }

}  // namespace

std::optional<Strings> rehearsal_arguments(const Worker& worker) {
  Strings arguments = worker.program.arguments;
  if (worker.command.shell.empty()) {
    const size_t count = count_words_before_script(arguments, false);
    arguments.insert(arguments.begin() + static_cast<ptrdiff_t>(count), {"-c", ""});
    return count > 0 ? std::optional(arguments) : std::nullopt;
  }
  std::string text(trim(replace_all(worker.command.shell, "\\\n", "")));
  const std::vector<std::string_view> all = words(text);
  const size_t count = count_words_before_script(strings_of(all), true);
  if (count == 0 || !is_simple(text, Environment(worker.program.environment))) return std::nullopt;
  arguments.back() = text.insert(static_cast<size_t>(all[count].data() - text.data()), "-c '' ");
  return arguments;
}

Strings changed_variables(const Program& before, const Program& after) {
  Strings changed =
      without(after.environment, [&](const std::string& entry) { return has(before.environment, entry); });
  const Strings names = mapped(after.environment, name_in);
  append(changed, without(mapped(before.environment, name_in),
                          [&](const std::string& name) { return has(names, name); }));
  return changed;
}

std::string find_difference(const Worker& expected, const Worker& wanted, const Strings& read) {
  if (expected.program.arguments != wanted.program.arguments ||
      expected.program.folder != wanted.program.folder)
    return "its command or its folder has changed";
  for (const std::string& name : mapped(changed_variables(expected.program, wanted.program), name_in)) {
    // No rehearsal sees what native code reads as it is loaded. Of tpurun's own variables, that is only this
    // one.
    const bool is_read_unseen =
        name == "OMP_NUM_THREADS" || has(expected.users_variables, name) || has(wanted.users_variables, name);
    if (has(read, name)) return "an import has read " + name + ", which has changed";
    if (is_read_unseen || contains(wanted.command.shell, name)) return name + " has changed";
  }
  return {};
}

}  // namespace tpurun::agent
