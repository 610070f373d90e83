

#include <CLI/CLI.hpp>

#include <map>

#include "cli/generated.h"
#include "cli/via/commands.h"
#include "cli/via/remote.h"
#include "launcher/session/owner/reaching.h"
#include "resolver/spec/schema.h"

namespace tpurun {
namespace {

constexpr const char* kExamples = R"(Examples:
  tpurun init                              write a first fit.yaml
  tpurun fit.yaml                          run the job that the spec describes
  tpurun fit.yaml --local                  the same job on this machine alone
  tpurun -H a,b -- python train.py         one worker on each of two hosts, with no spec
  tpurun --tpu my-pod -- python train.py   one worker on each host of a Cloud TPU
  tpurun -d fit.yaml; tpurun attach        start it, close the laptop, come back
  tpurun exec fit.yaml -- df -h            one command on every host
  tpurun logs --rank 2                     what rank 2 of the latest run printed

`run` is the default; `tpurun run --help` lists its flags.)";

CLI::Option* add_text(CLI::App& app, const std::string& names, std::optional<std::string>& value,
                      const std::string& type, const std::string& help) {
  return app
      .add_option_function<std::string>(
          names, [&value](const std::string& text) { value = text; }, help)
      ->type_name(type)
      ->multi_option_policy(CLI::MultiOptionPolicy::TakeLast);
}

void add_repeatable(CLI::App& app, const std::string& names, Strings& values, const std::string& type,
                    const std::string& help) {
  app.add_option(
         names, [&values](const Strings& given) { return !(values = given).empty(); }, help)
      ->type_name(type)
      ->multi_option_policy(CLI::MultiOptionPolicy::TakeAll);
}

void add_spec_flags(CLI::App& app, Request& request) {
  add_repeatable(app, "-H,--hosts", request.hosts, "HOSTS",
                 "Hosts, as in a,b or n[01-16]; host:N gives N slots");
  add_text(app, "--hostfile", request.hostfile, "FILE",
           "A hostfile of Open MPI, MPICH, DeepSpeed, Horovod or PBS");
  add_repeatable(app, "--exclude", request.exclude, "HOSTS", "Hosts to leave out");
  add_text(app, "--tpu", request.tpu, "NAME",
           "A Cloud TPU, a queued resource, or self; several for multislice");
  add_text(app, "--zone", request.zone, "ZONE", "The TPU's zone; without one, all are searched");
  add_text(app, "--project", request.project, "PROJECT", "The TPU's project");
  app.add_flag("--local", request.local, "Run on this machine alone");
  add_text(app, "--procs-per-node,--nproc-per-node", request.procs_per_node, "N",
           "Workers on each host: a number, cpus, gpus or chips");
  add_repeatable(app, "-e,--env", request.variables, "KEY[=VALUE]",
                 "Set a variable, or forward it from here");
  add_repeatable(app, "--set", request.assignments, "KEY.PATH=VALUE", "Set a key of the spec");
  app.add_flag("--append", request.appends, "Add the words after -- to the spec's command");
  app.footer(
      "After `--` comes a command that replaces the spec's: one word is a shell string, several are a list.");
}

void add_request_flags(CLI::App& app, Request& request) {
  add_text(app, "spec", request.spec_path, "FILE", "The job's YAML spec")
      ->multi_option_policy(CLI::MultiOptionPolicy::Throw);
  add_spec_flags(app, request);
}

template <class Options>
void add_console_flags(CLI::App& app, Options& options) {
  app.add_option("--logs", options.logs, "Whose output to show: all, chief, none, or ranks such as 0,4-7")
      ->type_name("WHICH")
      ->multi_option_policy(CLI::MultiOptionPolicy::TakeLast);
  app.add_flag("--no-prefix", options.no_prefix, "Leave out the [RANK HOST] tags");
  app.add_flag("-q,--quiet", options.quiet, "Of tpurun's own words, only warnings and failures");
}

/// Those that do not change the job.
void add_attendance_flags(CLI::App& app, RunOptions& options) {
  add_text(app, "--report", options.report, "FILE", "Write report.json here too");
  add_text(app, "--junit", options.junit, "FILE", "Write the result as JUnit XML");
  add_text(app, "--run-dir", options.run_directory, "DIR", "Keep the logs and the report in this folder");
  add_console_flags(app, options);
  app.add_flag("-d,--detach", options.request.detach, "Start the job, print its id and leave it running");
  app.add_flag("--fresh", options.request.is_fresh,
               "Start without the earlier runs' checkpoints, and set them aside");
  app.add_flag("-v,--verbose", options.verbose, "Also how each host was reached, and its addresses");
}

void add_via_flag(CLI::App& app, Request& request) {
  add_text(app, "--via", request.via, "HOST",
           "Run tpurun itself, with its lookups and hooks, on that machine");
}

/// Those of `run` and `rerun` alone.
void add_start_flags(CLI::App& app, RunOptions& options) {
  add_attendance_flags(app, options);
  app.add_flag("--queue", options.request.queues, "Wait until the hosts are free of your other queued runs");
  add_text(app, "--stdin", options.request.stdin_rank, "RANK", "Give this rank tpurun's stdin, as for pdb");
}

constexpr const char* kRunHelp = "A run id, a unique prefix or a name; the latest run by default";

/// Any number of positional words, of which the first may be a run.
void add_words(CLI::App& app, Strings& words, const std::string& type, const std::string& help) {
  app.add_option("run", words, help)->type_name(type);
}

CLI::App& add_run_choice(CLI::App& app, RunChoice& run) {
  app.add_option("run", run.wanted, kRunHelp)->type_name("RUN");
  add_text(app, "--run-dir", run.directory, "DIR", "The run in this folder");
  return app;
}

/// In the reversed order that CLI11 wants, with the default subcommand filled in.
Strings arguments_for_parser(const Strings& given, const CLI::App& app) {
  Strings arguments;
  for (const std::string& argument : given) {
    // CLI11 would take the word after `--hosts=` as its value, when that came from an unset variable.
    const bool empty_value = argument.starts_with("--") && argument.find('=') == argument.size() - 1;
    arguments.push_back(empty_value ? argument.substr(0, argument.size() - 1) : argument);
    if (empty_value) arguments.emplace_back();
  }
  const std::string first = arguments.empty() ? "" : arguments.front();
  const bool is_command =
      !app.get_subcommands([&](const CLI::App* command) { return command->get_name() == first; }).empty();
  if (!is_command && first != "-h" && first != "--help" && first != "--version")
    arguments.insert(arguments.begin(), "run");
  return {arguments.rbegin(), arguments.rend()};
}

/// All but those that name something on this machine.
Strings flags_to_relay(const CLI::App& command) {
  Strings flags;
  for (const CLI::Option* option : command.get_options()) {
    const std::string name = option->get_name();
    if (option->count() == 0 || option->get_positional() || name == "--via" || name == "--to") continue;
    flags.push_back(option->get_type_name().empty() ? name : name + "=" + option->results().back());
  }
  return flags;
}

std::string find_run_or_nothing(const std::string& wanted) try {
  return find_run(wanted);
} catch (const UsageError&) {
  return {};
}

class CommandLine : Pinned {
 public:
  CommandLine() {
    app_.set_version_flag("--version", "tpurun " TPURUN_VERSION);
    app_.require_subcommand(1);
    add_job_commands();
    add_run_commands();
    add_result_commands();
    for (const char* name :
         {"ls", "status", "logs", "stacks", "attach", "stop", "detach", "fetch", "rerun", "rm"})
      add_text(*app_.get_subcommand(name), "--via", via_, "HOST",
               "The runs of the tpurun on that machine, or of `kubernetes`");
    for (const char* name : {"check", "exec"}) add_via_flag(*app_.get_subcommand(name), request_);
    add_via_flag(*app_.get_subcommand("clean"), clean_.request);
    add_helpers();
    app_.footer(kExamples);
  }

