#pragma once

#include "server/base/clock.h"
#include "server/base/interrupt.h"
#include "server/index/storage/object_store.h"

namespace clserve {

// Lets a slow writer of a log in between the commits of fast ones.
//
// Writers race for each entry, so one whose attempts take longer than the others' pauses would lose
// for ever. After a few losses it therefore claims the right of way with a file, and the others
// wait until that is gone. This is a courtesy and not a lock: a claim says how long it needs, any
// writer removes one that overstays, and the log is sound whether or not claims are heeded.
//
// One of these serves all the attempts at one commit. Its methods block, and ignore errors.
class RightOfWay {
 public:
  // `key` is that of the claim's file. `objects` must outlive this.
  RightOfWay(const ObjectStore& objects, std::string key)
      : objects_(objects), key_(std::move(key)) {}
  RightOfWay(const RightOfWay&) = delete;
  RightOfWay& operator=(const RightOfWay&) = delete;
  ~RightOfWay();

  // Call this before each attempt, with no mutex held that another writer needs. It stops waiting
  // once `interrupt` has an error.
  void AwaitTurn(const Interrupt& interrupt);

 private:
  void WaitForOthers(const Interrupt& interrupt) const;
  void Claim(Duration last_attempt);

  const ObjectStore& objects_;
  const std::string key_;
  int attempts_ = 0;
  Clock::time_point attempt_start_;
  bool has_claim_ = false;
};

}  // namespace clserve
