#include "tests/savers/saver.h"

#include <fmt/format.h>

#include <array>
#include <set>

namespace tpurun::savers {
namespace {

using Kind = Deed::Kind;

template <class T, size_t N>
T pick(Dice& dice, const std::array<T, N>& choices) {
  return choices.at(dice.below(N));
}

std::string sealed(int64_t step, const std::string& stem, size_t size) {
  std::string text = fmt::format("{:08} {} ", step, stem);
  text.resize(std::max(size, text.size()), static_cast<char>('a' + (step % 26)));
  return text + fmt::format("{:016x}", std::hash<std::string>()(text));
}

std::optional<int64_t> step_in(const std::string& text) {
  constexpr size_t kSum = 16;
  const std::string body = text.substr(0, text.size() - std::min(text.size(), kSum));
  const bool is_whole = text == body + fmt::format("{:016x}", std::hash<std::string>()(body));
  return is_whole ? parse_integer(body.substr(0, 8)) : std::nullopt;
}

}  // namespace

Saver::Saver(Dice& dice)
    : hosts(dice.between(1, 3)),
      shares_disk(dice.one_in(5)),
      layout_(static_cast<Layout>(dice.below(4))),
      renames_(dice.one_in(3)),
      deletes_first_(dice.one_in(6)),
      skips_torn_(dice.one_in(3)),
      has_settings_(dice.one_in(3)),
      kept_(dice.between(0, 2)),
      steps_a_save_(pick(dice, std::array{1, 1, 2, 5})),
      saves_an_extra_(pick(dice, std::array{0, 0, 2, 3})),
      log_(dice.between(0, 3)),
      status_(dice.between(0, 3)),
      size_(pick(dice, std::array<size_t, 3>{40, 2'000, 70'000})),
      step_time_(pick(dice, std::array<Duration, 4>{10ms, 300ms, 2s, 20s})),
      write_time_(pick(dice, std::array<Duration, 3>{2ms, step_time_ / 10, step_time_ / 2})),
      pause_(pick(dice, std::array<Duration, 4>{0ms, 0ms, step_time_ / 4, step_time_ * 2})),
      salt_(dice.below(SIZE_MAX)) {
  constexpr std::array kNames{std::array{"model.pt", "optim.pt"}, std::array{"weights.npz", "cursor.jsonl"},
                              std::array{"model_rank0.pt", "metrics.csv"}, std::array{"a.out", "state.log"}};
  const auto& names = kNames.at(dice.below(kNames.size()));
  const bool has_shards = dice.one_in(2);
  for (int i = dice.between(has_shards ? 0 : 1, 2); i > 0; --i)
    parts_.push_back({0, names.at(parts_.size())});
  for (int host = 0; host < hosts && has_shards; ++host)
    parts_.push_back({host, fmt::format("rank{}.pt", host)});
  last_file_ = pick(dice, std::array{"", "", "DONE", ".metadata"});
  if (layout_ == Layout::numbered_files && last_file_ == ".metadata") last_file_.clear();
  if (last_file_ == "DONE") marker = "*DONE";
  if (!last_file_.empty()) parts_.push_back({0, last_file_});
}

std::string Saver::describe() const {
  Strings stems;
  for (const Part& part : parts_) stems.push_back(part.stem);
  return fmt::format(
      "{} hosts{}, layout {}, {} of {} B, renames {}, deletes first {}, keeps {}, every {} steps of {} ms, "
      "writes {} ms, pauses {} ms, log {}, status {}, extra {}",
      hosts, shares_disk ? " on one disk" : "", static_cast<int>(layout_), join(stems, " "), size_, renames_,
      deletes_first_, kept_, steps_a_save_, step_time_.count(), write_time_.count(), pause_.count(), log_,
      status_, saves_an_extra_);
}

int64_t Saver::room_needed() const {
  const bool grows =
      saves_an_extra_ > 0 || (layout_ != Layout::in_place && (kept_ == 0 || (hosts > 1 && !shares_disk)));
  return grows || size_ < 10'000 ? 0 : static_cast<int64_t>((size_ + 4000) * parts_.size()) * (kept_ + 2);
}

std::string Saver::folder_of_save(int64_t step) const {
  if (layout_ == Layout::numbered_folders) return fmt::format("step-{}/", step);
  if (layout_ != Layout::random_folders) return {};
  Dice dice(salt_ + static_cast<uint64_t>(step));
  std::string name = "tmp";
  while (name.size() < 11)
    name += dice.text(1, salt_ % 2 == 0 ? "abcdef0123456789" : "abcdefghijklmnopqrstuvwxyz_0123456789");
  return name + "/";
}

std::string Saver::name_of(const Part& part, int64_t step) const {
  return layout_ == Layout::numbered_files ? fmt::format("{}.{}", step, part.stem)
                                           : folder_of_save(step) + part.stem;
}

Duration Saver::write_file(std::vector<Deed>& deeds, Duration at, int host, const std::string& name,
                           const std::string& text, Duration length) const {
  const std::string first = renames_ ? name + ".part" : name;
  deeds.push_back({at, host, Kind::open, first});
  deeds.push_back({at + length / 3, host, Kind::write, first, text.substr(0, text.size() * 3 / 4)});
  deeds.push_back({at + length, host, Kind::write, first, text.substr(text.size() * 3 / 4)});
  deeds.push_back({at + length, host, Kind::close, first});
  if (renames_) deeds.push_back({at + length, host, Kind::rename, first, name});
  return at + length;
}

/// Only rank 0 removes folders, as in most programs.
void Saver::remove_save(std::vector<Deed>& deeds, Duration at, int64_t step) const {
  if (layout_ == Layout::in_place || kept_ == 0 || step <= 0) return;
  if (layout_ != Layout::numbered_files) return deeds.push_back({at, 0, Kind::remove, folder_of_save(step)});
  for (const Part& part : parts_) deeds.push_back({at, part.host, Kind::remove, name_of(part, step)});
}

std::vector<Deed> Saver::begin_attempt(int attempt) const {
  std::vector<Deed> deeds;
  if (has_settings_ && attempt == 0) write_file(deeds, 0ms, 0, "settings.json", "{}", 1ms);
  if (log_ == 1 || log_ == 2) deeds.push_back({2ms, 0, log_ == 1 ? Kind::append_to : Kind::open, "history"});
  deeds.push_back({500ms, 0, Kind::remove, "nothing"});
  return deeds;
}

std::vector<Deed> Saver::take_step(int64_t step, Dice& dice) const {
  std::vector<Deed> deeds;
  const std::string note = fmt::format("step {}\n", step);
  if (status_ == 1) write_file(deeds, 0ms, 0, "progress", note, 0ms);
  Duration end = step_time_;
  if (log_ == 3) deeds.push_back({end, 0, Kind::append_to, "history"});
  if (log_ > 0) deeds.push_back({end, 0, Kind::write, "history", note});
  if (log_ == 3) deeds.push_back({end, 0, Kind::close, "history"});
  if (status_ == 2) write_file(deeds, end, 0, "progress", note, 0ms);
  if (step % steps_a_save_ == 0) {
    const int64_t oldest = step - (int64_t{kept_} * steps_a_save_);
    if (deletes_first_) remove_save(deeds, end, oldest);
    std::map<int, Duration> free_at;
    for (const Part& part : parts_) {
      const bool is_last = part.stem == last_file_;
      const Duration late(dice.between(0, static_cast<int>(dice.one_in(4) ? step_time_.count() : 2)));
      const Duration at = is_last                       ? end + pause_
                          : free_at.contains(part.host) ? free_at[part.host] + pause_
                                                        : step_time_ + late;
      free_at[part.host] =
          write_file(deeds, at, part.host, name_of(part, step), sealed(step, part.stem, is_last ? 0 : size_),
                     is_last ? 1ms : write_time_);
      end = std::max(end, free_at[part.host]);
    }
    if (saves_an_extra_ > 0 && step / steps_a_save_ % saves_an_extra_ == 0)
      end = write_file(deeds, end, 0, fmt::format("epoch_{}.bin", step), sealed(step, "extra", size_),
                       write_time_);
    if (!deletes_first_) remove_save(deeds, end, oldest);
  }
  deeds.push_back({end + 1ms, 0, Kind::remove, "nothing"});
  return deeds;
}

std::optional<int64_t> Saver::resume(const Contents& files) const {
  constexpr int64_t kMostSteps = 400;
  for (int64_t step = layout_ == Layout::in_place ? steps_a_save_ : kMostSteps; step > 0; --step) {
    if (step % steps_a_save_ != 0) continue;
    std::multiset<std::optional<int64_t>> found;
    for (const Part& part : parts_) {
      if (const auto file = files.find(name_of(part, step)); file != files.end())
        found.insert(step_in(file->second));
    }
    if (found.empty()) continue;
    if (*found.begin() && found.count(*found.begin()) == parts_.size()) return *found.begin();
    if (!skips_torn_ || layout_ == Layout::in_place) return std::nullopt;
  }
  return 0;
}

}  // namespace tpurun::savers
