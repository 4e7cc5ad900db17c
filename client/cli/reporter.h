// What each command has to say, and the two ways of saying it on standard output.
#pragma once

#include <cmath>
#include <memory>
#include <string>
#include <vector>

#include "client/cpp/client.h"

namespace clserve::cli {

struct Timing {
  Execution execution;
  // Of the whole call, as the client saw it.
  double seconds = 0;
};

// A result. Its values are reported only if it went to no file.
struct Saved {
  Tensor tensor;
  std::string file;
  // The names of a matrix's columns, if it has any.
  std::vector<std::string> columns;
};

struct HistogramReport {
  std::string input;
  TensorSpec input_spec;
  Saved counts;
  // One more than there are bins. For integer bins, each is the first integer of its bin.
  std::vector<ExactNumber> edges;
  bool integer_bins = false;
  // One for each histogram; `labels` may be empty.
  std::vector<std::string> labels;
  std::vector<uint64_t> below;
  std::vector<uint64_t> above;
  std::vector<uint64_t> nan;
  Timing timing;
};

struct HistogramddReport {
  Saved counts;
  // For each coordinate.
  std::vector<std::vector<ExactNumber>> edges;
  uint64_t outside = 0;
  Timing timing;
};

// What the reports of all searches have.
struct SearchReport {
  // A query's number or, if the rows were their own queries, its id.
  Cell QueryAt(int64_t query) const {
    if (!own_rows) return query;
    return own_rows->ids ? own_rows->ids->At(query)
                         : Cell(own_rows->indices.tensor().As<int64_t>()[query]);
  }

  Algorithm algorithm = Algorithm::kAuto;
  uint64_t generation = 0;
  Timing timing;
  std::optional<OwnRows> own_rows;
};

// The results of knn or radius. A "place" is a position in `indices` taken as one flat list.
struct NeighboursReport : SearchReport {
  int64_t queries() const {
    return offsets ? offsets->tensor.spec.shape[0] - 1 : indices.tensor.spec.shape[0];
  }
  // The first place of a query, and the one after its last neighbour.
  std::pair<int64_t, int64_t> PlacesOf(int64_t query) const {
    if (offsets) {
      const std::span<const int64_t> starts = offsets->tensor.As<int64_t>();
      return {starts[query], starts[query + 1]};
    }
    const int64_t k = indices.tensor.spec.shape[1];
    int64_t end = query * k;
    while (end < (query + 1) * k && HasNeighbour(end)) ++end;
    return {query * k, end};
  }
  bool HasNeighbour(int64_t place) const {
    return std::isfinite(distances.tensor.At(place)) || indices.tensor.As<int64_t>()[place] != -1;
  }
  Cell IdAt(int64_t place) const {
    return ids ? ids->At(place) : Cell(indices.tensor.As<int64_t>()[place]);
  }

  // Only for radius.
  std::optional<Saved> offsets;
  Saved indices;
  Saved distances;
  // As in KnnResult.
  std::optional<Series> ids;
  Attributes attributes;
  // The file of `indices` has a line for each neighbour, with its id and attributes.
  bool wrote_table = false;
};

struct CountsReport : SearchReport {
  Saved counts;
  // The edges of the bins of pair-counts. If empty, there is a count for each query instead.
  std::vector<double> edges;
};

// The results of a cross-match.
struct MatchReport {
  // A row of each side. `right` is -1 for a row that has no match.
  struct Match {
    int64_t left;
    int64_t right;
    double distance;
  };

  int64_t lines() const { return std::ssize(matches); }
  Cell At(int64_t line, size_t column) const {
    const Match& match = matches[line];
    if (column == 0) return left_ids.At(match.left);
    if (match.right < 0) return {};
    return column == 1 ? right_ids.At(match.right) : match.distance;
  }

  // The table's columns: the left's id, the right's id and their distance.
  std::vector<std::string> names;
  std::vector<Match> matches;
  Series left_ids;
  Series right_ids;
  int64_t left_rows = 0;
  // Those of them that have a match, and how many matches they have in all.
  int64_t matched_rows = 0;
  int64_t pairs = 0;
  // The table is reported only if it went to no file.
  std::string file;
  Timing timing;
};

struct ChangeReport {
  ChangeResult result;
  // Set for an upsert.
  std::optional<int64_t> written_rows;
  double seconds = 0;
};

struct ExportReport {
  IndexInfo index;
  std::string file;
  int64_t rows = 0;
  // With these, `index create` makes the same index of the file. None needs quotes in a shell.
  std::vector<std::string> create_flags;
};

class Reporter {
 public:
  virtual ~Reporter() = default;

  virtual void Histogram(const HistogramReport& report) const = 0;
  virtual void Histogramdd(const HistogramddReport& report) const = 0;
  // `field` is the result's name on the wire.
  virtual void Values(const std::string& field, const Saved& result,
                      const Timing& timing) const = 0;
  virtual void Neighbours(const NeighboursReport& report) const = 0;
  virtual void Counts(const CountsReport& report) const = 0;
  virtual void Matches(const MatchReport& report) const = 0;
  virtual void IndexCreated(const IndexInfo& index, const Timing& timing) const = 0;
  virtual void IndexDeleted(const std::string& name) const = 0;
  virtual void IndexDetails(const IndexInfo& index) const = 0;
  virtual void RowsChanged(const ChangeReport& report) const = 0;
  virtual void Rows(const FoundRows& rows) const = 0;
  virtual void Exported(const ExportReport& report) const = 0;
  // `prefix` is what their names were asked to start with.
  virtual void Indexes(const std::vector<IndexInfo>& indexes, const std::string& prefix) const = 0;
  virtual void Devices(const std::vector<DeviceInfo>& devices) const = 0;
  virtual void Health(const std::string& server, const absl::Status& status) const = 0;
};

// For a person: shortened where it is long.
std::unique_ptr<Reporter> MakeTextReporter();
// For a program: one object, with every value exact.
std::unique_ptr<Reporter> MakeJsonReporter();

}  // namespace clserve::cli
