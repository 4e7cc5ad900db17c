// What the calls of Client and the steps of a Pipeline take. Programs include client.h.
#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "absl/status/statusor.h"
#include "common/array_options.h"
#include "common/execution.h"
#include "common/index_info.h"
#include "common/index_rows.h"
#include "common/options.h"
#include "common/tensor.h"

namespace clserve {

using Seconds = std::chrono::duration<double>;

// Renews a handle while it lives, and releases it afterwards.
class HandleLease;

// A tensor kept on the server. Copies share the handle, and the last one releases it.
struct RemoteTensor {
  TensorSpec spec;
  std::string handle;
  std::shared_ptr<HandleLease> lease;
};

// A result of an earlier step of a Pipeline.
struct StepOutput {
  int index = 0;
  int output = 0;
  // Unique in the process, so that another Pipeline can tell that this is not one of its steps.
  uint64_t step_id = 0;
};

using Input = std::variant<Tensor, RemoteTensor, StepOutput>;

// Which elements a histogram counts, and for how much. Both broadcast to the values' shape.
struct Weighting {
  // An element counts if this 8-bit integer is not 0.
  std::optional<Input> mask;
  std::optional<Input> weights;
};

// Ids that pick rows, in any number: a Series of int64 or of strings, or an Input of int64 [n].
using IdList = std::variant<Series, Input>;

// Which rows a search looks at, and what it returns of them. A row must meet all that is set.
struct Selection {
  // A condition on attributes in MongoDB's query language, as JSON. Empty is none.
  std::string where;
  // An empty list allows no row.
  std::optional<IdList> allow_ids;
  std::optional<IdList> deny_ids;
  // The attributes to return for each neighbour: these, or all that the index has.
  std::vector<std::string> fetch;
  bool fetch_all = false;
  Freshness freshness;
};

// An unnamed index lives as long as a copy of this. For a named one, only `info.name` is needed.
struct Index {
  static Index Named(std::string name) { return {.info = {.name = std::move(name)}}; }

  IndexInfo info;
  std::shared_ptr<HandleLease> lease;
  // How CreateIndex ran.
  Execution execution;
};

// What a search looks among: an index, or points with their options.
struct Searched {
  // NOLINTBEGIN(google-explicit-constructor): an Index, or `{points}`, stands for it.
  Searched(Index named, Selection picked = {})
      : index(std::move(named)), selection(std::move(picked)) {}
  Searched(Input rows, IndexOptions settings = {}, Selection picked = {})
      : points(std::move(rows)), options(std::move(settings)), selection(std::move(picked)) {}
  // NOLINTEND(google-explicit-constructor)

  Index index;
  std::optional<Input> points;
  IndexOptions options;
  Selection selection;
};

// [m, d], or kOwnRows: each row that is searched, in the order of writing, which is then left out
// of its own result.
using Queries = std::optional<Input>;
inline constexpr std::nullopt_t kOwnRows = std::nullopt;

struct RadiusOptions {
  // One of these two. `radii` is float64 [m].
  std::optional<double> radius;
  std::optional<Input> radii;
  // False leaves each list in any order, and not nearest first.
  bool sort = true;
  // False leaves those out.
  bool distances = true;
  // As in KnnOptions.
  std::vector<std::string> query_columns;
  std::vector<std::string> point_columns;
};

// float64, with one for each row; or for the rows of an index, the name of an attribute.
using PairWeights = std::variant<Input, std::string>;

struct PairCountsOptions {
  // Bin i has the ordered pairs with edges[i] < distance <= edges[i + 1].
  std::vector<double> edges;
  // With either, a pair counts as the product of its weights, of which a missing side's is 1.
  std::optional<PairWeights> point_weights;
  std::optional<PairWeights> query_weights;
  // As in KnnOptions.
  std::vector<std::string> query_columns;
  std::vector<std::string> point_columns;
};

enum class Transport {
  // Chosen for each tensor, by its size and by whether the server is on this host.
  kAuto,
  // Inside the call's messages. Only this is sure to pass through a load balancer.
  kInline,
  kStream,
  kShared,
};

struct CallOptions {
  // For the whole call, with its transfers and retries.
  std::optional<Seconds> timeout;
  // A device selector.
  std::string device;
  // Leaves the results on the server, as RemoteTensors.
  bool keep = false;
  // How long the call's handles outlive a client that stops renewing them. 0 is the default.
  Seconds lease{0};
  Transport transport = Transport::kAuto;
  // Told how many bytes have moved, out of how many, during streams. The total is 0 if it is not
  // known. Called from any thread.
  std::function<void(size_t done, size_t total)> on_progress;
  // Told how many queries are done after each batch of a search, in place of `on_progress`. With it
  // set, a Knn of many queries goes in batches of about a second, even if one call would do.
  std::function<void(int64_t done, int64_t total)> on_batch;
};

struct CreateIndexOptions {
  // Empty makes a leased index that is not stored.
  std::string name;
  IndexOptions options;
  std::optional<Input> ids;
  // Refused if the old index is not Euclidean and `options.metric` was left at its default.
  bool replace = false;
  // Empty, or the name of each coordinate. Queries that have names are matched to them.
  std::vector<std::string> columns;
  // Fail with ABORTED unless the index is at this generation. 0 means that it must not exist.
  std::optional<uint64_t> if_generation;
  // In place of `ids`.
  std::optional<Series> string_ids;
  Attributes attributes;
};

// The fields are as in CreateIndexOptions. With no ids, an index that has none numbers the rows.
struct UpsertOptions {
  std::optional<Input> ids;
  std::optional<Series> string_ids;
  Attributes attributes;
  std::vector<std::string> columns;
  std::optional<uint64_t> if_generation;
};

struct ScanOptions {
  // As in Selection.
  std::string where;
  Freshness freshness;
};

// Takes the next rows of `index`. An error ends the scan.
using RowSink = std::function<absl::Status(const IndexInfo& index, const RowBatch& rows)>;

// Gives the next batch, or std::nullopt after the last. It may fill the same memory each time.
using BatchSource = std::function<absl::StatusOr<std::optional<RowBatch>>()>;

}  // namespace clserve
