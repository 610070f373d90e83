// What a store or a bucket says of checkpoints: lists, records, and the names and dates of objects.
#include "base/timestamp.h"
#include "launcher/bucket/prefix.h"
#include "launcher/supervisor/checkpoints/choosing.h"
#include "launcher/sync/listing.h"
#include "tests/fuzz/targets.h"

namespace tpurun::fuzz {

void saves(std::string_view input) {
  const std::string text(input);
  // No mutation would get past the compression, so that is done here. Format 2 has no first line.
  const std::string packed = sync::compress(input);
  static const std::string kFirstLine = std::string(split(checkpoint::encode_list({}), '\n')[0]) + "\n";
  for (const std::string& stored : {kFirstLine + packed, packed}) {
    const std::optional<Checkpoint> list = checkpoint::decode_list(stored);
    if (!list) continue;
    require(checkpoint::decode_list(checkpoint::encode_list(*list)).has_value());
    files_for(*list, 0);
    supervision::worth_keeping(*list, {*list});
  }
  checkpoint::decode_record(kFirstLine + packed);
  checkpoint::migrate_record(text, {}, {});

  require(!bucket::Lease("run", 1min).is_latest_in({{.name = std::string(bucket::kLeases) + text}}));
  parse_timestamp(text);
  if (const auto url = BucketUrl::parse(input))
    require(BucketUrl::parse(url->text()).value_or(BucketUrl{}).text() == url->text());
}

}  // namespace tpurun::fuzz
