#include "launcher/transport/bootstrap.h"

#include <fmt/core.h>

#include <utility>

#include "launcher/protocol/markers.h"

namespace tpurun {
namespace {

// One compound command, so that sh has read all of it before the agent's bytes arrive. `[ -x ]` is false
// on a noexec mount. A full disk must still swallow the upload. `ln` never replaces a copy that another
// host is running from a shared home.
constexpr std::string_view kScript = R"sh({
tpurun_say() { printf '\n@PREFIX@%s\n' "$*"; }
tpurun_own() { [ -O "$1" ] && { [ "$1" = "$tpurun_home" ] || [ ! -L "$1" ]; }; }
tpurun_run() {
  tpurun_agent=$1/@HASH@/tpurun-agent
  tpurun_own "$1" && [ -x "$tpurun_agent" ] && [ -s "$tpurun_agent" ] && exec "$tpurun_agent" @ARGUMENTS@
}
tpurun_home=${XDG_CACHE_HOME:-$HOME/.cache}/tpurun
tpurun_run "$tpurun_home"
[ "$(uname -sm)" = "Linux @ARCHITECTURE@" ] || { tpurun_say @FOREIGN@ "$(uname -sm)"; exit 1; }
tpurun_name=tpurun-$(id -u)
tpurun_unpack=cat tpurun_size=@SIZE@
command -v gzip >/dev/null && tpurun_unpack='gzip -dc' tpurun_size=@GZIP_SIZE@
command -v zstd >/dev/null && tpurun_unpack='zstd -dcq' tpurun_size=@ZSTD_SIZE@
set -- "$tpurun_home" "${TMPDIR:-/tmp}/$tpurun_name" "/var/tmp/$tpurun_name" "/dev/shm/$tpurun_name"
for tpurun_dir; do tpurun_run "$tpurun_dir"; done
for tpurun_dir; do
  (
    umask 077
    mkdir -p "$tpurun_dir/@HASH@" && tpurun_own "$tpurun_dir" && cd "$tpurun_dir/@HASH@" || exit
    draft=upload.@NONCE@
    : >$draft && chmod 700 $draft && [ -x $draft ] && {
      tpurun_say @UPLOAD@ $tpurun_unpack
      head -c $tpurun_size | { $tpurun_unpack >$draft || cat >/dev/null; }
      [ $(wc -c <$draft) -eq @SIZE@ ] && { ln $draft tpurun-agent || [ -s tpurun-agent ] || mv $draft tpurun-agent; }
    }
    rm -f $draft
  ) 2>/dev/null
  tpurun_run "$tpurun_dir"
done
tpurun_say @NO_ROOM@ "$@"
exit 1
}
)sh";

constexpr size_t kMostChatter = 4096;

}  // namespace

std::string Bootstrap::script(const Strings& agent_arguments) const {
  Strings quoted;
  for (const std::string& argument : agent_arguments) quoted.push_back(shell_quote(argument));
  const std::string arguments = join(quoted, " ");
  const std::string size = std::to_string(image_.bytes.size());
  const std::string gzip_size = std::to_string(image_.gzip.size());
  const std::string zstd_size = std::to_string(image_.zstd.size());
  const std::string nonce = random_word(12);
  std::string text(kScript);
  for (const auto& [name, value] : std::initializer_list<std::pair<std::string_view, std::string_view>>{
           {"@PREFIX@", marker::kPrefix},
           {"@FOREIGN@", marker::kForeign},
           {"@UPLOAD@", marker::kUpload},
           {"@NO_ROOM@", marker::kNoRoom},
           {"@HASH@", image_.hash},
           {"@ARCHITECTURE@", image_.architecture},
           {"@SIZE@", size},
           {"@GZIP_SIZE@", gzip_size},
           {"@ZSTD_SIZE@", zstd_size},
           {"@NONCE@", nonce},
           {"@ARGUMENTS@", arguments}}) {
    text = replace_all(std::move(text), name, value);
  }
  return text;
}

Bootstrap::Step Bootstrap::feed(std::string_view bytes) {
  Step step;
  for (size_t end = bytes.find('\n'); end != std::string_view::npos; end = bytes.find('\n')) {
    const std::string line = std::exchange(line_, {}).append(bytes.substr(0, end));
    bytes.remove_prefix(end + 1);
    if (!line.starts_with(marker::kPrefix)) {
      if (chatter_.size() > kMostChatter) chatter_.clear();
      chatter_.append(line, 0, kMostChatter).append("\n");
      continue;
    }
    const std::string_view said = std::string_view(line).substr(marker::kPrefix.size());
    const std::string_view detail = trim(said.substr(std::min(said.find(' '), said.size())));
    if (said.ends_with('\r')) {
      step.failure = {"transport", "the transport gives a terminal, which alters the bytes",
                      "remove its -t flag"};
    } else if (said == marker::kReady) {
      step.first_frames = bytes;
    } else if (said.starts_with(marker::kUpload)) {
      step.reply = detail.starts_with("zstd")   ? image_.zstd
                   : detail.starts_with("gzip") ? image_.gzip
                                                : image_.bytes;
    } else if (said.starts_with(marker::kPulling)) {
      step.pulling = detail;
    } else if (said.starts_with(marker::kNoContainer)) {
      step.failure = no_container(detail);
    } else if (said == marker::kGone) {
      step.failure = {kAgentGone, "its agent is gone: it was killed, or the host restarted"};
    } else if (said.starts_with(marker::kForeign)) {
      step.failure = {
          "architecture",
          fmt::format("it runs {}, and this tpurun is built for Linux {}", detail, image_.architecture),
          "launch from a machine of the hosts' architecture"};
    } else if (said.starts_with(marker::kNoRoom)) {
      step.failure = {"no-room", fmt::format("no folder there can hold and run the agent; tried {}", detail),
                      "one of them must be writable, not full, and not mounted noexec"};
    }
    if (step.first_frames || step.failure) return step;
  }
  if (line_.size() < kMostChatter) line_ += bytes;
  return step;
}

}  // namespace tpurun
