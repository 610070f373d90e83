// The objects under one prefix of a bucket. Every call blocks, within a deadline, and may throw Error.
#pragma once

#include <memory>

#include "base/bucket_url.h"
#include "launcher/bucket/rclone.h"

namespace tpurun::bucket {

struct Object {
  std::string name;  ///< Within the prefix.
  int64_t size = 0;
  int64_t modified = 0;  ///< In nanoseconds since 1970.
  std::string checksum;  ///< Where it costs no request.
};

/// So many objects are under way at once.
inline constexpr size_t kAtOnce = 8;

class Bucket {
 public:
  Bucket(BucketUrl url, const Launch& launch, Rclone::Watch watch)
      : url_(std::move(url)),
        patience_(launch.patience),
        rclone_(std::make_shared<Rclone>(launch, std::move(watch))) {}

  std::string url() const { return url_.text(); }
  /// Whether it answers, and allows this. It is not tried again.
  void probe(bool writes);
  /// At any depth, in the order of their names. On S3 their dates are those of their uploads.
  std::vector<Object> list(const std::string& folder = {});
  /// Its date is that of the file that it was made from.
  std::optional<Object> find(const std::string& name);
  /// The server checks each piece against its checksum, or else rclone does the whole.
  void upload(int file, const std::string& name);
  /// Without `is_checked`, it is the caller who holds the file against a hash.
  void download(const std::string& name, int file, bool is_checked);
  void write(const std::string& name, std::string_view bytes);
  std::string read(const std::string& name);
  void copy(const std::string& from, const std::string& to);
  /// It need not be there.
  void remove(const std::string& name);
  /// Withdraws the parts that killed hosts have left of their uploads to that folder.
  void remove_old_parts(const std::string& folder);
  void pause(Duration length) const { rclone_->pause(length); }

 private:
  /// A bucket that cannot be reached is tried until the patience is used up.
  nlohmann::json call(const std::string& command, const nlohmann::json& arguments);
  std::string root(const std::string& options = {}) const {
    return (url_.scheme == "gs" ? ":gcs" : ":s3") + options + ":" + url_.bucket;
  }
  std::string path_of(const std::string& name) const;

  BucketUrl url_;
  Duration patience_;
  std::shared_ptr<Rclone> rclone_;
  bool is_probing_ = false;
};

/// Whether the object was uploaded from that version of a file.
inline bool is_made_from(const std::optional<Object>& object, int64_t size, int64_t modified) {
  return object && object->size == size && object->modified == modified;
}

}  // namespace tpurun::bucket
