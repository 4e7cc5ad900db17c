// How the files in a log's folder are named. For index_log.cc and log_trimming.cc.
#pragma once

#include "absl/strings/numbers.h"
#include "absl/strings/strip.h"

namespace clserve {

// The file with which a slow writer claims the right of way. See RightOfWay.
inline constexpr char kClaimFile[] = "claim";
inline constexpr char kEntrySuffix[] = ".entry";
// Each of these follows the id of an attempt, which has no dot. That of a segment file follows the
// id, a dot and a count.
inline constexpr char kDraftSuffix[] = ".draft";
inline constexpr char kPublishSuffix[] = ".publish";
inline constexpr char kDeleteSuffix[] = ".delete";
inline constexpr char kSegmentSuffix[] = ".npy";

// 0 if `file` is not an entry.
inline uint64_t EntryNumber(absl::string_view file) {
  uint64_t number = 0;
  return absl::ConsumeSuffix(&file, kEntrySuffix) && absl::SimpleAtoi(file, &number) ? number : 0;
}

}  // namespace clserve
