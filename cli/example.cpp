// tpurun example
#include <fmt/core.h>

#include <filesystem>

#include "cli/commands.h"
#include "launcher/record/run_directory.h"

namespace tpurun {

namespace fs = std::filesystem;

int example_command(const std::string& name) {
  const fs::path examples =
      fs::read_symlink("/proc/self/exe").parent_path().parent_path() / "share/doc/tpurun/configs";
  Strings names = list_directory(examples);
  std::ranges::sort(names);
  if (names.empty()) throw UsageError("the examples are not installed in " + examples.string());
  if (name.empty()) return write_all(STDOUT_FILENO, join(names, "\n") + "\n") ? 0 : exit_status::kFailed;
  if (!has(names, name))
    throw UsageError(fmt::format("there is no example `{}`; there are {}", name, join(names, ", ")));
  if (mkdir(name.c_str(), 0777) != 0)
    throw UsageError(fmt::format("cannot create {}: {}", name, error_text(errno)));
  Strings specs;
  for (const fs::directory_entry& file : fs::directory_iterator(examples / name)) {
    const fs::path copy = name / file.path().filename();
    if (file.is_regular_file()) fs::copy_file(file, copy);
    if (copy.extension() == ".yaml" || copy.extension() == ".yml") specs.push_back(copy);
  }
  std::ranges::sort(specs);
  fmt::print(stderr, "tpurun: copied the example, with {}\n", join(specs, ", "));
  return 0;
}

}  // namespace tpurun
