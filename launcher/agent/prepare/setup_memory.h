// `setup.when_changed`: what a host remembers of the `setup`s that have succeeded on it, whichever run that
// was.
//
//   setups/TEXT           what that text has last run with, and whether it has written into a work folder
//   setups/TEXT.ran       it has succeeded once, with or without `when_changed`
//   setups/TEXT.FOLDER    if it has: the same for one folder, and some of what it wrote there
//   setups/NAME.job       the text that the jobs of one name have used last
//
// Every call blocks.
#pragma once

#include "base/file.h"
#include "launcher/protocol/reports.h"

namespace tpurun::agent {

/// It changes when the host restarts, and with each new container. Both may have lost what `setup` installed.
std::string name_host_life(const std::string& host_name);

/// The job's earlier `setup` has probably filled the same environment, which this one changes. So that is
/// forgotten. Call it before any `setup`, a plain one too.
void displace_earlier_setup(const Prepare& order, const std::string& agent_path);

/// Whether that text has ever succeeded here, whatever has become of its work since.
bool has_ever_set_up(const std::string& setup, const std::string& agent_path);
void note_set_up(const std::string& setup, const std::string& agent_path);

class SetupMemory {
 public:
  SetupMemory(const Prepare& order, const std::string& work_folder, const std::string& agent_path);

  /// Waits for any other run that is at the same `setup`. Gives whether it need not run. If it must, it is
  /// forgotten until `remember`.
  std::variant<bool, Refused> recall();
  void remember();

 private:
  std::string text_record() const { return folder_ + "/" + text_; }
  std::string folder_record() const;
  bool is_known(const Strings& record) const;

  Prepare order_;
  std::string work_folder_, folder_, text_, inputs_;
  bool is_for_one_folder_ = false;
  int64_t began_ = 0;
  Fd turn_;
};

}  // namespace tpurun::agent
