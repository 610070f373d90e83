// tpurun diff
#include <fmt/core.h>

#include <filesystem>
#include <map>

#include "base/child.h"
#include "base/interruption.h"
#include "cli/arguments.h"
#include "cli/run_status.h"
#include "cli/running.h"

namespace tpurun {
namespace {

namespace fs = std::filesystem;

constexpr Duration kLongestComparison = 10min;

struct Side {
  std::string name, spec_text, start;
  std::optional<sync::SourceTree> code;
  std::string own_files;            ///< Those that a host had in place of the snapshot's.
  std::optional<std::string> data;  ///< Only a report has its hashes.
};

std::string describe_start(const Request& request, const GitState& git) {
  return fmt::format("tpurun {}\n{}", shell_words(job_arguments(request)),
                     git.commit.empty() ? "" : "commit " + git.commit + "\n");
}

Journal journal_of(const std::string& path) {
  Journal journal = load_journal(path);
  if (!journal.folder.empty()) return journal;
  if (journal.via_host.empty()) return require_journal(path);
  throw UsageError(fmt::format("the code of {} is kept on {}", journal.run.id, journal.via_host));
}

void add_what_hosts_had(Side& side, const Json& report) {
  for (const Json& warning : report.value("warnings", Json::array())) {
    if (text_of(warning, "kind") == problem_name(Problem::sync_kept))
      side.own_files += text_of(warning, "message") + "\n";
  }
  if (!report.contains("data")) return;
  side.data.emplace();
  for (const Json& set : report.at("data"))
    *side.data += fmt::format("{} has the hash {}\n", text_of(set, "to"), text_of(set, "hash"));
}

Side side_of_run(const std::string& path, const Journal& journal) {
  Side side{journal.run.id, journal.spec_text,
            describe_start(parse_run_options(journal.arguments).request, journal.run.git),
            journal.first_snapshot.empty() ? std::nullopt : sync::load_snapshot(journal.first_snapshot, "")};
  add_what_hosts_had(side, read_report(path, ReportPart::head));
  if (!side.code)
    fmt::print(stderr, "tpurun: {} has no snapshot of its code, so only the spec is compared\n", side.name);
  return side;
}

/// What the same command would start now.
std::optional<Side> side_of_folder(Journal& journal) {
  Request request = options_of(journal).request;
  request.spec_text.reset();
  request.will_run = request.will_log_in = false;
  request.hosts_may_be_unknown = true;
  const std::unique_ptr<Provider> provider = Provider::open(request);
  if (!provider) return std::nullopt;
  Plan plan = provider->draft().plan;
  // Fetched files may bear their names.
  plan.hosts = with_all_hosts(journal.plan).hosts;
  return Side{"now", provider->draft().request.spec_text.value_or(""),
              describe_start(request, sync::read_git_state(plan.local_folder)),
              plan.sync.from.empty() ? std::nullopt : std::optional(sync::read_source_tree(plan))};
}

std::map<std::string, sync::Entry> files_of(const sync::SourceTree& tree) {
  std::map<std::string, sync::Entry> files;
  for (const sync::Entry& entry : tree.listing) {
    if (!S_ISDIR(entry.mode)) files[entry.path] = entry;
  }
  return files;
}

/// Puts the files that differ into `folder`. Gives a line for each change that diff cannot see.
std::string lay_out(const sync::SourceTree& own, const sync::SourceTree& other, const fs::path& folder) {
  const auto others = files_of(other);
  std::string unseen;
  for (const auto& [path, entry] : files_of(own)) {
    const auto twin = others.find(path);
    const bool is_alone = twin == others.end();
    const auto note = [&, name = printable(path)](const char* what) {
      unseen += fmt::format("{}/{} {}\n", folder.filename().string(), name, what);
    };
    if (is_alone) note("is only there");
    if (!is_alone && S_ISREG(entry.mode) && (entry.mode & ~twin->second.mode & S_IXUSR) != 0)
      note("is executable, and the other is not");
    if (!is_alone && entry.hash == twin->second.hash && entry.target == twin->second.target) continue;
    fs::create_directories((folder / path).parent_path());
    if (S_ISREG(entry.mode)) {
      fs::create_symlink(own.content_path(entry), folder / path);
    } else if (!replace_file(folder / path, "a link to " + entry.target + "\n")) {
      throw_errno("cannot write in " + folder.string());
    }
  }
  return unseen;
}

bool has_its_spec(const Side& side) {
  return side.code && has(side.code->listing, sync::hash_of(side.spec_text), &sync::Entry::hash);
}

}  // namespace

int diff_command(const Strings& wanted) {
  if (wanted.size() > 2) throw UsageError("`diff` compares two runs, or one with the folder");
  const Strings paths = wanted.empty() ? Strings{find_run("")} : mapped(wanted, find_run);
  Journal first = journal_of(paths[0]);
  const Side before = side_of_run(paths[0], first);
  const std::optional<Side> after =
      paths.size() > 1 ? side_of_run(paths[1], journal_of(paths[1])) : side_of_folder(first);
  if (!after) return exit_status::kUsage;
  note_signals();
  const fs::path folder = fs::absolute(fs::temp_directory_path() / ("tpurun-diff-" + random_word(8)));
  if (mkdir(folder.c_str(), 0700) != 0) throw_errno("cannot create " + folder.string());
  const AtScopeEnd remove_folder([&] { remove_tree(folder); });
  fs::current_path(folder);
  std::string unseen;
  for (const auto& [own, other] : {std::pair(&before, &*after), {&*after, &before}}) {
    fs::create_directory(own->name);
    if (own->code && other->code) unseen += lay_out(*own->code, *other->code, own->name);
    const bool is_spec_in_code = has_its_spec(*own) && has_its_spec(*other);
    for (const auto& [name, text] : {std::pair("/(command line)", own->start),
                                     {"/(spec)", is_spec_in_code ? "" : own->spec_text},
                                     {"/(hosts' own files)", own->own_files},
                                     {"/(data)", other->data ? own->data.value_or("") : ""}}) {
      if (!replace_file(own->name + name, text)) throw_errno("cannot write in " + folder.string());
    }
  }
  const std::optional<Finished> diff =
      run_to_end({"diff", "-ruN", "--", before.name, after->name}, kLongestComparison);
  pause_for(0ms);
  if (!diff || diff->exit_code > 1)
    throw UsageError("the program `diff` has failed: " +
                     (diff ? std::string(trim(diff->err)) : "it took too long"));
  const Terminal terminal(STDOUT_FILENO);
  std::string shown = unseen;
  for (std::string_view line : split(diff->out, '\n')) {
    if (line.empty() || line.starts_with("diff ")) continue;
    // The dates are those of tpurun's copies.
    const bool is_heading =
        line.starts_with("--- " + before.name) || line.starts_with("--- \"" + before.name) ||
        line.starts_with("+++ " + after->name) || line.starts_with("+++ \"" + after->name);
    if (is_heading) line = line.substr(0, line.rfind('\t'));
    shown += terminal.styled(is_heading       ? "1"
                             : line[0] == '+' ? "32"
                             : line[0] == '-' ? "31"
                                              : "0",
                             line) +
             "\n";
  }
  if (!write_all(STDOUT_FILENO, shown) && errno != EPIPE) throw_errno("cannot write to stdout");
  return shown.empty() ? 0 : exit_status::kFailed;
}

}  // namespace tpurun
