// What rclone says of a bucket, and squeue of jobs.
#include <nlohmann/json.hpp>

#include "launcher/bucket/replies.h"
#include "resolver/hosts/slurm.h"
#include "resolver/hosts/squeue.h"
#include "tests/fuzz/targets.h"

namespace tpurun::fuzz {

void replies(std::string_view input) {
  using nlohmann::json;
  explain_pending(read_job_state(input).reason);
  for (const ListedJob& job : read_jobs(input, "tpurun-")) require(job.comment.starts_with("tpurun-"));

  const std::string text(input);
  require(!contains(bucket::error_of(text).what(), "\n"));
  // rclone fixes the types of the fields, but whoever wrote an object has chosen its name and its date.
  const json item{{"Path", text}, {"ModTime", text}, {"Size", number_in(input)}};
  for (const bucket::Object& object : bucket::objects_of({{"list", json::array({item})}}, "prefix"))
    require(!object.name.empty() && input.ends_with(object.name));
}

}  // namespace tpurun::fuzz
