#include "launcher/bucket/bucket.h"

#include <nlohmann/json.hpp>

#include "base/local_socket.h"
#include "launcher/bucket/replies.h"

namespace tpurun::bucket {
namespace {

using nlohmann::json;

/// A file is named by its descriptor, so it stays readable when the job removes it.
constexpr const char* kFiles = ":local,copy_links:/";

std::string name_of_descriptor(int fd) { return path_of_descriptor(fd).substr(1); }

}  // namespace

std::string Bucket::path_of(const std::string& name) const {
  return url_.prefix.empty() || name.empty() ? url_.prefix + name : url_.prefix + "/" + name;
}

json Bucket::call(const std::string& command, const json& arguments) {
  std::optional<Time> end;
  for (int tries = 0;; ++tries) {
    const Time began = monotonic_now();
    try {
      return rclone_->call(command, arguments);
    } catch (const Error& error) {
      // A long transfer that breaks at its end has not used the patience up, but a silence has.
      if (!end) end = (contains(error.what(), "has not answered") ? began : monotonic_now()) + patience_;
      if (error.kind != Problem::bucket_unreachable || is_probing_ || monotonic_now() >= *end) throw;
    }
    pause(jittered_backoff(tries, 200ms));
  }
}

void Bucket::probe(bool writes) {
  is_probing_ = true;
  const std::string name = ".tpurun-probe-" + random_word(8);
  list(name);
  if (writes) write(name, "tpurun has tried whether it may write here. This can be deleted.\n");
  try {
    if (writes) remove(name);
  } catch (const Error& error) {
    if (error.is != Error::Is::refusal) throw;  // Results are often kept where nobody may delete.
  }
  is_probing_ = false;
}

std::vector<Object> Bucket::list(const std::string& folder) {
  const json options{{"recurse", true},
                     {"filesOnly", true},
                     {"noMimeType", true},
                     {"showHash", url_.scheme == "gs"},
                     {"hashTypes", {"md5"}}};
  // The dates of the files would cost a request each. rclone keeps that choice with the name of the remote.
  const json reply = call("operations/list", {{"fs", root(",description=listing")},
                                              {"remote", path_of(folder)},
                                              {"opt", options},
                                              {"_config", {{"UseServerModTime", true}}}});
  return objects_of(reply, url_.prefix);
}

std::optional<Object> Bucket::find(const std::string& name) {
  const json item =
      call("operations/stat", {{"fs", root()}, {"remote", path_of(name)}, {"opt", {{"filesOnly", true}}}})
          .value("item", json());
  return item.is_object() ? std::optional(object_of(item, name)) : std::nullopt;
}

void Bucket::upload(int file, const std::string& name) {
  call("operations/copyfile",
       {{"srcFs", kFiles},
        {"srcRemote", name_of_descriptor(file)},
        {"dstFs", root()},
        {"dstRemote", path_of(name)},
        {"_config", {{"NoCheckDest", true}, {"IgnoreChecksum", url_.scheme == "s3"}}}});
}

void Bucket::download(const std::string& name, int file, bool is_checked) {
  call("operations/copyfile",
       {{"srcFs", root()},
        {"srcRemote", path_of(name)},
        {"dstFs", kFiles},
        {"dstRemote", name_of_descriptor(file)},
        {"_config", {{"NoCheckDest", true}, {"Inplace", true}, {"IgnoreChecksum", !is_checked}}}});
}

void Bucket::write(const std::string& name, std::string_view bytes) {
  upload(make_memory_file(bytes).get(), name);
}

std::string Bucket::read(const std::string& name) {
  const Fd file = make_memory_file("");
  download(name, file.get(), true);
  return read_at(file.get(), 0, size_of_file(file.get()));
}

void Bucket::copy(const std::string& from, const std::string& to) {
  call("operations/copyfile", {{"srcFs", root()},
                               {"srcRemote", path_of(from)},
                               {"dstFs", root()},
                               {"dstRemote", path_of(to)},
                               {"_config", {{"NoCheckDest", true}}}});
}

void Bucket::remove(const std::string& name) try {
  call("operations/deletefile", {{"fs", root()}, {"remote", path_of(name)}});
} catch (const Error& error) {
  if (error.is != Error::Is::no_object) throw;
}

void Bucket::remove_old_parts(const std::string& folder) try {
  if (url_.scheme != "s3") return;  // Google drops them by itself.
  rclone_->call(
      "backend/command",
      {{"command", "cleanup"}, {"fs", root() + "/" + path_of(folder)}, {"opt", {{"max-age", "1h"}}}});
} catch (const Error&) {
  return;  // It takes rights that nothing else needs.
}

}  // namespace tpurun::bucket
