#include "launcher/bucket/access.h"

#include <fmt/core.h>

namespace tpurun::bucket {
namespace {

class Settings {
 public:
  explicit Settings(const Strings& entries) { add(entries); }

  void add(const Strings& entries) {
    for (const std::string& entry : entries) {
      const size_t equals = std::min(entry.find('='), entry.size() - 1);
      values[entry.substr(0, equals)] = entry.substr(equals + 1);
    }
  }
  /// The first of them that has a value.
  std::string get(std::initializer_list<const char*> names) const {
    for (const char* name : names) {
      if (const std::string* value = find_in(values, name); value != nullptr && !value->empty())
        return *value;
    }
    return {};
  }
  void suggest(const std::string& name, const std::string& value) {
    if (!value.empty() && get({name.c_str()}).empty()) values[name] = value;
  }
  Strings entries() const {
    return mapped(values, [](const auto& entry) { return entry.first + "=" + entry.second; });
  }

  std::map<std::string, std::string> values;
};

// The firmware's name tells a cloud's machine without a packet. Asking a metadata server that is not there
// would cost every start its timeout.

bool may_ask_amazon(const Settings& settings) {
  return !settings.get({"AWS_EC2_METADATA_SERVICE_ENDPOINT"}).empty() ||
         file_text("/sys/class/dmi/id/sys_vendor").starts_with("Amazon") ||
         file_text("/sys/hypervisor/uuid").starts_with("ec2");
}

bool may_have_identity(const std::string& scheme, const Settings& settings) {
  const std::string home = settings.get({"HOME"});
  if (scheme == "gs")
    return !settings.get({"GOOGLE_APPLICATION_CREDENTIALS", "GCE_METADATA_HOST"}).empty() ||
           exists(home + "/.config/gcloud/application_default_credentials.json") ||
           file_text("/sys/class/dmi/id/product_name").starts_with("Google");
  return may_ask_amazon(settings) || exists(home + "/.aws") ||
         !settings
              .get({"AWS_ACCESS_KEY_ID", "AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE",
                    "AWS_WEB_IDENTITY_TOKEN_FILE", "AWS_CONTAINER_CREDENTIALS_FULL_URI",
                    "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI"})
              .empty();
}

void suggest_for_s3(Settings& settings) {
  const std::string endpoint = settings.get({"AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL"});
  settings.suggest("RCLONE_S3_ENDPOINT", endpoint);
  settings.suggest("RCLONE_S3_PROVIDER",
                   endpoint.empty() || contains(endpoint, ".amazonaws.com") ? "AWS" : "Other");
  settings.suggest("RCLONE_S3_REGION", settings.get({"AWS_REGION", "AWS_DEFAULT_REGION"}));
  settings.suggest("RCLONE_S3_CHUNK_SIZE", "16M");
  // That would be a second reading of a large file, whose parts each have a checksum already.
  settings.suggest("RCLONE_S3_DISABLE_CHECKSUM", "true");
  if (!may_ask_amazon(settings)) settings.suggest("AWS_EC2_METADATA_DISABLED", "true");
}

void suggest_for_gcs(Settings& settings) {
  std::string endpoint = settings.get({"CLOUDSDK_API_ENDPOINT_OVERRIDES_STORAGE", "STORAGE_EMULATOR_HOST"});
  if (!endpoint.empty() && !contains(endpoint, "://")) endpoint.insert(0, "http://");
  if (!endpoint.empty())
    endpoint = endpoint.substr(0, endpoint.find('/', endpoint.find("://") + 3)) + "/storage/v1/";
  settings.suggest("RCLONE_GCS_ENDPOINT", endpoint);
  settings.suggest("RCLONE_GCS_BUCKET_POLICY_ONLY",
                   "true");  // Or it would give each object rights of its own.
}

}  // namespace

void Access::configure(Launch launch) {
  const std::scoped_lock lock(mutex_);
  launch_ = std::move(launch);
  ++version_;
}

void Access::lend(const std::string& scheme, Strings keys) {
  const std::scoped_lock lock(mutex_);
  lent_[scheme] = std::move(keys);
  ++version_;
}

uint64_t Access::version() const {
  const std::scoped_lock lock(mutex_);
  return version_;
}

bool Access::knows(const std::string& url, bool writes) const {
  const std::scoped_lock lock(mutex_);
  return chosen_.contains({url, writes});
}

Launch Access::launch_for(const std::string& scheme, Way way) const {
  const std::scoped_lock lock(mutex_);
  Settings settings(launch_.environment);
  // Settings such as RCLONE_S3_STORAGE_CLASS pass. Others, such as RCLONE_DRY_RUN, are for the user's own
  // rclone.
  std::erase_if(settings.values, [&](const auto& entry) {
    const std::string& name = entry.first;
    return (name.starts_with("RCLONE_") && !name.starts_with("RCLONE_S3_") &&
            !name.starts_with("RCLONE_GCS_")) ||
           (way == Way::lent && (name == "AWS_PROFILE" || name == "AWS_DEFAULT_PROFILE")) ||
           name.starts_with("LISTEN_");
  });
  scheme == "gs" ? suggest_for_gcs(settings) : suggest_for_s3(settings);
  const std::string carried = launch_.program.substr(0, launch_.program.rfind('/') + 1) + kAuthoritiesFile;
  settings.suggest("SSL_CERT_FILE", settings.get({"AWS_CA_BUNDLE"}));
  settings.suggest("SSL_CERT_FILE", carried.starts_with('/') && exists(carried) ? carried : "");
  settings.values.erase("AWS_CA_BUNDLE");  // rclone's client cannot take it.

  const std::string backend = scheme == "gs" ? "RCLONE_GCS_" : "RCLONE_S3_";
  const bool reads_environment = way == Way::own || (way == Way::lent && scheme == "s3");
  settings.add({backend + "ENV_AUTH=" + (reads_environment ? "true" : "false"),
                backend + "NO_CHECK_BUCKET=true",
                // With rclone's own encoding it changes no name.
                backend + "ENCODING=Slash,Ctl,Del,Dot", "RCLONE_CONFIG=/dev/null",
                "RCLONE_LOG_FILE=/dev/null", "RCLONE_LOW_LEVEL_RETRIES=3", "RCLONE_MULTI_THREAD_CUTOFF=64M",
                "RCLONE_BUFFER_SIZE=2M", fmt::format("RCLONE_GCS_ANONYMOUS={}", way == Way::anonymous)});
  if (const Strings* keys = find_in(lent_, scheme); keys != nullptr && way == Way::lent) settings.add(*keys);
  return {launch_.program, settings.entries(), launch_.patience};
}

std::vector<Access::Way> Access::list_ways(const std::string& scheme, bool writes) const {
  const std::scoped_lock lock(mutex_);
  const Strings* keys = find_in(lent_, scheme);
  std::vector<Way> ways;
  if (keys != nullptr && !keys->empty()) ways.push_back(Way::lent);
  if (may_have_identity(scheme, Settings(launch_.environment))) ways.push_back(Way::own);
  if (keys != nullptr && !writes) ways.push_back(Way::anonymous);
  return ways;
}

Bucket Access::open(const std::string& url, bool writes, const Rclone::Watch& watch) {
  const std::optional<BucketUrl> place = BucketUrl::parse(url);
  std::unique_lock lock(mutex_);
  if (!place) throw Error(Problem::bucket, "that is no bucket's name");
  if (launch_.program.empty())
    throw Error(Problem::bucket_unreachable, "it has not been told how to get there");
  const std::vector<Way> known =
      chosen_.contains({url, writes}) ? std::vector{chosen_[{url, writes}]} : std::vector<Way>{};
  const bool was_lent = lent_.contains(place->scheme);
  lock.unlock();
  if (!known.empty()) return {*place, launch_for(place->scheme, known[0]), watch};

  std::optional<Error> refusal;
  for (const Way way : list_ways(place->scheme, writes)) {
    try {
      Bucket bucket(*place, launch_for(place->scheme, way), watch);
      bucket.probe(writes);
      lock.lock();
      chosen_[{url, writes}] = way;
      return bucket;
    } catch (const Error& error) {
      if (error.is != Error::Is::refusal) throw;
      if (!refusal && way != Way::anonymous) refusal = error;
    }
  }
  const Error none(Problem::bucket, "there are no credentials for it",
                   place->scheme == "gs"
                       ? "run `gcloud auth login`, or set GOOGLE_APPLICATION_CREDENTIALS"
                       : "run `aws configure`, or set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY");
  const Error& error = refusal ? *refusal : none;
  throw Error(error.kind, error.what(), error.hint, was_lent ? Error::Is::refusal : Error::Is::no_keys);
}

}  // namespace tpurun::bucket
