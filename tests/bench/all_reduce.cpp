// Times a float32 all-reduce in place, at each size in bytes that it is given. It is built three ways: with
// libtpurun, with MPI (-DWITH_MPI), and as the limit (-DBARE): what it costs only to move the bytes.
#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <vector>

#ifdef WITH_MPI
#include <mpi.h>
#else
#include <tpurun.hpp>
#endif
#ifdef BARE
#include "bare_exchange.h"
#endif

namespace {

#ifdef WITH_MPI
struct World {
  World() {
    MPI_Init(nullptr, nullptr);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
  }
  ~World() { MPI_Finalize(); }
  static void sum(std::vector<float>& data) {
    MPI_Allreduce(MPI_IN_PLACE, data.data(), static_cast<int>(data.size()), MPI_FLOAT, MPI_SUM,
                  MPI_COMM_WORLD);
  }
  int rank = 0, size = 0;
};
#else
struct World {
  void sum(std::vector<float>& data) const { group.all_reduce(data); }
  tpurun::Group group;
  int rank = group.rank(), size = group.size();
};
#endif

/// The ranks' mean, so that all of them go by the same figure.
template <class Work>
double microseconds_each(const World& world, int times, const Work& work) {
  std::vector<float> taken(1);
  world.sum(taken);
  const auto began = std::chrono::steady_clock::now();
  for (int i = 0; i < times; ++i) work();
  taken[0] = std::chrono::duration<float, std::micro>(std::chrono::steady_clock::now() - began).count();
  world.sum(taken);
  return static_cast<double>(taken[0]) / world.size / times;
}

void measure(const World& world, size_t bytes) {
  std::vector<float> data(bytes / sizeof(float), 1.0F);
  world.sum(data);
  if (std::count(data.begin(), data.end(), static_cast<float>(world.size)) != static_cast<long>(data.size()))
    std::abort();
  std::fill(data.begin(), data.end(), 0.0F);
#ifdef BARE
  static BareExchange bare;
  const auto work = [&] { bare.move(data); };
#else
  const auto work = [&] { world.sum(data); };
#endif
  constexpr double kBatchMicroseconds = 15'000;
  int times = 1;
  while (microseconds_each(world, times, work) * times < kBatchMicroseconds / 2) times *= 3;
  std::vector<double> batches(3);
  for (double& batch : batches) batch = microseconds_each(world, times, work);
  std::sort(batches.begin(), batches.end());
  if (world.rank == 0) std::printf("%zu %.3f\n", bytes, batches[1]);
}

}  // namespace

int main(int argc, char** argv) {  // NOLINT(bugprone-exception-escape): a failure should end it loudly.
  const World world;
  for (int i = 1; i < argc; ++i) measure(world, std::strtoul(argv[i], nullptr, 10));
}
