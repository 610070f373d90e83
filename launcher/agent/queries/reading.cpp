#include "launcher/agent/queries/queries.h"

#include "launcher/agent/prepare/claim.h"
#include "launcher/detached/spool.h"

#include "launcher/agent/prepare/machine.h"
#include "launcher/agent/watch/open_files.h"
#include "launcher/record/run_directory.h"
#include "launcher/sync/listing.h"

namespace tpurun::agent {

namespace {

constexpr Duration kReplyTimeout = 9s;

std::optional<std::string> pass_on(RunRequest request, const std::string& spool) {
  // A voter that is down must not join again either.
  if (request == RunRequest::resign) unlink((spool + detached::kVoterAgent).c_str());
  const bool has_reply = request != RunRequest::resign && !ends_job(request);
  return RequestCall(spool, request).await(has_reply ? kReplyTimeout : 0ms);
}

}  // namespace

FilesRead answer_query(const ReadFiles& order, const std::string& /*agent_path*/) {
  FilesRead answer;
  if (order.request) answer.reply = pass_on(*order.request, order.spool);
  // First, so that whatever a run that has gone had written is read below.
  answer.is_live = !order.spool.empty() && has_owner(order.spool);
  for (const FileRange& range : order.ranges) {
    FileChunk& chunk = answer.chunks.emplace_back();
    const Fd file = open_to_read(range.path);
    struct stat status{};
    const bool opened = file && fstat(file.get(), &status) == 0;
    chunk.bytes.resize(
        static_cast<size_t>(std::clamp<int64_t>(status.st_size - range.offset, 0, range.most)));
    const ssize_t count =
        opened ? pread(file.get(), chunk.bytes.data(), chunk.bytes.size(), range.offset) : -1;
    if (count < 0) chunk.error = error_text(errno);
    // A change while it was being read must show.
    if (opened) fstat(file.get(), &status);
    chunk.bytes.resize(static_cast<size_t>(std::max<ssize_t>(count, 0)));
    chunk.size = status.st_size;
    chunk.modified = modified_at(status);
  }
  if (order.remove_spool && !answer.is_live) remove_tree(order.spool);
  return answer;
}

Listed answer_query(const ListFiles& order, const std::string& agent_path) {
  const std::string home = environment_value("HOME");
  // Without a run, every file counts and none is in doubt.
  const std::optional<ClaimState> claim =
      order.run_id.empty() ? ClaimState{INT64_MIN, true} : find_claim(agent_path, order.run_id);
  const bool is_entered = chdir(find_work_folder(order.workdir, home).c_str()) == 0 ||
                          (!order.workdir.required && chdir(home.c_str()) == 0);
  Listed listed;
  if (!claim || !is_entered) return listed;
  for (const std::string& pattern : order.patterns) {
    find_files(pattern, [&](WrittenFile file) {
      if (file.modified >= claim->since && listed.files.size() <= kMostWrittenFiles)
        listed.files.push_back(std::move(file));
    });
  }
  const Writers writers = find_writers();
  for (WrittenFile& file : listed.files) {
    if (writers.of_path.contains(file.path) || (!claim->is_live && file.target.empty()))
      file.condition = Condition::unfinished;
  }
  return listed;
}

}  // namespace tpurun::agent
