// A file that the user has asked for with a flag such as --report.
#pragma once

#include <string>

namespace tpurun {

class Console;

class ResultFile {
 public:
  /// Throws UsageError now if it could not be written later. An earlier run's file is removed, so that
  /// nobody takes it for this run's.
  ResultFile(std::string path, const std::string& flag);

  /// Says on the console if it fails.
  void write(std::string content, Console& console) const;

 private:
  std::string path_;
  bool is_stream_ = false;
};

}  // namespace tpurun
