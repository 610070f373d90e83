#include "launcher/agent/checkpoints/restoring.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <unistd.h>

#include <array>
#include <filesystem>
#include <map>
#include <ranges>
#include <set>

#include "launcher/protocol/fields.h"

namespace tpurun::agent {
namespace {

namespace fs = std::filesystem;
using checkpoint::Content;
using checkpoint::Store;

constexpr size_t kAsideFoldersKept = 3;

/// What the store remembers of the folder.
struct FolderState {
  enum class Stage : uint8_t { restoring, in_use, left };
  Stage stage = Stage::restoring;
  CheckpointId id;
  int seat = 0;
  FolderListing placed;  ///< After the last restore.
  SavedFiles left;       ///< After the attempt.
};

std::string state_file(const Store& store) { return store.folder() + "/folder"; }

std::optional<FolderState> read_state(const Store& store) try {
  return fields::decode<FolderState>(read_file(state_file(store)).value_or(""));
} catch (const ProtocolError&) {
  return std::nullopt;
}

void write_state(const Store& store, const FolderState& state) {
  if (!replace_file(state_file(store), fields::encode(state)))
    throw_errno("cannot write in " + store.folder());
}

class Restoring {
 public:
  Restoring(const CheckpointFolder& folder, const Restore& order, const CallDepot& call_depot,
            const checkpoint::Progress& progress)
      : folder_(folder), order_(order), call_depot_(call_depot), progress_(progress) {}

  CheckpointDone run() {
    for (const SavedFile& file : wanted_) {
      if (const std::optional<std::string> trouble = gather(file))
        return {.how = CheckpointDone::How::lacking, .trouble = fmt::format("{} ({})", file.name, *trouble)};
    }
    const std::optional<FolderState> earlier = read_state(store_);
    FolderState state = earlier.value_or(FolderState{.placed = {.folders = present_.folders}});
    state.stage = FolderState::Stage::restoring;
    write_state(store_, state);
    for (const SavedFile& file : present_.files) {
      if (!in_place_.contains(file.name)) take_out(file, state.placed.files);
    }
    remove_empty_folders(state.placed.folders);
    if (order_.checkpoint.has_folder) fs::create_directories(folder_.path());
    for (const SavedFile& file : wanted_) {
      if (!in_place_.contains(file.name)) place(file);
    }
    state = {FolderState::Stage::in_use,
             order_.checkpoint.id,
             order_.seat,
             {folder_.list().files, std::move(state.placed.folders)}};
    write_state(store_, state);
    return std::move(done_);
  }

 private:
  bool is_intact(const std::string& path, const Content& content, const std::string& copy = "") const try {
    return checkpoint::copy_file(path, copy, progress_) == content;
  } catch (const std::system_error&) {
    if (access(path.c_str(), R_OK) == 0) throw;
    return false;
  }

  /// Sees that the file is in place or in a draft, and in the store if it is to be kept.
  std::optional<std::string> gather(const SavedFile& file) {
    const SavedFile* here = find_file(present_.files, file.name);
    if (!file.hash) {
      if (here != nullptr && here->target == file.target) in_place_.insert(file.name);
      return std::nullopt;
    }
    const Content content{*file.hash, file.size};
    const bool is_kept = std::ranges::count(order_.kept_seats, file.seat) > 0;
    const std::string path = folder_.path_of(file.name);
    if (here != nullptr && here->target.empty() && here->size == file.size && is_intact(path, content)) {
      if (is_kept && !store_.has(content)) store_.add_file(path, progress_);
      in_place_.insert(file.name);
      return std::nullopt;
    }
    const std::string& draft = drafts_[file.name] = store_.new_draft();
    if (store_.has(content) && is_intact(store_.path_of(content), content, draft)) return std::nullopt;
    if (std::optional<std::string> trouble = fetch(file, content)) return trouble;
    if (is_kept) checkpoint::copy_file(store_.path_of(content), draft, progress_);
    if (!is_kept) fs::rename(store_.path_of(content), draft);
    return std::nullopt;
  }

  std::optional<std::string> fetch(const SavedFile& file, const Content& content) {
    const std::vector<Strings>& holders = order_.checkpoint.holders;
    const auto seat = static_cast<size_t>(file.seat);
    std::optional<std::string> trouble;
    for (const bool wants_holder : {true, false}) {
      for (const Depot& source : order_.sources) {
        if (wants_holder != (seat < holders.size() && std::ranges::count(holders[seat], source.host) > 0))
          continue;
        const std::optional<std::string> failure = copy_content(call_depot_(source), store_.call(), content);
        if (!failure) return std::nullopt;
        if (!trouble) trouble = failure;
      }
    }
    return trouble.value_or("this host's copy is missing or damaged");
  }

