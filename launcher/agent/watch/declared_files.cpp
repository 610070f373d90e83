#include "launcher/agent/watch/declared_files.h"

#include "base/file.h"

namespace tpurun::agent {
namespace {

bool is_open(const WrittenFile& file, const Writers& writers, const Interruptions& interruptions) {
  return writers.of_path.contains(file.path) || interruptions.stopped.contains(file.path);
}

bool has_gained_lines(const WrittenFile& file, int64_t earlier_size) {
  constexpr int64_t kSample = 4096;
  const Fd handle = open_to_read(file.path);
  const int64_t from = std::max(earlier_size, file.size - kSample);
  const std::string end =
      read_at(handle.get(), static_cast<uint64_t>(from), static_cast<size_t>(file.size - from));
  return end.ends_with('\n') && end.find('\0') == std::string::npos;
}

}  // namespace

DeclaredFiles::DeclaredFiles(const Prepare& order, const std::string& home, std::optional<int64_t> lost_since,
                             const std::set<std::string>& restored)
    : finish_file_{expand_home(order.finish_file, home)} {
  history_.probes = {is_appending, has_gained_lines};
  const std::unordered_set<uint64_t> fetched(order.fetched.begin(), order.fetched.end());
  std::unordered_map<std::string, const WrittenFile*> unfetched;
  for (const WrittenFile& file : order.unfetched) unfetched[file.name] = &file;
  for (const DeclaredOutput& output : order.outputs) {
    Declared& declared = outputs_.emplace_back(Declared{expand_home(output.pattern, home), output.fetch});
    find_files(declared.pattern, [&](WrittenFile file) {
      const auto told = unfetched.find(file.name);
      // A restored file is whole, and has a new inode.
      const bool is_restored =
          !order.checkpoints.path.empty() && file.name.starts_with(order.checkpoints.path + "/");
      const bool is_as_told = told != unfetched.end() && told->second->size == file.size &&
                              told->second->modified == file.modified &&
                              (is_restored || told->second->inode == file.inode);
      const bool is_of_lost_attempt =
          output.fetch && !is_restored && file.modified >= lost_since.value_or(INT64_MAX);
      if (told != unfetched.end() && (is_as_told || is_of_lost_attempt)) recovered_.push_back(file.name);
      if (is_as_told || restored.contains(file.path) ||
          (is_of_lost_attempt && !fetched.contains(fingerprint(file)))) {
        file.condition = is_restored || restored.contains(file.path) ? Condition::whole
                         : is_as_told                                ? told->second->condition
                                                                     : Condition::unfinished;
        history_.inherit(file);
      } else {
        declared.before.insert(fingerprint(file));
      }
    });
  }
  if (!order.finish_file.empty())
    find_files(finish_file_.pattern,
               [&](const WrittenFile& file) { finish_file_.before.insert(fingerprint(file)); });
}

DeclaredFiles::Changes DeclaredFiles::find_changes(const Declared& declared) {
  Changes changes;
  if (declared.pattern.empty()) return changes;
  find_files(declared.pattern, [&](WrittenFile file) {
    if (declared.before.contains(fingerprint(file))) {
      changes.has_unchanged = true;
    } else if (changes.files.size() <= kMostWrittenFiles) {
      changes.files.push_back(std::move(file));
    }
  });
  return changes;
}

Writers DeclaredFiles::look_at_outputs(const Interruptions& interruptions, bool is_thorough, Answer& answer) {
  const Time began = monotonic_now();
  WrittenFiles files;
  for (const Declared& output : outputs_) {
    Changes changes = find_changes(output);
    for (WrittenFile& file : changes.files) {
      file.output = static_cast<int>(answer.outputs.size());
      files.push_back(std::move(file));
    }
    answer.outputs.push_back(changes.has_unchanged ? FileState::stale : FileState::missing);
  }
  Writers writers = is_thorough || !history_.are_all_closed(files) ? find_writers() : Writers{};
  history_.update(files, writers, began, monotonic_now());

  std::set<std::pair<int, Condition>> listed;
  for (WrittenFile& file : files) {
    const auto output = static_cast<size_t>(file.output);
    FileState state = FileState::open;
    file.condition = Condition::unfinished;
    if (history_.is_log(file) || interruptions.appended.contains(file.path)) {
      file.condition = Condition::whole;
      state = FileState::written;
    } else if (!is_open(file, writers, interruptions)) {
      file.condition = history_.condition_of(file, interruptions.kills);
      // What an earlier attempt has left unfinished does not spoil what this one has written beside it.
      const FileState stump = history_.is_inherited(file) ? FileState::stale : FileState::unfinished;
      state = file.condition == Condition::unfinished ? stump : FileState::written;
    }
    answer.outputs[output] = std::max(answer.outputs[output], state);
    // Of an output that stays here, one file in each condition tells enough.
    const bool is_listed = outputs_[output].fetch || listed.emplace(file.output, file.condition).second;
    if (is_listed && answer.written.size() <= kMostWrittenFiles) answer.written.push_back(std::move(file));
  }
  return writers;
}

WrittenFiles DeclaredFiles::look(const Interruptions& interruptions) {
  Answer answer;
  look_at_outputs(interruptions, false, answer);
  return std::move(answer.written);
}

Writers DeclaredFiles::describe(const Interruptions& interruptions, Answer& answer) {
  const Changes finish = find_changes(finish_file_);
  Writers writers = look_at_outputs(interruptions, true, answer);
  answer.finish_file = finish.has_unchanged ? FileState::stale : FileState::missing;
  for (const WrittenFile& file : finish.files)
    answer.finish_file = std::max(
        answer.finish_file, is_open(file, writers, interruptions) ? FileState::open : FileState::written);
  return writers;
}

}  // namespace tpurun::agent
