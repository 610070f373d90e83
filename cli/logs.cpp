// tpurun logs
#include <fmt/core.h>
#include <unistd.h>

#include <system_error>

#include "cli/commands.h"
#include "cli/console/line_writer.h"
#include "cli/console/rank_filter.h"
#include "launcher/record/event_log.h"
#include "launcher/record/run_directory.h"

namespace tpurun {
namespace {

constexpr size_t kBatch = 65536;

void print_exactly(const TaskLabel& label, OutputReader& logs, Terminal& terminal) {
  for (uint64_t offset = 0; terminal.error() == 0;) {
    const std::string_view bytes = logs.read(label.log, offset, kBatch);
    if (bytes.empty()) break;
    terminal.write(bytes);
    offset += bytes.size();
  }
  terminal.flush();
}

void print_merged(const std::vector<TaskLabel>& labels, bool prefixed, OutputReader& logs,
                  Terminal& terminal) {
  LineWriter lines(terminal, logs, prefixed);
  for (const TaskLabel& label : labels) lines.show_task(label);
  for (uint64_t next = 0; terminal.error() == 0;) {
    const std::vector<Piece> pieces = logs.pieces(next, kBatch);
    if (pieces.empty()) break;
    for (const Piece& piece : pieces) lines.write_stored(piece);
    next += pieces.size();
  }
  lines.finish();
}

}  // namespace

int logs_command(const LogsOptions& options) {
  RankFilter ranks(options.ranks.value_or("all"), "--rank");
  const std::string directory = find_run(options.run_directory ? *options.run_directory + "/" : options.run);
  const LaunchedTasks launched = read_launched_tasks(directory);
  ranks.follow_chief(launched.chief);
  std::vector<TaskLabel> labels;
  std::vector<int> present;
  for (const auto& [task, label] : launched.labels) {
    const bool is_worker = parse_integer(label.tag).has_value();
    if (is_worker) present.push_back(task);
    if (ranks.is_all() || (is_worker && ranks.contains(task))) labels.push_back(label);
  }
  if (options.ranks && labels.empty()) {
    throw UsageError(fmt::format("the run has no rank {}; it started {}", *options.ranks,
                                 present.empty() ? "no worker" : name_ranks(present)));
  }
  OutputReader logs(directory);
  Terminal terminal(STDOUT_FILENO);
  if (!ranks.is_all() && labels.size() == 1) {
    print_exactly(labels.front(), logs, terminal);
  } else {
    print_merged(labels, !options.no_prefix, logs, terminal);
  }
  if (terminal.error() != 0 && terminal.error() != EPIPE)
    throw std::system_error(terminal.error(), std::generic_category(), "cannot write to stdout");
  return 0;
}

}  // namespace tpurun
