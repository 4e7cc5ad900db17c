#include "server/ops/knn/segments/segment.h"

#include "server/opencl/device.h"
#include "server/ops/knn/choice.h"

namespace clserve::knn {

Segment::Segment(const SegmentSpec& spec, ValuePtr points, LabelsPtr labels)
    : spec_(spec), points_(std::move(points)), labels_(std::move(labels)) {
  if (const Series* indices = labels_->ReturnedIndices()) {
    // The labels own this memory, and it is counted as theirs.
    ids_ = Value::Mapped({{DataType::kInt64, {spec.count}}, indices->values});
  }
}

std::deque<Partition>& Segment::PartitionsOn(const Device& device, const RowRun& run,
                                             const SegmentLayout& layout) {
  const MutexLock lock(mutex_);
  auto known = std::ranges::find(devices_, &device, &OnDevice::device);
  if (known == devices_.end()) {
    known = devices_.emplace(known);
    known->device = &device;
  }
  if (const auto found = known->runs.find(run); found != known->runs.end()) return found->second;
  std::deque<Partition> partitions;
  for (int64_t first = run.first; first < run.end(); first += layout.partition_rows) {
    const int64_t count = std::min(layout.partition_rows, run.end() - first);
    partitions.emplace_back(RowsFrom(first, count), labels(), ids(), spec_, layout);
  }
  return known->runs.emplace(run, std::move(partitions)).first->second;
}

double Segment::SecondsToSearch(const DeviceFacts& facts, int64_t rows, int64_t queries, int64_t k,
                                bool built) const {
  if (rows == 0) return 0;
  return predictions_.Get({&facts, rows, queries, k, built}, [&] {
    return SearcherSeconds(facts, spec_.space, spec_.options, rows, queries, std::min(k, rows),
                           built);
  });
}

Residence Segment::OnDevice::Describe() const {
  Residence residence;
  for (const auto& [run, partitions] : runs) {
    for (const Partition& partition : partitions) {
      const bool has_rows = partition.HasRowsOn(*device);
      if (has_rows) residence.full_rows += partition.count();
      if (has_rows || partition.searcher().HeldBytes() > 0) {
        residence.searchable_rows += partition.count();
      }
      residence.bytes += partition.HeldBytesOn(*device);
    }
  }
  return residence;
}

int64_t Segment::SearchableRowsOn(const DeviceFacts& facts) const {
  const MutexLock lock(mutex_);
  for (const OnDevice& known : devices_) {
    if (known.device->facts().id == facts.id) return known.Describe().searchable_rows;
  }
  return 0;
}

void Segment::AddResidences(IndexInfo& info) const {
  info.host_bytes += points_->HostBytes() + labels_->HostBytes();
  const MutexLock lock(mutex_);
  for (const OnDevice& known : devices_) {
    Residence here = known.Describe();
    // Unless it is what the device searches, the value that the index was made from is there too.
    const auto whole = known.runs.find({0, spec_.count});
    const bool is_searched =
        whole != known.runs.end() && whole->second.size() == 1 && spec_.space.rule().keeps_rows();
    if (!is_searched && points_->IsOn(*known.device)) here.bytes += points_->spec().bytes();
    if (here.bytes == 0) continue;
    const std::string& id = known.device->facts().id;
    auto total = std::ranges::find(info.residences, id, &Residence::device);
    if (total == info.residences.end()) total = info.residences.insert(total, {.device = id});
    total->searchable_rows += here.searchable_rows;
    total->full_rows += here.full_rows;
    total->bytes += here.bytes;
  }
}

}  // namespace clserve::knn
