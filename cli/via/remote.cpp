#include "cli/via/remote.h"

#include <dlfcn.h>
#include <fmt/core.h>
#include <link.h>
#include <sys/auxv.h>

#include <filesystem>

#include "base/child.h"
#include "base/interruption.h"
#include "cli/commands.h"
#include "cli/table.h"
#include "launcher/provider/provider.h"
#include "launcher/record/reading.h"
#include "launcher/record/run_directory.h"
#include "launcher/session/supply/couriers.h"
#include "launcher/transport/shells.h"

namespace tpurun::via {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kExitMark = "\1tpurun-exit ", kPortMark = "\1tpurun-port ";
/// The machine there may have another C library, or none of the others.
constexpr const char* kScript = R"(#!/bin/sh
TPURUN_SCRIPT=$0 exec "${0%/*}/tpurun-loader" --library-path "${0%/*}" "${0%/*}/program" "$@"
)";

/// This program, its loader and its libraries, as links in a folder of the state folder.
sync::SourceTree own_program(bool with_libcurl, bool with_client) {
  if (with_libcurl) dlopen("libcurl.so.4", RTLD_LAZY);
  std::map<std::string, std::string> files{{"program", fs::read_symlink("/proc/self/exe")}};
  if (const std::string client = find_carried_client(); with_client && !client.empty())
    files[leaf_of(client)] = client;
  dl_iterate_phdr(
      [](dl_phdr_info* library, size_t, void* data) {
        const fs::path path = library->dlpi_name;
        auto& found = *static_cast<std::map<std::string, std::string>*>(data);
        if (path.has_parent_path())
          found[library->dlpi_addr == getauxval(AT_BASE) ? "tpurun-loader" : path.filename()] =
              fs::absolute(path);
        return 0;
      },
      &files);
  std::string paths;
  for (const auto& [name, path] : files) paths += path + "\n";
  const fs::path folder = fmt::format("{}/via/{:016x}", state_folder(), sync::hash_of(paths));
  fs::create_directories(folder);
  for (const auto& [name, path] : files) {
    if (symlink(path.c_str(), (folder / name).c_str()) != 0 && errno != EEXIST)
      throw_errno("cannot write in " + folder.string());
  }
  if (read_file(folder / "tpurun") != kScript) replace_file(folder / "tpurun", kScript, 0700);
  return sync::read_whole_folder(folder);
}

Plan plan_of(const std::string& host) {
  Request request{.spec_path = "via",
                  .spec_text = "",
                  .assignments = {"nodes=" + host},
                  .will_run = false,
                  .needs_command = false};
  const std::unique_ptr<Provider> provider = Provider::open(std::move(request));
  if (!provider || provider->draft().plan.hosts.size() != 1)
    throw UsageError(fmt::format("`via` takes one host, such as user@host:port, not `{}`", host));
  return provider->draft().plan;
}

Strings shell_command(const Plan& plan) {
  Strings arguments = plan.transport.command;
  arguments.emplace_back("sh");
  if (plan.transport.kind == Transport::Kind::command) return arguments;
  SshConfiguration configuration;
  const std::variant<Access, Failure> found =
      find_access(plan.hosts[0], Transport::Kind::openssh, configuration, plan.timeouts.connect);
  if (const auto* failure = std::get_if<Failure>(&found))
    throw std::runtime_error(plan.hosts[0].name + ": " + failure->reason);
  arguments =
      openssh_arguments(plan.hosts[0], std::get<Access>(found).ssh, can_prompt(), plan.timeouts.connect);
  arguments.insert(arguments.begin() + 1, {"-o", "ServerAliveInterval=15", "-o", "ServerAliveCountMax=4"});
  return arguments;
}

