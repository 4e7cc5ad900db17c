#include "server/rpc/pipeline/neighbour_labels.h"

namespace clserve {
namespace {

// The most that a value or a string takes on the wire beside its text, with its flag of presence.
constexpr size_t kEntryBytes = 10;

// Calls `visit(series, row)` for each position, with the attribute `name` or, if that is null, the
// ids. `series` is null where there is no value.
template <typename Visit>
void ForEachValue(const Snapshot& index, const std::string* name, const Tensor& positions,
                  const Visit& visit) {
  std::vector<const Series*> of_segments;
  for (const LiveSegment& part : index.segments) {
    const Labels& labels = *part.labels;
    const auto found = name != nullptr ? labels.attributes.find(*name) : labels.attributes.end();
    of_segments.push_back(name == nullptr && labels.ids      ? &*labels.ids
                          : found != labels.attributes.end() ? &found->second
                                                             : nullptr);
  }
  const RowLocator locator(index);
  // Neighbours lie anywhere in the index, so a batch of them is prefetched before any is read.
  constexpr size_t kBatch = 64;
  std::vector<std::pair<const Series*, int64_t>> batch;
  for (std::span<const int64_t> rest = positions.As<int64_t>(); !rest.empty();
       rest = rest.subspan(batch.size())) {
    batch.clear();
    for (const int64_t position : rest.first(std::min(kBatch, rest.size()))) {
      const RowLocator::Row at = position < 0 ? RowLocator::Row{} : locator.Find(position);
      const Series* series = position < 0 ? nullptr : of_segments[at.segment];
      if (series != nullptr) series->PrefetchEntry(at.row);
      batch.emplace_back(series, at.row);
    }
    for (const auto& [series, row] : batch) {
      if (series != nullptr) series->PrefetchText(row);
    }
    for (const auto& [series, row] : batch) visit(series, row);
  }
}

size_t BytesOf(const Snapshot& index, const std::string* name, const Tensor& positions) {
  size_t bytes = positions.spec.elements() * kEntryBytes + (name != nullptr ? name->size() : 0);
  ForEachValue(index, name, positions, [&](const Series* series, int64_t row) {
    if (series == nullptr || series->type < SeriesType::kString) return;
    AnyStringOf(*series, row, [&](absl::string_view text) {
      bytes += text.size() + kEntryBytes;
      return false;
    });
  });
  return bytes;
}

void EncodeValues(const Snapshot& index, const std::string* name, SeriesType type,
                  const Tensor& positions, v1::Series& message) {
  SeriesBuilder builder(type);
  ForEachValue(index, name, positions, [&](const Series* series, int64_t row) {
    series != nullptr ? builder.AddRowOf(*series, row) : builder.AddMissing();
  });
  EncodeSeries(std::move(builder).Build(), message);
}

}  // namespace

NeighbourLabels::NeighbourLabels(SnapshotPtr index,
                                 const google::protobuf::RepeatedPtrField<std::string>& fetch,
                                 bool fetch_all, const PipelineCall::StepTerms& terms) {
  if (!terms.returned) return;
  index_ = std::move(index);
  with_ids_ = index_->info.has_string_ids && !terms.keep;
  const AttributeTypes& known = index_->info.attribute_types;
  if (fetch_all) attributes_ = known;
  for (const std::string& name : fetch) {
    if (const auto found = known.find(name); found != known.end()) attributes_.insert(*found);
  }
}

size_t NeighbourLabels::WireBytes(const Tensor& positions) const {
  size_t bytes = with_ids_ ? BytesOf(*index_, nullptr, positions) : 0;
  for (const auto& [name, type] : attributes_) bytes += BytesOf(*index_, &name, positions);
  return bytes;
}

void NeighbourLabels::Encode(const Tensor& positions, v1::Series* ids,
                             AttributeMessages* attributes) const {
  if (ids != nullptr) EncodeValues(*index_, nullptr, SeriesType::kString, positions, *ids);
  for (const auto& [name, type] : attributes_) {
    EncodeValues(*index_, &name, type, positions, (*attributes)[name]);
  }
}

}  // namespace clserve
