#pragma once

#include <doctest/doctest.h>

#include <cstdlib>
#include <filesystem>
#include <ostream>

#include "base/file.h"
#include "tests/support/dice.h"

namespace tpurun {

/// The value, or a failed test.
template <class T>
T must(std::optional<T> value) {
  if (!value) throw std::logic_error("expected a value");
  return *std::move(value);
}

#define CHECK_SAYS(text, words) CHECK_MESSAGE(contains(text, words), text)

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
