// libtpurun for C++17 and later: the calls of tpurun.h, on containers, with exceptions.
#pragma once

#include <tpurun.h>

#include <algorithm>
#include <cstdint>
#include <iterator>
#include <memory>
#include <stdexcept>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

namespace tpurun {

class Error : public std::runtime_error {
 public:
  Error(tpurun_status status, const std::string& message) : std::runtime_error(message), status_(status) {}
  tpurun_status status() const { return status_; }

 private:
  tpurun_status status_;
};

/// Elements that hold the bits of a 16-bit float.
enum class Float16 : std::uint16_t {};
enum class BFloat16 : std::uint16_t {};

namespace detail {

inline void check(tpurun_status status) {
  if (status != TPURUN_OK) throw Error(status, tpurun_last_error());
}

template <class Element>
constexpr tpurun_type type_of(const Element* /*data*/) {
  if constexpr (std::is_same_v<Element, float>) {
    return TPURUN_FLOAT32;
  } else if constexpr (std::is_same_v<Element, double>) {
    return TPURUN_FLOAT64;
  } else if constexpr (std::is_same_v<Element, Float16> || std::is_same_v<Element, BFloat16>) {
    return std::is_same_v<Element, Float16> ? TPURUN_FLOAT16 : TPURUN_BFLOAT16;
  } else if constexpr (sizeof(Element) == 1) {
    return std::is_signed_v<Element> ? TPURUN_INT8 : TPURUN_UINT8;
  } else {
    static_assert(std::is_integral_v<Element> && std::is_signed_v<Element> &&
                      (sizeof(Element) == 4 || sizeof(Element) == 8),
                  "libtpurun has no such element type");
    return sizeof(Element) == 4 ? TPURUN_INT32 : TPURUN_INT64;
  }
}

/// Of two containers, whose elements must be of one type.
template <class Element>
constexpr tpurun_type type_of(const Element* out, const Element* /*in*/) {
  return type_of(out);
}

}  // namespace detail

inline int rank() { return tpurun_rank(); }
inline int world_size() { return tpurun_world_size(); }
inline void heartbeat() { tpurun_heartbeat(); }
inline void done() { tpurun_done(); }
inline void barrier() { detail::check(tpurun_job_barrier()); }
inline void put(const std::string& key, std::string_view value) {
  detail::check(tpurun_put(key.c_str(), value.data(), value.size()));
}
inline std::string get(const std::string& key) {
  const void* value = nullptr;
  std::size_t bytes = 0;
  detail::check(tpurun_get(key.c_str(), &value, &bytes));
  return {static_cast<const char*>(value), bytes};
}

/// Its calls take anything with std::data and std::size, such as a vector, an array or a span.
class Group {
 public:
  /// The world.
  Group() = default;
  /// These workers, in this order. Each of them, and no other, makes this call.
  explicit Group(const std::vector<int>& ranks)
      : rank_(static_cast<int>(std::find(ranks.begin(), ranks.end(), tpurun_rank()) - ranks.begin())),
        size_(static_cast<int>(ranks.size())) {
    tpurun_group* joined = nullptr;
    detail::check(tpurun_group_join("", rank_, size_, ranks.data(), &joined));
    handle_.reset(joined, tpurun_group_leave);
  }

  int rank() const { return rank_; }
  int size() const { return size_; }

  void barrier() const { detail::check(tpurun_barrier(handle_.get())); }
  template <class Data>
  void all_reduce(Data&& data, tpurun_op op = TPURUN_SUM) const {
    detail::check(tpurun_all_reduce(handle_.get(), std::data(data), std::size(data),
                                    detail::type_of(std::data(data)), op));
  }
  template <class Data>
  void reduce(Data&& data, int root = 0, tpurun_op op = TPURUN_SUM) const {
    detail::check(tpurun_reduce(handle_.get(), std::data(data), std::size(data),
                                detail::type_of(std::data(data)), op, root));
  }
  template <class Data>
  void broadcast(Data&& data, int root = 0) const {
    detail::check(tpurun_broadcast(handle_.get(), std::data(data), std::size(data),
                                   detail::type_of(std::data(data)), root));
  }
  template <class Out, class In>
  void all_gather(Out&& out, const In& in) const {
    detail::check(tpurun_all_gather(handle_.get(), std::data(out), std::data(in),
                                    block(std::size(out), std::size(in)),
                                    detail::type_of(std::data(out), std::data(in))));
  }
  template <class Out, class In>
  void reduce_scatter(Out&& out, const In& in, tpurun_op op = TPURUN_SUM) const {
    detail::check(tpurun_reduce_scatter(handle_.get(), std::data(out), std::data(in),
                                        block(std::size(in), std::size(out)),
                                        detail::type_of(std::data(out), std::data(in)), op));
  }
  template <class Out, class In>
  void all_to_all(Out&& out, const In& in) const {
    const std::size_t count = block(std::size(in), std::size(in) / static_cast<std::size_t>(size_));
    detail::check(tpurun_all_to_all(handle_.get(), std::data(out), std::data(in),
                                    block(std::size(out), count),
                                    detail::type_of(std::data(out), std::data(in))));
  }
  template <class Data>
  void send(const Data& data, int to, int tag = 0) const {
    detail::check(tpurun_send(handle_.get(), std::data(data), std::size(data),
                              detail::type_of(std::data(data)), to, tag));
  }
  template <class Data>
  void recv(Data&& data, int from, int tag = 0) const {
    detail::check(tpurun_recv(handle_.get(), std::data(data), std::size(data),
                              detail::type_of(std::data(data)), from, tag));
  }

 private:
  std::size_t block(std::size_t whole, std::size_t count) const {
    if (whole == count * static_cast<std::size_t>(size_)) return count;
    throw Error(TPURUN_INVALID, std::to_string(whole) + " elements are not " + std::to_string(size_) +
                                    " blocks of " + std::to_string(count));
  }

  std::shared_ptr<tpurun_group> handle_;
  int rank_ = tpurun_rank(), size_ = tpurun_world_size();
};

}  // namespace tpurun
