// Every constant that k-NN predicts times from. The predictions choose between algorithms and
// plans, and never change an answer.
#pragma once

#include "server/opencl/device_facts.h"
#include "server/ops/knn/space.h"

namespace clserve::knn {

// Seconds for one of each thing, on the whole device.
struct BruteForceCosts {
  double launch;
  // In the screen: the fixed cost of a pair of a query and a point, one step of their product,
  // reading a byte from memory, and listing a candidate.
  double pair;
  double pair_step;
  double byte;
  double listed;
  // With wgmma: the least that a pair costs, and one step of its product.
  double warpgroup_pair;
  double warpgroup_pair_step;
  // Deciding whether to measure an entry of a list, and finding its row if so.
  double picking;
  double looking_up;
  // In the selection: starting a part, taking a candidate, a byte of its row from a cache or from
  // memory, and one level of sorting or merging for one neighbour.
  double part;
  double candidate;
  double cached_byte;
  double uncached_byte;
  double sorted;
  double encoded_coordinate;
  // Hiding a point from a screen.
  double hidden;
  // Sifting a pair, and each of its coordinates.
  double rough_pair;
  double rough_term;
  // For a whole batch of queries on a CPU: taking a point, each of its coordinates, and comparing
  // it with one place of the best so far.
  double batch_point = 0;
  double batch_coordinate = 0;
  double batch_place = 0;
};

// Seconds for each point or visit, and more for each of its bytes.
struct RowCost {
  double Of(size_t row_bytes) const { return each + per_byte * static_cast<double>(row_bytes); }

  double each;
  double per_byte;
};

struct TreeCosts {
  // The launches of a search, of any build, and of each level whose nodes are large.
  double search_launches;
  double build_launches;
  double level_launches;
  // For a query that has the device to itself: a visit, and keeping each of the k best.
  RowCost lone_visit;
  double lone_neighbour;
  // The rest is in seconds of one busy compute unit.
  RowCost visit;
  // Measuring the full row of a point whose short row is within reach.
  RowCost measuring;
  double neighbour;
  // Starting a wide walk.
  double query;
  // Dividing a point at one level, and all else that a build does with it.
  double key;
  RowCost placing;
  // Testing a point against a bitmap, and fitting a box around it.
  RowCost refitting;
};

// Seconds to bring rows that are not on the device to it.
struct HostCosts {
  // The waits for one list of rows, and each row in it.
  double fetch;
  RowCost fetched_row;
  // A byte of consecutive rows.
  double streamed_byte;
  // Listing a row that a filter keeps, on one core.
  double listed_row = 2e-9;
};

// The costs on one device. The first two depend on the search type and the metric of `space`.
BruteForceCosts BruteForceCostsOf(const DeviceFacts& facts, const Space& space);
TreeCosts TreeCostsOf(const DeviceFacts& facts, const Space& space);
HostCosts HostCostsOf(const DeviceFacts& facts);

// Whether float64 runs at about half the rate of float32, as on the devices that are not measured.
bool HasFastFloat64(const DeviceFacts& facts);

// Seconds for a busy device to make one short row of `width`.
double ShorteningSecondsPerRow(const DeviceFacts& facts, const Space& space, int64_t width);
// Seconds for the host to find the principal axes of `rows` of `d` coordinates, and to try them.
double AxesSeconds(int64_t rows, int64_t d);

}  // namespace clserve::knn
