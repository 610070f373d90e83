#include "cli/via/commands.h"

#include <filesystem>
#include <map>

#include "launcher/record/run_directory.h"
#include "resolver/spec/choose_hosts.h"

namespace tpurun::via {
namespace {

namespace fs = std::filesystem;

/// By their paths with a zero for each slash, which puts every folder just before what is in it.
class Entries {
 public:
  explicit Entries(fs::path root) : root_(std::move(root)) {}

  void add(const fs::path& full, sync::Entry entry) {
    const fs::path name = full.lexically_relative(root_);
    if (name == ".") return;
    if (name.has_parent_path()) add(full.parent_path(), {.mode = S_IFDIR | 0755U});
    entry.path = name;
    entries_.try_emplace(replace_all(name, "/", std::string(1, '\0')), std::move(entry));
  }

  void add_file(const fs::path& path) {
    struct stat status{};
    const std::optional<uint64_t> hash =
        stat(path.c_str(), &status) == 0 && S_ISREG(status.st_mode) ? sync::hash_file(path) : std::nullopt;
    if (hash) add(path, {"", sync::mode_of(status), status.st_size, modified_at(status), *hash});
  }

  sync::SourceTree tree(const Strings& secrets = {}) const {
    sync::SourceTree tree{root_};
    for (const auto& [place, entry] : entries_) {
      const auto is_it = [this, name = entry.path](const std::string& secret) {
        std::error_code ignored;
        return fs::equivalent(secret, root_ / name, ignored);
      };
      if (none_of(secrets, is_it)) tree.listing.push_back(entry);
    }
    return tree;
  }

 private:
  fs::path root_;
  std::map<std::string, sync::Entry> entries_;
};

/// The files of the spec's folder that a word of a hook names.
Strings named_by_hooks(const Hooks& hooks) {
  std::string text = join({hooks.before_attempt, hooks.after, hooks.notify}, "\n");
  std::ranges::replace_if(
      text, [](char c) { return contains(";&|()<>\"'=@", std::string_view(&c, 1)); }, ' ');
  Strings files;
  for (const std::string_view word : words(text)) {
    const std::string name = fs::path(word).lexically_normal();
    const std::string path = hooks.folder + "/" + name;
    if (stays_inside(name) && !contains(read_file(path, size_t{1} << 20).value_or(""), "PRIVATE KEY-----"))
      files.push_back(path);
  }
  return files;
}

Strings list_key_files(const Draft& draft) {
  Strings files{draft.spec.ssh.defaults.login.key_file, draft.plan.via.copy_key};
  for (const auto& [name, group] : draft.spec.ssh.groups) files.push_back(group.login.key_file);
  std::erase(files, "");
  for (std::string& file : files) file = local_path(file, draft.spec_folder, draft.request);
  return files;
}

}  // namespace

sync::SourceTree read_project(const Draft& draft) {
  const Plan& plan = draft.plan;
  const Request& request = draft.request;
  Strings files = named_by_hooks(plan.hooks);
  const std::string hostfile = request.hostfile
                                   ? local_path(*request.hostfile, request.current_folder, request)
                                   : local_path(draft.spec.hostfile, draft.spec_folder, request);
  // One that lies elsewhere is looked for there.
  if (hostfile.starts_with(plan.hooks.folder + "/") || hostfile.starts_with(request.current_folder + "/"))
    files.push_back(hostfile);
  if (request.spec_path) {
    files.push_back(fs::path(plan.hooks.folder) / fs::path(*request.spec_path).filename());
    if (!fs::is_regular_file(files.back())) throw UsageError("with `via`, the spec must be a file");
  }
  const Strings folders{request.current_folder, plan.hooks.folder, plan.local_folder};
  fs::path root = request.current_folder;
  while (root.has_relative_path() && !all_of(folders, [&](const std::string& folder) {
           return (folder + "/").starts_with(root.string() + "/");
         }))
    root = root.parent_path();

  Entries entries(root);
  if (!plan.sync.from.empty()) {
    for (const sync::Entry& entry : sync::read_source_tree(plan).listing)
      entries.add(plan.sync.from + "/" + entry.path, entry);
  }
  // Data that lies elsewhere is looked for there.
  for (const DataSet& set : plan.data) {
    if (!set.from.starts_with(root.string() + "/") || !exists(set.from)) continue;
    for (const sync::Entry& entry : sync::read_whole_folder(set.from).listing)
      entries.add(set.from + "/" + entry.path, entry);
  }
  for (const std::string& folder : folders) entries.add(folder, {.mode = S_IFDIR | 0755U});
  for (const std::string& path : files) entries.add_file(path);
  return entries.tree(list_key_files(draft));
}

const DeclaredOutput* find_output_outside(const Plan& plan, const std::string& project) {
  return find_first(plan.outputs, [&](const DeclaredOutput& output) {
    return output.fetch && output.to.starts_with('/') &&
           !(output.to + "/").starts_with((fs::path(project) / "").string());
  });
}

void refuse_output_outside(const DeclaredOutput& output) {
  throw UsageError("a detached run on Kubernetes cannot bring " + output.pattern + " to " + output.to +
                   "\n  help: give `to` a relative path inside the project, or a bucket");
}

sync::SourceTree read_single_file(const std::string& path) {
  Entries entries(fs::path(path).parent_path());
  entries.add_file(path);
  sync::SourceTree tree = entries.tree();
  if (tree.listing.empty()) throw UsageError("cannot read " + path);
  tree.listing[0].mode = S_IFREG | 0600U;
  return tree;
}

}  // namespace tpurun::via
