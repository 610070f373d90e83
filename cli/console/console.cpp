#include "cli/console/console.h"

#include <fmt/core.h>

#include <array>

namespace tpurun {
namespace {

constexpr size_t kMostUnstoredBytes = size_t{8} << 20;
/// After the job, a reader that takes nothing for this long is left behind.
constexpr Duration kReaderTimeout = 20s;

std::string indented(const std::string& text) { return replace_all(text, "\n", "\n  "); }

std::string details(const Finding& finding) {
  std::string text;
  for (const std::string& line : finding.evidence) text += fmt::format("  | {}\n", line);
  for (const std::string& note : finding.notes) text += fmt::format("  {}\n", indented(note));
  if (!finding.hint.empty())
    text += fmt::format("  hint: {}\n", replace_all(finding.hint, "\n", "\n  hint: "));
  return text;
}

}  // namespace

Console::Console(ConsoleOptions options, const std::string& directory, std::string run_id)
    : options_(std::move(options)), run_id_(std::move(run_id)) {
  const auto add = [&](int fd, std::optional<Stream> stream) {
    printers_.push_back(std::make_shared<Printer>(fd, stream, directory, options_.prefixed));
    printers_.back()->start();
  };
  if (is_same_file(STDOUT_FILENO, STDERR_FILENO)) {
    add(STDERR_FILENO, std::nullopt);
  } else {
    add(STDOUT_FILENO, Stream::out);
    add(STDERR_FILENO, Stream::err);
  }
}

void Console::on_launch(const TaskLabel& label) {
  tasks_[label.task] = label;
  const auto rank = parse_integer(label.tag);
  if (rank ? !options_.ranks.contains(static_cast<int>(*rank)) : !options_.ranks.is_all()) return;
  for (const auto& printer : printers_) printer->add(label);
}

void Console::on_chief(TaskId task) {
  if (!options_.ranks.is_chief()) return;
  for (const auto& printer : printers_) printer->add(Printer::Only{tasks_.at(task)});
}

void Console::on_stored(uint64_t pieces) {
  pieces_ = pieces;
  for (const auto& printer : printers_) printer->set_stored(pieces);
}

void Console::on_unstored(const Output& output) {
  for (const auto& printer : printers_) printer->add(output);
}

bool Console::has_room() {
  return all_of(printers_, [](auto& printer) { return printer->bytes_in_memory() < kMostUnstoredBytes; });
}

uint64_t Console::count_shown() {
  return std::min(printers_.front()->count_printed(), printers_.back()->count_printed());
}

void Console::on_notice(const Notice& notice) {
  const bool is_warning = notice.level == Notice::Level::warning;
  if (notice.level == Notice::Level::detail ? !options_.verbose : options_.quiet && !is_warning) return;
  const std::string kind = is_warning ? words_terminal().styled("1;33", "warning:") + " " : "";
  say(fmt::format("tpurun: {}{}\n{}", kind, indented(notice.finding.message), details(notice.finding)));
}

std::string Console::headline(const Verdict& verdict, Duration length) const {
  constexpr std::array kWords{"finished",    "failed",          "stalled",     "timed out",
                              "lost a host", "could not start", "interrupted", "preempted"};
  const std::optional<Finding>& cause = verdict.cause();
  const char* plain =
      verdict.kind() == Problem::away ? "lost touch" : kWords.at(static_cast<size_t>(verdict.outcome()));
  const std::string word = words_terminal().styled(cause ? "1;31" : "1;32", plain);
  if (!cause) return fmt::format("tpurun: {} in {}\n", word, format_duration(length));
  const std::string when =
      verdict.outcome() == Outcome::not_started ? "" : " after " + format_duration(length);
  return fmt::format("tpurun: {}{}:{}{}\n", word, when, contains(cause->message, "\n") ? "\n  " : " ",
                     indented(cause->message));
}

void Console::on_verdict(const Verdict& verdict) {
  pieces_at_verdict_ = pieces_;
  const std::optional<Finding>& cause = verdict.cause();
  if (!cause) return;
  std::string text = headline(verdict, verdict.at()) + details(*cause);
  if (cause->rank)
    text += fmt::format("  full log: tpurun logs {} --rank {}\n", run_id_, number(*cause->rank));
  if (verdict.outcome() != Outcome::interrupted)
    text += fmt::format("  what this means: tpurun explain {}\n", problem_name(cause->kind));
  say(std::move(text));
}

void Console::error(const std::string& message) {
  say(fmt::format("tpurun: {} {}\n", words_terminal().styled("1;31", "error:"), message));
}

void Console::print_to_stdout(std::string text) { printers_.front()->add(std::move(text)); }

void Console::close(const std::optional<Verdict>& verdict, std::optional<Duration> length) {
  const bool shared = printers_.size() == 1;
  const bool drained = shared || printers_.front()->drain(kReaderTimeout);
  if (const int reason = printers_.front()->terminal().error();
      !drained || (reason != 0 && reason != EPIPE)) {
    const std::string what =
        drained ? "cannot write to stdout: " + error_text(reason) : "nobody is reading stdout";
    say(fmt::format("tpurun: {}; all output is in `tpurun logs {}`\n", what, run_id_));
  }
  // Each task ends with a piece of its own; any more were lines that have pushed the cause out of sight.
  const bool buried = pieces_ > pieces_at_verdict_ + tasks_.size();
  if (verdict && (verdict->cause() ? buried : !options_.quiet))
    say(headline(*verdict, length.value_or(verdict->at())));
  printers_.back()->drain(drained ? kReaderTimeout : 1s);
}

}  // namespace tpurun
