#include "launcher/checkpoint/store.h"

#include <set>

#include "launcher/protocol/fields.h"

namespace tpurun::checkpoint {
namespace {

constexpr std::string_view kFormat = "tpurun 3\n";

namespace format2 {

struct File {
  std::string name;
  uint32_t mode = 0;
  int64_t size = 0, modified = 0;
  std::string target;
  std::optional<uint64_t> hash;
  int seat = 0;
  Condition condition = Condition::whole;
};
struct Writes {
  std::string slot;
  int64_t count = 0;
  int seat = 0;
};
struct List {
  CheckpointId id;
  std::string run_id;
  Time saved_at{};
  bool has_folder = false;
  std::vector<File> files;
  std::vector<Writes> shape;
  int ranks = 0;
  std::vector<Strings> holders;
};
struct Record {
  FolderRecord::Stage stage{};
  CheckpointId id;
  int seat = 0;
  std::vector<File> placed;
  Strings placed_folders;
  std::vector<File> left;
};

SavedFiles migrate(const std::vector<File>& files, int64_t generation) {
  SavedFiles migrated;
  for (const File& file : files)
    migrated.push_back({file.name, file.mode, file.size, file.modified, file.target, file.hash, file.seat,
                        Condition::whole, false, generation});
  return migrated;
}

Checkpoint migrate(const List& list) {
  Checkpoint checkpoint{.id = list.id,
                        .files = migrate(list.files, list.id.generation),
                        .holders = list.holders,
                        .is_copied = true,
                        .save = list.id.number,
                        .saved_at = list.saved_at,
                        .saved_by = list.run_id,
                        .ranks = list.ranks,
                        .run_id = list.run_id,
                        .run_began = list.id.generation,
                        .is_cleared = true};
  if (list.has_folder) checkpoint.folders.push_back({.mode = S_IFDIR | 0777});
  return checkpoint;
}

}  // namespace format2

template <class T>
std::string to_bytes(const T& value) {
  return std::string(kFormat) + sync::compress(fields::encode(value));
}

template <class T>
T from_bytes(std::string_view bytes) {
  if (!bytes.starts_with(kFormat)) throw ProtocolError("a record is of an unknown format");
  return fields::decode<T>(sync::decompress(bytes.substr(kFormat.size())));
}

}  // namespace

std::string encode_list(const Checkpoint& checkpoint) { return to_bytes(checkpoint); }
std::string encode_record(const FolderRecord& record) { return to_bytes(record); }

std::optional<Checkpoint> decode_list(const std::string& bytes) try {
  if (bytes.starts_with(kFormat)) return from_bytes<Checkpoint>(bytes);
  return format2::migrate(fields::decode<format2::List>(sync::decompress(bytes)));
} catch (const ProtocolError&) {
  return std::nullopt;
}

std::optional<FolderRecord> decode_record(const std::string& bytes) try {
  return from_bytes<FolderRecord>(bytes);
} catch (const ProtocolError&) {
  return std::nullopt;
}

std::optional<FolderRecord> migrate_record(const std::string& bytes, const Checkpoint& newest,
                                           const SavedFiles& present) try {
  using Stage = FolderRecord::Stage;
  const auto old = fields::decode<format2::Record>(bytes);
  FolderRecord record{.stage = old.stage == Stage::restoring ? old.stage : Stage::left,
                      .view = {old.id.generation, old.seat}};
  const auto versions_of = [](const SavedFiles& files) {
    std::set<std::pair<std::string, int64_t>> versions;
    for (const SavedFile& file : files) versions.emplace(file.name, file.modified);
    return versions;
  };
  const auto listed = versions_of(newest.files);
  const auto placed = versions_of(format2::migrate(old.placed, 0));
  for (SavedFile file : old.stage == Stage::left ? format2::migrate(old.left, 0) : present) {
    const bool is_listed = listed.contains({file.name, file.modified});
    if (!is_listed && placed.contains({file.name, file.modified})) {
      record.placed.push_back(file);
      continue;
    }
    // That release listed every save that it took for whole.
    if (!is_listed) file.condition = Condition::doubtful;
    file.generation = old.id.generation;
    record.view.changes.written.push_back(std::move(file));
  }
  return record;
} catch (const ProtocolError&) {
  return std::nullopt;
}

}  // namespace tpurun::checkpoint