  /// Gives an exit status if there is nothing more to do.
  std::optional<int> parse(const Strings& arguments) {
    if (arguments.empty()) {
      write_all(STDERR_FILENO, app_.help());
      return exit_status::kUsage;
    }
    const auto dashes = std::ranges::find(arguments, "--");
    if (dashes != arguments.end())
      run_.request.command = plan_.request.command = request_.command = Strings(dashes + 1, arguments.end());
    run_.arguments = arguments;
    Strings reversed = arguments_for_parser({arguments.begin(), dashes}, app_);
    const std::string help = "see `tpurun " + reversed.back() + " --help`";
    try {
      app_.parse(std::move(reversed));
      return std::nullopt;
    } catch (const CLI::Success& request) {
      return app_.exit(request);
    } catch (const CLI::ExtrasError& error) {
      throw UsageError(std::string(error.what()) + "\n  help: a command and its flags go after `--`; " +
                       help);
    } catch (const CLI::ParseError& error) {
      throw UsageError(std::string(error.what()) + "\n  help: " + help);
    }
  }

  int obey() {
    const CLI::App& command = *app_.get_subcommands().at(0);
    // An unset variable must not stand for the latest run.
    if (const CLI::Option* runs = command.get_option_no_throw("run");
        runs != nullptr && has(runs->results(), ""))
      throw UsageError("the name of a run is empty");
    const bool may_be_elsewhere =
        command.get_option_no_throw("spec") == nullptr && command.get_option_no_throw("--via") != nullptr;
    const std::optional<int> status = may_be_elsewhere ? obey_elsewhere(command) : std::nullopt;
    return status ? *status : actions_.at(command.get_name())();
  }
  const RunOptions& run_options() const { return run_; }

