#include "resolver/spec/workflow.h"

#include <array>
#include <filesystem>

#include "base/bucket_url.h"
#include "base/file.h"

namespace tpurun {
namespace {

constexpr int kMostRestarts = 1'000'000, kMostCopies = 16;
constexpr int64_t kSmallestLogLimit = 1000;

Strings read_patterns(const Reader& reader) {
  Strings patterns;
  for (const Reader& item : reader.items()) patterns.push_back(item.text());
  return patterns;
}

int read_count_from_0(const Reader& reader, int most) {
  return reader.node().text == "0" ? 0 : reader.count(most).value_or(0);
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

/// A bucket's prefix comes out in its plain form.
std::string read_place(const Reader& reader, bool may_be_folder) {
  std::string place = reader.text();
  if (const std::optional<BucketUrl> url = BucketUrl::parse(place)) return url->text();
  if (!place.empty() && (!may_be_folder || contains(place, "://")))
    reader.mismatch(std::string(may_be_folder ? "a folder on this machine, or " : "") +
                        "s3://BUCKET/PREFIX or gs://BUCKET/PREFIX",
                    may_be_folder ? "" : "for a copy on this machine, say `here: true`");
  return place;
}

/// Without a slash at its end.
std::string plain_path(const std::string& path) {
  return (std::filesystem::path(path) / "").lexically_normal().parent_path();
}

DataSet read_data_set(const Reader& item) {
  DataSet set;
  if (!item.is_map()) set.from = read_place(item, true);
  if (item.is_map())
    item.fields({
        {"from", [&](const Reader& r) { set.from = read_place(r, true); }},
        {"to", [&](const Reader& r) { set.to = plain_path(read_path(r)); }},
    });
  if (set.to.empty()) set.to = leaf_of(plain_path(set.from));
  if (set.from.empty()) {
    item.diagnostics().error(item.place(), "this data has no `from`");
  } else if (set.to.empty() || set.to == "." || !stays_inside(set.to) || (set.to + "/").starts_with("~/")) {
    item.diagnostics().error(item.place(), "this data needs a `to` inside the work folder",
                             "as in `to: data`");
  }
  return set;
}

DeclaredOutput read_output(const Reader& item) {
  if (!item.is_map()) return {read_path(item)};
  DeclaredOutput output;
  item.fields({
      {"path", [&](const Reader& r) { output.pattern = read_path(r); }},
      {"fetch", [&](const Reader& r) { output.fetch = r.boolean(); }},
      {"to", [&](const Reader& r) { output.to = read_place(r, true); }},
  });
  if (output.pattern.empty()) item.diagnostics().error(item.place(), "this output has no `path`");
  return output;
}

}  // namespace

std::string read_path(const Reader& reader) {
  std::string path = reader.text();
  if (contains(path, "://"))
    reader.mismatch(
        "a path on the hosts",
        "tpurun cannot see what is written to a URL; have the job write a file, and give that a `to`");
  return path;
}

std::vector<DeclaredOutput> read_outputs(const Reader& reader) {
  std::vector<DeclaredOutput> outputs;
  for (const Reader& item : reader.items()) {
    DeclaredOutput& output = outputs.emplace_back(read_output(item));
    output.pattern = plain_path(output.pattern);
    output.fetch = output.fetch && stays_inside(output.pattern) && !(output.pattern + "/").starts_with("~/");
    if (!output.to.empty() && !output.fetch)
      item.diagnostics().error(item.place(), "this output has a `to`, but stays on the hosts",
                               "only a path inside the work folder is fetched, and none with `fetch: false`");
  }
  return outputs;
}

void read_logs(const Reader& reader, Plan& plan) {
  const auto read_limit = [&](const Reader& r) {
    const std::string text = lower(r.node().text);
    plan.log_limit = text == "off" ? INT64_MAX : parse_bytes(text).value_or(0);
    if (plan.log_limit < kSmallestLogLimit)
      r.mismatch("a size of 1 kB or more", "write it as 500kB, 10MiB, 1GB or off");
  };
  reader.fields({{"limit", read_limit}});
}

Sync read_sync(const Reader& reader) {
  if (!reader.is_map()) return {reader.text()};
  Sync sync{"."};
  reader.fields({
      {"from", [&](const Reader& r) { sync.from = r.text(); }},
      {"exclude", [&](const Reader& r) { sync.exclude = read_patterns(r); }},
      {"include", [&](const Reader& r) { sync.include = read_patterns(r); }},
      {"follow", [&](const Reader& r) { sync.follow = read_patterns(r); }},
      {"refresh", [&](const Reader& r) { sync.refresh = r.boolean(); }},
  });
  return sync;
}

std::vector<DataSet> read_data(const Reader& reader) {
  std::vector<DataSet> sets;
  for (const Reader& item : reader.items()) {
    const DataSet set = read_data_set(item);
    const auto overlaps = [&](const DataSet& other) {
      return (set.to + "/").starts_with(other.to + "/") || other.to.starts_with(set.to + "/");
    };
    if (!set.to.empty() && any_of(sets, overlaps))
      item.diagnostics().error(item.place(), "other data goes to " + set.to + " too",
                               "give each its own `to`");
    sets.push_back(set);
  }
  return sets;
}

void read_setup(const Reader& reader, Plan& plan) {
  if (!reader.is_map()) return void(plan.setup = reader.lines());
  reader.fields({
      {"run", [&](const Reader& r) { plan.setup = r.lines(); }},
      {"when_changed", [&](const Reader& r) { plan.setup_inputs = mapped(read_patterns(r), plain_path); }},
  });
  if (plan.setup.empty()) reader.diagnostics().error(reader.place(), "`setup` has no `run`");
}

Restart read_restart(const Reader& reader) {
  if (!reader.is_map()) return {read_count_from_0(reader, kMostRestarts)};
  Restart restart;
  reader.fields({
      {"max", [&](const Reader& r) { restart.most = read_count_from_0(r, kMostRestarts); }},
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
      {"warm", [&](const Reader& r) { restart.is_warm = r.boolean(); }},
  });
  return restart;
}

Hooks read_hooks(const Reader& reader) {
  Hooks hooks;
  reader.fields({
      {"before_attempt", [&](const Reader& r) { hooks.before_attempt = r.lines(); }},
      {"after", [&](const Reader& r) { hooks.after = r.lines(); }},
      {"notify", [&](const Reader& r) { hooks.notify = r.lines(); }},
  });
  return hooks;
}

Checkpoints read_checkpoints(const Reader& reader) {
  Checkpoints checkpoints;
  const auto read_folder = [&](const Reader& r) {
    const std::string given = read_path(r);
    if (given.empty()) return;
    std::string& path = checkpoints.path = plain_path(given);
    if (path.empty()) path = ".";
    if (path == "." || path == "/" || path == "~" || path.ends_with("..") || contains(path, "*"))
      r.mismatch("a folder that holds nothing but checkpoints",
                 "name one such as ckpt/; everything in it is copied with each save");
  };
  if (!reader.is_map()) {
    read_folder(reader);
    return checkpoints;
  }
  reader.fields({
      {"path", read_folder},
      {"copies", [&](const Reader& r) { checkpoints.copies = read_count_from_0(r, kMostCopies); }},
      {"to", [&](const Reader& r) { checkpoints.to = read_place(r, false); }},
      {"here", [&](const Reader& r) { checkpoints.here = r.boolean(); }},
      {"marker", [&](const Reader& r) { checkpoints.marker = r.text(); }},
      {"exclude", [&](const Reader& r) { checkpoints.exclude = read_patterns(r); }},
      {"restore", [&](const Reader& r) { checkpoints.restores_own = r.choice({"all", "own"}) == 1; }},
  });
  if (checkpoints.path.empty()) reader.diagnostics().error(reader.place(), "`checkpoints` has no `path`");
  return checkpoints;
}

Queue read_queue(const Reader& reader) {
  if (!reader.is_map()) return {reader.boolean()};
  Queue queue{true};
  reader.fields({
      {"hosts", [&](const Reader& r) { queue.hosts = r.count(kMostHosts).value_or(0); }},
      {"wait", [&](const Reader& r) { queue.wait = r.duration(); }},
  });
  return queue;
}

Via read_via(const Reader& reader) {
  if (!reader.is_map()) return {reader.text()};
  Via via;
  reader.fields({
      {"host", [&](const Reader& r) { via.host = r.text(); }},
      {"copy_key", [&](const Reader& r) { via.copy_key = r.text(); }},
  });
  return via;
}

}  // namespace tpurun
