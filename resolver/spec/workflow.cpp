#include "resolver/spec/workflow.h"

#include <array>

namespace tpurun {
namespace {

constexpr int kMostRestarts = 1'000'000;

Strings read_patterns(const Reader& reader) {
  Strings patterns;
  for (const Reader& item : reader.items()) patterns.push_back(item.text());
  return patterns;
}

int read_restart_count(const Reader& reader) {
  return reader.node().text == "0" ? 0 : reader.count(kMostRestarts).value_or(0);
}

void read_occasions(const Reader& reader, Restart& restart) {
  const std::array occasions{&restart.after_failure, &restart.after_stall, &restart.after_host_lost,
                             &restart.after_preemption};
  for (bool* occasion : occasions) *occasion = false;
  for (const Reader& item : reader.items()) {
    if (const auto index = item.choice({"failure", "stall", "host-lost", "preempted"}))
      *occasions.at(*index) = true;
  }
}

}  // namespace

Sync read_sync(const Reader& reader) {
  if (!reader.is_map()) return {reader.text()};
  Sync sync{"."};
  reader.fields({
      {"from", [&](const Reader& r) { sync.from = r.text(); }},
      {"exclude", [&](const Reader& r) { sync.exclude = read_patterns(r); }},
      {"include", [&](const Reader& r) { sync.include = read_patterns(r); }},
  });
  return sync;
}

Restart read_restart(const Reader& reader) {
  if (!reader.is_map()) return {read_restart_count(reader)};
  Restart restart;
  reader.fields({
      {"max", [&](const Reader& r) { restart.most = read_restart_count(r); }},
      {"after", [&](const Reader& r) { read_occasions(r, restart); }},
      {"exit_codes",
       [&](const Reader& r) {
         for (const Reader& item : r.items()) restart.exit_codes.push_back(item.count(255).value_or(1));
       }},
      {"wait",
       [&](const Reader& r) {
         const Duration wait = r.duration(true);
         restart.wait = wait == kNever ? 0ms : wait;
       }},
  });
  return restart;
}

Hooks read_hooks(const Reader& reader) {
  Hooks hooks;
  reader.fields({
      {"before_attempt", [&](const Reader& r) { hooks.before_attempt = r.lines(); }},
      {"after", [&](const Reader& r) { hooks.after = r.lines(); }},
  });
  return hooks;
}

}  // namespace tpurun
