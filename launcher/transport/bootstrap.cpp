#include "launcher/transport/bootstrap.h"

#include <fmt/core.h>

#include "base/network.h"
#include "launcher/protocol/markers.h"

namespace tpurun {
namespace {

// One compound command, so that sh has read all of it before the agent's bytes arrive. `[ -x ]` is false
// on a noexec mount. The upload comes in pieces, each after its size, into a file that has no name, so one
// that is cut leaves nothing. A full disk must still swallow it. `ln` never replaces a copy that another host
// is running from a shared home. A copy from another host is only run if its hash is right. Where the kernel
// has the file, it spares a call of uname.
constexpr std::string_view kScript = R"sh({
tpurun_say() { printf '\n@PREFIX@%s\n' "$*"; }
tpurun_own() { [ -O "$1" ] && { [ "$1" = "$tpurun_home" ] || [ ! -L "$1" ]; }; }
tpurun_run() {
  tpurun_agent=$1/$tpurun_hash/tpurun-agent
  tpurun_own "$1" && [ -x "$tpurun_agent" ] && [ -s "$tpurun_agent" ] && exec "$tpurun_agent" @ARGUMENTS@
}
tpurun_home=${XDG_CACHE_HOME:-$HOME/.cache}/tpurun
tpurun_choose() { case $1 in @AGENTS@ *) false ;; esac; }
{ read -r tpurun_kind </proc/sys/kernel/arch; } 2>/dev/null && tpurun_choose "Linux $tpurun_kind" && tpurun_run "$tpurun_home"
tpurun_choose "$(uname -sm)" || { tpurun_say @FOREIGN@ "$(uname -sm)"; exit 1; }
tpurun_name=tpurun-$(id -u)
tpurun_unpack=cat
command -v gzip >/dev/null && tpurun_unpack='gzip -dc'
command -v zstd >/dev/null && tpurun_unpack='zstd -dcq'
set -- "$tpurun_home" "${TMPDIR:-/tmp}/$tpurun_name" "/var/tmp/$tpurun_name" "/dev/shm/$tpurun_name"
for tpurun_dir; do tpurun_run "$tpurun_dir"; done
for tpurun_dir; do
  (
    umask 077
    mkdir -p "$tpurun_dir/$tpurun_hash" && tpurun_own "$tpurun_dir" && cd "$tpurun_dir/$tpurun_hash" || exit
    draft=upload.@NONCE@
    install_draft() { ln $draft tpurun-agent || [ -s tpurun-agent ] || mv $draft tpurun-agent; }
    trap 'rm -f $draft' EXIT
    trap exit HUP PIPE TERM
    : >$draft && chmod 700 $draft && [ -x $draft ] || exit
    if @MAY_USE_SEED@; then
      tpurun_say @LACKING@
      read -r port addresses || exit 99
      for address in $addresses; do
        timeout 2 bash --norc -c 'exec cat </dev/tcp/$0/$1' "$address" "$port" </dev/null >$draft &&
          [ "$(b2sum <$draft)" = "$tpurun_checksum  -" ] && install_draft && exit
      done
    fi
    exec 3>$draft 4<$draft 5>&1 && rm $draft || exit
    tpurun_say @UPLOAD@ $tpurun_unpack $tpurun_hash
    while read -r size && [ "$size" != 0 ]; do head -c "$size"; tpurun_say @TAKEN@ >&5; done |
      { cat >&3 || cat >/dev/null; }
    read -r size || exit 99
    $tpurun_unpack <&4 >$draft && exec 3>&- 4<&- && chmod 700 $draft && [ $(wc -c <$draft) -eq $tpurun_size ] &&
      install_draft
  ) 2>/dev/null
  [ $? != 99 ] || exit 1
  tpurun_run "$tpurun_dir"
done
tpurun_say @NO_ROOM@ "$@"
exit 1
}
)sh";

constexpr size_t kMostChatter = 4096;
constexpr size_t kSmallestPiece = 8192;

}  // namespace

