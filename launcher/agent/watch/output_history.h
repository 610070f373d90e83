// Which outputs may have been open when their writer was killed.
//
// A killed process leaves no trace of what it had open. So the outputs are looked at now and then, which
// gives each file a span of time in which it was closed. If a kill falls into that span, the kill may be what
// closed it. The history reads nothing itself.
#pragma once

#include <unordered_map>

#include "base/time.h"
#include "launcher/agent/watch/open_files.h"

namespace tpurun::agent {

/// A process of the job has died of a signal that tpurun did not send.
struct Kill {
  Time after{}, before{};
  pid_t pid = 0;
  bool is_program = false;  ///< As opposed to a program's child, which is often killed when its work is done.
  std::string path;         ///< If it is known which one file was cut short, and no process has died.
  std::optional<std::pair<int64_t, int64_t>>
      version;  ///< That file's size and date, if it cannot grow any more.

  bool names_version(int64_t size, int64_t modified) const { return version == std::pair(size, modified); }
};

class OutputHistory {
 public:
  explicit OutputHistory(Time now) : last_look_(now) {}

  /// How it is found out that a file is a log. Tests do without.
  struct Probes {
    std::function<bool(pid_t writer, const std::string& path)> is_appending;
    std::function<bool(const WrittenFile& file, int64_t earlier_size)> has_gained_lines;
  };
  Probes probes;

  /// Whether it was opened for appending, or is text that has kept growing by whole lines. Such a file counts
  /// however its writer ends.
  bool is_log(const WrittenFile& file) const;
  /// Whether an earlier attempt wrote it.
  bool is_inherited(const WrittenFile& file) const { return entries_.at(file.name).opened_after == -kNever; }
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
    int64_t size = 0;
    int growths = 0;  ///< In a row, each by whole lines.
    bool is_appended = false;
  };

  std::unordered_map<std::string, Entry> entries_;  ///< By name.
  Time last_look_;
};

}  // namespace tpurun::agent
