#include "resolver/hosts/squeue.h"

#include "base/text.h"

namespace tpurun {

JobState read_job_state(std::string_view line) {
  const Strings fields = strings_of(split(trim(line), '|'));
  if (fields.size() < 5) return {};
  return {fields[0], fields[4], fields[1], fields[2], contains(fields[3], ":")};
}

std::vector<ListedJob> read_jobs(std::string_view lines, std::string_view mark) {
  std::vector<ListedJob> jobs;
  for (const std::string_view line : split(lines, '\n')) {
    const Strings fields = strings_of(split(line, '|'));
    if (fields.size() >= 4 && fields[1].starts_with(mark))
      jobs.push_back({fields[0], fields[1], fields[2], fields[3]});
  }
  return jobs;
}

}  // namespace tpurun
