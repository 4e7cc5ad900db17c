#pragma once

#include <chrono>
#include <functional>
#include <future>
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
  // Set by the Pipeline, so that another one refuses this and does not take it for its own step.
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

// A result: here, or on the server after CallOptions::keep.
struct Output {
  const Tensor& tensor() const { return std::get<Tensor>(value); }
  const RemoteTensor& remote() const { return std::get<RemoteTensor>(value); }

  std::variant<Tensor, RemoteTensor> value;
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

struct HistogramResult {
  // Edge i of real bins, also if it is an integer that a double cannot hold.
  ExactNumber Edge(size_t i) const {
    return ExactNumber{edges[i]} + (edge_remainders.empty() ? 0 : edge_remainders[i]);
  }

  Output counts;
  // Of real bins, as in Edges.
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

// Of an operation that makes one tensor.
struct TensorResult {
  Output output;
  Execution execution;
};

// Whose results those of kOwnRows are.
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

namespace client_internal {

class Session;
struct Step;

}  // namespace client_internal

// Steps that run in one call. Each method adds one and returns its first result.
class Pipeline {
 public:
  StepOutput Histogram(Input input, HistogramOptions options = {});
  StepOutput WeightedHistogram(Input input, Weighting weighting, HistogramOptions options = {});
  StepOutput Histogramdd(std::vector<Input> inputs, HistogramddOptions options,
                         Weighting weighting = {});
  StepOutput Multiply(Input a, Input b, MultiplyOptions options = {});
  StepOutput Add(Input a, Input b, AddOptions options = {});
  StepOutput Subtract(Input a, Input b, AddOptions options = {});
  StepOutput Take(Input table, Input indices, TakeOptions options = {});
  StepOutput Reduce(Input input, ReduceOptions options = {});
  StepOutput Slice(Input input, SliceOptions options);
  StepOutput Knn(Index index, Selection selection, Queries queries, KnnOptions options);
  StepOutput Knn(Index index, Queries queries, KnnOptions options);
  StepOutput Knn(Input points, IndexOptions index_options, Selection selection, Queries queries,
                 KnnOptions options);
  StepOutput Knn(Input points, IndexOptions index_options, Queries queries, KnnOptions options);
  // Later steps can use the offsets, and not the lists.
  StepOutput Radius(Searched searched, Queries queries, RadiusOptions options);
  StepOutput RadiusCounts(Searched searched, Queries queries, RadiusOptions options);
  StepOutput PairCounts(Searched searched, Queries queries, PairCountsOptions options);

  // Adds a step to those whose results come back. By default only the last does.
  void Return(StepOutput step);

 private:
  friend class Client;

  StepOutput Append(client_internal::Step step);
  Input Checked(Input input);
  Weighting Checked(Weighting weighting);
  std::optional<Input> CheckedIfAny(std::optional<Input> input);
  Searched CheckedSearched(Searched searched);

  // Whether `output` is of a step of this pipeline, or was written out by the caller.
  bool Owns(const StepOutput& output) const;

  std::vector<std::shared_ptr<const client_internal::Step>> steps_;
  std::vector<uint64_t> step_ids_;
  std::vector<int> returned_;
  // The methods that add steps cannot fail, so Client::Run reports the first mistake in them.
  absl::Status mistake_;
};

enum class Transport {
  // By size and by reach.
  kAuto,
  // In the messages: the only way that is sure to pass through a load balancer.
  kInline,
  kStream,
  kShared,
};

struct CallOptions {
  // For the whole call, with its transfers and retries.
  std::optional<Seconds> timeout;
  // A device selector.
  std::string device;
  bool keep = false;
  // Of the handles that the call makes. 0 is the server's default.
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

struct ClientOptions {
  // Any gRPC target.
  std::string server = "localhost:50051";
  std::string token;
  // TLS is on when `tls` is set or any of the PEM files is. Without `tls_ca`, the system's roots.
  bool tls = false;
  std::string tls_ca;
  std::string tls_cert;
  std::string tls_key;
  // How often a call that got UNAVAILABLE is tried again, after pauses that grow.
  int retries = 5;
  // The most connections that one large transfer uses.
  int stripes = 8;
  // Send the token without TLS even to another host, which is otherwise refused.
  bool insecure = false;
  // A connection that is silent for this long is pinged, and dropped if it stays so as long again.
  Seconds keepalive{8};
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

// A connection to clserve. Thread-safe, and cheap to copy: copies share the connection.
class Client {
 public:
  // Fails only on bad options; the first call connects.
  static absl::StatusOr<Client> Create(const ClientOptions& options = {});

