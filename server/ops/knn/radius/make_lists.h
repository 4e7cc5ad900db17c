// The second stage of a radius search. It fills the lists a page at a time: from a log that the
// counting kept, if that has every pair, or from the notes of its walks, or else by searching
// again.
#pragma once

#include <deque>

#include "server/ops/knn/radius/list_page.h"
#include "server/ops/knn/radius/pair_search.h"
#include "server/ops/knn/radius/radius.h"

namespace clserve::knn {

// What the first stage, which counts each query's pairs, hands to the second.
struct CountedPairs {
  // The sink for `count` queries from `first` on. The caller adds its tallies.
  absl::StatusOr<Sink> SinkOf(const Space& space, int64_t first, int64_t count) const;

  CommandQueue& queue;
  PairOperation::PairSearch& search;
  // The first output: the offsets or, if there are to be no lists, the counts.
  ValuePtr offsets = nullptr;
  // The pages that have been counted, and their total length.
  std::vector<ListPage> pages = {};
  int64_t pairs = 0;
  // What the pages' `notes` point to.
  std::deque<WalkNotes> notes = {};
  // What the sinks of all pages start from. It has the limit if all queries share one, and the log
  // for as long as that may hold every pair.
  Sink sink = {};
  // Each query's limit as float64, unless they share one.
  std::optional<Tensor> limits = {};
  // Whether device memory has been claimed for all the lists. If not, they go to the host.
  bool has_room_on_device = false;
};

// Appends the lists' indices to `outputs`, and their distances and positions if `terms` wants them.
// At most `page_entries` entries are made at once, and no list may be longer than that.
absl::Status MakeLists(CountedPairs& counted, const SearchSpec& spec, const RadiusTerms& terms,
                       int64_t page_entries, std::vector<ValuePtr>& outputs);

}  // namespace clserve::knn
