// What an upsert or a deletion of rows does to an index, named or not.
#pragma once

#include "server/index/index_state.h"
#include "server/index/storage/index_store.h"

namespace clserve {

struct RowChange {
  enum class Kind { kUpsert, kDelete };

  Kind kind = Kind::kUpsert;
  ChangeTerms terms;

  // For kUpsert: the new rows, if there are any, and IndexState::origin of the index whose type
  // and columns they were given.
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
  // Of the rows that the index had before.
  int64_t removed_rows = 0;
  int64_t first_number = 0;
};

// The rows that remain when, of those with equal ids, only the last does.
absl::StatusOr<RowSet> LastOfEachId(const HeldSegment& segment, Budget& budget);

// Gives new rows their numbers from `first_number` on, and their attributes the `types` of their
// index. This keeps what devices have built only if the rows have both already.
absl::StatusOr<HeldSegment> FitSegment(HeldSegment segment, int64_t first_number,
                                       AttributeTypes types, const IndexOptions& options);

// Works out what `change` does to `state`, or refuses it. The rows of an upsert that are not live
// are those that a later row of the same call replaces.
absl::StatusOr<Delta> DecideChange(const RowChange& change, const IndexState& state, Budget& budget,
                                   const Interrupt& interrupt);

// INVALID_ARGUMENT, for a request id that was used for another kind of change.
absl::Status ReusedRequestId();

}  // namespace clserve