 private:
  /// Nothing if it is about runs of this machine's.
  std::optional<int> obey_elsewhere(const CLI::App& command) {
    via::Relayed relayed{via_.value_or(""), command.get_name(), "", flags_to_relay(command), run_, fetch_.to};
    const CLI::Option* positional = command.get_option_no_throw("run");
    Strings words = positional != nullptr ? positional->results() : Strings{};
    if (ls_.made && !relayed.host.empty()) throw UsageError("--made only looks at this machine's runs");
    if (relayed.command == "rm" && !words.empty() && via_ && !via_->empty()) {
      int status = 0;
      for (const std::string& word : words) {
        relayed.run = word;
        status = std::max(status, via::relay(relayed));
      }
      return status;
    }
    const CLI::Option* directory = command.get_option_no_throw("--run-dir");
    if (via_ == "" || (relayed.command != "rerun" && directory != nullptr && directory->count() > 0))
      return std::nullopt;
    if (!via_ && (positional == nullptr || relayed.command == "rm" || runs_.size() > 1)) return std::nullopt;
    // The first word of `fetch` may be a path.
    std::string path = find_run_or_nothing(words.empty() ? "" : words[0]);
    const bool names_run = !words.empty() && (!path.empty() || relayed.command != "fetch" ||
                                              (via_ && !contains(words[0], "/") && !contains(words[0], ".")));
    if (!via_ && !words.empty() && contains(words[0], "://")) return std::nullopt;
    if (!names_run && !words.empty()) path = find_run_or_nothing("");
    if (names_run) relayed.run = words[0];
    // A run that has its logs here is this machine's, and its journal may be long.
    if (!via_ && !path.empty() && !exists(path + run_file::kOutputIndex))
      relayed.host = load_journal(path).via_host;
    if (relayed.host.empty()) return std::nullopt;
    if (!via_) relayed.run = run_id_of(path);
    relayed.flags.insert(relayed.flags.end(), words.begin() + (names_run ? 1 : 0), words.end());
    return via::relay(relayed);
  }

  CLI::App& add(const std::string& name, const std::string& help, std::function<int()> action) {
    actions_[name] = std::move(action);
    return *app_.add_subcommand(name, help);
  }

  void add_job_commands() {
    CLI::App& run = add("run", "Run a job", [this] { return run_command(run_); });
    add_request_flags(run, run_.request);
    add_start_flags(run, run_);
    add_via_flag(run, run_.request);
    CLI::App& plan = add("plan", "Print a job's hosts, ranks and environment, without logging in",
                         [this] { return plan_command(plan_); });
    add_request_flags(plan, plan_.request);
    plan.add_flag("--json", plan_.json, "Print it as JSON");
    CLI::App& check = add("check", "Log in to every host, and list all that would keep the job from running",
                          [this] { return check_command(request_, measures_links_); });
    add_request_flags(check, request_);
    check.add_flag("--network", measures_links_, "Also measure the links between the hosts");
    add_request_flags(
        add("exec", "Run the command after -- once on each host", [this] { return exec_command(request_); }),
        request_);
    CLI::App& ssh = add("ssh", "Log in to one of a job's hosts", [this] {
      // With the hosts named by flags, the only word is no spec.
      const bool word_is_host = word_.empty() && (request_.names_hosts() || request_.tpu) &&
                                !exists(request_.spec_path.value_or("."));
      if (word_is_host) word_ = std::exchange(request_.spec_path, std::nullopt).value_or("");
      return ssh_command(request_, word_);
    });
    add_request_flags(ssh, request_);
    ssh.add_option("host", word_, "A name or an index; the chief by default")->type_name("HOST");
    CLI::App& clean =
        add("clean", "End what your dead runs have left on the hosts, and free what was set aside or cached",
            [this] { return clean_command(clean_); });
    add_request_flags(clean, clean_.request);
    clean.footer("");
    clean.add_flag("--devices", clean_.devices,
                   "Also list your processes that hold a TPU or GPU, and offer to end them");
    clean.add_flag("--checkpoints", clean_.checkpoints,
                   "Also free all of tpurun's copies of the job's checkpoints");
    clean.add_flag("-y,--yes", clean_.yes, "End those processes without asking");
  }

