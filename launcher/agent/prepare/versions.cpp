#include "launcher/agent/prepare/programs.h"

namespace tpurun::agent {
namespace {

/// The first that the command names, such as venv/bin/python or python3.10; else the usual one.
std::string python_of(const Command& command, const Environment& environment) {
  const std::string text = command.shell + join(command.arguments, " ");
  for (const std::string_view word : words(text)) {
    const std::string_view name = word.substr(word.rfind('/') + 1);
    if (!name.starts_with("python") || name.find_first_not_of("0123456789.", 6) != std::string_view::npos)
      continue;
    std::string path = expand_home(environment.expand(word), environment.get("HOME"));
    if (contains(path, "/") ? access(path.c_str(), X_OK) == 0 : !environment.find_program(path).empty())
      return path;
  }
  return environment.find_program("python3").empty() ? "python" : "python3";
}

}  // namespace

Program versions_program(const Strings& packages, const Command& command, const Environment& environment,
                         const std::string& folder, const std::string& agent_path, int result_fd) {
  Strings arguments{python_of(command, environment), python_folder(agent_path) + "/_tpurun_versions.py",
                    std::to_string(kExtraFd)};
  append(arguments, packages);
  return {arguments, environment.entries(), folder, result_fd};
}

std::vector<Package> read_versions(int result_fd) {
  lseek(result_fd, 0, SEEK_SET);
  const std::string text = read_all(result_fd, size_t{1} << 20).value_or("");
  std::vector<Package> packages;
  for (const std::string_view line : split(text, '\n')) {
    if (const auto fields = words(line); fields.size() > 1)
      packages.push_back({std::string(fields[0]), std::string(fields[1])});
  }
  return packages;
}

}  // namespace tpurun::agent
