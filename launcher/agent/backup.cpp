#include "launcher/agent/backup.h"

#include <condition_variable>
#include <map>
#include <mutex>
#include <thread>

#include "launcher/agent/prepare/machine.h"
#include "launcher/checkpoint/compile_cache.h"
#include "launcher/checkpoint/remote_store.h"
#include "launcher/detached/spool.h"
#include "launcher/record/run_directory.h"

namespace tpurun::agent {
namespace {

using namespace checkpoint;

constexpr Duration kBetweenCopies = 500ms, kAfterRefusal = 10s;
constexpr uint64_t kMirroredAtOnce = uint64_t{128} << 10;
/// The copies may take a tenth of the other host's free room.
constexpr int64_t kRoomOverCopies = 5;
/// Listing a large cache may take this small a part of the time.
constexpr int kTimeOverListing = 200;

}  // namespace

struct Backup::Shared {
  std::mutex mutex;
  std::condition_variable stopped;
  uint64_t generation = 0;  ///< A thread ends once this has changed.
  std::optional<WrittenFiles> outputs;
  Strings spools;
  std::string cache;
};

class Backup::Copier {
 public:
  Copier(std::shared_ptr<Shared> shared, KeepCopies order, Duration timeout)
      : shared_(std::move(shared)),
        order_(std::move(order)),
        timeout_(timeout),
        generation_(shared_->generation) {}

  void run() {
    work_in_background();
    std::unique_lock lock(shared_->mutex);
    for (Duration pause{};
         !shared_->stopped.wait_for(lock, pause, [this] { return shared_->generation != generation_; });) {
      if (shared_->outputs) outputs_ = std::exchange(shared_->outputs, std::nullopt);
      const Strings spools = shared_->spools;
      const std::string cache = shared_->cache;
      lock.unlock();
      const bool has_worked = all_of(spools, [this](const auto& spool) { return mirror(spool); }) &&
                              copy_outputs() && copy_cache(cache);
      pause = kBetweenCopies;
      if (!has_worked) {
        calls_.clear();
        mirrored_.clear();
        cache_copied_ = 0;
        if (!outputs_) outputs_ = last_outputs_;
        if (++target_ % order_.targets.size() == 0) pause = kAfterRefusal;
      }
      lock.lock();
      // An earlier round's spool no longer grows.
      if (has_worked && spools.size() > 1) shared_->spools.erase(shared_->spools.begin());
    }
  }

 private:
  const Call& call(const std::string& name) {
    Call& known = calls_[name];
    if (!known)
      known = call_store(
          order_.targets[target_ % order_.targets.size()], order_.key, own_address(0).network, timeout_,
          [] {}, name);
    return known;
  }

  bool mirror(const std::string& spool) {
    using detached::segment_name;
    const std::string newest = read_file(spool + detached::kNewestSegment).value_or("0");
    const int64_t last = number_in(newest);
    for (const std::string& name :
         Strings{detached::kTasks, run_file::kEvents, segment_name(last - 1), segment_name(last)}) {
      const Fd file = open_to_read(spool + name);
      uint64_t& done = mirrored_[spool + name];
      for (const uint64_t size = size_of_file(file.get()); done < size;) {
        std::string bytes = read_at(file.get(), done, std::min(size - done, kMirroredAtOnce));
        const uint64_t offset = std::exchange(done, done + bytes.size());
        if (bytes.empty() || !call(leaf_of(spool) + kCopySuffix)(
                                  MirrorFile{name, offset, std::move(bytes), segment_name(last - 2)})()
                                  .error.empty())
          return false;
      }
    }
    // Last, since a reader takes it to mean that the segments before are whole.
    uint64_t& told = mirrored_[spool + detached::kNewestSegment];
    if (std::cmp_equal(told, last)) return true;
    told = static_cast<uint64_t>(last);
    return call(leaf_of(spool) + kCopySuffix)(MirrorFile{detached::kNewestSegment, 0, newest})()
        .error.empty();
  }

  /// Nothing if it has changed since it was listed. The next list then has it.
  std::optional<SavedFile> read(const WrittenFile& output) {
    SavedFile file{output.name, output.mode, output.size, output.modified, output.target};
    const auto known = known_.find(file.name);
    if (!file.target.empty()) return file;
    if (known != known_.end() && known->second.is_same_version(file)) return known->second;
    const Fd source = open_to_read(output.path);
    try {
      if (date_of(output.path) == file.modified)
        file.hash = copy_file(source.get(), file.size, "", [] {}).hash;
    } catch (const std::system_error&) {
      return std::nullopt;
    }
    return file.hash && date_of(output.path) == file.modified ? std::optional(file) : std::nullopt;
  }

