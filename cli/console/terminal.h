// One of tpurun's own output descriptors.
#pragma once

#include <atomic>
#include <string>

namespace tpurun {

class Terminal {
 public:
  explicit Terminal(int fd);

  bool is_tty() const { return is_tty_; }
  /// `text` in an ANSI style such as "1;31", if colours are wanted here.
  std::string styled(std::string_view style, std::string_view text) const;

  /// These block while the reader does not read. Once it has gone, they drop everything.
  void write(std::string_view bytes);
  void flush();
  /// Why writing failed, as an errno value; 0 while it works.
  int error() const { return error_; }
  /// Grows with every write that went through.
  uint64_t progress() const { return progress_; }

 private:
  void send(size_t count);

  int fd_;
  bool is_tty_, coloured_, is_pipe_ = false;
  std::string buffer_;
  std::atomic<int> error_ = 0;
  std::atomic<uint64_t> progress_ = 0;
};

bool is_same_file(int first_fd, int second_fd);

}  // namespace tpurun
