// Rebuilds the generations of a named index from its files and its log, and encodes changes for
// that log.
#pragma once

#include "server/index/history.h"
#include "server/index/storage/index_store.h"

namespace clserve {

// Reads generations of one index. It puts nothing on a device. Its methods block, and their errors
// do not name the index. NOT_FOUND means that something was trimmed meanwhile, or is lost.
class LogReplay {
 public:
  // `known` are segments that are loaded already. A generation that has one of them shares it, with
  // all that devices have built from it, and does not map its file again.
  LogReplay(IndexLog log, std::string name, std::vector<HeldSegment> known, Budget& budget,
            Interrupt interrupt)
      : log_(std::move(log)),
        name_(std::move(name)),
        known_(std::move(known)),
        budget_(budget),
        interrupt_(std::move(interrupt)) {}

  // The generation that `stored`, which must be usable, describes.
  absl::StatusOr<IndexState> Load(const StoredIndex& stored) const;
  // An earlier generation of a changed index, whose last entry is `head`.
  absl::StatusOr<IndexState> LoadEarlier(const IndexLog::Head& head, uint64_t generation) const;
  // Applies the changes after entry `number` until `state` is at `generation`, and returns them.
  // Checkpoints on the way are skipped, since they change no row.
  absl::StatusOr<std::vector<DeltaPtr>> Advance(uint64_t number, uint64_t generation,
                                                IndexState& state) const;
  // A listed file of `index`, with all its rows live.
  absl::StatusOr<HeldSegment> LoadFile(const stored::SegmentFile& listed,
                                       const IndexInfo& index) const;
  // Decodes the change that follows `state`. DATA_LOSS if it cannot be applied to that.
  absl::StatusOr<Delta> DecodeChange(const stored::Change& change, const stored::LogEntry& entry,
                                     const IndexState& state) const;
  absl::StatusOr<IndexState> DecodeCheckpoint(const stored::LogBody& body,
                                              const stored::LogEntry& entry) const;

 private:
  std::optional<HeldSegment> FindKnown(uint64_t checksum,
                                       std::optional<int64_t> first_number) const;
  absl::StatusOr<IndexState> LoadWhole(const StoredIndex& stored) const;
  absl::StatusOr<HeldSegment> DecodeRows(const stored::Rows& rows, const stored::LogEntry& entry,
                                         const IndexState& state) const;

  const IndexLog log_;
  const std::string name_;
  const std::vector<HeldSegment> known_;
  Budget& budget_;
  const Interrupt interrupt_;
};

// Whether a segment is mapped from a listed file.
bool IsListedAs(const HeldSegment& segment, const stored::SegmentFile& listed);
// How a manifest lists a segment that is mapped from the file `name`, of `bytes`.
stored::SegmentFile ListingOf(const HeldSegment& segment, std::string name, size_t bytes);
// Sets the generation of `entry` and its manifest to describe `state`. The manifest's files,
// checkpoint and sizes are left to the caller.
void DescribeState(const IndexState& state, stored::LogEntry& entry);

// These two encode the rows of recent segments. Any other segment appears only as its first number,
// so the log entry must list its file.
stored::Change EncodeChange(const Delta& delta);
stored::LogBody EncodeCheckpoint(const IndexState& state);

}  // namespace clserve