std::string script_for(const std::string& program, const Remote::Command& command) {
  std::string script = fmt::format("{{\nexport {}=1\n", kPortsVariable);
  for (const Variable& variable : command.variables)
    script +=
        fmt::format("{}export {}\n",
                    variable.mode == Variable::Mode::fallback ? "[ -n \"$" + variable.name + "\" ] || " : "",
                    shell_quote(variable.name + "=" + variable.value));

  // Without a terminal, only the end of stdin tells that the caller has gone. The guard that waits for it
  // starts no program, which would outlive it.
  return script + fmt::format(R"(exec 3<&0
{{ {} exec {}; }} </dev/null 3<&- & job=$!
{{ while read -r line; do :; done <&3; kill -HUP $job; }} >/dev/null 2>&1 & guard=$!
wait $job; status=$?
{{ kill -KILL $guard; wait $guard; }} 2>/dev/null
printf '{}%s\n' $status >&2
exit
}}
)",
                              command.folder.empty() ? "" : "cd " + shell_quote(command.folder) + " &&",
                              shell_quote(program) + " " + shell_words(command.arguments), kExitMark);
}

}  // namespace

Remote::Remote(const std::string& host, bool with_libcurl, bool with_client)
    : name_(host), plan_(plan_of(host)), fleet_(embedded_agents()) {
  install(with_libcurl, with_client);
}

Remote::Remote(const Controller& controller, bool with_client)
    : name_(controller.host()), plan_(controller.plan()), fleet_(embedded_agents()), controller_(controller) {
  install(false, with_client);
}

void Remote::install(bool with_libcurl, bool with_client) {
  HostGroup group(fleet_, plan_);
  if (group.trouble(0)) throw CutOff(group.describe_trouble(0));
  const sync::SourceTree tree = own_program(with_libcurl, with_client);
  std::string contents;
  for (const sync::Entry& entry : tree.listing) contents += entry.path + content_of(entry).name();
  Plan plan = plan_;
  plan.workdir = {fmt::format("~/.cache/tpurun/via/{:016x}", sync::hash_of(contents)), true, true};
  script_ = push_tree(fleet_, group, plan, &tree, "sync-" + random_word(8), [](const Notice&) {}) + "/tpurun";
}

std::string Remote::push(const sync::SourceTree& tree, const Workdir& folder) {
  Plan plan = plan_;
  plan.workdir = folder;
  HostGroup group(fleet_, plan);
  return push_tree(fleet_, group, plan, &tree, "sync-" + random_word(8), print_notice);
}

std::string mark_port(const ForwardedPort& port, int there) {
  return fmt::format("{}{} {} {} {}\n", kPortMark, there, port.port, port.local, port.host);
}

void Remote::relay_port(std::string_view line, std::list<Tunnel>& tunnels) {
  const std::vector<std::string_view> fields = words(line);
  if (fields.size() != 5) return;
  const auto number = [&](size_t i) { return number_in<int>(fields[i]); };
  const ForwardedPort port{number(2), std::string(fields[4])};
  Plan plan = plan_;
  plan.ports = {{number(1), plan_.hosts[0].name, number(3) != 0 ? number(3) : port.port}};
  const Fleet::Turn turn(fleet_);
  // A restart has moved the port, and its number here must be free again.
  tunnels.remove_if([&](const Tunnel& old) { return old.wants(plan.ports[0].local); });
  tunnels.emplace_back(fleet_, plan, [port](const ForwardedPort&, int here, const std::string& trouble) {
    print_finding("", {.message = describe_port(port, here, trouble)});
  });
}

