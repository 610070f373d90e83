#include "cli/console/printer.h"

#include <thread>

#include "base/overloaded.h"

namespace tpurun {
namespace {

constexpr uint64_t kBatch = 256;

size_t weight(const Printer::Item& item) {
  const auto* output = std::get_if<Output>(&item);
  return output != nullptr ? output->bytes.size() + sizeof item : 0;
}

}  // namespace

Printer::Printer(int fd, std::optional<Stream> stream, const std::string& run_directory, bool prefixed)
    : stream_(stream), terminal_(fd), logs_(run_directory), lines_(terminal_, logs_, prefixed) {}

void Printer::start() {
  std::thread([self = shared_from_this()] { self->follow(); }).detach();
}

void Printer::set_stored(uint64_t pieces) {
  const std::scoped_lock lock(mutex_);
  stored_ = pieces;
  changed_.notify_all();
}

void Printer::add(Item item) {
  const auto* output = std::get_if<Output>(&item);
  if (output != nullptr && !output->bytes.empty() && stream_.value_or(output->stream) != output->stream)
    return;
  const std::scoped_lock lock(mutex_);
  bytes_in_memory_ += weight(item);
  items_.emplace_back(stored_, std::move(item));
  changed_.notify_all();
}

size_t Printer::bytes_in_memory() {
  const std::scoped_lock lock(mutex_);
  return bytes_in_memory_;
}

uint64_t Printer::count_printed() {
  const std::scoped_lock lock(mutex_);
  return printed_;
}

bool Printer::drain(Duration timeout) {
  std::unique_lock lock(mutex_);
  draining_ = true;
  changed_.notify_all();
  uint64_t progress = terminal_.progress();
  Time deadline = monotonic_now() + timeout;
  while (!changed_.wait_for(lock, 100ms, [this] { return !draining_; })) {
    if (std::exchange(progress, terminal_.progress()) != terminal_.progress())
      deadline = monotonic_now() + timeout;
    if (monotonic_now() > deadline) return false;
  }
  return true;
}

void Printer::follow() {
  uint64_t printed = 0;
  bool paused = true;
  std::unique_lock lock(mutex_);
  while (true) {
    const uint64_t limit = items_.empty() ? stored_ : items_.front().first;
    const bool has_work = printed < limit || !items_.empty();
    if (!has_work && paused && !draining_) {
      changed_.wait(lock);
      continue;
    }
    std::optional<Item> item;
    if (has_work && printed == limit) {
      item = std::move(items_.front().second);
      items_.pop_front();
      bytes_in_memory_ -= weight(*item);
    }
    const bool finishing = !has_work && draining_;
    lock.unlock();
    const size_t count = std::min(limit - printed, kBatch);
    print_stored(std::exchange(printed, printed + count), count);
    if (item) print(*item, printed);
    if (!has_work) finishing ? lines_.finish() : lines_.pause();
    paused = !has_work;
    lock.lock();
    printed_ = printed;
    if (finishing) {
      draining_ = false;
      changed_.notify_all();
    }
  }
}

void Printer::print_stored(uint64_t first, size_t count) {
  for (const Piece& piece : count > 0 ? logs_.pieces(first, count) : std::vector<Piece>{}) {
    const Stream stream = piece.is_stderr != 0 ? Stream::err : Stream::out;
    lines_.write_stored(piece, stream_.value_or(stream) == stream);
  }
}

void Printer::print(const Item& item, uint64_t pieces_printed) {
  const auto start_over = [&](const Only& only) {
    lines_.forget_tasks();
    lines_.show_task(only.label);
    for (uint64_t next = 0; next < pieces_printed; next += kBatch)
      print_stored(next, std::min(kBatch, pieces_printed - next));
  };
  std::visit(Overloaded{start_over, [&](const TaskLabel& label) { lines_.show_task(label); },
                        [&](const Unchanged& wish) { lines_.show_unchanged(wish.task); },
                        [&](const Output& output) { lines_.write_unstored(output); },
                        [&](const std::string& text) { lines_.write_message(text); }},
             item);
}

}  // namespace tpurun
