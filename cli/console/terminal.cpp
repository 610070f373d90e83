#include "cli/console/terminal.h"

#include <fmt/core.h>

#include <climits>

#include "base/file.h"

namespace tpurun {

Terminal::Terminal(int fd)
    : fd_(fd),
      is_tty_(isatty(fd) == 1),
      coloured_(is_tty_ && environment_value("NO_COLOR").empty() && environment_value("TERM") != "dumb") {
  struct stat status{};
  is_pipe_ = fstat(fd, &status) == 0 && S_ISFIFO(status.st_mode);
}

std::string Terminal::styled(std::string_view style, std::string_view text) const {
  return coloured_ ? fmt::format("\x1b[{}m{}\x1b[0m", style, text) : std::string(text);
}

void Terminal::write(std::string_view bytes) {
  buffer_ += bytes;
  if (buffer_.size() < 65536) return;
  const size_t last_line_end = buffer_.rfind('\n');
  send(last_line_end == std::string::npos ? buffer_.size() : last_line_end + 1);
}

void Terminal::flush() { send(buffer_.size()); }

void Terminal::send(size_t count) {
  for (std::string_view rest(buffer_.data(), count); !rest.empty() && error_ == 0; ++progress_) {
    // A pipe takes this much in one piece, so lines stay whole even beside another writer, as under make -j.
    const size_t cut =
        is_pipe_ && rest.size() > PIPE_BUF ? rest.rfind('\n', PIPE_BUF - 1) : std::string_view::npos;
    const std::string_view part = cut == std::string_view::npos ? rest : rest.substr(0, cut + 1);
    if (!write_all(fd_, part)) error_ = errno;
    rest.remove_prefix(part.size());
  }
  buffer_.erase(0, count);
}

bool is_same_file(int first_fd, int second_fd) {
  struct stat first{};
  struct stat second{};
  return fstat(first_fd, &first) == 0 && fstat(second_fd, &second) == 0 && first.st_dev == second.st_dev &&
         first.st_ino == second.st_ino;
}

}  // namespace tpurun
