// tpurun ls
#include <fmt/core.h>

#include <filesystem>
#include <thread>

#include "base/parallel.h"
#include "cli/commands.h"
#include "cli/run_status.h"
#include "cli/table.h"
#include "launcher/record/run_directory.h"
#include "launcher/sync/listing.h"

namespace tpurun {
namespace {

/// What is stored, if the hosts cannot be asked.
Json refreshed_status(const std::string& path, Json stored) try {
  return stored["outcome"] == "detached" && !stored.contains("via") ? current_status(path, ReportPart::head)
                                                                    : stored;
} catch (const std::runtime_error& error) {
  fmt::print(stderr, "tpurun: warning: {}: {}\n", run_id_of(path), error.what());
  return stored;
}

Strings row_of(const Json& status) {
  return {text_of(status, "run_id"),
          state_of(status),
          text_of(status, "exit_code"),
          age_of(status),
          length_of(status),
          hosts_of(status, 2),
          commit_of(status),
          command_of(status, 40),
          printable(headline_of_report(status).substr(0, 70))};
}

std::string tabulate(std::vector<Strings> rows) {
  if (rows.empty()) return {};
  rows.insert(rows.begin(), {"run", "state", "exit", "age", "took", "hosts", "commit", "command", "cause"});
  return format_table(rows, {"commit", "hosts", "age", "took", "command"});
}

/// By its content. A file that was too large for a hash is known by its place and its size.
Strings find_makers(const std::string& file) {
  const bool is_file = std::filesystem::is_regular_file(file);
  const std::optional<uint64_t> hash = is_file ? sync::hash_file(file) : std::nullopt;
  if (!hash)
    throw UsageError(fmt::format("cannot read {}: {}", file,
                                 is_file || !exists(file) ? error_text(errno) : "it is not a plain file"));
  const Json hash_text = hash_json(hash);
  const Json place = std::filesystem::canonical(file).string();
  const auto bytes = std::filesystem::file_size(file);
  Strings makers;
  Strings likely;
  for (const std::string& path : list_runs()) {
    const std::string report = file_text(path + run_file::kReport);
    // A run that goes on has no report yet.
    if (report.empty() && has(load_made_files(path), hash, &MadeFile::hash)) makers.push_back(path);
    const bool has_hash = contains(report, "\"hash\": " + hash_text.dump());
    if (!has_hash && !(contains(report, "\"hash\": null") && contains(report, trim(dump(place))))) continue;
    const Json outputs = read_report(path, ReportPart::all).value("outputs", Json::array());
    const auto lists = [&](const Json& wanted) {
      return any_of(outputs, [&](const Json& each) {
        return each.at("bytes") == bytes && each.at("hash") == wanted &&
               (!wanted.is_null() || each.at("to") == place);
      });
    };
    if (lists(hash_text)) makers.push_back(path);
    if (likely.empty() && lists(nullptr)) likely.push_back(path);
  }
  if (makers.empty() && !likely.empty())
    fmt::print(stderr, "tpurun: no hash matches, but this run left a file of that size there\n");
  return makers.empty() ? likely : makers;
}

}  // namespace

void print_runs(const std::string& runs, bool json) {
  const Json all = Json::parse(runs);
  fmt::print("{}", json ? dump(all, 2) : tabulate(mapped(all, row_of)));
}

int ls_command(const LsOptions& options) {
  const Strings paths = options.made ? find_makers(*options.made) : list_runs();
  std::vector<Strings> rows(paths.size());
  for_each_at_once(
      paths.size(), options.refreshes ? 1 : std::clamp(std::thread::hardware_concurrency(), 1U, 8U),
      [&](size_t i) {
        Json status = stored_status(paths[i], ReportPart::head);
        if (options.refreshes) status = refreshed_status(paths[i], status);
        for (const char* key : {"ranks", "outputs"}) status.erase(key);
        rows[i] = options.json ? Strings{"  " + replace_all(std::string(trim(dump(status, 2))), "\n", "\n  ")}
                               : row_of(status);
      });
  const auto as_json = [&] {
    return rows.empty()
               ? "[]\n"
               : "[\n" + join(mapped(rows, [](const Strings& row) { return row[0]; }), ",\n") + "\n]\n";
  };
  fmt::print("{}", options.json ? as_json() : tabulate(std::move(rows)));
  if (!options.made || !paths.empty()) return 0;
  fmt::print(stderr, "tpurun: no stored run lists an output with the content of {}\n", *options.made);
  return exit_status::kFailed;
}

}  // namespace tpurun
