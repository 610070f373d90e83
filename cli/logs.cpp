// tpurun logs
#include <fmt/core.h>

#include <map>
#include <system_error>

#include "base/interruption.h"
#include "cli/commands.h"
#include "cli/console/line_writer.h"
#include "cli/console/rank_filter.h"

#include <array>
#include "launcher/session/follow/follower.h"

namespace tpurun {
namespace {

constexpr size_t kBatch = 65536;

/// Brings a detached run's logs here, unless another tpurun is doing that.
class Puller {
 public:
  explicit Puller(std::string path) : path_(std::move(path)) {}

  /// Returns whether more may come.
  bool pull() {
    // Whoever asks something of the run will take it up.
    if (directory_ && !directory_->ownership.take_requests().empty()) {
      follower_.reset();
      record_.reset();
      directory_.reset();
      return true;
    }
    if (!follower_) {
      if (read_verdict(path_)) return false;
      if (has_owner(path_)) return true;
      if (!load_journal(path_).state.may_be_on_hosts()) return false;
      directory_ = RunDirectory::reopen(path_);
      if (!directory_) return true;
      follower_.emplace(fleet_, record_.emplace(*directory_, plan_, load_journal(path_), nobody_));
    }
    const run::Seen seen = follower_->look();
    if (seen.sight > run::Sight::vanished)
      fmt::print(stderr, "tpurun: newer lines may be missing, since the chief cannot be reached: {}\n",
                 seen.trouble);
    return seen.sight == run::Sight::running;
  }

 private:
  std::string path_;
  Plan plan_;
  Display nobody_;
  Fleet fleet_{embedded_agents()};
  std::optional<RunDirectory> directory_;
  std::optional<RunRecord> record_;
  std::optional<Follower> follower_;
};

/// In local time. An earlier release did not keep it.
std::string stamp_of(std::time_t second) {
  std::tm parts{};
  std::array<char, 32> text{};
  std::strftime(text.data(), text.size(), "%F %T ", localtime_r(&second, &parts));
  return second != 0 ? text.data() : "(time not recorded) ";
}

/// Each call prints what has been stored since the last.
class LogPrinter {
 public:
  LogPrinter(std::string path, const LogsOptions& options)
      : path_(std::move(path)),
        ranks_(options.ranks.value_or("all"), "--rank"),
        logs_(path_),
        lines_(terminal_, logs_, !options.no_prefix),
        times_(path_) {
    if (options.timestamps)
      lines_.stamp = [this](const Piece& piece) {
        return stamp_of(times_.time_of(piece.task, piece.offset));
      };
  }

  void print_news() {
    const uint64_t stored = logs_.count_pieces();
    if (stored > next_piece_ || present_.empty()) find_tasks();
    if (lines_.stamp) times_.read_news();
    if (!ranks_.is_all() && shown_.size() == 1 && !lines_.stamp) {
      next_piece_ = stored;
      for (std::string bytes; terminal_.error() == 0 &&
                              !(bytes = logs_.read(shown_.begin()->second, next_byte_, kBatch)).empty();)
        terminal_.write(bytes);
    }
    while (next_piece_ < stored && terminal_.error() == 0) {
      const size_t count = std::min<uint64_t>(kBatch, stored - next_piece_);
      for (const Piece& piece : logs_.pieces(std::exchange(next_piece_, next_piece_ + count), count))
        lines_.write_stored(piece);
    }
    terminal_.flush();
  }

  bool has_reader() const { return terminal_.error() == 0; }

  void finish(const std::optional<std::string>& wanted) {
    if (wanted && shown_.empty())
      throw UsageError(fmt::format("the run has no rank {}; it started {}", *wanted,
                                   present_.empty() ? "no worker" : name_ranks(present_)));
    lines_.finish();
    if (terminal_.error() != 0 && terminal_.error() != EPIPE)
      throw std::system_error(terminal_.error(), std::generic_category(), "cannot write to stdout");
  }

 private:
  void find_tasks() {
    const LaunchedTasks launched = read_launched_tasks(path_);
    if (shown_.empty()) ranks_.follow_chief(number(launched.chief));
    present_.clear();
    for (const auto& [task, label] : launched.labels) {
      const bool is_worker = parse_integer(label.tag).has_value();
      if (is_worker) present_.push_back(number(task));
      if ((ranks_.is_all() || (is_worker && ranks_.contains(number(task)))) &&
          shown_.emplace(task, label.log).second)
        lines_.show_task(label);
    }
  }

  std::string path_;
  RankFilter ranks_;
  OutputReader logs_;
  Terminal terminal_{STDOUT_FILENO};
  LineWriter lines_;
  TimesReader times_;
  std::vector<int> present_;
  std::map<TaskId, std::string> shown_;
  uint64_t next_piece_ = 0, next_byte_ = 0;
};

}  // namespace

int logs_command(const LogsOptions& options) {
  const std::string path = options.run.find();
  LogPrinter printer(path, options);
  Puller puller(path);
  for (bool more = true; more && printer.has_reader(); pause_for(more ? 100ms : 0ms)) {
    more = puller.pull() && options.follow;
    printer.print_news();
  }
  printer.finish(options.ranks);
  return 0;
}

}  // namespace tpurun
