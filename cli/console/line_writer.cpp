#include "cli/console/line_writer.h"

#include <fmt/core.h>

namespace tpurun {
namespace {

constexpr size_t kMostHeld = 65536;
/// Without a log to fall back on, a longer line may be interrupted by another task's.
constexpr size_t kMostHeldUnstored = size_t{1} << 20;
/// Where a bar cannot update in place, its state is printed as a line this often.
constexpr Duration kBarInterval = 10s;

/// What a terminal would be left showing of a line that has carriage returns.
std::string_view last_drawn(std::string_view line) {
  line = line.substr(0, line.find_last_not_of('\r') + 1);
  return line.substr(line.rfind('\r') + 1);
}

}  // namespace

void LineWriter::show_task(const TaskLabel& label) {
  const std::string tag = terminal_.styled(std::to_string(32 + (std::abs(number(label.task)) % 5)),
                                           fmt::format("[{} {}]", label.tag, label.host));
  for (const bool is_stderr : {false, true})
    sources_[{label.task, is_stderr}] = {prefixed_ ? tag + " " : "", label.log};
}

void LineWriter::show_unchanged(TaskId task) {
  Source* source = find(task, false);
  if (source == nullptr) return;
  source->is_typed_into = true;
  source->prefix.clear();
}

void LineWriter::forget_tasks() {
  finish();
  begin_line(nullptr);
  unfinished_.clear();
  sources_.clear();
  read_up_to_.clear();
}

LineWriter::Source* LineWriter::find(TaskId task, bool is_stderr) {
  const auto found = sources_.find({task, is_stderr});
  return found != sources_.end() && terminal_.error() == 0 ? &found->second : nullptr;
}

void LineWriter::write_stored(const Piece& piece, bool is_shown) {
  Source* source = find(piece.task, piece.is_stderr != 0);
  if (source == nullptr) return;
  if (piece.size == 0) return end_task(piece.task);
  if (stamp) source->stamp = stamp(piece);
  uint64_t& offset = read_up_to_[piece.task];
  const uint64_t end = piece.offset + piece.size;
  // With the streams apart, the other one's printer shows the note.
  if (!is_shown) offset = std::max(offset, end);
  if (offset < piece.offset) {
    // What is missing may reach into this piece, and should have a single note.
    const uint64_t missing_from = std::exchange(offset, piece.offset);
    logs_.read(source->log, offset, 0);
    write(*source, left_out_note(offset - missing_from), std::nullopt);
  }
  while (offset < end) {
    const uint64_t start = offset;
    const std::string bytes = logs_.read(source->log, offset, end - offset);
    // A full disk or a crash may have taken the log's end.
    if (bytes.empty()) offset = end;
    write(*source, bytes, start);
  }
}

void LineWriter::write_unstored(const Output& output) {
  Source* source = find(output.task, output.stream == Stream::err);
  if (source != nullptr)
    output.bytes.empty() ? end_task(output.task) : write(*source, output.bytes, std::nullopt);
}

void LineWriter::write(Source& source, std::string_view bytes, std::optional<uint64_t> offset) {
  if (source.is_typed_into && !bytes.empty()) {
    begin_line(&source);
    terminal_.write(bytes);
    if (bytes.ends_with('\n')) open_line_ = nullptr;
    return;
  }
  size_t done = 0;
  for (size_t end = bytes.find('\n'); end != std::string_view::npos; end = bytes.find('\n', done)) {
    const std::string_view line = bytes.substr(done, end - done);
    done = end + 1;
    if (terminal_.is_tty() && source.rest.empty()) {
      source.head = std::string(last_drawn(source.head.append(line)));
      release(source);
    } else {
      release(source);
      terminal_.write(line);
    }
    terminal_.write("\n");
    open_line_ = nullptr;
  }
  if (done < bytes.size())
    hold(source, bytes.substr(done), offset ? std::optional(*offset + done) : std::nullopt);
}

void LineWriter::hold(Source& source, std::string_view bytes, std::optional<uint64_t> offset) {
  if (source.head.empty() && source.rest.empty()) source.since = monotonic_now();
  if (!std::exchange(source.changed, true)) unfinished_.push_back(&source);
  if (source.rest.empty() && source.head.size() + bytes.size() <= (offset ? kMostHeld : kMostHeldUnstored)) {
    source.head += bytes;
  } else if (!offset) {
    release(source);
    terminal_.write(bytes);
  } else if (!source.rest.empty() && source.rest.back().offset + source.rest.back().size == *offset) {
    source.rest.back().size += bytes.size();
  } else {
    source.rest.push_back({*offset, bytes.size()});
    if (source.rest.size() > kMostHeld) release(source);
  }
}

void LineWriter::release(Source& source) {
  begin_line(&source);
  terminal_.write(source.head);
  source.head.clear();
  for (const Span& span : source.rest) {
    std::string bytes;
    for (uint64_t offset = span.offset, end = offset + span.size;
         offset < end &&
         !(bytes = logs_.read(source.log, offset, std::min<uint64_t>(kMostHeld, end - offset))).empty();)
      terminal_.write(bytes);
  }
  source.rest.clear();
}

void LineWriter::begin_line(const Source* source) {
  if (std::exchange(previewing_, false)) terminal_.write("\r\x1b[K");
  if (source != nullptr && open_line_ == source) return;
  if (open_line_ != nullptr) terminal_.write("\n");
  if (source != nullptr && !source->stamp.empty()) terminal_.write(source->stamp);
  if (source != nullptr) terminal_.write(source->prefix);
  open_line_ = source;
}

void LineWriter::end_task(TaskId task) {
  for (const bool is_stderr : {false, true}) {
    Source& source = sources_.at({task, is_stderr});
    if (!source.head.empty() || !source.rest.empty()) release(source);
    // Without tags, the bytes stay exactly the worker's unless something else has to follow.
    if (open_line_ == &source && (prefixed_ || terminal_.is_tty())) begin_line(nullptr);
  }
}

void LineWriter::write_message(std::string_view text) {
  if (text.empty()) return;
  begin_line(nullptr);
  terminal_.write(text);
}

void LineWriter::pause() {
  for (Source* source : std::exchange(unfinished_, {})) {
    source->changed = false;
    const std::string shown(last_drawn(source->head));
    if (shown.empty() || !source->rest.empty() || open_line_ == source) continue;
    const bool is_bar = shown.size() < source->head.size();
    if (terminal_.is_tty()) {
      if (is_bar) source->head = shown + (source->head.ends_with('\r') ? "\r" : "");
      begin_line(nullptr);
      // With wrapping off, so that one row is all there is to erase.
      terminal_.write(fmt::format("\x1b[?7l{}{}\x1b[?7h", source->prefix, shown));
      previewing_ = true;
    } else if (is_bar && prefixed_ && monotonic_now() - source->since > kBarInterval) {
      source->head.clear();
      write_message(source->prefix + shown + "\n");
    }
  }
  terminal_.flush();
}

void LineWriter::finish() {
  for (const auto& entry : sources_) end_task(entry.first.first);
  terminal_.flush();
}

}  // namespace tpurun
