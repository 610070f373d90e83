#pragma once

#include <doctest/doctest.h>

#include <cstdlib>
#include <filesystem>
#include <ostream>
#include <random>

#include "base/file.h"

namespace tpurun {

/// The value, or a failed test.
template <class T>
T must(std::optional<T> value) {
  if (!value) throw std::logic_error("expected a value");
  return *std::move(value);
}

#define CHECK_SAYS(text, words) CHECK_MESSAGE(contains(text, words), text)

class Dice {
 public:
  explicit Dice(uint64_t seed) : engine_(seed) {}
  int between(int low, int high) {
    return low + static_cast<int>(engine_() % static_cast<uint64_t>(high - low + 1));
  }
  size_t below(size_t count) { return engine_() % count; }
  bool one_in(int n) { return between(1, n) == 1; }
  std::string text(size_t longest, std::string_view letters) {
    std::string result(below(longest + 1), ' ');
    for (char& c : result) c = letters[below(letters.size())];
    return result;
  }

 private:
  std::mt19937_64 engine_;
};

class TemporaryFolder {
 public:
  TemporaryFolder() { REQUIRE(mkdtemp(path_.data()) != nullptr); }
  ~TemporaryFolder() {
    std::error_code ignored;
    std::filesystem::remove_all(path_, ignored);
  }
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;

  const std::string& path() const { return path_; }
  std::string write(const std::string& name, std::string_view text) const {
    const std::filesystem::path file = path_ + "/" + name;
    std::filesystem::create_directories(file.parent_path());
    REQUIRE(replace_file(file, text));
    return file;
  }

 private:
  std::string path_ = std::filesystem::temp_directory_path() / "tpurun-test-XXXXXX";
};

}  // namespace tpurun
