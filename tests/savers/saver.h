// A seeded job that saves. Each file of a save carries its step and a checksum, so that whether a folder can
// be resumed from is known without any of tpurun's rules.
#pragma once

#include <map>
#include <optional>

#include "base/text.h"
#include "base/time.h"
#include "tests/support/dice.h"

namespace tpurun::savers {

/// By name.
using Contents = std::map<std::string, std::string>;

struct Deed {
  enum class Kind : uint8_t { open, append_to, write, close, rename, remove };
  Duration at{};  ///< Since the step began.
  int host = 0;
  Kind kind{};
  std::string name, text;  ///< The text of a rename is the new name.
};

class Saver {
 public:
  explicit Saver(Dice& dice);

  int hosts = 1;
  bool shares_disk = false;
  std::string marker;
  /// What the job needs on one host's disk; 0 if it keeps every save.
  int64_t room_needed() const;

  std::vector<Deed> begin_attempt(int attempt) const;
  /// The next step begins with the last of these.
  std::vector<Deed> take_step(int64_t step, Dice& dice) const;
  /// The step that it would resume from; nothing if it would find a torn or a mixed save.
  std::optional<int64_t> resume(const Contents& files) const;
  bool is_quick() const { return step_time_ * steps_a_save_ < 2s; }
  int64_t save_before(int64_t step) const { return step - steps_a_save_; }
  std::string describe() const;

 private:
  enum class Layout : uint8_t { in_place, numbered_files, numbered_folders, random_folders };
  struct Part {
    int host = 0;
    std::string stem;
  };

  std::string folder_of_save(int64_t step) const;
  std::string name_of(const Part& part, int64_t step) const;
  Duration write_file(std::vector<Deed>& deeds, Duration at, int host, const std::string& name,
                      const std::string& text, Duration length) const;
  void remove_save(std::vector<Deed>& deeds, Duration at, int64_t step) const;

  Layout layout_;
  std::vector<Part> parts_;
  std::string last_file_;
  bool renames_, deletes_first_, skips_torn_, has_settings_;
  int kept_, steps_a_save_, saves_an_extra_, log_, status_;
  size_t size_;
  Duration step_time_, write_time_, pause_;
  uint64_t salt_;
};

}  // namespace tpurun::savers