  bool copy_outputs() {
    if (!outputs_) return true;
    last_outputs_ = *std::move(outputs_);
    outputs_.reset();
    std::ranges::sort(last_outputs_, {}, &WrittenFile::size);
    const Call& to = call(order_.run_id + "." + replace_all(order_.host, "/", "_") + kCopySuffix);
    Checkpoint list{.id = {wall_clock_now().count()}, .holders = {{order_.host}}, .run_id = order_.run_id};
    Store disk("", "/");
    int64_t bytes = 0;
    for (const WrittenFile& output : last_outputs_) {
      // A file that is being written again keeps its last copy.
      const auto known = known_.find(output.name);
      std::optional<SavedFile> file = known != known_.end() ? std::optional(known->second) : std::nullopt;
      const int64_t margin = std::max(kRoomOverCopies * (bytes += output.size), kLeastRoomBesideCopies);
      const SavedFile sized{.size = output.size, .hash = 0};
      if (output.size > kLeastRoomBesideCopies / kRoomOverCopies &&
          !to(MakeRoom{{sized}, margin})().error.empty())
        break;
      if (const std::optional<SavedFile> now =
              output.condition == Condition::whole ? read(output) : std::nullopt) {
        SavedFile source = *now;
        source.name = output.path.substr(1);
        if (!copy_lacking(disk.call(), to, {{source}, margin})) file = now;
      }
      if (file) list.files.push_back(*file);
    }
    known_.clear();
    for (const SavedFile& file : list.files) known_[file.name] = file;
    return to(AddCheckpoint{list})().error.empty();
  }

  /// Only process 0 of a JAX job writes its cache, so that would otherwise be lost with the chief.
  bool copy_cache(const std::string& folder) {
    const Time began = monotonic_now();
    if (folder.empty() || began < next_cache_look_) return true;
    CompileCache cache(folder);
    // JAX writes in place, so a young file may not be whole.
    const SavedFiles files = without(cache.list(), [now = file_clock_now()](const SavedFile& file) {
      return std::chrono::nanoseconds(now - file.modified) < 300ms;
    });
    next_cache_look_ = monotonic_now() + (monotonic_now() - began) * kTimeOverListing;
    const uint64_t digest = digest_of(files);
    return std::exchange(cache_copied_, digest) == digest ||
           cache.send_to(call(leaf_of(folder)), files).empty();
  }

  std::shared_ptr<Shared> shared_;
  KeepCopies order_;
  Duration timeout_;
  uint64_t generation_;
  size_t target_ = 0;
  uint64_t cache_copied_ = 0;
  Time next_cache_look_{};
  std::map<std::string, Call> calls_;         ///< By the names of the target's folders.
  std::map<std::string, uint64_t> mirrored_;  ///< How much it has of each file.
  std::optional<WrittenFiles> outputs_;       ///< Unless they have been copied.
  WrittenFiles last_outputs_;
  std::map<std::string, SavedFile> known_;  ///< The outputs that it has, by their names.
};

Backup::Backup() : shared_(std::make_shared<Shared>()) {}

void Backup::start(const KeepCopies& order, Duration timeout) try {
  stop();
  std::thread([copier = std::make_shared<Copier>(shared_, order, timeout)] { copier->run(); }).detach();
} catch (const std::system_error&) {
  return;  // The job has used up the host's threads, and must still be watched.
}

void Backup::stop() {
  const std::scoped_lock lock(shared_->mutex);
  ++shared_->generation;
  shared_->stopped.notify_all();
}

void Backup::offer(WrittenFiles outputs) {
  const std::scoped_lock lock(shared_->mutex);
  shared_->outputs = std::move(outputs);
}

void Backup::copy_cache(const std::string& folder) {
  const std::scoped_lock lock(shared_->mutex);
  shared_->cache = folder;
}

void Backup::mirror(const std::string& spool) {
  const std::scoped_lock lock(shared_->mutex);
  shared_->spools.push_back(spool);
}

}  // namespace tpurun::agent
