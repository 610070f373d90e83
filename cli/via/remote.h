// The machine that `--via` names, with a copy of this tpurun on it.
#pragma once

#include "cli/via/controllers.h"
#include "launcher/session/fetch/fetching.h"
#include "launcher/session/hosts/port_forwarder.h"

namespace tpurun::via {

/// With this first argument, tpurun prints the directory of a run. It is no command for people.
inline constexpr const char* kFindArgument = "--find-run";

struct CutOff : std::runtime_error {
  using std::runtime_error::runtime_error;
};

/// Every call blocks, and may throw std::runtime_error and Interrupted.
class Remote {
 public:
  struct Command {
    Strings arguments;
    std::string folder;  ///< Empty for the home folder.
    Variables variables;
    bool keeps_output = false;  ///< Its stdout is returned, and not printed.
  };
  struct Result {
    int exit_code = 0;
    std::string out;
  };

  /// `host` is as in `nodes`. tpurun is sent there unless it is there already; `with_libcurl` is for Google,
  /// and `with_client` for buckets. Throws CutOff if it cannot be reached.
  Remote(const std::string& host, bool with_libcurl, bool with_client = false);

  explicit Remote(const Controller& controller, bool with_client = false);

  /// Gives the folder's full path there.
  std::string push(const sync::SourceTree& tree, const Workdir& folder);
  /// Runs tpurun there. It is sent SIGHUP if this one goes, and gives 75 if the connection does.
  Result run(const Command& command);
  /// Brings the files that a run has fetched there into `folder`, and its report. Gives what went wrong.
  std::optional<Finding> bring_results(const std::string& run_id, const std::string& run_directory,
                                       const std::string& folder);

  /// Brings a folder there. With a test it is one of tpurun's own, of which only what passes comes, and
  /// without a word.
  std::optional<Finding> bring_folder(const Workdir& there, const std::string& run_directory,
                                      const std::string& folder,
                                      const std::function<bool(const std::string& name)>& is_wanted);
  /// Empty if there is no such run.
  std::string find_run(const std::string& run_id) {
    return std::string(trim(run({{kFindArgument, run_id}, "", {}, true}).out));
  }
  const std::string& name() const { return name_; }
  const std::optional<Controller>& controller() const { return controller_; }

 private:
  void install(bool with_libcurl, bool with_client);
  /// Takes a line that the tpurun there has marked.
  void relay_port(std::string_view line, std::list<Tunnel>& tunnels);

  std::string name_;
  Plan plan_;
  Fleet fleet_;
  std::string script_;
  std::optional<Controller> controller_;
};

/// With these variables, the tpurun there knows that it is behind `--via`.
inline constexpr const char* kRootVariable = "TPURUN_VIA_ROOT";
inline constexpr const char* kGitVariable = "TPURUN_VIA_GIT";
inline constexpr const char* kRunVariable = "TPURUN_VIA_RUN";
inline constexpr const char* kPortsVariable = "TPURUN_VIA_PORTS";
/// The line with which the tpurun there tells this one of a port that it has brought to that machine.
std::string mark_port(const ForwardedPort& port, int there);

}  // namespace tpurun::via