  void add_run_commands() {
    CLI::App& ls = add("ls", "List the runs, the latest first", [this] { return ls_command(ls_); });
    add_text(ls, "--made", ls_.made, "FILE", "Only the runs that have made a file with this content");
    ls.add_flag("--json", ls_.json, "Print them as JSON");
    ls.add_flag("--refresh", ls_.refreshes, "Ask the hosts of detached runs how those stand");
    CLI::App& status = add_run_choice(add("status", "Show what each rank of a run is doing",
                                          [this] { return status_command(choice_, json_, once_); }),
                                      choice_);
    status.add_flag("--json", json_, "Print it as JSON");
    status.add_flag("--once", once_, "Do not keep it up to date on a terminal");
    CLI::App& logs = add_run_choice(
        add("logs", "Print what a run's workers printed", [this] { return logs_command(logs_); }), logs_.run);
    add_text(logs, "--rank", logs_.ranks, "RANKS", "Only these ranks; a single one is printed byte for byte");
    logs.add_flag("--no-prefix", logs_.no_prefix, "Leave out the [RANK HOST] tags");
    logs.add_flag("-t,--timestamps", logs_.timestamps, "Show when each line came");
    logs.add_flag("-f,--follow", logs_.follow, "Go on until the run has ended");
    add_run_choice(
        add("stacks", "Show where a run's Pythons are", [this] { return stacks_command(choice_); }), choice_);
    CLI::App& attach = add("attach", "Follow a run to its end, and exit with its status", [this] {
      if (runs_.size() > 1) return attach_several(runs_);
      attach_.run.wanted = runs_.empty() ? "" : runs_[0];
      return attach_command(attach_);
    });
    add_words(attach, runs_, "RUN", "The latest run by default; of several, only the endings are shown");
    add_text(attach, "--run-dir", attach_.run.directory, "DIR", "The run in this folder");
    add_console_flags(attach, attach_);
    CLI::App& stop =
        add("stop", "End runs, with time for a checkpoint, or give up outputs for which `hooks.after` waits",
            [this] {
              if (runs_.size() > 1) return stop_several(runs_, now_);
              choice_.wanted = runs_.empty() ? "" : runs_[0];
              return stop_command(choice_, now_);
            });
    add_words(stop, runs_, "RUN", "The latest run by default");
    add_text(stop, "--run-dir", choice_.directory, "DIR", "The run in this folder");
    stop.add_flag("--now", now_, "Kill the workers at once");
    add_run_choice(add("detach", "Let go of a running job, which then goes on as if started with -d",
                       [this] { return detach_command(choice_); }),
                   choice_);
  }

  void add_result_commands() {
    CLI::App& fetch = add("fetch", "Bring a run's outputs here, or any paths of its work folder",
                          [this] { return fetch_command(fetch_); });
    add_words(fetch, fetch_.words, "[RUN] [PATH]",
              "The latest run by default, and its outputs without a path; or the checkpoint in s3://... or "
              "gs://...");
    add_text(fetch, "--run-dir", fetch_.run_directory, "DIR", "The run in this folder");
    add_text(fetch, "--to", fetch_.to, "DIR", "Put the files into this folder");

    CLI::App& rerun =
        add("rerun", "Start a run's code and spec again", [this] { return rerun_command(word_, run_); });
    rerun.add_option("run", word_, kRunHelp)->type_name("RUN");
    add_spec_flags(rerun, run_.request);
    add_start_flags(rerun, run_);
    add_words(add("diff", "Show how a run's code and spec differ from another's, or from the folder now",
                  [this] { return diff_command(runs_); }),
              runs_, "RUN", "One or two runs; the latest by default");

    CLI::App& rm =
        add("rm", "Remove runs that have ended, with their snapshots and what they left on the hosts",
            [this] { return rm_command(rm_); });
    add_words(rm, rm_.runs, "RUN", "Run ids, unique prefixes or names");
    add_text(rm, "--older-than", rm_.older_than, "TIME",
             "Only those that ended longer ago, such as 30d; of all runs, if none is named");
    rm.add_option_function<std::string>(
          "--run-dir",
          [this](const std::string& folder) { rm_.runs.push_back(folder.empty() ? "" : folder + "/"); },
          "The run in this folder")
        ->type_name("DIR");
    rm.add_flag("-f,--force", rm_.force,
                "Also runs whose hosts cannot be reached, or hold unfetched outputs");
  }