  absl::StatusOr<HistogramResult> Histogram(Input input, HistogramOptions options = {},
                                            const CallOptions& call = {}) const;
  absl::StatusOr<HistogramResult> WeightedHistogram(Input input, Weighting weighting,
                                                    HistogramOptions options = {},
                                                    const CallOptions& call = {}) const;
  absl::StatusOr<HistogramddResult> Histogramdd(std::vector<Input> inputs,
                                                HistogramddOptions options,
                                                Weighting weighting = {},
                                                const CallOptions& call = {}) const;
  absl::StatusOr<TensorResult> Multiply(Input a, Input b, MultiplyOptions options = {},
                                        const CallOptions& call = {}) const;
  absl::StatusOr<TensorResult> Add(Input a, Input b, AddOptions options = {},
                                   const CallOptions& call = {}) const;
  absl::StatusOr<TensorResult> Subtract(Input a, Input b, AddOptions options = {},
                                        const CallOptions& call = {}) const;
  absl::StatusOr<TensorResult> Take(Input table, Input indices, TakeOptions options = {},
                                    const CallOptions& call = {}) const;
  absl::StatusOr<TensorResult> Reduce(Input input, ReduceOptions options = {},
                                      const CallOptions& call = {}) const;
  absl::StatusOr<TensorResult> Slice(Input input, SliceOptions options,
                                     const CallOptions& call = {}) const;
  // A search that is too large for one call goes in batches, unless its results are kept.
  absl::StatusOr<KnnResult> Knn(Index index, Queries queries, KnnOptions options,
                                const CallOptions& call = {}) const;
  absl::StatusOr<KnnResult> Knn(Input points, IndexOptions index_options, Queries queries,
                                KnnOptions options, const CallOptions& call = {}) const;
  // The same, among the rows that `selection` picks.
  absl::StatusOr<KnnResult> Knn(Index index, Selection selection, Queries queries,
                                KnnOptions options, const CallOptions& call = {}) const;
  absl::StatusOr<KnnResult> Knn(Input points, IndexOptions index_options, Selection selection,
                                Queries queries, KnnOptions options,
                                const CallOptions& call = {}) const;
  // For each query, every point at a distance of at most the radius; or only how many there are.
  absl::StatusOr<RadiusResult> Radius(Searched searched, Queries queries,
                                      const RadiusOptions& options,
                                      const CallOptions& call = {}) const;
  absl::StatusOr<CountsResult> RadiusCounts(Searched searched, Queries queries,
                                            const RadiusOptions& options,
                                            const CallOptions& call = {}) const;
  absl::StatusOr<CountsResult> PairCounts(Searched searched, Queries queries,
                                          const PairCountsOptions& options,
                                          const CallOptions& call = {}) const;
  absl::StatusOr<RunResult> Run(const Pipeline& pipeline, const CallOptions& call = {}) const;

