// The C functions that concern the job as a whole.
#include <array>
#include <atomic>
#include <map>
#include <mutex>

#include "runtime/library/boundary.h"
#include "runtime/rendezvous/store.h"

namespace tpurun::library {
namespace {

thread_local std::array<char, 1024> last_error;
thread_local std::string last_value;

/// The store of a program that runs without tpurun.
std::mutex own_store_mutex;
std::map<std::string, std::string> own_store;

/// A service has a world size but no rank, and is no part of the world.
int job_number(const char* variable, int otherwise) {
  if (!rendezvous::runs_under_tpurun() || environment_value("TPURUN_RANK").empty()) return otherwise;
  return static_cast<int>(parse_integer(environment_value(variable)).value_or(otherwise));
}

}  // namespace

tpurun_status note_error(tpurun_status status, const char* message) noexcept {
  last_error.at(std::string_view(message).copy(last_error.data(), last_error.size() - 1)) = '\0';
  return status;
}

}  // namespace tpurun::library

using namespace tpurun;
using namespace tpurun::library;

const char* tpurun_last_error() { return last_error.data(); }
int tpurun_rank() { return job_number("TPURUN_RANK", 0); }
int tpurun_world_size() { return job_number("TPURUN_WORLD_SIZE", 1); }
void tpurun_set_interrupt_check(int (*check)()) { rendezvous::set_interrupt_check(check); }

void tpurun_heartbeat() {
  static std::atomic<Time> next;
  if (monotonic_now() < next.load()) return;
  next = monotonic_now() + 100ms;
  guarded([] { rendezvous::tell("heartbeat"); });
}

void tpurun_done() {
  guarded([] { rendezvous::tell("done", true); });
}

tpurun_status tpurun_put(const char* key, const void* value, size_t bytes) {
  return guarded([&] {
    require(key != nullptr && (value != nullptr || bytes == 0), "the key or the value is NULL");
    std::string text(static_cast<const char*>(value), static_cast<const char*>(value) + bytes);
    if (rendezvous::runs_under_tpurun()) return rendezvous::put(key, text);
    const std::scoped_lock lock(own_store_mutex);
    own_store[key] = std::move(text);
  });
}

tpurun_status tpurun_get(const char* key, const void** value, size_t* bytes) {
  return guarded([&] {
    require(key != nullptr && value != nullptr && bytes != nullptr, "an argument is NULL");
    if (rendezvous::runs_under_tpurun()) {
      last_value = rendezvous::get(key);
    } else {
      const std::scoped_lock lock(own_store_mutex);
      if (!own_store.contains(key)) throw std::runtime_error(std::string("nobody has put the key ") + key);
      last_value = own_store[key];
    }
    *value = last_value.data();
    *bytes = last_value.size();
  });
}

tpurun_status tpurun_job_barrier() {
  return guarded([] {
    if (rendezvous::runs_under_tpurun()) rendezvous::barrier();
  });
}
