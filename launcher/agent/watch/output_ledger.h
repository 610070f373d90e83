// Which outputs may have been open when their writer was killed.
//
// A killed process leaves no trace of what it had open. So the outputs are looked at now and then, which
// gives each file a span of time in which it was closed. If a kill falls into that span, the kill may be what
// closed it. The ledger reads nothing itself.
#pragma once

#include <optional>
#include <unordered_map>

#include "base/time.h"
#include "launcher/agent/watch/open_files.h"
#include "launcher/protocol/written_file.h"

namespace tpurun::agent {

/// A process of the job has died of a signal that tpurun did not send.
struct Kill {
  Time after{}, before{};
  pid_t pid = 0;
  bool is_program = false;  ///< As opposed to a program's child, which is often killed when its work is done.
  std::string path;         ///< If it is known which one file was cut short, and no process has died.
};

class OutputLedger {
 public:
  explicit OutputLedger(Time now) : last_look_(now) {}

  /// A file of an earlier attempt. It keeps its condition until it is written again.
  void inherit(const WrittenFile& file);
  /// Whether a look at these files needs no `Writers`.
  bool are_all_closed(const WrittenFiles& files) const;
  /// `files` are all that the attempt has written, and were found before `writers`.
  void update(const WrittenFiles& files, const Writers& writers, Time began, Time ended);
  /// Of a file in the latest update.
  Condition condition_of(const WrittenFile& file, const std::vector<Kill>& kills) const;

 private:
  struct Entry {
    uint64_t fingerprint = 0;
    Time opened_after{}, closed_after{};
    std::optional<Time> closed_before;
    std::vector<pid_t>
        writers;  ///< When it was last seen open. Once it is closed, those that went with that.
    Condition inherited = Condition::whole;
  };

  std::unordered_map<std::string, Entry> entries_;  ///< By name.
  Time last_look_;
};

}  // namespace tpurun::agent