  absl::StatusOr<Index> CreateIndex(const Input& points, const CreateIndexOptions& options = {},
                                    const CallOptions& call = {}) const;
  // Makes one index of all the batches, of which there must be one at least. `source` is read once,
  // on this thread. If it returns an error or throws, so does the call, and no index is made.
  absl::StatusOr<Index> CreateIndexFromBatches(const BatchSource& source,
                                               const CreateIndexOptions& options = {},
                                               const CallOptions& call = {}) const;
  // Also says where the index resides on the server that answers. `name` may be a handle.
  absl::StatusOr<IndexInfo> GetIndex(const std::string& name, const CallOptions& call = {}) const {
    return GetIndexAt(name, {}, call);
  }
  absl::StatusOr<IndexInfo> GetIndexAt(const std::string& name, Freshness freshness,
                                       const CallOptions& call = {}) const;
  absl::Status DeleteIndex(const std::string& name, const CallOptions& call = {}) const {
    return DeleteIndexIf(name, std::nullopt, call);
  }
  // Fails with ABORTED if a generation is given and the index is at another.
  absl::Status DeleteIndexIf(const std::string& name, std::optional<uint64_t> if_generation,
                             const CallOptions& call = {}) const;
  absl::StatusOr<std::vector<IndexInfo>> ListIndexes(const CallOptions& call = {}) const {
    return ListIndexesWithPrefix("", call);
  }
  absl::StatusOr<std::vector<IndexInfo>> ListIndexesWithPrefix(const std::string& prefix,
                                                               const CallOptions& call = {}) const;

  // Each change is atomic and applied once. `name` may be the handle of an unnamed index.
  // Adds rows, in place of all that have their ids.
  absl::StatusOr<ChangeResult> Upsert(const std::string& name, const Input& points,
                                      const UpsertOptions& options = {},
                                      const CallOptions& call = {}) const;
  // `source` is read as by CreateIndexFromBatches.
  absl::StatusOr<ChangeResult> UpsertFromBatches(const std::string& name, const BatchSource& source,
                                                 const UpsertOptions& options = {},
                                                 const CallOptions& call = {}) const;
  // An id that no row has is no error.
  absl::StatusOr<ChangeResult> DeleteRows(const std::string& name, const IdList& ids,
                                          std::optional<uint64_t> if_generation = {},
                                          const CallOptions& call = {}) const;
  absl::StatusOr<ChangeResult> DeleteRowsWhere(const std::string& name, const std::string& where,
                                               std::optional<uint64_t> if_generation = {},
                                               const CallOptions& call = {}) const;
  // `ids` are int64 or strings. However many there are, one generation answers.
  absl::StatusOr<FoundRows> GetRows(const std::string& name, const Series& ids,
                                    Freshness freshness = {}, const CallOptions& call = {}) const;
  // Gives `sink`, on this thread, the live rows of one generation in the order of writing. Returns
  // that generation.
  absl::StatusOr<IndexInfo> ScanRows(const std::string& name, const RowSink& sink,
                                     const ScanOptions& options = {},
                                     const CallOptions& call = {}) const;

  absl::StatusOr<RemoteTensor> Upload(const Tensor& tensor, const CallOptions& call = {}) const;
  absl::StatusOr<Tensor> Download(const RemoteTensor& tensor, const CallOptions& call = {}) const;
  // An uninitialised tensor that the server reads without a copy. Fails on another host.
  absl::StatusOr<Tensor> AllocateShared(TensorSpec spec) const;

  absl::StatusOr<std::vector<DeviceInfo>> ListDevices(const CallOptions& call = {}) const;
  absl::StatusOr<ServerInfo> GetServerInfo(const CallOptions& call = {}) const;
  // OK if the server is serving. Service "liveness" also passes while it starts or drains.
  absl::Status CheckHealth(const std::string& service = "", const CallOptions& call = {}) const;

  // Runs `calls(client)` in the background.
  template <typename Calls>
  auto Async(Calls calls) const {
    return std::async(std::launch::async, std::move(calls), *this);
  }

 private:
  explicit Client(std::shared_ptr<client_internal::Session> session)
      : session_(std::move(session)) {}

  std::shared_ptr<client_internal::Session> session_;
};

}  // namespace clserve
