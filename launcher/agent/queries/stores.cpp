#include "launcher/agent/queries/queries.h"

#include <filesystem>

#include "launcher/agent/checkpoints/folder.h"
#include "launcher/agent/prepare/machine.h"
#include "launcher/protocol/fields.h"

namespace tpurun::agent {
namespace {

/// `prefix` is the checkpoint folder's, and empty for a store of outputs.
void list_files(const checkpoint::Store& store, const std::string& run_id, const std::string& prefix,
                StoredFiles& stored) {
  for (const Checkpoint& list : store.checkpoints()) {
    if (list.run_id != run_id || !list.is_trusted()) continue;
    for (const SavedFile& file : list.files) {
      const auto seat = static_cast<size_t>(file.seat);
      const bool has_writer = seat < list.holders.size() && !list.holders[seat].empty();
      if (file.generation < list.run_began || !has_writer || (!file.hash && file.target.empty())) continue;
      // Also one that this host cannot give, so that a loss can be named.
      stored.files.push_back({{.name = prefix + file.name,
                               .path = file.target.empty() ? store.locate(file) : "",
                               .size = file.size,
                               .modified = file.modified,
                               .mode = file.mode,
                               .target = file.target},
                              list.holders[seat].front(),
                              file.hash.value_or(0),
                              list.id,
                              prefix.empty()});
    }
  }
}

}  // namespace

CheckpointFolder folder_at(const StorePlace& place, const Strings& exclude) {
  const std::string home = environment_value("HOME");
  if (chdir(find_work_folder(place.workdir, home).c_str()) != 0 &&
      (place.workdir.required || chdir(home.c_str()) != 0))
    throw_errno("cannot use the work folder");
  return {{.path = place.folder, .exclude = exclude}, home, ""};
}

Report answer_query(const AskStore& order, const std::string& /*agent_path*/) try {
  // It lasts as long as the agent, since a content is read and written in pieces.
  static checkpoint::Store store = folder_at(order.place).store();
  return FilesRead{
      {{.bytes = fields::encode(store.answer(fields::decode<checkpoint::Request>(order.request)))}}};
} catch (const std::runtime_error& error) {
  return FilesRead{{{.error = error.what()}}};
}

Report answer_query(const InspectStore& order, const std::string& /*agent_path*/) try {
  const CheckpointFolder folder = folder_at(order.place, order.exclude);
  return exists(folder.store().folder()) ? take_inventory(folder, INT64_MAX) : Inventory{};
} catch (const std::system_error&) {
  return Inventory{};
}

Report answer_query(const CleanStore& order, const std::string& /*agent_path*/) try {
  const CheckpointFolder folder = folder_at(order.place);
  if (is_in_use(folder)) return Removed{.is_live = true};
  const std::string store = folder.store().folder();
  Removed removed;
  for (const std::string& name : list_directory(store)) {
    if (!order.with_copies && name != "aside" && name != "drafts") continue;
    const std::filesystem::path path = std::filesystem::path(store) / name;
    removed.bytes += bytes_under(path);
    std::filesystem::remove_all(path);
    if (!order.with_copies && name == "drafts") std::filesystem::create_directory(path);
  }
  return removed;
} catch (const std::system_error& error) {
  return error.code() == std::errc::no_such_file_or_directory ? Removed{} : Removed{error.what()};
}

Report answer_query(const ListStored& order, const std::string& agent_path) {
  StoredFiles stored;
  for (const std::string& folder : list_copies(order.run_id, agent_path))
    list_files(checkpoint::Store(folder), order.run_id, "", stored);
  try {
    if (!order.place.folder.empty())
      list_files(folder_at(order.place).store(), order.run_id, order.place.folder + "/", stored);
  } catch (const std::system_error&) {
    return stored;
  }
  return stored;
}

}  // namespace tpurun::agent
