// What each command has to say, and the two ways of saying it on standard output.
#pragma once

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

struct KnnReport {
  Saved indices;
  Saved distances;
  Algorithm algorithm = Algorithm::kAuto;
  uint64_t generation = 0;
  Timing timing;
};

class Reporter {
 public:
  virtual ~Reporter() = default;

  virtual void Histogram(const HistogramReport& report) const = 0;
  virtual void Histogramdd(const HistogramddReport& report) const = 0;
  // `field` is the result's name on the wire.
  virtual void Values(const std::string& field, const Saved& result,
                      const Timing& timing) const = 0;
  virtual void Knn(const KnnReport& report) const = 0;
  virtual void IndexCreated(const IndexInfo& index, const Timing& timing) const = 0;
  virtual void IndexDeleted(const std::string& name) const = 0;
  virtual void IndexDetails(const IndexInfo& index) const = 0;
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
