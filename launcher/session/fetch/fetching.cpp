#include "launcher/session/fetch/fetching.h"

#include <fmt/core.h>

#include <filesystem>

#include "launcher/protocol/preparation.h"
#include "launcher/record/reading.h"
#include "launcher/record/run_directory.h"
#include "launcher/session/fetch/buckets.h"
#include "launcher/session/fetch/destination.h"

namespace tpurun {
namespace {

namespace fs = std::filesystem;

struct Item {
  Download download;
  std::string folder, target;
  HostFile source;             ///< As its writer has it.
  bool is_loss_known = false;  ///< Its host was lost during the run, which the controller tells of.
  bool was_sent = false;       ///< To its bucket, with or without success.
};

class Fetching {
 public:
  Fetching(const Plan& plan, const std::string& run_directory, const Say& say, const FetchOptions& options)
      : plan_(plan),
        say_(say),
        options_(options),
        run_id_(run_id_of(run_directory)),
        destination_(run_directory, run_id_),

        via_results_(run_directory + run_file::kViaResults) {}

  void choose(const run::Fetch& order) {
    keeps_replaced_ = order.keeps_replaced;
    std::set<std::pair<uint64_t, std::string>> seen;
    // Hosts that share a disk list the same files, and a silent one's may be had from another.
    for (const bool from_silent : {false, true}) {
      for (const HostFiles* files : {&order.files, &order.earlier}) {
        const bool is_earlier = files == &order.earlier;
        for (const HostFile& source : *files) {
          const bool is_silent =
              has(order.silent_hosts, source.host) || (is_earlier && has(order.absent_hosts, source.host));
          const std::optional<std::string> folder =
              is_silent == from_silent ? folder_for(source.file) : std::nullopt;
          if (folder && seen.emplace(fingerprint(source.file), *folder).second)
            consider(source, *folder, is_silent, is_earlier);
        }
      }
    }
  }

  void download(Fleet& fleet) {
    std::vector<Download*> downloads;
    for (Item& item : items_) {
      if (item.download.file.target.empty() && !item.download.is_complete && !has_failed(item) &&
          !is_in_bucket(item.folder))
        downloads.push_back(&item.download);
    }
    download_all(plan_, fleet, downloads, say_);
    upload(fleet);
  }

  /// What a lost host has written may be in another host's store, or in its checkpoint folder.
  void download_survivors(const run::Fetch& order, Fleet& fleet) {
    Strings silent = order.silent_hosts;
    std::map<std::pair<std::string, std::string>, Item*> failed;
    for (Item& item : items_) {
      if (!item.download.is_cut && !item.download.is_gone) continue;
      failed[{item.source.host, item.source.file.name}] = &item;
      if (item.download.is_cut && !has(silent, item.source.host)) silent.push_back(item.source.host);
    }
    const auto is_in_folder = [this](const std::string& pattern) {
      return pattern == "." || overlap(pattern, plan_.checkpoints.path);
    };
    const bool is_wanted =
        any_of(options_.paths, is_in_folder) || any_of(plan_.outputs, is_in_folder, &DeclaredOutput::pattern);
    // Before a restart, the next attempt gets the checkpoint folder's files.
    const bool with_checkpoint = order.is_last && plan_.has_checkpoints() && is_wanted;
    const bool has_copies = plan_.restart.most > 0 && !plan_.outputs.empty();
    if ((!with_checkpoint && !has_copies) || (failed.empty() && !order.has_lost_host)) return;
    append(silent, order.absent_hosts);
    const Survivals survivals = find_surviving_files(plan_, run_id_, silent, with_checkpoint, fleet);
    std::vector<Item> added;
    for (const auto& [stored, holder] : survivals.files) {
      const auto known = failed.find({stored.writer, stored.file.name});
      const bool is_untold = !has(stored.is_output ? order.told_hosts : survivals.reached, stored.writer) &&
                             !considered_.contains(stored.file.name);
      const std::optional<std::string> folder = folder_for(stored.file);
      if (!folder || (known == failed.end() && !is_untold)) continue;
      const HostFile source{stored.writer, stored.file};
      const std::string target = fs::path(*folder) / stored.file.name;
      // A later attempt may have written it anew.
      if (stored.is_output && (holder.empty() || (known == failed.end() && destination_.is_own(target))))
        continue;
      Item item{{holder, stored.file, destination_.draft_for(source, target), false, stored.hash},
                *folder,
                target,
                source,
                true};
      if (holder.empty())
        item.download = {
            .host = stored.writer, .file = stored.file, .error = "its host does not answer", .is_cut = true};
      if (holder.empty() && known != failed.end()) continue;
      const bool is_here = destination_.is_here(source, target);
      // What the writer went on to write after that save stays lost, and is named.
      if (known != failed.end() && (known->second->source.file.modified <= stored.file.modified ||
                                    known->second->source.file.condition != Condition::whole))
        known->second->target.clear();
      if (!is_here) added.push_back(std::move(item));
    }
    std::erase_if(items_, [](const Item& item) { return item.target.empty(); });
    append(items_, added);
    download(fleet);
  }

