#include "launcher/agent/checkpoints/restoring.h"

#include <fmt/core.h>

#include <filesystem>

namespace tpurun::agent {
namespace {

namespace fs = std::filesystem;
using checkpoint::content_of;
using checkpoint::Progress;
using Stage = checkpoint::FolderRecord::Stage;

int64_t bytes_of(const SavedFiles& files) {
  int64_t bytes = 0;
  for (const SavedFile& file : files) bytes += file.size;
  return bytes;
}

}  // namespace

Restoring::Restoring(CheckpointFolder folder, GatherFiles order, bool takes_own)
    : folder_(std::move(folder)),
      order_(std::move(order)),
      takes_own_(takes_own),
      earlier_(latest_record(folder_).value_or(checkpoint::FolderRecord{})) {}

bool Restoring::is_in_place(const SavedFile& file, const Progress& progress) const {
  const SavedFile* here = find_file(present_.files, file.name);
  if (here == nullptr || here->target != file.target) return false;
  if (!file.target.empty()) return true;
  // A mapped file changes and keeps its date, so only its writer's is known to be the latest.
  if (!file.hash) return here->is_same_version(file) && (!file.is_log || file.seat == order_.seat);
  const Fd handle = open_to_read(folder_.path_of(file.name));
  return here->size == file.size && handle &&
         checkpoint::copy_file(handle.get(), file.size, "", progress) == content_of(file);
}

void Restoring::leave_absent(SavedFiles& lacking) {
  std::erase_if(lacking, [this](const SavedFile& file) {
    if (file.seat == order_.seat || file.is_small()) return false;
    // In a folder that is not there yet, so that nothing can be written through the link.
    const std::string target = fmt::format("{}{}-{}/{}", all_absent_folder(), order_.checkpoint.id.generation,
                                           absent_.size(), leaf_of(file.name));
    std::ranges::lower_bound(wanted_, file.name, {}, &SavedFile::name)->target = target;
    absent_[target] = file;
    drafts_[file.name];
    return true;
  });
}

/// The other hosts' files must leave room for a save, or else this host does without them. Says what is
/// short.
std::string Restoring::make_room(SavedFiles& lacking) {
  const SavedFiles& spared = order_.checkpoint.files;
  const auto is_foreign = [this](const SavedFile& file) {
    return file.seat != order_.seat && !file.is_small();
  };
  const bool has_foreign = any_of(lacking, is_foreign);
  const int64_t reserve = has_foreign ? order_.checkpoint.save_bytes : 0;
  const int64_t shortage = bytes_of(lacking) + reserve - store_.free_bytes() - store_.droppable_bytes(spared);
  const bool does_without = shortage > 0 && has_foreign;
  if (does_without) leave_absent(lacking);
  store_.give_way(bytes_of(lacking) + (does_without ? 0 : reserve), spared);
  return does_without ? fmt::format("its disk is {} short of the other hosts' files and one more save",
                                    format_bytes(shortage))
                      : "";
}

std::optional<std::string> Restoring::download(const SavedFile& file, const checkpoint::Call& from) {
  // While the job runs, each new checkpoint sweeps the store's drafts away.
  const std::string draft = is_placed_ ? all_absent_folder() + random_word(12) : store_.new_draft();
  Fd copy = checkpoint::create_file(draft);
  sync::Hasher hasher;
  const auto write = [&](const checkpoint::Request& request) {
    const std::string& bytes = std::get<checkpoint::WritePiece>(request).bytes;
    hasher.add(bytes);
    if (!write_all(copy.get(), bytes)) throw_errno("cannot write in " + store_.folder());
    return [] { return checkpoint::Response{}; };
  };
  std::optional<std::string> trouble = checkpoint::copy_contents(from, write, {file});
  if (close(copy.release()) != 0) throw_errno("cannot write in " + store_.folder());
  if (!trouble && file.hash && hasher.finish() != *file.hash) trouble = "a copy does not match its hash";
  if (trouble) unlink(draft.c_str());
  if (!trouble) drafts_[file.name] = draft;
  return trouble;
}

std::optional<std::string> Restoring::fetch(const SavedFile& file, const CallStore& call_store,
                                            const Progress& progress) {
  const std::vector<Strings>& holders = order_.checkpoint.holders;
  const auto seat = static_cast<size_t>(file.seat);
  const auto own_store = [&](const checkpoint::Request& request) {
    progress();
    return store_.call()(request);
  };
  if (file.hash || !file.is_log || file.seat == order_.seat) {
    if (!download(file, own_store)) return std::nullopt;
    if (file.hash) unlink(store_.path_of(content_of(file)).c_str());  // It is damaged, if it is there.
  }
  std::optional<std::string> trouble;
  for (const bool wants_holder : {true, false}) {
    for (const StoreAddress& source : order_.sources) {
      if (wants_holder != (seat < holders.size() && has(holders[seat], source.host))) continue;
      const std::optional<std::string> failure = download(file, call_store(source));
      if (!failure) return std::nullopt;
      if (!trouble) trouble = failure;
    }
  }
  return trouble.value_or("this host's copy is missing or damaged");
}

CheckpointDone Restoring::gather(const CallStore& call_store, const Progress& progress) {
  store_.remove_drafts();
  SavedFiles lacking;
  for (const SavedFile& file : wanted_) {
    if (is_in_place(file, progress)) {
      staying_.insert(file.name);
    } else if (file.target.empty()) {
      lacking.push_back(file);
    } else {
      drafts_[file.name];
    }
  }
  if (takes_own_) leave_absent(lacking);
  CheckpointDone done{.trouble = make_room(lacking)};
  done.lacks_room = !done.trouble.empty();
  for (const SavedFile& file : lacking) {
    const std::optional<std::string> trouble = fetch(file, call_store, progress);
    if (!trouble) continue;
    if (file.is_log || (order_.tolerates_loss && file.seat == order_.seat)) staying_.insert(file.name);
    if (file.is_log) continue;
    const std::string what = fmt::format("{} ({})", file.name, *trouble);
    if (!order_.tolerates_loss) return {.how = CheckpointDone::How::lacking, .trouble = what};
    if (done.missing.empty()) done.trouble = what;
    done.missing.push_back(file.name);
  }
  return done;
}

void Restoring::set_aside(const std::string& name) {
  if (placed_.aside_folder.empty()) {
    int64_t last = 0;
    for (const std::string& each : list_directory(store_.folder() + "/aside"))
      last = std::max(last, number_in(each));
    placed_.aside_folder = fmt::format("{}/aside/{}", store_.folder(), last + 1);
  }
  if (!name.empty() && !move_path(folder_.path_of(name), placed_.aside_folder + "/" + name))
    throw_errno("cannot move " + folder_.path_of(name) + " aside");
}

void Restoring::take_out(const SavedFile& file) {
  const SavedFile* copy = find_file(earlier_.placed, file.name);
  const bool is_as_placed = copy != nullptr && copy->is_same_version(file);
  const bool is_others = is_as_placed && copy->seat != earlier_.view.seat;
  if (file.target.starts_with(all_absent_folder())) emptied_.insert(folder_of(file.name));
  if (file.target.starts_with(all_absent_folder()) || (is_others && find_file(wanted_, file.name) != nullptr))
    return void(fs::remove(folder_.path_of(file.name)));
  set_aside(file.name);
  emptied_.insert(folder_of(file.name));
  const SavedFile* written = find_file(earlier_.view.changes.written, file.name);
  if (written != nullptr && written->is_same_version(file) && written->condition == Condition::unfinished)
    stumps_.append(file.name).push_back('\0');
  if (!is_others) placed_.set_aside.push_back(file.name);
}

/// A program takes even an empty `checkpoint-300` for its newest, so excluded files go with their folder.
void Restoring::take_out_folders() {
  std::set<std::string> needed{""};
  for (const SavedFiles* list : {&std::as_const(wanted_), &std::as_const(order_.checkpoint.folders)}) {
    for (const SavedFile& each : *list) {
      for (std::string name = each.name; needed.insert(name).second;) name = folder_of(name);
    }
  }
  for (const SavedFile& folder : std::views::reverse(present_.folders)) {
    if (needed.contains(folder.name)) continue;
    if (emptied_.contains(folder.name)) {
      for (const std::string& leaf : list_directory(folder_.path_of(folder.name)))
        set_aside(folder.name + leaf);
      emptied_.insert(folder_of(folder.name));
    }
    rmdir(folder_.path_of(folder.name).c_str());
  }
}

void Restoring::put_in(const SavedFile& file) {
  const std::string path = folder_.path_of(file.name);
  const std::string& draft = drafts_.at(file.name);
  fs::create_directories(fs::path(path).parent_path());
  if (draft.empty()) fs::create_symlink(file.target, path);
  if (!draft.empty() && (chmod(draft.c_str(), file.mode & 0777U) != 0 || !move_path(draft, path)))
    throw_errno("cannot write " + path);
  set_date(path, file.modified);
}

CheckpointDone Restoring::place(const PlaceFiles& order) {
  const Checkpoint& checkpoint = order_.checkpoint;
  checkpoint::FolderRecord record{
      Stage::restoring, folder_.boot, earlier_.placed, {checkpoint.id.generation, order_.seat}};
  store_.write_list(checkpoint);
  folder_.write_record(record);
  folder_.remove_probe();
  for (const SavedFile& file : present_.files) {
    if (!staying_.contains(file.name)) take_out(file);
  }
  take_out_folders();
  remove_tree(all_absent_folder());
  for (const SavedFile& file : order.orphans) {
    if (!file.hash || !store_.has(content_of(file))) continue;
    set_aside("");
    if (const std::string to = unused_name(placed_.aside_folder + "/" + file.name);
        move_path(store_.path_of(content_of(file)), to))
      placed_.set_aside.push_back(file.name);
  }
  if (!stumps_.empty()) replace_file(placed_.aside_folder + ".torn", stumps_);
  for (const SavedFile& folder : checkpoint.folders) fs::create_directories(folder_.path_of(folder.name));
  for (const SavedFile& file : wanted_) {
    if (drafts_.contains(file.name)) put_in(file);
  }
  for (const SavedFile& folder : checkpoint.folders) {
    if (!folder.name.empty() && folder.modified != 0) set_date(folder_.path_of(folder.name), folder.modified);
  }

  FolderListing listing = folder_.list();
  for (SavedFile& file : listing.files) {
    const SavedFile* known = find_file(wanted_, file.name);
    if (known != nullptr)
      std::tie(file.seat, file.is_log, file.generation) =
          std::tie(known->seat, known->is_log, known->generation);
  }
  record.stage = Stage::left;
  record.placed = std::move(listing.files);
  record.view.changes.folders = std::move(listing.folders);
  folder_.write_record(record);
  unlink((store_.folder() + "/folder").c_str());  // The record of format 2.
  is_placed_ = true;
  return placed_;
}

void Restoring::fetch_absent(const std::string& path, const CallStore& call_store, const Progress& progress) {
  const SavedFile* file = find_in(absent_, path);
  if (file == nullptr || exists(path)) return;
  make_folders(all_absent_folder());
  std::optional<std::string> trouble;
  try {
    trouble = fetch(*file, call_store, progress);
    // It is read-only, since what is written there would be no part of the folder.
    const std::string& draft = drafts_[file->name];
    if (!trouble &&
        (chmod(draft.c_str(), 0444) != 0 || !set_date(draft, file->modified) || !move_path(draft, path)))
      throw_errno("cannot write " + path);
  } catch (const std::system_error& error) {
    trouble = error.what();
  }
  if (trouble) replace_file(fs::path(path).parent_path().string() + ".trouble", *trouble);
}

}  // namespace tpurun::agent
