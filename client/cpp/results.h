// What the calls of Client return. Programs include client.h.
#pragma once

#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "client/cpp/arguments.h"

namespace clserve {

// A result. It is a Tensor, or a RemoteTensor if the call had CallOptions::keep.
struct Output {
  const Tensor& tensor() const { return std::get<Tensor>(value); }
  const RemoteTensor& remote() const { return std::get<RemoteTensor>(value); }

  std::variant<Tensor, RemoteTensor> value;
};

struct HistogramResult {
  // Edge i of real bins, also if it is an integer that a double cannot hold.
  ExactNumber Edge(size_t i) const {
    return ExactNumber{edges[i]} + (edge_remainders.empty() ? 0 : edge_remainders[i]);
  }

  Output counts;
  // Set only for RealBins. Edge i is the sum of both entries i; the remainders may be empty.
  std::vector<double> edges;
  std::vector<double> edge_remainders;
  std::vector<uint64_t> below;
  std::vector<uint64_t> above;
  std::vector<uint64_t> nan;
  Execution execution;
};

struct HistogramddResult {
  // An axis for each input.
  Output counts;
  // One for each input. It is empty unless the bins are real bins.
  std::vector<Edges> edges;
  // How many points are in no bin.
  uint64_t outside = 0;
  Execution execution;
};

// The result of an operation that makes one tensor.
struct TensorResult {
  Output output;
  Execution execution;
};

// For a search with kOwnRows, which row each query was.
struct OwnRows {
  // int64 [total]: each query's index, as it would be returned for a neighbour.
  Output indices;
  // As in KnnResult.
  std::optional<Series> ids;
  int64_t total = 0;
};

struct KnnResult {
  Output indices;
  Output distances;
  uint64_t generation = 0;
  Algorithm algorithm = Algorithm::kAuto;
  int64_t rescanned_queries = 0;
  Execution execution;
  // These have a row for each place of `indices`, with no value where there is no neighbour. `ids`
  // is set if the index has string ids and the results are not kept. `attributes` has those that
  // were fetched, if the index has them.
  std::optional<Series> ids;
  Attributes attributes;
  std::optional<OwnRows> own_rows;
  // With `return_sums`: what the neighbours are ordered by, such as the squared distances.
  std::optional<Output> sums;
  // How many devices, of all servers, searched a share of the rows.
  int parts = 1;
};

// Lists that lie end to end. Fields without a comment are as in KnnResult.
struct RadiusResult {
  // int64 [m + 1]: the list of query i is from offsets[i] to offsets[i + 1].
  Output offsets;
  Output indices;
  std::optional<Output> distances;
  uint64_t generation = 0;
  Algorithm algorithm = Algorithm::kAuto;
  Execution execution;
  std::optional<Series> ids;
  Attributes attributes;
  std::optional<OwnRows> own_rows;
};

struct CountsResult {
  // One for each query, or for each bin of pairs: int64, or with weights float64.
  Output counts;
  uint64_t generation = 0;
  Algorithm algorithm = Algorithm::kAuto;
  Execution execution;
  // Never set for pairs.
  std::optional<OwnRows> own_rows;
};

using StepResult = std::variant<HistogramResult, TensorResult, KnnResult, HistogramddResult,
                                RadiusResult, CountsResult>;

struct RunResult {
  std::vector<StepResult> results;
  Execution execution;
};

struct DeviceInfo {
  std::string id;
  std::string name;
  std::string type;
  size_t memory_bytes = 0;
  size_t budget_bytes = 0;
  size_t used_bytes = 0;
};

struct ServerInfo {
  std::string server_id;
  std::string version;
  std::string shm_socket;
  size_t max_message_bytes = 0;
  size_t host_budget_bytes = 0;
  size_t host_used_bytes = 0;
  int64_t handles = 0;
};

}  // namespace clserve
