#include "base/parallel.h"

#include <algorithm>
#include <atomic>
#include <future>
#include <system_error>
#include <vector>

namespace tpurun {

void for_each_at_once(size_t count, size_t width, const std::function<void(size_t)>& work) {
  std::atomic<size_t> next = 0;
  const auto take_turns = [&] {
    try {
      for (size_t i = 0; (i = next++) < count;) work(i);
    } catch (...) {
      next = count;  // Or each of the rest might take its whole timeout too.
      throw;
    }
  };
  std::vector<std::future<void>> helpers;
  try {
    while (helpers.size() + 1 < std::min(count, width))
      helpers.push_back(std::async(std::launch::async, take_turns));
  } catch (const std::system_error&) {
    helpers.shrink_to_fit();  // Fewer will do.
  }
  take_turns();
  for (std::future<void>& helper : helpers) helper.get();
}

}  // namespace tpurun
