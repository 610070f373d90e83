#include "launcher/agent/prepare/environment.h"

#include <cctype>
#include "base/folding.h"
#include "base/local_socket.h"

namespace tpurun::agent {
namespace {

size_t name_length(std::string_view text) {
  size_t length = 0;
  for (const unsigned char c : text) {
    if (c != '_' && (length == 0 ? std::isalpha(c) : std::isalnum(c)) == 0) break;
    ++length;
  }
  return length;
}

/// The file is in memory and lasts as long as the agent, so there is nothing to clean up.
std::string path_to(const std::string& content) {
  Fd file = make_memory_file(content);
  if (!file || size_of_file(file.get()) != content.size()) throw_errno("cannot make a file in memory");
  return "/proc/" + std::to_string(getpid()) + "/fd/" + std::to_string(file.release());
}

}  // namespace

Environment::Environment(const Strings& entries) {
  for (const std::string& entry : entries) {
    if (const size_t equals = entry.find('='); equals != std::string::npos) {
      values_.emplace(entry.substr(0, equals), entry.substr(equals + 1));
    }
  }
}

std::string Environment::get(const std::string& name) const {
  return values_.contains(name) ? values_.at(name) : "";
}

void Environment::apply(const Variables& variables) {
  for (const auto& [name, value, mode] : variables) {
    if (name == kFoldedHostsVariable) {
      if (std::optional<std::string> hosts = unfold_names(value, kLongestValue))
        set(kHostsVariable, std::move(*hosts));
      continue;
    }
    if (mode == Variable::Mode::fallback && !get(name).empty()) continue;
    set(name, mode == Variable::Mode::expanded ? expand(value)
              : mode == Variable::Mode::file   ? path_to(value)
                                               : value);
  }
}

void Environment::prepend(const std::string& name, const std::string& folder) {
  const std::string rest = get(name);
  set(name, rest.empty() ? folder : folder + ":" + rest);
}

Strings Environment::entries() const {
  return mapped(values_, [](const auto& entry) { return entry.first + "=" + entry.second; });
}

std::string Environment::expand(std::string_view text) const {
  std::string result;
  for (size_t dollar = text.find('$'); dollar != std::string_view::npos; dollar = text.find('$')) {
    result += text.substr(0, dollar);
    text.remove_prefix(dollar + 1);
    const size_t brace = text.starts_with('{') ? 1 : 0;
    const size_t length = name_length(text.substr(brace));
    if (length > 0 && (brace == 0 || text.substr(1 + length).starts_with('}'))) {
      result += get(std::string(text.substr(brace, length)));
      text.remove_prefix(length + (2 * brace));
    } else {
      result += '$';
      if (text.starts_with('$')) text.remove_prefix(1);
    }
  }
  return result.append(text);
}

std::string Environment::find_program(const std::string& name) const {
  const std::string folders = get("PATH") + ":/bin:/usr/bin";
  for (const std::string_view folder : split(folders, ':')) {
    std::string path = std::string(folder).append("/").append(name);
    if (folder.starts_with('/') && access(path.c_str(), X_OK) == 0) return path;
  }
  return {};
}

Strings Environment::arguments_for(const Command& command) const {
  if (!command.arguments.empty()) return command.arguments;
  const std::string bash = find_program("bash");
  if (bash.empty()) return {"/bin/sh", "-e", "-c", command.shell};
  // Without --norc, a bash that sees SSH's variables reads ~/.bashrc once more and undoes `activate`.
  return {bash, "--norc", "-e", "-o", "pipefail", "-c", command.shell};
}

}  // namespace tpurun::agent
