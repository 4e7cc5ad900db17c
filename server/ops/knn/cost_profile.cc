// The constants were measured on an H100 and on a Zen 3 core. A CPU is scaled by its cores. Another
// GPU is scaled by its compute units, and corrected by the rates that it reached when it was
// opened.
#include "server/ops/knn/cost_profile.h"

#include <algorithm>

namespace clserve::knn {
namespace {

constexpr double kH100Units = 132;
// For each compute unit of an H100.
constexpr DeviceRates kH100UnitRates = {
    .float32_fmas = 230e9, .float64_fmas = 115e9, .copied_bytes = 17e9};
// A measurement of a few milliseconds is no better than this, so a smaller difference is ignored.
constexpr double kMeasuringError = 1.5;

// How many times longer one of a GPU's compute units takes than an H100's.
struct Slowdown {
  Slowdown(const DeviceFacts& facts, const Space& space) {
    const auto of = [&](double DeviceRates::*rate) {
      if (facts.rates.*rate == 0) return 1.0;
      const double ratio = kH100UnitRates.*rate * facts.compute_units / facts.rates.*rate;
      return std::max(ratio, 1 / ratio) < kMeasuringError ? 1.0 : ratio;
    };
    common = of(&DeviceRates::float32_fmas);
    memory = of(&DeviceRates::copied_bytes);
    float64 = of(&DeviceRates::float64_fmas);
    // Arithmetic is only about a quarter of what an H100 does to measure a point.
    const double arithmetic = space.type == DataType::kFloat64 ? float64 : 0;
    measuring = std::max(common, arithmetic / 4);
  }

