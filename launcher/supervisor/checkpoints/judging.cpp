#include "launcher/supervisor/checkpoints/judging.h"

#include <fnmatch.h>

#include <array>
#include <map>

namespace tpurun::supervision {
namespace {

/// The files that all ranks write alike, such as `step-#/rank#.pt`.
struct Family {
  std::map<std::pair<int, std::string>, int64_t> members;  ///< By seat and slot.
  int64_t most = 0;
  bool is_known = false;
  bool is_expected = false;  ///< It has been part of every save.
};
using Families = std::map<std::string, Family>;

/// A library that writes a file like `sign` ends each save with `marker`.
struct Format {
  const char* sign;
  const char* marker;
};
constexpr std::array kFormats{Format{"*.distcp", ".metadata"},
                              Format{"training_args.bin", "trainer_state.json"},
                              Format{"rng_state*.pth", "trainer_state.json"}};
/// Orbax renames a folder that holds this, once all of it is there.
constexpr const char* kOrbaxFile = "_CHECKPOINT_METADATA";
constexpr std::array kTemporary{"*.tmp",    "*.tmp.*", "*.tmp/*",  "*.temp",           "*.part",
                                "*_tmp",    "*_tmp/*", "*-tmp*/*", "tmp-checkpoint-*", "*is-incomplete.txt",
                                "*.partial"};
constexpr std::array kSettings{"*config*", "*args*", "*hparams*", "README*"};
constexpr std::array kExtras{"*best*", "eval*", "*[_.-]eval*"};
constexpr std::array kRanked{"*rank#*",   "*rank?#*",      "*shard#*",
                             "*shard?#*", "*rng_state_#*", "*random_states_#*"};

/// The pattern may name the whole of it, or its last part.
bool matches(const std::string& pattern, const std::string& name) {
  return fnmatch(pattern.c_str(), name.c_str(), 0) == 0 ||
         fnmatch(pattern.c_str(), name.substr(name.rfind('/') + 1).c_str(), 0) == 0;
}

Families families_of(const SaveSigns& signs) {
  Families families;
  for (const auto& [slot, count, seat] : signs.shape) {
    Family& family = families[family_of(slot)];
    family.members[{seat, slot}] = 0;
    family.is_known = true;
    family.is_expected = family.is_expected || count > 0;
  }
  for (const auto& [slot, count, seat] : signs.writes) {
    Family& family = families[family_of(slot)];
    family.members[{seat, slot}] = count;
    family.most = std::max(family.most, count);
  }
  return families;
}

int64_t most_writes(const Families& families, const std::string& pattern) {
  int64_t most = 0;
  for (const auto& [name, family] : families) most = std::max(most, matches(pattern, name) ? family.most : 0);
  return most;
}

/// Nothing if no marker is known.
std::optional<Wholeness> judge_by_marker(const Families& families, const SaveSigns& signs) {
  std::optional<Wholeness> result;
  const auto compare = [&](int64_t saves_begun, const std::string& marker) {
    if (saves_begun == 0) return;
    const int64_t saves_ended = most_writes(families, marker);
    result = std::min(result.value_or(Wholeness::certain), saves_ended == 0            ? Wholeness::torn
                                                           : saves_ended < saves_begun ? Wholeness::odd
                                                                                       : Wholeness::certain);
  };
  for (const auto& [sign, marker] : kFormats) compare(most_writes(families, sign), marker);
  if (!signs.marker.empty()) compare(count_saves(signs.writes), family_of(signs.marker));
  return result;
}

/// Some rank is a save behind, or in a first save has not written its file.
bool is_uneven(const std::string& name, const Family& family, const SaveSigns& signs) {
  if (family.most == 0) return false;
  if (std::ranges::any_of(family.members, [&](const auto& member) { return member.second != family.most; }))
    return true;
  const bool is_ranked = !contains(name, "-of-") &&
                         std::ranges::any_of(kRanked, [&](auto* pattern) { return matches(pattern, name); });
  const auto members = static_cast<int>(family.members.size());
  return !family.is_known && signs.marker.empty() && is_ranked && members < signs.ranks &&
         members != signs.hosts;
}

/// Nothing has been written that earlier saves lead one to expect.
bool is_of_new_kind(const Families& families) {
  return std::ranges::none_of(
      families, [](const auto& each) { return each.second.is_expected && each.second.most > 0; });
}

/// Settings are often written once, before the first save, and the best model only when there is a better.
bool is_occasional(const std::string& name) {
  const auto is_named = [&](const char* pattern) { return matches(pattern, name); };
  return std::ranges::any_of(kExtras, is_named) ||
         (!contains(name, "#") && std::ranges::any_of(kSettings, is_named));
}

}  // namespace

int64_t count_saves(const std::vector<Writes>& writes) {
  return std::ranges::max(writes, {}, &Writes::count).count;
}

Wholeness judge_save(const SaveSigns& signs) {
  const Families families = families_of(signs);
  const std::optional<Wholeness> by_marker = judge_by_marker(families, signs);
  if (by_marker == Wholeness::torn) return Wholeness::torn;
  if (std::ranges::any_of(kTemporary,
                          [&](const char* pattern) { return most_writes(families, pattern) > 0; }))
    return Wholeness::odd;
  if (most_writes(families, kOrbaxFile) > 0) return Wholeness::certain;
  if (std::ranges::any_of(families,
                          [&](const auto& each) { return is_uneven(each.first, each.second, signs); }))
    return Wholeness::odd;
  if (by_marker) return *by_marker;

  const int64_t saves = count_saves(signs.writes);
  const bool is_new_kind = is_of_new_kind(families);
  Wholeness result = is_new_kind && saves == 1 ? Wholeness::likely : Wholeness::certain;
  for (const auto& [name, family] : families) {
    // One that is exactly a save behind the others is about to be written. One that lags further is not part
    // of every save.
    const bool is_regular = is_new_kind ? family.most > 0 : family.is_expected || family.most > 1;
    if (family.most == saves - 1 && is_regular && !is_occasional(name)) return Wholeness::odd;
    if (family.most < saves && family.most > 1) result = Wholeness::likely;
  }
  return result;
}

std::vector<Writes> shape_after(const SaveSigns& signs) {
  constexpr size_t kMostRemembered = 4096;
  const int64_t saves = count_saves(signs.writes);
  std::vector<Writes> shape;
  const Families families = families_of(signs);
  const bool is_new_kind = is_of_new_kind(families);
  for (const auto& [name, family] : families) {
    // What has been missing from a save, such as the best model so far, is not waited for again. Files of a
    // new kind may be the rest of the last save, and so take nothing from its shape.
    const bool is_expected =
        !is_occasional(name) &&
        (family.most == 0 ? is_new_kind && family.is_expected
                          : family.most == saves && (family.is_expected || !family.is_known || saves > 1));
    for (const auto& [member, count] : family.members) {
      if (count > 0 || (family.most == 0 && shape.size() < kMostRemembered))
        shape.push_back({member.second, is_expected ? 1 : 0, member.first});
    }
  }
  return shape;
}

}  // namespace tpurun::supervision
