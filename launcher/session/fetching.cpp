#include "launcher/session/fetching.h"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>

#include "launcher/record/reading.h"
#include "launcher/record/run_directory.h"
#include "launcher/session/landing.h"

namespace tpurun {
namespace {

namespace fs = std::filesystem;

struct Item {
  Download download;
  std::string folder, target;

  HostFile source() const { return {download.host, download.file}; }
};

class Fetching {
 public:
  Fetching(const Plan& plan, const std::string& run_directory, const Say& say, const FetchOptions& options)
      : plan_(plan),
        say_(say),
        options_(options),
        run_id_(run_id_of(run_directory)),
        landing_(run_directory, run_id_),
        via_root_(read_file(run_directory + run_file::kViaRoot).value_or("")),
        via_results_(run_directory + run_file::kViaResults) {}

  void choose(const run::Fetch& order) {
    std::set<std::pair<uint64_t, std::string>> seen;
    // Hosts that share a disk list the same files, and a silent one's may be had from another.
    for (const bool from_silent : {false, true}) {
      for (const HostFile& source : order.files) {
        if ((std::ranges::count(order.silent_hosts, source.host) > 0) != from_silent) continue;
        const std::optional<std::string> folder = folder_for(source.file);
        if (folder && seen.emplace(fingerprint(source.file), *folder).second)
          consider(source, *folder, from_silent);
      }
    }
  }

  void download(AgentImages agent) {
    std::vector<Download*> downloads;
    for (Item& item : items_) {
      if (item.download.file.target.empty()) downloads.push_back(&item.download);
    }
    download_all(plan_, agent, downloads, say_);
  }

  /// Links come last, so that nothing is written through them.
  void land(bool keeps_replaced) {
    const auto has_failed = [](const Item& item) { return !item.download.error.empty(); };
    keeps_replaced = keeps_replaced || !result_.missed.empty() || std::ranges::any_of(items_, has_failed);
    std::ranges::stable_partition(items_, [](const Item& item) { return item.download.file.target.empty(); });
    for (Item& item : items_) {
      try {
        if (!has_failed(item)) land(item, keeps_replaced);
      } catch (const std::system_error& error) {
        item.download.error = error.what();
      }
      if (has_failed(item)) note_failure(item.download);
    }
    if (std::ranges::none_of(items_, [](const Item& item) { return item.download.is_cut; }))
      landing_.remove_drafts();
  }

  run::Fetched conclude() {
    for (const auto& [folder, names] : fetched_)
      say_({Notice::Level::info, {.message = fmt::format("fetched {} into {}", join_some(names), folder)}});
    if (items_.empty() && here_already_ > 0 && options_.is_asked_for)
      say_({Notice::Level::info, {.message = "all of it is here already"}});
    const char* why =
        options_.is_live ? "still open for writing" : "unfinished, since the writer may have been cut short";
    warn(Problem::output_unfinished, unfinished_, fmt::format("{}: {}", why, join_some(unfinished_, 8)));
    warn(
        Problem::link_left_out, outside_links_,
        fmt::format("not fetched, since the link points outside the outputs: {}", join_some(outside_links_)));
    warn(Problem::file_replaced, landing_.replaced(),
         fmt::format("the earlier {} is kept in {}", join_some(landing_.replaced()),
                     landing_.replaced_folder()));
    return std::move(result_);
  }

 private:
  void warn(Problem kind, const Strings& names, std::string message) {
    if (!names.empty()) say_({Notice::Level::warning, {.kind = kind, .message = std::move(message)}});
  }

  /// A host only gets to name files that have been asked for.
  std::optional<std::string> folder_for(const WrittenFile& file) const {
    const auto names_it = [&](const std::string& pattern) { return is_asked_for(pattern, file.name); };
    const DeclaredOutput* chosen = nullptr;
    for (size_t i = 0; i < plan_.outputs.size(); ++i) {
      const DeclaredOutput& output = plan_.outputs[i];
      if (output.fetch && names_it(output.pattern) && (chosen == nullptr || std::cmp_equal(i, file.output)))
        chosen = &output;
    }
    if (!stays_inside(file.name) || (chosen == nullptr && std::ranges::none_of(options_.paths, names_it)))
      return std::nullopt;
    if (!options_.folder.empty()) return options_.folder;
    return chosen != nullptr && !chosen->to.empty() ? chosen->to : plan_.local_folder;
  }

  void consider(const HostFile& source, const std::string& folder, bool is_out_of_reach) {
    const WrittenFile& file = source.file;
    const bool is_whole = file.condition == Condition::whole;
    const std::string plain = fs::path(folder) / file.name;
    const std::string target = is_whole ? plain : plain + std::string(kUnfinishedSuffix);
    const bool is_in_place = landing_.is_here(source, plain);
    if (is_in_place || (!is_whole && landing_.is_here(source, target))) {
      ++here_already_;
      keep_for_caller(is_in_place ? plain : target);
      if (!is_whole)
        unfinished_.push_back(is_in_place ? file.name : file.name + std::string(kUnfinishedSuffix));
    } else if (is_out_of_reach && file.target.empty()) {
      result_.missed.push_back(source);
    } else {
      items_.push_back(
          {{source.host, file, landing_.draft_for(source, target), !is_whole && options_.is_live},
           folder,
           target});
    }
  }

