#include "launcher/protocol/checkpoint.h"

#include <array>
#include <cctype>
#include <map>

namespace tpurun {
namespace {

bool is_digit(char c) { return std::isdigit(static_cast<unsigned char>(c)) != 0; }

/// Whether the number between `before` and `after` tells apart the files of one save, as a rank's does.
bool numbers_a_part(std::string_view before, std::string_view after) {
  // The last ones are Trainer's rng_state_3.pth and Accelerate's random_states_3.pkl.
  constexpr std::array kWords{"rank",    "shard", "part",  "node",   "host",      "worker",       "proc",
                              "process", "-of",   "layer", "expert", "rng_state", "random_states"};
  if (after.starts_with("-of-") || (after.ends_with(".distcp") && !contains(after, "/"))) return true;
  const std::string word = lower(before.substr(0, before.find_last_not_of("-_.=") + 1));
  return std::ranges::any_of(kWords, [&](const char* known) { return word.ends_with(known); });
}

std::string without_numbers(std::string_view name, bool keeps_parts) {
  std::string result;
  for (size_t i = 0; i < name.size();) {
    size_t end = i;
    while (end < name.size() && is_digit(name[end])) ++end;
    if (end == i) {
      result += name[i++];
      continue;
    }
    const bool is_kept = keeps_parts && numbers_a_part(name.substr(0, i), name.substr(end));
    result += is_kept ? name.substr(i, end - i) : "#";
    i = end;
  }
  return result;
}

}  // namespace

std::string slot_of(std::string_view name) { return without_numbers(name, true); }
std::string family_of(std::string_view slot) { return without_numbers(slot, false); }

SavedFiles files_for(const Checkpoint& checkpoint, int seat) {
  std::map<std::string_view, const SavedFile*> chosen;
  for (const SavedFile& file : checkpoint.files) {
    const SavedFile*& best = chosen[file.name];
    if (best == nullptr || file.seat == seat || (best->seat != seat && file.seat < best->seat)) best = &file;
  }
  SavedFiles files;
  for (const auto& entry : chosen) files.push_back(*entry.second);
  return files;
}

}  // namespace tpurun