  /// Links come last, so that nothing is written through them.
  void land() {
    const bool keeps_replaced = keeps_replaced_ || any_of(items_, has_failed);
    Strings drafts;
    for (const Item& item : items_) {
      destination_.reserve(item.target);
      if (!has_failed(item) && item.download.file.target.empty() && !is_in_bucket(item.folder))
        drafts.push_back(item.download.draft);
    }
    if (!flush_paths(drafts)) throw_errno("cannot write here");
    std::ranges::stable_partition(items_, [](const Item& item) { return item.download.file.target.empty(); });
    for (Item& item : items_) {
      try {
        if (!has_failed(item) && !is_in_bucket(item.folder)) land(item, keeps_replaced);
      } catch (const std::system_error& error) {
        item.download.error = error.what();
      }
      if (has_failed(item)) note_failure(item);
    }
    if (!flush_paths({unflushed_.begin(), unflushed_.end()})) throw_errno("cannot write here");
    if (none_of(items_, [](const Item& item) { return item.download.is_cut; })) destination_.remove_drafts();
  }

  const MadeFiles& made() const { return made_; }

  run::Fetched conclude() {
    for (const auto& [folder, names] : fetched_)
      say_(Notice::info(
          fmt::format(fmt::runtime(is_in_bucket(folder) ? "uploaded {} to {}" : "fetched {} into {}"),
                      join_some(names), folder)));
    warn(Problem::link_left_out, unsent_links_,
         "not uploaded, since a bucket has no links: " + join_some(unsent_links_));
    warn(Problem::file_replaced, kept_objects_,
         "what was there before is now " + join_some(kept_objects_, 2));
    if (items_.empty() && here_already_ > 0 && options_.is_asked_for)
      say_(Notice::info("all of it is here already"));
    const char* why =
        options_.is_live ? "still open for writing" : "unfinished, since the writer may have been cut short";
    warn(Problem::output_unfinished, unfinished_, fmt::format("{}: {}", why, join_some(unfinished_, 8)));
    warn(
        Problem::link_left_out, outside_links_,
        fmt::format("not fetched, since the link points outside the outputs: {}", join_some(outside_links_)));
    if (!far_links_.empty())
      say_(Notice::info("not fetched, since the link points outside the work folder: " +
                        join_some(far_links_)));
    warn(Problem::file_replaced, destination_.moved_results(),
         fmt::format("another run's result is now {}; give the output `to: results/{{run}}`",
                     join_some(destination_.moved_results(), 2)));
    warn(Problem::file_replaced, destination_.replaced(),
         fmt::format("the earlier {} is kept in {}", join_some(destination_.replaced()),
                     destination_.replaced_folder()));
    return std::move(result_);
  }

 private:
  static bool has_failed(const Item& item) { return !item.download.error.empty(); }

  void note_made(const HostFile& source, const std::string& to, std::optional<uint64_t> hash) {
    if (!source.file.target.empty()) return;
    const bool is_local = !is_in_bucket(to);
    made_.push_back({source.host, source.file.name, source.file.size, to, hash, is_local ? date_of(to) : 0});
  }

  void warn(Problem kind, const Strings& names, std::string message) {
    if (!names.empty()) say_(Notice::warning(kind, std::move(message)));
  }

  void upload(Fleet& fleet) {
    std::vector<Upload> uploads;
    std::vector<const Item*> sent;
    for (Item& item : items_) {
      if (!is_in_bucket(item.folder) || std::exchange(item.was_sent, true)) continue;
      if (!item.download.file.target.empty() && !has(unsent_links_, item.download.file.name))
        unsent_links_.push_back(item.download.file.name);
      if (!item.download.file.target.empty()) continue;
      uploads.push_back(
          {&item.download, item.source.host, item.folder, item.target.substr(item.folder.size() + 1)});
      sent.push_back(&item);
    }
    Lender own_lender;
    const UploadWish wish{run_id_, keeps_objects_since(plan_, keeps_replaced_),
                          [this](const std::string& object) { return destination_.is_own(object); },
                          [this](const std::string& object) { return destination_.is_taken(object); }};
    append(kept_objects_, upload_all(plan_, fleet, options_.lender != nullptr ? *options_.lender : own_lender,
                                     uploads, wish));
    for (size_t i = 0; i < uploads.size(); ++i) {
      const std::string object = uploads[i].url + "/" + uploads[i].name;
      if (has_failed(*sent[i])) continue;
      destination_.note_arrival(sent[i]->source, sent[i]->target, object);
      if (!landed_.insert(object).second) continue;
      note_made(sent[i]->source, object, sent[i]->download.found_hash);
      fetched_[uploads[i].url].push_back(uploads[i].name);
      if (sent[i]->download.file.condition != Condition::whole) unfinished_.push_back(uploads[i].name);
    }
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
    if (!stays_inside(file.name) || (chosen == nullptr && none_of(options_.paths, names_it)))
      return std::nullopt;
    if (!options_.folder.empty()) return options_.folder;
    // Whoever names a path wants it here.
    if (chosen != nullptr && is_in_bucket(chosen->to) && !options_.paths.empty()) return plan_.local_folder;
    return chosen != nullptr && !chosen->to.empty() ? chosen->to : plan_.local_folder;
  }