  /// Only a copy that an earlier restore has made is deleted.
  void take_out(const SavedFile& file, const SavedFiles& placed) {
    const SavedFile* copy = find_file(placed, file.name);
    if (copy != nullptr && copy->is_same_version(file) && find_file(wanted_, file.name) != nullptr) {
      fs::remove(folder_.path_of(file.name));
      return;
    }
    if (done_.aside_folder.empty()) make_room_aside();
    if (!move_path(folder_.path_of(file.name), done_.aside_folder + "/" + file.name))
      throw_errno("cannot move " + folder_.path_of(file.name) + " aside");
    if (copy == nullptr || !copy->is_same_version(file)) done_.set_aside.push_back(file.name);
  }

  void make_room_aside() {
    const std::string all = store_.folder() + "/aside";
    Strings names = list_directory(all);
    std::ranges::sort(names, std::greater(), [](const std::string& name) { return parse_integer(name); });
    for (size_t i = kAsideFoldersKept - 1; i < names.size(); ++i) fs::remove_all(all + "/" + names[i]);
    done_.aside_folder =
        fmt::format("{}/{}", all, names.empty() ? 1 : parse_integer(names[0]).value_or(0) + 1);
  }

  /// A program takes even an empty `checkpoint-300` for its newest. Those that were there at first stay.
  void remove_empty_folders(const Strings& original) const {
    for (const std::string& name : std::views::reverse(present_.folders)) {
      const bool stays = name.empty() ? order_.checkpoint.has_folder
                                      : std::ranges::count(original, name) > 0 && slot_of(name) == name;
      if (!stays) rmdir(folder_.path_of(name).c_str());
    }
  }

  void place(const SavedFile& file) {
    const std::string path = folder_.path_of(file.name);
    fs::create_directories(fs::path(path).parent_path());
    if (!file.hash) fs::create_symlink(file.target, path);
    if (file.hash && (chmod(drafts_.at(file.name).c_str(), file.mode & 0777U) != 0 ||
                      !move_path(drafts_.at(file.name), path)))
      throw_errno("cannot write " + path);
    // Programs look for the newest file.
    const std::array<timespec, 2> times{
        {{0, UTIME_OMIT}, {file.modified / 1'000'000'000, file.modified % 1'000'000'000}}};
    utimensat(AT_FDCWD, path.c_str(), times.data(), AT_SYMLINK_NOFOLLOW);
  }

  const CheckpointFolder& folder_;
  const Restore& order_;
  const CallDepot& call_depot_;
  const checkpoint::Progress& progress_;
  Store store_ = folder_.store();
  SavedFiles wanted_ = files_for(order_.checkpoint, order_.seat);
  FolderListing present_ = folder_.list();
  std::set<std::string> in_place_;
  std::map<std::string, std::string> drafts_;
  CheckpointDone done_;
};

}  // namespace

Holdings find_holdings(const CheckpointFolder& folder, bool is_first_attempt) {
  using Stage = FolderState::Stage;
  const Store store = folder.store();
  const FolderListing now = folder.list();
  Holdings holdings{{.disk = store.identity()}, wall_clock_now(), store.checkpoints(), !now.folders.empty()};
  const std::optional<FolderState> state = read_state(store);
  if (!state || state->stage == Stage::left) {
    holdings.edits = changes_between(state ? state->left : SavedFiles{}, now);
    if (state) holdings.edited_since = state->id;
  } else if (state->stage == Stage::in_use && is_first_attempt && !holdings.has_folder &&
             !holdings.checkpoints.empty() &&
             std::ranges::count(holdings.checkpoints[0].files, state->seat, &SavedFile::seat) > 0) {
    // How the last run left the folder is unknown, but it had one.
    holdings.edits.removed_folders = {""};
    holdings.edited_since = holdings.checkpoints[0].id;
  }
  for (SavedFile& file : holdings.edits.written) {
    if (!file.target.empty()) continue;
    const Content content = store.add_file(folder.path_of(file.name), [] {});
    file.hash = content.hash;
    file.size = content.size;
  }
  return holdings;
}

CheckpointDone restore(const CheckpointFolder& folder, const Restore& order, const CallDepot& call_depot,
                       const checkpoint::Progress& progress) {
  return Restoring(folder, order, call_depot, progress).run();
}

void note_departure(const CheckpointFolder& folder, CheckpointId newest) {
  const Store store = folder.store();
  FolderState state = read_state(store).value_or(FolderState{});
  state.stage = FolderState::Stage::left;
  state.id = newest;
  state.left = folder.list().files;
  write_state(store, state);
}

}  // namespace tpurun::agent
