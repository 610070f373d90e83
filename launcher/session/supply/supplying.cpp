#include "launcher/session/supply/supplying.h"

#include <fmt/core.h>

#include <filesystem>

#include "launcher/protocol/fields.h"
#include "launcher/protocol/preparation.h"
#include "launcher/sync/source_tree.h"

namespace tpurun {
namespace {

struct Unusable : std::runtime_error {
  explicit Unusable(Finding why) : std::runtime_error(why.message), finding(std::move(why)) {}
  Finding finding;
};

[[noreturn]] void refuse(std::string message, std::string hint) {
  throw Unusable({.kind = Problem::data, .message = std::move(message), .hint = std::move(hint)});
}

/// A bucket has no folders, and takes names that would lead out of one.
sync::Listing with_folders(const sync::Listing& objects, const std::string& url) {
  sync::Listing listing;
  std::map<std::string, bool> is_folder;
  for (const sync::Entry& object : objects) {
    const std::filesystem::path path = object.path;
    bool fits = stays_inside(object.path) && path.lexically_normal() == object.path && path != "." &&
                is_folder.emplace(path, false).second;
    for (size_t end = object.path.find('/'); fits && end != std::string::npos;
         end = object.path.find('/', end + 1)) {
      const auto [known, is_new] = is_folder.emplace(object.path.substr(0, end), true);
      if (is_new) listing.push_back({known->first, S_IFDIR | 0755U});
      fits = known->second;
    }
    if (!fits)
      refuse(fmt::format("{}/{} cannot be a file in a folder", url, printable(object.path)),
             "rename that object");
    listing.push_back(object);
  }
  return listing;
}

/// The first host that can list it does. Nothing if none can be reached.
std::optional<Tree> list_objects(Couriers& couriers, const std::string& url) {
  for (size_t lister = 0; lister < couriers.size(); ++lister) {
    const auto task = [&](size_t host) {
      return host == lister ? std::optional(ListObjects{}) : std::nullopt;
    };
    const std::optional<ErrandDone> done = couriers.ask(url, task)[lister];
    const std::string& name = couriers.plan().hosts[lister].name;
    if (!done) continue;
    if (done->has_failed()) throw Unusable({done->kind, {}, name, name + ": " + done->trouble, done->hint});
    return Tree{sync::hash_of(done->listing),
                with_folders(fields::decode<sync::Listing>(sync::decompress(done->listing)), url), url};
  }
  return std::nullopt;
}

Tree list_folder(const std::string& folder) try {
  sync::Listing listing = sync::read_whole_folder(folder).listing;
  // Who may read a file here does not change the data.
  for (sync::Entry& entry : listing)
    entry.mode =
        (entry.mode & S_IFMT) | (!S_ISREG(entry.mode) || (entry.mode & S_IXUSR) != 0 ? 0755U : 0644U);
  const uint64_t version = sync::hash_of(listing);
  return {version, std::move(listing), "",
          [folder](const sync::Entry& entry) { return folder + "/" + entry.path; }};
} catch (const sync::SourceError& error) {
  refuse(error.what(), "a relative path in `data` starts at the spec's folder");
}

std::optional<Tree> read_tree(Couriers& couriers, DataSet& set) {
  std::optional<Tree> tree =
      is_in_bucket(set.from) ? list_objects(couriers, set.from) : list_folder(set.from);
  if (!tree) return tree;
  set.version = tree->version;
  set.files =
      std::ranges::count_if(tree->listing, [](const sync::Entry& entry) { return S_ISREG(entry.mode); });
  set.bytes = 0;
  for (const sync::Entry& entry : tree->listing) set.bytes += entry.size;
  if (set.files == 0)
    refuse("there is no file in " + set.from,
           "`data` takes a folder or a prefix, and not the name of one file");
  if (tree->listing.size() > kMostDataFiles)
    refuse(fmt::format("{} has over {} files and folders", set.from, kMostDataFiles),
           "pack them, as WebDataset does");
  return tree;
}

bool is_on_all_hosts(Couriers& couriers, const DataSet& set) {
  const auto lacks_it = [](const std::optional<ErrandDone>& done) { return done && done->hashes.at(0) == 0; };
  return none_of(couriers.must("", [&](size_t) { return FindTrees{{set.version}}; }), lacks_it);
}

void supply_data(Couriers& couriers, DataSet& set, const DataSet* earlier, const Say& say) {
  if (earlier != nullptr && earlier->hash != 0 && is_on_all_hosts(couriers, *earlier))
    return void(set = *earlier);
  const std::optional<Tree> tree = read_tree(couriers, set);
  if (!tree) return;
  set.hash = couriers.spread(*tree, [&](int64_t bytes) {
    say(Notice::info(fmt::format("copying {} of {} to the hosts", format_bytes(bytes), set.from)));
  });
  if (earlier != nullptr && earlier->hash != 0 && set.hash != 0 && set.hash != earlier->hash)
    say(Notice::warning(Problem::data,
                        set.from + " has changed since the run began, and a host lacked the earlier data",
                        "all hosts now have it as it is today"));
}

}  // namespace

std::optional<Finding> supply_hosts(Couriers& couriers, Plan& plan, const std::vector<DataSet>& earlier,
                                    const Say& say) try {
  if (!buckets_of(plan).empty()) couriers.equip();
  // Later on, an outage must not keep a job from going on.
  for (const std::string& url : buckets_of(plan, true)) {
    const auto task = [](size_t) { return TryWriting{}; };
    plan.attempt == 0 ? couriers.must(url, task) : couriers.ask(url, task);
  }
  const auto first_trouble = [&]() -> std::optional<Finding> {
    for (size_t host = 0; host < plan.hosts.size(); ++host) {
      if (couriers.trouble(host)) return couriers.trouble(host);
    }
    return std::nullopt;
  };
  for (DataSet& set : plan.data) {
    if (!first_trouble()) supply_data(couriers, set, find_by(earlier, set.to, &DataSet::to), say);
  }
  std::optional<Finding> trouble = first_trouble();
  if (trouble && trouble->kind == Problem::system)
    trouble = {Problem::data,
               {},
               trouble->host,
               trouble->message,
               "check the free space there; `tpurun clean` frees the cache of data"};
  return trouble;
} catch (const Unusable& error) {
  return error.finding;
}

std::vector<Finding> try_buckets(Couriers& couriers) {
  std::vector<Finding> problems;
  const Plan& plan = couriers.plan();
  if (!buckets_of(plan).empty()) couriers.equip();
  for (const std::string& given : buckets_of(plan, true)) {
    const std::string url = replace_all(given, kRunMark, "check");
    const Couriers::Answers answers = couriers.ask(url, [](size_t) { return TryWriting{}; });
    for (size_t host = 0; host < answers.size(); ++host) {
      if (const ErrandDone done = answers[host].value_or(ErrandDone{}); done.has_failed())
        problems.push_back({done.kind, {}, plan.hosts[host].name, done.trouble, done.hint});
    }
  }
  for (DataSet set : plan.data) {
    try {
      if (is_in_bucket(set.from)) read_tree(couriers, set);
    } catch (const Unusable& error) {
      problems.emplace_back(error.finding).host.clear();
    }
  }
  for (size_t host = 0; host < couriers.size(); ++host) {
    if (const std::optional<Finding>& trouble = couriers.trouble(host))
      problems.emplace_back(*trouble).host.clear();
  }
  return problems;
}

}  // namespace tpurun
