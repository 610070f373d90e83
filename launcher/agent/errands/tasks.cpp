#include "launcher/agent/errands/tasks.h"

#include <fmt/core.h>
#include <sys/socket.h>
#include <sys/utsname.h>

#include "base/local_socket.h"
#include "base/network.h"
#include "base/parallel.h"
#include "base/process.h"
#include "launcher/agent/prepare/environment.h"
#include "launcher/agent/prepare/machine.h"
#include "launcher/agent/queries/queries.h"
#include "launcher/bucket/outputs.h"
#include "launcher/bucket/prefix.h"
#include "launcher/protocol/fields.h"
#include "launcher/protocol/pods.h"

namespace tpurun::agent {
namespace {

using bucket::Bucket;

Bucket open(const Context& context, bool writes) {
  return context.tools.access.open(context.url, writes, context.watch);
}

sync::Progress progress_of(const Context& context) {
  return [watch = context.watch] { watch(true); };
}

ErrandDone run(const FindTrees& task, const Context& context) {
  DataCache& cache = context.tools.cache;
  utsname system{};
  uname(&system);
  ErrandDone done{.machine = system.machine, .server = {.store = cache.identity()}};
  for (const uint64_t version : task.versions) done.hashes.push_back(cache.find(version));
  return done;
}

ErrandDone run(const BeginTree& task, const Context& context) {
  Errands::Tools& tools = context.tools;
  tools.key = task.key;
  ErrandDone done{.hashes = tools.cache.begin(task.version,
                                              fields::decode<sync::Listing>(sync::decompress(task.listing)))};
  const int port =
      tools.server.emplace(checkpoint::Served{.data = tools.cache.folder()}, task.key, task.host).port();
  done.server = {.host = task.host, .address = own_address(port)};
  return done;
}

ErrandDone run(const WritePieces& task, const Context& context) {
  const std::string bytes = sync::decompress(task.bytes);
  std::string_view rest = bytes;
  for (const auto& [file, offset, size] : task.pieces)
    context.tools.cache.write(file, offset, fields::take_bytes(rest, static_cast<size_t>(size)));
  return {};
}

ErrandDone run(const TakeObjects& task, const Context& context) {
  Bucket bucket = open(context, false);
  DataCache& cache = context.tools.cache;
  ErrandDone done{.hashes = std::vector<uint64_t>(task.files.size())};
  for_each_at_once(task.files.size(), bucket::kAtOnce, [&](size_t i) {
    done.hashes[i] = cache.add(
        task.files[i], [&](int file) { bucket.download(cache.entry(task.files[i]).path, file, true); });
  });
  return done;
}

ErrandDone run(const PullFiles& task, const Context& context) {
  DataCache& cache = context.tools.cache;
  const auto write = [&](const checkpoint::Request& request) {
    const auto& piece = std::get<checkpoint::WritePiece>(request);
    cache.write(number_in<uint32_t>(piece.file.name), piece.offset, piece.bytes);
    return [] { return checkpoint::Response{}; };
  };
  for (const PullFiles::Share& share : task.shares) {
    SavedFiles files;
    for (size_t i = 0; i < share.files.size(); ++i) {
      sync::Entry& entry = cache.entry(share.files[i]);
      entry.hash = share.hashes.at(i);
      files.push_back({.name = std::to_string(share.files[i]), .size = entry.size, .hash = entry.hash});
    }
    const checkpoint::Call source =
        checkpoint::call_store(share.source, context.tools.key, network_name(), task.timeout,
                               progress_of(context), checkpoint::kDataName);
    if (const std::optional<std::string> trouble = checkpoint::copy_contents(source, write, files))
      throw std::runtime_error(*trouble);
  }
  return {};
}

ErrandDone run(const PlaceTree& task, const Context& context) {
  context.tools.server.reset();
  return {.hashes = {context.tools.cache.place(task.hashes, progress_of(context))}};
}

ErrandDone run(const FreeCache& /*task*/, const Context& context) {
  for (const std::string& name : list_directory(setups_folder(context.tools.agent_path))) {
    if (!name.ends_with(".lock")) unlink((setups_folder(context.tools.agent_path) + "/" + name).c_str());
  }
  DataCache& cache = context.tools.cache;
  const int64_t before = cache.size();
  const int64_t held = before > 0 ? cache.shrink_to(0) : 0;
  return {.freed = before - held, .held = held};
}

ErrandDone run(const SetLinger& task, const Context& /*context*/) {
  replace_file(pods::kLingerFile,
               std::to_string(std::chrono::ceil<std::chrono::seconds>(task.linger).count()));
  return {};
}

ErrandDone run(const UseBuckets& task, const Context& context) {
  Errands::Tools& tools = context.tools;
  tools.use = task;
  Environment environment(current_environment());
  environment.apply(task.variables);
  tools.access.configure({task.client != 0 ? tools.cache.tree_folder(task.client) + "/rclone" : "rclone",
                          environment.entries(), task.patience});
  return {};
}

ErrandDone run(const LendKeys& task, const Context& context) {
  if (task.run_id.empty()) {
    context.tools.access.lend(scheme_of(context.url), task.keys);
  } else if (const Fd line = connect_local(keys_socket(task.run_id, task.host), SOCK_STREAM);
             line && peer_is_same_user(line.get())) {
    write_all(line.get(), fields::encode(Errand{task, context.url}));
  }
  return {};
}

ErrandDone run(const TryWriting& /*task*/, const Context& context) {
  if (!context.tools.access.knows(context.url, true)) open(context, true);
  return {};
}

ErrandDone run(const ListObjects& /*task*/, const Context& context) {
  sync::Listing listing;
  for (const bucket::Object& object : open(context, false).list()) {
    // A run that has written to this prefix has left its records there, which are no data.
    if (contains("/" + object.name, "/.tpurun/") || contains("/" + object.name, "/tpurun.1/")) continue;
    const uint64_t version = sync::hash_of(fmt::format("{}/{} {} {} {}", context.url, object.name,
                                                       object.size, object.modified, object.checksum));
    listing.push_back({object.name, S_IFREG | 0644U, object.size, static_cast<int64_t>(version)});
    if (listing.size() > kMostDataFiles) break;
  }
  return {.listing = sync::compress(fields::encode(listing))};
}

bucket::Lease& lease_of(const Context& context) {
  Errands::Tools& tools = context.tools;
  const std::scoped_lock lock(tools.mutex);
  if (!tools.shared_prefix)
    tools.shared_prefix =
        std::make_shared<Errands::Tools::Prefix>(context.url, tools.use.run_id, tools.use.patience);
  return tools.shared_prefix->lease;
}

/// Without it, the lease would stay and the checkpoints would pile up.
void require_deleting(Bucket& bucket) {
  const std::string name = std::string(bucket::kLeases) + "trial-" + random_word(8);
  bucket.write(name, "\n");
  try {
    bucket.remove(name);
  } catch (const bucket::Error& error) {
    if (error.is != bucket::Error::Is::refusal) throw;
    throw bucket::Error(error.kind, std::string("nothing may be deleted there: ") + error.what(),
                        "`checkpoints.to` needs that right, since new checkpoints replace old ones");
  }
}

/// A chief that stays the chief knows what is there, so a restart does not wait for the bucket.
ErrandDone run(const OpenPrefix& task, const Context& context) {
  Errands::Tools& tools = context.tools;
  if (const std::optional<int> last = std::exchange(tools.listed_for, std::nullopt);
      !last || *last < task.attempt - 1) {
    Bucket bucket = open(context, true);
    if (task.attempt == 0) require_deleting(bucket);
    lease_of(context).take(bucket, task.attempt);
    tools.lists = bucket::read_checkpoints(bucket);
  }
  tools.listed_for = task.attempt;
  return {.checkpoints = tools.lists};
}

ErrandDone run(const DownloadShare& task, const Context& context) {
  checkpoint::Store store = context.folder.store();
  SavedFiles lacking = store.answer(checkpoint::FindLacking{task.files}).lacking;
  for (const StoreAddress& source : task.sources) {
    if (lacking.empty()) break;
    checkpoint::Response response =
        checkpoint::call_store(source, task.key, network_name(), context.tools.use.patience,
                               progress_of(context))(checkpoint::FindLacking{lacking})();
    if (response.error.empty()) lacking = std::move(response.lacking);
  }
  if (lacking.empty()) return {};
  Bucket bucket = open(context, true);
  bucket::download_contents(bucket, store, lacking);
  return {};
}

ErrandDone run(const UploadShare& task, const Context& context) {
  if (task.files.empty()) return {};
  const checkpoint::Store store = task.place ? folder_at(*task.place).store() : context.folder.store();
  std::vector<Fd> pinned = bucket::pin_contents(store, task.files);
  const auto is_displaced = [&](const SavedFile& file) { return store.locate(file).empty(); };
  Bucket bucket = context.tools.access.open(context.url, true, [&](bool has_moved) {
    context.watch(has_moved);
    if (store.free_bytes() < task.save_bytes && any_of(task.files, is_displaced))
      throw std::runtime_error("the job needs the room of the save that was being uploaded");
  });
  bucket::upload_contents(bucket, store, task.files, std::move(pinned));
  return {};
}

ErrandDone run(const CommitList& task, const Context& context) {
  Errands::Tools& tools = context.tools;
  Bucket bucket = open(context, true);
  tools.lists = bucket::commit(bucket, lease_of(context), task.attempt, task.checkpoint);
  return {.checkpoints = tools.lists};
}

ErrandDone run(const HashFiles& task, const Context& context) {
  return {.hashes = mapped(task.paths, [&](const std::string& path) {
            const Fd file = open_to_read(path);
            return file ? sync::copy_file(file.get(), static_cast<int64_t>(size_of_file(file.get())), "",
                                          progress_of(context))
                              .hash
                        : 0;
          })};
}

ErrandDone run(const UploadFiles& task, const Context& context) {
  Bucket bucket = open(context, true);
  return bucket::upload_files(bucket, task, context.tools.use.run_id);
}

}  // namespace

std::string keys_socket(const std::string& run_id, const std::string& host) {
  return fmt::format("tpurun-keys-{:016x}", sync::hash_of(run_id + " " + host));
}

ErrandDone run_errand(const Errand::Task& task, const Context& context) try {
  return std::visit([&](const auto& alternative) { return run(alternative, context); }, task);
} catch (const bucket::Error& error) {
  return {error.kind, context.url + ": " + error.what(), error.hint, error.is == bucket::Error::Is::no_keys};
} catch (const std::exception& error) {
  return {Problem::system, error.what()};
}

}  // namespace tpurun::agent
