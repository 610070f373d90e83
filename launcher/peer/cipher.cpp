#include "launcher/peer/cipher.h"

#include <sodium.h>

#include <array>
#include <cstring>

#include "launcher/protocol/channel.h"
#include "launcher/protocol/codec.h"

namespace tpurun::peer {
namespace {

using Key = std::array<unsigned char, 32>;
constexpr size_t kHeaderBytes = crypto_secretstream_xchacha20poly1305_HEADERBYTES;
constexpr size_t kSealBytes = crypto_secretstream_xchacha20poly1305_ABYTES;

const unsigned char* bytes_of(std::string_view text) {
  return reinterpret_cast<const unsigned char*>(text.data());
}

unsigned char* extend(std::string& text, size_t bytes) {
  text.resize(text.size() + bytes);
  return reinterpret_cast<unsigned char*>(text.data()) + text.size() - bytes;
}

Key mix(const Key& exchanged, const Key& of_run) {
  Key mixed;
  crypto_generichash(mixed.data(), mixed.size(), exchanged.data(), exchanged.size(), of_run.data(),
                     of_run.size());
  return mixed;
}

}  // namespace

struct Cipher::Secrets {
  Key of_run, own_public, own_secret, receiving;
  crypto_secretstream_xchacha20poly1305_state out, in;
};

std::string lock_of(const std::string& key) {
  std::array<unsigned char, crypto_generichash_BYTES> hash{};
  crypto_generichash(hash.data(), hash.size(), reinterpret_cast<const unsigned char*>(key.data()), key.size(),
                     nullptr, 0);
  std::array<char, (2 * crypto_generichash_BYTES) + 1> hex{};
  return sodium_bin2hex(hex.data(), hex.size(), hash.data(), hash.size());
}

Cipher::Cipher(Side side, const std::string& key) : side_(side), secrets_(std::make_shared<Secrets>()) {
  if (sodium_init() < 0) throw std::runtime_error("libsodium cannot start");
  crypto_generichash(secrets_->of_run.data(), sizeof(Key), bytes_of(key), key.size(), nullptr, 0);
  crypto_kx_keypair(secrets_->own_public.data(), secrets_->own_secret.data());
  out_.assign(secrets_->own_public.begin(), secrets_->own_public.end());
}

void Cipher::post(std::string_view message) {
  if (stage_ != Stage::public_key) return seal(message);
  waiting_.emplace_back(message);
}

void Cipher::seal(std::string_view message) {
  const auto size = static_cast<uint32_t>(message.size());
  std::memcpy(extend(out_, sizeof size), &size, sizeof size);
  crypto_secretstream_xchacha20poly1305_push(&secrets_->out, extend(out_, size + kSealBytes), nullptr,
                                             bytes_of(message), size, nullptr, 0, 0);
}

void Cipher::mark_sent(size_t bytes) {
  out_done_ += bytes;
  if (out_done_ > out_.size() / 2) out_.erase(0, std::exchange(out_done_, 0));
}

void Cipher::feed(std::string_view bytes) {
  in_.erase(0, std::exchange(in_done_, 0));
  in_ += bytes;
}

/// Null until that many have come.
const unsigned char* Cipher::take(size_t bytes) {
  return in_.size() - in_done_ < bytes ? nullptr : bytes_of(in_) + std::exchange(in_done_, in_done_ + bytes);
}

void Cipher::exchange_keys(const unsigned char* public_key) {
  Secrets& secrets = *secrets_;
  Key receiving;
  Key sending;
  const auto exchange = side_ == Side::caller ? crypto_kx_client_session_keys : crypto_kx_server_session_keys;
  if (exchange(receiving.data(), sending.data(), secrets.own_public.data(), secrets.own_secret.data(),
               public_key) != 0)
    throw ProtocolError("the other side's key is unusable");
  secrets.receiving = mix(receiving, secrets.of_run);
  crypto_secretstream_xchacha20poly1305_init_push(&secrets.out, extend(out_, kHeaderBytes),
                                                  mix(sending, secrets.of_run).data());
  stage_ = Stage::header;
  seal("");
  for (const std::string& message : std::exchange(waiting_, {})) seal(message);
}

bool Cipher::open_record() {
  uint32_t size = 0;
  if (in_.size() - in_done_ < sizeof size) return false;
  std::memcpy(&size, in_.data() + in_done_, sizeof size);
  if (size > (is_trusted() ? Channel::kLargestMessage : 0)) throw ProtocolError("a record is too large");
  const unsigned char* record = take(sizeof size + size + kSealBytes);
  if (record == nullptr) return false;
  message_.resize(size);
  if (crypto_secretstream_xchacha20poly1305_pull(
          &secrets_->in, reinterpret_cast<unsigned char*>(message_.data()), nullptr, nullptr,
          record + sizeof size, size + kSealBytes, nullptr, 0) != 0)
    throw ProtocolError("a record is not from a host of this run");
  return true;
}

std::optional<std::string_view> Cipher::next() {
  if (const auto* key = stage_ == Stage::public_key ? take(sizeof(Key)) : nullptr) exchange_keys(key);
  if (const auto* header = stage_ == Stage::header ? take(kHeaderBytes) : nullptr) {
    crypto_secretstream_xchacha20poly1305_init_pull(&secrets_->in, header, secrets_->receiving.data());
    stage_ = Stage::proof;
  }
  if (stage_ == Stage::proof && open_record()) stage_ = Stage::messages;
  if (!is_trusted() || !open_record()) return std::nullopt;
  return message_;
}

}  // namespace tpurun::peer
