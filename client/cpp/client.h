// The C++ client library. This is the only header that a program needs to include.
#pragma once

#include <future>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "client/cpp/arguments.h"
#include "client/cpp/pipeline.h"
#include "client/cpp/results.h"

namespace clserve {

namespace client_internal {
class Session;
}  // namespace client_internal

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

  // In the calls on rows below, `name` may be the handle of an unnamed index. Each change is
  // atomic, and is applied once however often it is retried.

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
