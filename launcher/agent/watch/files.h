// The files that the job has written. Declared ones are compared with how they were before it started,
// so no clock is trusted.
#pragma once

#include <ctime>
#include <map>
#include <memory>
#include <set>

#include "launcher/protocol/reports.h"

namespace tpurun::agent {

/// A copy is cheap, so that the disk can be searched on another thread.
class JobFiles {
 public:
  JobFiles() = default;
  /// The current folder is the work folder.
  JobFiles(const std::string& home, const std::vector<DeclaredOutput>& outputs,
           const std::string& finish_file);

  /// A place outside the work folder where the job has written, or that its command line names.
  void add_lead(const std::string& path);
  void add_console(const std::string& path) { note(consoles_, path); }
  /// It was open for writing when its writer was stopped, and so stays unfinished.
  void add_unfinished(const std::string& path) { note(unfinished_, path); }

  bool has_finish_file() const { return !finish_file_.pattern.empty(); }
  bool has_outputs() const { return !outputs_.empty(); }
  bool finish_file_changed() const;
  void describe(Answer& answer) const;

 private:
  using Paths = std::set<std::string>;
  using Fingerprints = std::map<std::string, WrittenFile>;  ///< By their real paths.
  struct Declared {
    std::string pattern;
    std::shared_ptr<const Fingerprints> before;
    bool fetch = false;
  };

  static void note(Paths& paths, const std::string& path);
  static Declared declare(const std::string& pattern, const std::string& home);
  static FileState state_of(const Declared& declared, const Paths& open,
                            std::vector<WrittenFile>* written = nullptr);
  Strings saved_files(const Paths& open) const;

  timespec started_{};
  std::vector<Declared> outputs_;
  Declared finish_file_;
  Paths leads_, consoles_, unfinished_;
};

}  // namespace tpurun::agent
