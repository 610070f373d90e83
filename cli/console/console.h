// What a person sees of a run: the workers' lines on stdout and stderr, and tpurun's own words on stderr.
#pragma once

#include <map>

#include "cli/console/printer.h"
#include "cli/console/rank_filter.h"
#include "launcher/session/owner/run_record.h"

namespace tpurun {

struct ConsoleOptions {
  RankFilter ranks;
  bool prefixed = true;
  bool quiet = false, verbose = false;
};

class Console final : public Display {
 public:
  Console(ConsoleOptions options, const std::string& directory, std::string run_id);

  void on_launch(const TaskLabel& label) override;
  void on_stored(uint64_t pieces) override;
  void on_unstored(const Output& output) override;
  bool has_room() override;
  uint64_t count_shown() override;
  void on_chief(TaskId task) override;
  void on_typed_into(TaskId task) override { printers_.front()->add(Printer::Unchanged{task}); }
  void on_notice(const Notice& notice) override;
  void on_verdict(const Verdict& verdict) override;

  void say(std::string text) { printers_.back()->add(std::move(text)); }
  void error(const std::string& message);
  void print_to_stdout(std::string text);
  /// Says the last word and waits, within a deadline, until the readers have everything.
  /// `length` is that of a run that had several attempts.
  void close(const std::optional<Verdict>& verdict, std::optional<Duration> length = std::nullopt);

 private:
  std::string headline(const Verdict& verdict, Duration length) const;
  const Terminal& words_terminal() const { return printers_.back()->terminal(); }

  ConsoleOptions options_;
  std::string run_id_;
  /// One for stdout and one for stderr, or a single one if they are the same file.
  std::vector<std::shared_ptr<Printer>> printers_;
  uint64_t pieces_ = 0, pieces_at_verdict_ = 0;
  std::map<TaskId, TaskLabel> tasks_;
};

}  // namespace tpurun