  /// Links that are here already may make a path lead elsewhere than it reads.
  bool stays_within_outputs(const Item& link) const {
    const WrittenFile& file = link.download.file;
    const fs::path named =
        (fs::path(file.name).parent_path() / file.target / "").lexically_normal().parent_path();
    return folder_for({.name = named}) == link.folder &&
           fs::weakly_canonical(fs::path(link.target).parent_path() / file.target / "") ==
               fs::weakly_canonical(link.folder / named / "");
  }

  /// Through a link such as `last -> step9`, from an earlier fetch, a file would overwrite another output.
  void remove_links_above(const Item& item) const {
    for (fs::path name = fs::path(item.download.file.name).parent_path(); name.has_parent_path();
         name = name.parent_path()) {
      const std::string target = read_link(item.folder / name);
      if (!target.empty() && stays_inside(target) && folder_for({.name = name.parent_path() / target}))
        fs::remove(item.folder / name);
    }
  }

  void land(const Item& item, bool keeps_replaced) {
    const WrittenFile& file = item.download.file;
    remove_links_above(item);
    if (!file.target.empty()) {
      if (!stays_within_outputs(item))
        return outside_links_.push_back(
            fmt::format("{} -> {} on {}", file.name, file.target, item.download.host));
      fs::create_directories(fs::path(item.download.draft).parent_path());
      fs::remove(item.download.draft);
      fs::create_symlink(file.target, item.download.draft);
    }
    const fs::path path = landing_.land(item.source(), item.download.draft, item.target, keeps_replaced);
    const std::string name = fs::path(file.name).replace_filename(path.filename());
    if (file.condition == Condition::whole) landing_.withdraw(item.target + std::string(kUnfinishedSuffix));
    if (!landed_.insert(path).second) return;
    keep_for_caller(path);
    fetched_[item.folder].push_back(name);
    if (file.condition != Condition::whole) unfinished_.push_back(name);
  }

  /// Behind `--via`, the caller takes the run's files from a folder that no later run writes in.
  void keep_for_caller(const fs::path& path) const {
    if (via_root_.empty() || !path.string().starts_with(via_root_ + "/")) return;
    const fs::path link = via_results_ + path.string().substr(via_root_.size());
    fs::create_directories(link.parent_path());
    fs::remove(link);
    fs::remove(link.string() + std::string(kUnfinishedSuffix));
    std::error_code across_disks;
    fs::create_hard_link(path, link, across_disks);
    if (across_disks) fs::copy(path, link, fs::copy_options::copy_symlinks);
  }

  void note_failure(const Download& download) {
    if (!download.is_cut) unlink(download.draft.c_str());
    result_.is_out_of_reach = download.is_cut && (result_.is_out_of_reach || !result_.problem);
    result_.missed.push_back({download.host, download.file});
    if (result_.problem) {
      if (result_.problem->notes.size() < kMostNamed)
        result_.problem->notes.push_back(
            fmt::format("nor {} from {}: {}", download.file.name, download.host, download.error));
      return;
    }
    result_.problem = {
        Problem::output_unfetched, std::nullopt, download.host,
        fmt::format("the output {} could not be fetched from {}: {}", download.file.name, download.host,
                    download.error),
        fmt::format("there it is {}; `tpurun fetch {}` tries again, unless it has been overwritten",
                    download.file.path, run_id_)};
  }

  static constexpr size_t kMostNamed = 8;

  const Plan& plan_;
  const Say& say_;
  const FetchOptions& options_;
  std::string run_id_;
  Landing landing_;
  std::string via_root_, via_results_;
  std::vector<Item> items_;
  run::Fetched result_;
  std::map<std::string, Strings> fetched_;  ///< By their folders.
  std::set<std::string> landed_;
  Strings unfinished_, outside_links_;
  size_t here_already_ = 0;
};

std::optional<Finding> check_count(const HostFiles& files) {
  std::map<std::string, size_t> counts;
  for (const auto& [host, file] : files) {
    if (++counts[host] <= kMostWrittenFiles) continue;
    return Finding{
        Problem::output_unfetched, std::nullopt, host,
        fmt::format("the outputs on {} are over {} files, too many to fetch", host, kMostWrittenFiles),
        "have the job pack them, or say `fetch: false`; `tpurun fetch RUN PATH` takes them in parts"};
  }
  return std::nullopt;
}

}  // namespace

bool is_asked_for(const std::string& pattern, const std::string& name) {
  return pattern == "." || is_named_by(pattern, name);
}

run::Fetched fetch_files(const Plan& plan, const std::string& run_directory, const run::Fetch& order,
                         AgentImages agent, const Say& say, const FetchOptions& options) {
  if (order.files.empty()) return {};
  if (std::optional<Finding> problem = check_count(order.files)) return {problem};
  Fetching fetching(plan, run_directory, say, options);
  fetching.choose(order);
  fetching.download(agent);
  fetching.land(order.keeps_replaced);
  return fetching.conclude();
}

}  // namespace tpurun
