#include "launcher/session/supply/couriers.h"

#include <fmt/core.h>
#include <sys/utsname.h>

#include <filesystem>

#include "launcher/bucket/access.h"
#include "launcher/protocol/preparation.h"
#include "launcher/provider/keys.h"
#include "launcher/sync/source_tree.h"

namespace tpurun {
namespace {

namespace fs = std::filesystem;

/// rclone goes to the hosts as data does.
Tree client_tree(const std::string& program) {
  const std::map<std::string, std::string> paths{{bucket::kAuthoritiesFile, find_authorities()},
                                                 {"rclone", program}};
  Tree tree{.path_of = [paths](const sync::Entry& entry) { return paths.at(entry.path); }};
  sync::HashCache hashes(program);
  for (const auto& [name, path] : paths) {
    struct stat status{};
    const std::optional<uint64_t> hash =
        stat(path.c_str(), &status) == 0 ? hashes.hash(path, status) : std::nullopt;
    if (hash)
      tree.listing.push_back({name, S_IFREG | (name == "rclone" ? 0755U : 0644U), status.st_size, 0, *hash});
  }
  hashes.save();
  tree.version = sync::hash_of(tree.listing);
  return tree;
}

Plan with_present_spares(const Plan& plan) {
  return with_all_hosts(plan, mapped(without(plan.spares, std::not_fn(&Host::is_absent)), &Host::name));
}

}  // namespace

std::string find_carried_client(std::string machine) {
  if (utsname system{}; machine.empty() && uname(&system) == 0) machine = system.machine;
  // Behind `--via` it lies beside the program.
  const fs::path folder = fs::path(read_link("/proc/self/exe")).parent_path();
  for (const fs::path& place : {folder, folder.parent_path() / "lib/tpurun"}) {
    if (const fs::path path = place / ("rclone-" + machine); exists(path)) return path;
  }
  return {};
}

Couriers::Couriers(Fleet& fleet, const Plan& plan, std::string run_id, Lender& lender)
    : plan_(with_present_spares(plan)),
      run_id_(std::move(run_id)),
      lender_(lender),
      group_(fleet, plan_, {.to_workplace = true}),
      troubles_(size()) {}

void Couriers::note(size_t host, const ErrandDone& done) {
  const std::string& name = plan_.hosts[host].name;
  if (done.has_failed() && !troubles_[host])
    troubles_[host] = {done.kind, {}, name, name + ": " + done.trouble, done.hint};
}

Couriers::Answers Couriers::ask(const std::string& url, const TaskFor& task_for) {
  const auto ask_those = [&](const std::function<bool(size_t)>& is_asked, const TaskFor& task_of) {
    return group_.ask<ErrandDone>(
        [&](size_t host) -> std::optional<Order> {
          std::optional<Errand::Task> task =
              !troubles_[host] && is_asked(host) ? task_of(host) : std::nullopt;
          return task ? std::optional<Order>(Errand{*std::move(task), url}) : std::nullopt;
        },
        {}, true);
  };
  Answers answers = ask_those([](size_t) { return true; }, task_for);
  const auto needs_keys = [&](size_t host) {
    return answers[host] && answers[host].value_or(ErrandDone{}).needs_keys;
  };
  std::vector<Host> borrowers;
  for (size_t host = 0; host < size(); ++host) {
    if (needs_keys(host)) borrowers.push_back(plan_.hosts[host]);
  }
  if (borrowers.empty()) return answers;
  LendKeys keys{lender_.lend(scheme_of(url), plan_, borrowers)};
  ask_those(needs_keys, [&](size_t) { return keys; });
  Answers again = ask_those(needs_keys, task_for);
  for (size_t host = 0; host < size(); ++host) {
    if (needs_keys(host)) answers[host] = std::move(again[host]);
  }
  return answers;
}

Couriers::Answers Couriers::must(const std::string& url, const TaskFor& task_for) {
  std::vector<bool> is_asked(size());
  Answers answers = ask(url, [&](size_t host) {
    std::optional<Errand::Task> task = task_for(host);
    is_asked[host] = task.has_value();
    return task;
  });
  for (size_t host = 0; host < size(); ++host) {
    std::optional<ErrandDone>& done = answers[host];
    if (!done && is_asked[host] && group_.reached(host))
      note(host,
           {Problem::stall, group_.trouble(host).value_or(Refused{.reason = "it does not answer"}).reason});
    if (done) note(host, *done);
    if (troubles_[host]) done.reset();
  }
  return answers;
}

void Couriers::equip() {
  const Answers found = must("", [](size_t) { return FindTrees{}; });
  const Strings machines =
      mapped(found, [](const std::optional<ErrandDone>& done) { return done ? done->machine : ""; });
  std::map<std::string, uint64_t> clients{{"", 0}};
  for (const std::string& machine : machines) {
    if (!clients.emplace(machine, 0).second || find_carried_client(machine).empty()) continue;
    const Tree tree = client_tree(find_carried_client(machine));
    spread(tree, {}, machine);
    clients[machine] = tree.version;
  }
  const Variables settings = find_bucket_settings();
  must("", [&](size_t host) {
    UseBuckets use{clients[machines[host]], settings, bucket_patience(plan_), run_id_,
                   plan_.hosts[host].name};
    append(use.variables, look_only_preparation(plan_, host).user_variables);
    return use;
  });
}

}  // namespace tpurun
