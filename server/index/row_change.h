// What an upsert or a deletion of rows does to an index, named or not.
#pragma once

#include "server/index/index_state.h"
#include "server/index/storage/index_store.h"

namespace clserve {

struct RowChange {
  enum class Kind { kUpsert, kDelete };

  Kind kind = Kind::kUpsert;
  ChangeTerms terms;

  // For kUpsert: the new rows, if there are any. They were converted to the type and the columns of
  // the index whose IndexState::origin this is, so the change is refused if that has been replaced.
  std::optional<HeldSegment> rows;
  uint64_t origin = 0;
  // The sealed file that `rows` are mapped from, if they are and the index has a name.
  std::shared_ptr<SegmentWriter> file;

  // For kDelete: `ids`, unless `where` is set.
  Series ids;
  std::string where;
};

// What a change did, which is also what its retries report.
struct RowOutcome {
  RowChange::Kind kind = RowChange::Kind::kUpsert;
  IndexInfo info;
  // How many of the rows that the index had before were replaced or deleted.
  int64_t removed_rows = 0;
  int64_t first_number = 0;
};

// The rows of `segment` that are the last with their id.
absl::StatusOr<RowSet> LastOfEachId(const HeldSegment& segment, Budget& budget);

// Numbers new rows from `first_number` on, and converts their attributes to the `types` of their
// index. What devices have built from the rows is kept only if neither changes anything.
absl::StatusOr<HeldSegment> FitSegment(HeldSegment segment, int64_t first_number,
                                       AttributeTypes types, const IndexOptions& options);

// Works out what `change` does to `state`, or refuses it. The rows of an upsert that are not live
// are those that a later row of the same call replaces.
absl::StatusOr<Delta> DecideChange(const RowChange& change, const IndexState& state, Budget& budget,
                                   const Interrupt& interrupt);

// INVALID_ARGUMENT, for a request id that was used for another kind of change.
absl::Status ReusedRequestId();

}  // namespace clserve
