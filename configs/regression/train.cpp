// Linear regression. Each rank takes its share of the examples, and an all-reduce sums the gradients.
#include <array>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <tpurun.hpp>

namespace {

constexpr int kExamples = 1001;
using Vector = std::array<double, 3>;

Vector features_of(int example) { return {std::sin(example), std::cos(3.0 * example), 1}; }

double dot(const Vector& a, const Vector& b) { return (a[0] * b[0]) + (a[1] * b[1]) + (a[2] * b[2]); }

void train(int epochs) {
  const tpurun::Group world;
  Vector weights{};
  for (int epoch = 0; epoch < epochs; ++epoch) {
    Vector gradient{};
    for (int example = world.rank(); example < kExamples; example += world.size()) {
      const Vector x = features_of(example);
      const double error = dot(weights, x) - dot({3, -1, 2}, x) - (0.1 * std::sin(7.0 * example));
      for (size_t i = 0; i < x.size(); ++i) gradient[i] += error * x[i];
    }
    world.all_reduce(gradient);
    for (size_t i = 0; i < weights.size(); ++i) weights[i] -= 0.2 * gradient[i] / kExamples;
  }
  std::printf("weights %.17g %.17g %.17g\n", weights[0], weights[1], weights[2]);
}

}  // namespace

int main() {
  try {
    const char* epochs = std::getenv("EPOCHS");
    train(epochs != nullptr ? std::atoi(epochs) : 100);
    return 0;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}