std::string Bootstrap::script(const Strings& agent_arguments, bool may_use_seed) const {
  const std::string arguments = shell_words(agent_arguments);
  std::string agents;
  for (const AgentImage& image : images_)
    agents += fmt::format("'Linux {}') tpurun_hash={} tpurun_size={} tpurun_checksum={} ;; ",
                          image.architecture, image.hash, image.bytes.size(), image.checksum);

  const std::string nonce = random_word(12);
  std::string text(kScript);
  for (const auto& [name, value] : std::initializer_list<std::pair<std::string_view, std::string_view>>{
           {"@PREFIX@", marker::kPrefix},
           {"@FOREIGN@", marker::kForeign},
           {"@UPLOAD@", marker::kUpload},
           {"@LACKING@", marker::kLacking},
           {"@MAY_USE_SEED@", may_use_seed ? "true" : "false"},
           {"@NO_ROOM@", marker::kNoRoom},
           {"@AGENTS@", agents},
           {"@TAKEN@", marker::kTaken},
           {"@NONCE@", nonce},
           {"@ARGUMENTS@", arguments}}) {
    text = replace_all(std::move(text), name, value);
  }
  return text;
}

std::string Bootstrap::seed_line(const PeerAddress& seed) {
  // Each address that does not answer costs its timeout.
  constexpr size_t kMostTried = 2;
  Strings words{std::to_string(seed.port)};
  for (const std::string& address : seed.addresses) {
    if (words.size() <= kMostTried && Endpoint::parse(address, seed.port)) words.push_back(address);
  }
  return join(words, " ") + "\n";
}

Bootstrap::Piece Bootstrap::next_piece() {
  const std::string_view piece = upload_.substr(sent_, piece_size_);
  sent_ += piece.size();
  piece_sent_at_ = monotonic_now();
  // The blank line tells the end from a connection that has closed.
  return {piece.empty() ? "0\n\n" : fmt::format("{}\n", piece.size()), piece};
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
      step.failure = {Problem::transport, "the transport gives a terminal, which alters the bytes",
                      "remove its -t flag"};
    } else if (said == marker::kReady) {
      step.first_frames = bytes;
    } else if (said == marker::kLacking) {
      step.asks_for_seed = true;
    } else if (said.starts_with(marker::kUpload)) {
      const auto named =
          std::ranges::find_if(images_, [&](const AgentImage& each) { return detail.ends_with(each.hash); });
      const AgentImage& image = named != images_.end() ? *named : images_[0];
      upload_ = detail.starts_with("zstd")   ? image.zstd
                : detail.starts_with("gzip") ? image.gzip
                                             : image.bytes;
      sent_ = 0;
      piece_size_ = kSmallestPiece;
      step.piece = next_piece();
    } else if (said == marker::kTaken) {
      // Pieces that each take a moment show that a slow link moves, and leave room on it for the other hosts.
      const Duration took = std::max<Duration>(monotonic_now() - piece_sent_at_, 1ms);
      const auto fitting = static_cast<size_t>(static_cast<int64_t>(piece_size_) * piece_time_ / took);
      piece_size_ =
          std::clamp(fitting, kSmallestPiece, std::min(piece_size_ * 16, upload_.size() + kSmallestPiece));
      step.percent_taken = static_cast<int>(sent_ * 100 / std::max<size_t>(upload_.size(), 1));
      step.piece = next_piece();
    } else if (said.starts_with(marker::kPulling)) {
      step.pulling = detail;
    } else if (said.starts_with(marker::kNoContainer)) {
      step.failure = no_container(detail);
    } else if (said == marker::kGone) {
      step.failure = {Problem::agent_gone, "its agent is gone: it was killed, or the host restarted"};
    } else if (said.starts_with(marker::kForeign)) {
      step.failure = {Problem::architecture,
                      fmt::format("it runs {}, and this tpurun is built for Linux {}", detail,
                                  images_.size() > 1 ? "on x86-64 and Arm" : images_[0].architecture),
                      kOtherAgentHint};
    } else if (said.starts_with(marker::kNoRoom)) {
      step.failure = {Problem::no_room,
                      fmt::format("no folder there can hold and run the agent; tried {}", detail),
                      "one of them must be writable, not full, and not mounted noexec"};
    }
    if (step.first_frames || step.failure) return step;
  }
  if (line_.size() < kMostChatter) line_ += bytes;
  return step;
}

}  // namespace tpurun
