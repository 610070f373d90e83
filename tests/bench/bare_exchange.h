// The least that an all-reduce has to move, with no arithmetic and no protocol. On one host that is a memcpy.
// Between two, each rank swaps its share of the buffer with its counterpart, over a plain TCP socket.
#pragma once

#include <arpa/inet.h>
#include <netinet/tcp.h>
#include <sched.h>
#include <sys/socket.h>

#include <cstdint>
#include <cstring>
#include <tpurun.hpp>

class BareExchange {
 public:
  BareExchange() {
    if (ranks_here_ == tpurun::world_size()) return;
    const int here = tpurun::rank() % ranks_here_;
    sockaddr_in address{AF_INET,
                        htons(static_cast<uint16_t>(29000 + here)),
                        {inet_addr(std::getenv("TPURUN_MASTER_ADDR"))},
                        {}};
    const auto* generic = reinterpret_cast<const sockaddr*>(&address);
    const int on = 1;
    const bool listens = tpurun::rank() < ranks_here_;
    socket_ = socket(AF_INET, SOCK_STREAM, 0);
    setsockopt(socket_, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
    setsockopt(socket_, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
    if (listens && (bind(socket_, generic, sizeof address) != 0 || listen(socket_, 1) != 0)) std::abort();
    tpurun::barrier();
    if (listens) socket_ = accept(socket_, nullptr, nullptr);
    if (listens ? socket_ < 0 : connect(socket_, generic, sizeof address) != 0) std::abort();
  }

  void move(const std::vector<float>& data) {
    other_.resize(data.size() * sizeof(float));
    if (socket_ < 0) return void(std::memcpy(other_.data(), data.data(), other_.size()));
    const size_t bytes = other_.size() / static_cast<size_t>(ranks_here_);
    for (size_t sent = 0, received = 0; sent < bytes || received < bytes;) {
      // A short lead keeps what is in flight in the cache.
      const size_t window = std::min(bytes, received + (size_t{256} << 10));
      const ssize_t out = sent < window ? send(socket_, reinterpret_cast<const char*>(data.data()) + sent,
                                               window - sent, MSG_DONTWAIT)
                                        : -1;
      const ssize_t in =
          received < bytes ? recv(socket_, other_.data() + received, bytes - received, MSG_DONTWAIT) : -1;
      if (in == 0) std::abort();
      sent += static_cast<size_t>(std::max<ssize_t>(out, 0));
      received += static_cast<size_t>(std::max<ssize_t>(in, 0));
      if (out < 0 && in < 0) sched_yield();
    }
  }

 private:
  int ranks_here_ = std::atoi(std::getenv("TPURUN_LOCAL_WORLD_SIZE"));
  int socket_ = -1;
  std::vector<char> other_;
};