  void add_helpers() {
    const auto print = [](const std::string& text) {
      return write_all(STDOUT_FILENO, text) ? 0 : exit_status::kFailed;
    };
    add("init", "Write a starter spec", [this] { return init_command(word_.empty() ? "fit.yaml" : word_); })
        .add_option("file", word_, "fit.yaml by default; - is stdout")
        ->type_name("FILE");
    add("example", "Copy an example into a new folder here", [this] { return example_command(word_); })
        .add_option("name", word_, "Without one, all are listed")
        ->type_name("NAME");
    add("explain", "Say what a kind of cause or warning means, and what to do",
        [this, print] { return print(explain(word_)); })
        .add_option("kind", word_, "As in the report's cause.kind; without one, all are listed")
        ->type_name("KIND");
    add("schema", "Print the spec's JSON Schema, for editors", [print] { return print(spec_schema()); });
    add("completion", "Print a completion script for bash, zsh or fish",
        [this, print] { return print(completion_script(word_, list_words())); })
        .add_option("shell", word_)
        ->required();
    add("man", "Print the manual page, in roff",
        [this, print] { return print(man_page(app_.get_description(), list_words())); });
  }

  std::vector<CommandWords> list_words() const {
    std::vector<CommandWords> commands;
    for (const CLI::App* command : app_.get_subcommands([](const CLI::App*) { return true; })) {
      CommandWords& words =
          commands.emplace_back(CommandWords{command->get_name(), command->get_description()});
      words.takes_run = command->get_option_no_throw("run") != nullptr;
      for (const CLI::Option* option : command->get_options()) {
        const std::string usage =
            option->get_positional()
                ? upper(option->get_name())
                : replace_all(option->get_name(false, true), ",", ", ") + " " + option->get_type_name();
        if (option != command->get_help_ptr())
          words.options.emplace_back(trim(usage), option->get_description());
        for (const std::string& name : option->get_lnames()) words.flags.push_back("--" + name);
        for (const std::string& name : option->get_snames()) words.flags.push_back("-" + name);
      }
    }
    return commands;
  }

  CLI::App app_{"Starts a training job on many hosts, supervises it, and says truly how it ended.", "tpurun"};
  std::map<std::string, std::function<int()>> actions_;
  RunOptions run_;
  PlanOptions plan_;
  bool measures_links_ = false;
  Request request_{.will_run = false, .needs_command = false};
  CleanOptions clean_{request_};
  LsOptions ls_;
  LogsOptions logs_;
  AttachOptions attach_;
  FetchCommandOptions fetch_;
  RmOptions rm_;
  RunChoice choice_;
  std::string word_;
  Strings runs_;
  std::optional<std::string> via_;
  bool json_ = false, once_ = false, now_ = false;
};

}  // namespace

int obey_command_line(const Strings& arguments) {
  if (arguments.size() == 2 && arguments[0] == kWatchArgument) return watch_command(arguments[1]);
  if (arguments.size() == 2 && arguments[0] == kAbandonArgument) return abandon_command(arguments[1]);
  if (arguments.size() == 2 && arguments[0] == via::kFindArgument)
    return write_all(STDOUT_FILENO, find_run(arguments[1]) + "\n") ? 0 : exit_status::kFailed;
  CommandLine line;
  const std::optional<int> status = line.parse(arguments);
  return status ? *status : line.obey();
}

RunOptions parse_run_options(const Strings& arguments) {
  CommandLine line;
  line.parse(arguments);
  return line.run_options();
}

}  // namespace tpurun