Remote::Result Remote::run(const Command& command) {
  Child ssh(shell_command(plan_), can_prompt());
  write_all(ssh.in.get(), script_for(script_, command));

  Result result;
  std::string last_words;  // From the mark on.
  std::list<Tunnel> tunnels;
  const AtScopeEnd close_tunnels([&] {
    const Fleet::Turn turn(fleet_);
    tunnels.clear();
  });
  const auto pass_on = [&](std::string_view bytes, bool is_stderr) {
    if (!is_stderr && command.keeps_output) result.out += bytes;
    if (!is_stderr && !command.keeps_output && !write_all(STDOUT_FILENO, bytes) &&
        command.arguments.at(0) != "attach")
      throw_errno("cannot write to stdout");
    if (!is_stderr) return;
    last_words += bytes;
    for (size_t from = 0, to = 0; (from = last_words.find(kPortMark)) != std::string::npos &&
                                  (to = last_words.find('\n', from)) != std::string::npos;
         last_words.erase(from, to + 1 - from))
      relay_port(last_words.substr(from, to - from), tunnels);
    const size_t mark = std::min(last_words.rfind(kExitMark[0]), last_words.size());
    const bool may_be_mark =
        any_of(std::array{kExitMark, kPortMark}, [rest = last_words.substr(mark)](std::string_view each) {
          return rest.starts_with(each) || each.starts_with(rest);
        });
    write_all(STDERR_FILENO, last_words.substr(0, may_be_mark ? mark : last_words.size()));
    last_words.erase(0, may_be_mark ? mark : last_words.size());
  };
  // kubectl hangs without a word when the pod's node dies, which only the agent's link notices.
  HostGroup link(fleet_, plan_, {}, {});
  for (bool has_exited = false; ssh.read_output(has_exited ? 0ms : 20ms, pass_on) || !has_exited;
       pause_for(0ms))
    has_exited = ssh.exit_code() || (controller_ && link.trouble(0));
  const std::optional<int64_t> status = last_words.starts_with(kExitMark)
                                            ? parse_integer(trim(last_words.substr(kExitMark.size())))
                                            : std::nullopt;
  if (!status)
    fmt::print(stderr, "tpurun: error: the connection to {} has ended; what runs there goes on\n", name_);
  result.exit_code = static_cast<int>(status.value_or(exit_status::kHostLost));
  return result;
}

std::optional<Finding> Remote::bring_folder(const Workdir& there, const std::string& run_directory,
                                            const std::string& folder,
                                            const std::function<bool(const std::string&)>& is_wanted) {
  Plan plan = plan_;
  plan.workdir = there;
  const auto listed = HostGroup(fleet_, plan).ask<Listed>([&](size_t) { return ListFiles{there, {"."}}; })[0];
  if (!listed)
    return Finding{.kind = Problem::output_unfetched,
                   .message = fmt::format("the results cannot be had from {}", name_)};
  const std::optional<Verdict> verdict = read_verdict(run_directory);
  run::Fetch order{.keeps_replaced = !is_wanted && (!verdict || verdict->cause())};
  for (const WrittenFile& file : listed->files) {
    if (!is_wanted || is_wanted(file.name)) order.files.push_back({plan.hosts[0].name, file});
  }
  const run::Fetched fetched =
      fetch_files(plan, run_directory, order, fleet_, is_wanted ? Say([](const Notice&) {}) : print_notice,
                  {.paths = {"."}, .folder = folder});
  for (const auto& [host, file] : order.files) {
    if (file.modified == kLongAgo && !fetched.problem) set_date(fs::path(folder) / file.name, kLongAgo);
  }
  return fetched.problem;
}

std::optional<Finding> Remote::bring_results(const std::string& run_id, const std::string& run_directory,
                                             const std::string& folder) {
  const std::string there = find_run(run_id);
  const auto report = HostGroup(fleet_, plan_).ask<FilesRead>([&](size_t) {
    return ReadFiles{{{there + run_file::kReport, 0, int64_t{15} << 20}}};
  })[0];
  if (there.empty() || !report)
    return Finding{.kind = Problem::output_unfetched,
                   .message = fmt::format("the results cannot be had from {}", name_)};
  const std::string& text = report->chunks.at(0).bytes;
  if (!text.empty()) replace_file(run_directory + run_file::kReport, text);
  return bring_folder({there + run_file::kViaResults, true}, run_directory, folder, {});
}

}  // namespace tpurun::via
