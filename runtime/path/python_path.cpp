// Puts the hook's folder back on PYTHONPATH as a Python starts, after a script has overwritten that. It is
// preloaded into every program of such a script, so it is linked against no libc, and does nothing in others.
#include <array>
#include <cstdlib>
#include <cstring>

// NOLINTNEXTLINE(readability-identifier-naming): the name is Python's.
extern "C" [[gnu::weak]] int Py_IsInitialized();

namespace {

[[gnu::constructor]] void restore_python_path() {
  const char* folder = std::getenv("TPURUN_HOOK");
  const char* path = std::getenv("PYTHONPATH");
  if (&Py_IsInitialized == nullptr || folder == nullptr) return;
  if (path == nullptr || *path == '\0') return void(setenv("PYTHONPATH", folder, 1));
  static std::array<char, 65536> joined;
  const size_t length = std::strlen(folder);
  const size_t rest = std::strlen(path) + 1;
  if (std::strstr(path, folder) != nullptr || length + 1 + rest > joined.size()) return;
  std::memcpy(joined.data(), folder, length + 1);
  *(joined.data() + length) = ':';
  std::memcpy(joined.data() + length + 1, path, rest);
  setenv("PYTHONPATH", joined.data(), 1);
}

}  // namespace