  void consider(const HostFile& source, const std::string& folder, bool is_out_of_reach, bool is_earlier) {
    const WrittenFile& file = source.file;
    considered_.insert(file.name);
    const bool is_whole = file.condition == Condition::whole;
    const std::string plain = fs::path(folder) / file.name;
    const std::string target = is_whole ? plain : plain + std::string(kUnfinishedSuffix);
    const bool is_in_place = destination_.is_here(source, plain);
    if (is_in_place || (!is_whole && destination_.is_here(source, target))) {
      ++here_already_;
      if (is_in_place && !is_in_bucket(plain) && !destination_.has_arrived(source, plain))
        note_made(source, plain, std::nullopt);
      keep_for_caller(is_in_place ? plain : target);
      if (!is_whole)
        unfinished_.push_back(is_in_place ? file.name : file.name + std::string(kUnfinishedSuffix));
      return;
    }
    Download download{source.host, file, destination_.draft_for(source, target),
                      !is_whole && options_.is_live};
    download.is_cut = is_out_of_reach && file.target.empty();
    if (download.is_cut) download.error = "its host does not answer";
    items_.push_back({download, folder, target, source, is_earlier || download.is_cut});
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
        return (file.target.starts_with('/') ? far_links_ : outside_links_)
            .push_back(fmt::format("{} -> {} on {}", file.name, file.target, item.download.host));
      fs::create_directories(fs::path(item.download.draft).parent_path());
      fs::remove(item.download.draft);
      fs::create_symlink(file.target, item.download.draft);
    }
    const fs::path path = destination_.land(item.source, item.download.draft, item.target, keeps_replaced);
    const std::string name = fs::path(file.name).replace_filename(path.filename());
    if (file.condition == Condition::whole)
      destination_.withdraw(item.target + std::string(kUnfinishedSuffix));
    if (!landed_.insert(path).second) return;
    note_made(item.source, path, item.download.found_hash);
    keep_for_caller(path);
    if (file.target.empty()) unflushed_.insert(path);
    for (fs::path above = path.parent_path();
         above.string().size() >= item.folder.size() && unflushed_.insert(above).second;)
      above = above.parent_path();
    fetched_[item.folder].push_back(name);
    if (file.condition != Condition::whole) unfinished_.push_back(name);
  }

  /// Behind `--via`, the caller takes the run's files from a folder that no later run writes in.
  void keep_for_caller(const fs::path& path) const {
    if (options_.via_root.empty() || !path.string().starts_with(options_.via_root + "/")) return;
    const fs::path link = via_results_ + path.string().substr(options_.via_root.size());
    fs::create_directories(link.parent_path());
    fs::remove(link);
    fs::remove(link.string() + std::string(kUnfinishedSuffix));
    std::error_code across_disks;
    fs::create_hard_link(path, link, across_disks);
    if (across_disks) fs::copy(path, link, fs::copy_options::copy_symlinks);
  }

  void note_failure(const Item& item) {
    const Download& download = item.download;
    if (!download.is_cut) unlink(download.draft.c_str());
    if (download.is_cut && !has(result_.silent_hosts, download.host))
      result_.silent_hosts.push_back(download.host);
    result_.is_on_hosts = result_.is_on_hosts || (!download.is_cut && !download.is_gone);
    result_.missed.push_back(item.source);
    if (item.is_loss_known && (download.is_cut || download.is_gone)) return;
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
  Destination destination_;
  std::string via_results_;
  std::vector<Item> items_;
  run::Fetched result_;
  MadeFiles made_;
  std::map<std::string, Strings> fetched_;  ///< By their folders.
  std::set<std::string> considered_, landed_, unflushed_;
  Strings unfinished_, outside_links_, far_links_, unsent_links_, kept_objects_;
  bool keeps_replaced_ = false;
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
                         Fleet& fleet, const Say& say, const FetchOptions& options) {
  const auto note = [&](const MadeFiles& made) {
    if (options.paths.empty()) note_made_files(run_directory, made, order.is_last);
  };
  if (order.files.empty() && order.earlier.empty() && !order.has_lost_host) {
    note({});
    return {};
  }
  if (std::optional<Finding> problem = check_count(order.files))
    return {.problem = problem, .missed = order.earlier, .is_on_hosts = true};
  Fetching fetching(plan, run_directory, say, options);
  fetching.choose(order);
  fetching.download(fleet);
  fetching.download_survivors(order, fleet);
  fetching.land();
  note(fetching.made());
  return fetching.conclude();
}

}  // namespace tpurun
