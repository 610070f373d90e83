// Mistakes in what the user wrote, gathered so that all are shown at once.
#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "base/text.h"

namespace tpurun {

/// A file, or a flag on the command line.
struct Source {
  std::string name;
  std::string text;
};

struct Place {
  std::shared_ptr<const Source> source;
  int line = 0;  ///< From 1; 0 stands for the source as a whole.
  int column = 0;
};

struct Diagnostic {
  Place place;
  std::string message, help;
};

class Diagnostics {
 public:
  void error(const Place& place, std::string message, std::string help = {});
  bool empty() const { return errors_.empty(); }
  const std::vector<Diagnostic>& errors() const { return errors_; }
  /// Every error with its place and its line, as a compiler shows them.
  std::string render() const;

 private:
  std::vector<Diagnostic> errors_;
};

Place flag_place(std::string flag);

/// A source without byte order mark and with Unix line ends.
std::shared_ptr<const Source> make_source(std::string name, std::string text);
/// Null after an error, which is put at `named_at`.
std::shared_ptr<const Source> load_source(const std::string& path, const Place& named_at,
                                          Diagnostics& diagnostics);

/// "did you mean `x`?" if one of `known` is near `word`, else a list of them.
std::string suggest(std::string_view word, const Strings& known);

}  // namespace tpurun
