#include "launcher/session/owner/code.h"

#include <fmt/core.h>

#include <filesystem>

namespace tpurun {
namespace {

/// Each checkpoint's list holds the inputs.
constexpr size_t kMostNamedFiles = 200;
constexpr uintmax_t kLargestScript = 1 << 20;

void add_code(Inputs& inputs, sync::Listing files) {
  std::erase_if(files, [](const sync::Entry& entry) { return S_ISDIR(entry.mode); });
  std::ranges::stable_sort(files, {},
                           [](const sync::Entry& entry) { return std::ranges::count(entry.path, '/'); });
  uint64_t rest = 0;
  for (size_t i = 0; i < files.size(); ++i) {
    if (i < kMostNamedFiles) inputs.push_back({files[i].path, files[i].hash});
    if (i >= kMostNamedFiles) rest += sync::hash_of(fmt::format("{}/{}", files[i].path, files[i].hash));
  }
  if (rest != 0) inputs.push_back({"other files of the code", rest});
}

/// Without `sync`, the hosts usually see this machine's folder.
void add_named_files(Inputs& inputs, const Plan& plan, const std::string& command) {
  for (const std::string_view word : words(command)) {
    const std::string name(word.substr(word.find('=') + 1));
    const std::filesystem::path path = std::filesystem::path(plan.local_folder) / name;
    const auto is_output = [&](const DeclaredOutput& output) { return is_named_by(output.pattern, name); };
    std::error_code error;
    if (name.starts_with(plan.checkpoints.path) || any_of(plan.outputs, is_output)) continue;
    if (std::filesystem::is_regular_file(path, error) &&
        std::filesystem::file_size(path, error) <= kLargestScript)
      inputs.push_back({name, sync::hash_file(path).value_or(0)});
  }
}

}  // namespace

Inputs inputs_of(const Plan& plan, const sync::SourceTree* code) {
  const std::string command = plan.command.shell + join(plan.command.arguments, " ");
  Inputs inputs{{"the command", sync::hash_of(command)}};
  for (const Variable& variable : plan.env)
    inputs.push_back({"$" + variable.name, sync::hash_of(variable.value)});
  code != nullptr ? add_code(inputs, code->listing) : add_named_files(inputs, plan, command);
  return inputs;
}

}  // namespace tpurun