  // At most instructions, at reading memory, at float64, and at the exact rule in the search type.
  double common;
  double memory;
  double float64;
  double measuring;
};

// The seconds that one compute unit takes for a step of the Minkowski metric, beside which the
// other metrics' steps all cost the same. A GPU's figure is worked out from its rate of float64
// arithmetic.
double PowerStepSeconds(const DeviceFacts& facts, const Space& space) {
  if (space.rule().term != P_NORM) return 0;
  if (facts.is_cpu) return 6e-9;
  const double measured = facts.rates.float64_fmas / facts.compute_units;
  return 150 / (measured > 0 ? measured : kH100UnitRates.float64_fmas);
}

}  // namespace

BruteForceCosts BruteForceCostsOf(const DeviceFacts& facts, const Space& space) {
  const double power = PowerStepSeconds(facts, space) / facts.compute_units;
  const double power_byte = power / static_cast<double>(space.real_bytes());
  // A rough power takes several times as long as a difference does.
  const double rough_steps =
      (space.rule().term == P_NORM ? 6 : 0) + static_cast<double>(space.real_bytes()) / 2;
  if (facts.is_cpu) {
    const double ns = 1e-9 / facts.compute_units;
    // For a lone query, a CPU has too few chains to fill its vectors.
    const double idle_lanes = space.d <= MAX_ONE_CHAIN ? 16 : 4;
    // The figure with VNNI is from a Zen 5.
    const double panel_step = facts.has_vnni ? 0.008 : 0.021;
    return {.launch = 20e-6,
            .pair = 0.08 * ns,
            .pair_step = (facts.tensor_cores == TensorCores::kNone ? panel_step : 10) * ns,
            .byte = 0.1 * ns,
            .listed = 12 * ns,
            .warpgroup_pair = 0,
            .warpgroup_pair_step = 10 * ns,
            .picking = 8 * ns,
            .looking_up = 8 * ns,
            .part = 150 * ns,
            .candidate = 8 * ns,
            .cached_byte = 0.02 * ns + idle_lanes * power_byte,
            .uncached_byte = 0.12 * ns,
            .sorted = 2 * ns,
            .encoded_coordinate = 1.5 * ns,
            .hidden = 6 * ns,
            .rough_pair = 1.4 * ns,
            .rough_term = 0.012 * ns * rough_steps,
            .batch_point = 3.5 * ns,
            .batch_coordinate = 0.45 * ns + 64 * power_byte,
            .batch_place = 3.4 * ns};
  }
  const Slowdown slow(facts, space);
  const double ps = 1e-12 * kH100Units / facts.compute_units;
  // Rows that are not aligned are loaded one value at a time.
  const double loading = space.d % 4 == 0 ? 1 : 2.5;
  // A step is one multiplication without tensor cores, and takes about as long as theirs of 32
  // bytes.
  return {.launch = 10e-6,
          .pair = 0.08 * ps * slow.common,
          .pair_step = 0.062 * ps * slow.common,
          .byte = 0.37 * ps * slow.memory,
          .listed = 150 * ps * slow.common,
          .warpgroup_pair = 0.11 * ps,
          .warpgroup_pair_step = 0.037 * ps,
          .picking = 8 * ps * slow.common,
          .looking_up = 25 * ps * slow.common,
          .part = 2500 * ps * slow.common,
          .candidate = 25 * ps * slow.common,
          .cached_byte = 0.1 * ps * loading * slow.measuring + power_byte,
          .uncached_byte = 0.35 * ps * slow.memory,
          .sorted = 4 * ps * slow.common,
          .encoded_coordinate = 4 * ps * slow.measuring,
          .hidden = 25 * ps * slow.memory,
          .rough_pair = 0.4 * ps * slow.common,
          .rough_term = 0.045 * ps * rough_steps * slow.measuring};
}

TreeCosts TreeCostsOf(const DeviceFacts& facts, const Space& space) {
  const double power_byte =
      PowerStepSeconds(facts, space) / static_cast<double>(space.real_bytes());
  if (facts.is_cpu) {
    // A lone query finds little in the cache, and has one core to read it with.
    return {.search_launches = 60e-6,
            .build_launches = 200e-6,
            .level_launches = 20e-6,
            .lone_visit = {0.6e-9, 40e-12 + power_byte},
            .lone_neighbour = 40e-9,
            .visit = {1.3e-9, 18e-12 + power_byte},
            .measuring = {15e-9, 0.1e-9},
            .neighbour = 50e-9,
            .query = 200e-9,
            .key = 7e-9,
            .placing = {0, 1.6e-9},
            .refitting = {1e-9, 0.2e-9}};
  }
  const Slowdown slow(facts, space);
  return {.search_launches = 30e-6,
          .build_launches = 110e-6,
          .level_launches = 40e-6,
          .lone_visit = {3.6e-9, 0.19e-9 + 4 * power_byte},
          .lone_neighbour = 140e-9,
          .visit = {87e-12 * slow.common, 13e-12 * slow.measuring + power_byte},
          .measuring = {3e-9 * slow.common, 45e-12 * std::max(slow.memory, slow.measuring)},
          .neighbour = 2.9e-9 * slow.common,
          .query = 260e-9 * slow.common,
          .key = 2.1e-9 * slow.common,
          .placing = {0, 1.5e-9 * slow.memory},
          // Not measured: it is taken to read the points once, in order.
          .refitting = {0, 0.25e-9 * slow.memory}};
}

bool HasFastFloat64(const DeviceFacts& facts) {
  const DeviceRates& rates = facts.rates;
  return 4 * rates.float64_fmas >= rates.float32_fmas;
}

HostCosts HostCostsOf(const DeviceFacts& facts) {
  if (facts.is_cpu)
    return {.fetch = 100e-6, .fetched_row = {60e-9, 0.2e-9}, .streamed_byte = 0.2e-9};
  return {.fetch = 80e-6, .fetched_row = {10e-9, 0.03e-9}, .streamed_byte = 0.03e-9};
}

double ShorteningSecondsPerRow(const DeviceFacts& facts, const Space& space, int64_t width) {
  const auto products = static_cast<double>(space.d * width);
  if (facts.is_cpu) return products * 0.1e-9 / facts.compute_units;
  // Not measured: the kernel is taken to reach a fifth of the device's rate of float64.
  const double rate = kH100UnitRates.float64_fmas * facts.compute_units / 5;
  return products / rate * Slowdown(facts, space).float64;
}

double AxesSeconds(int64_t rows, int64_t d) {
  const auto n = static_cast<double>(rows);
  const auto size = static_cast<double>(d);
  return n * size * (25e-9 + size * 0.12e-9) + size * size * size * 0.5e-9;
}

}  // namespace clserve::knn
