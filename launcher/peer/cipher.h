// The encryption of a connection between two hosts of a run. It owns no socket.
//
// Each side sends a fresh public key. The keys of the two directions come from that exchange and from the
// run's key together, so only the run's hosts can read or write, and a recorded connection is of no use
// later. Each side's first record is empty, and proves that it has the run's key. All of it is libsodium's:
// crypto_kx, BLAKE2b and the XChaCha20-Poly1305 secret stream. TLS would make the static agent, which goes to
// every host, much larger.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

namespace tpurun::peer {

/// A hash of the key, in hex, which may be public.
std::string lock_of(const std::string& key);

enum class Side : uint8_t { caller, listener };

class Cipher {
 public:
  Cipher(Side side, const std::string& key);

  /// May be called before the other side has said anything.
  void post(std::string_view message);
  std::string_view unsent() const { return std::string_view(out_).substr(out_done_); }
  void mark_sent(size_t bytes);

  void feed(std::string_view bytes);
  /// The next message, valid until the next call. Throws ProtocolError.
  std::optional<std::string_view> next();
  /// Whether the other side has proved that it has the key.
  bool is_trusted() const { return stage_ == Stage::messages; }

 private:
  /// What is awaited from the other side.
  enum class Stage : uint8_t { public_key, header, proof, messages };
  struct Secrets;

  const unsigned char* take(size_t bytes);
  void exchange_keys(const unsigned char* public_key);
  void seal(std::string_view message);
  bool open_record();

  Side side_;
  Stage stage_ = Stage::public_key;
  std::shared_ptr<Secrets> secrets_;
  std::vector<std::string> waiting_;
  std::string out_, in_, message_;
  size_t out_done_ = 0, in_done_ = 0;
};

}  // namespace tpurun::peer
