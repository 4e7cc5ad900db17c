#pragma once

#include "clserve/v1/index.pb.h"
#include "server/rpc/call_support.h"

namespace clserve {

// Makes the index of a CreateIndexRequest, whose points come from that request or from an upload.
//
// Call Check. Unless the index `is_made` by then, call MakeFromValue, or else StartFile, Append and
// MakeFromFile. End with Reply.
class IndexCreation {
 public:
  // Work on the disk shares `request`, since it may outlive the call.
  IndexCreation(std::shared_ptr<const v1::CreateIndexRequest> request, Call& call,
                Services& services)
      : request_(std::move(request)), call_(call), services_(services), handles_(call, services) {}

  // Refuses what it can before any points are moved, and looks for the outcome of an earlier try.
  // With `open_ended`, `points` has no rows and any number may come.
  Task<> Check(TensorSpec points, bool open_ended = false);
  bool is_made() const { return made_.has_value(); }
  bool is_named() const { return named_ != nullptr; }

  // `is_kept` says that `points` may outlive the call. An unnamed index then shares it, unless
  // memory is too short for that, in which case this lets go of it before loading from a file.
  Task<> MakeFromValue(ValuePtr points, bool is_kept);

  Task<> StartFile();
  Task<> Append(std::vector<Bytes> points, Bytes ids);
  Task<> MakeFromFile();

  // Fills in `index`, which is part of `response`, and sends that.
  Task<> Reply(const Message& response, v1::Index& index);
  const Execution& execution() const { return execution_; }

 private:
  absl::Status CheckRequest(bool open_ended);
  Task<> FindEarlierTry();
  // Keeps the points and the ids on a device or the host, and loads them. RESOURCE_EXHAUSTED if
  // there is no room for them, or for what searches need beside them.
  Task<absl::StatusOr<LoadedSnapshotPtr>> LoadInMemory(ValuePtr points, bool is_kept);
  // Checks the points on a device, and builds there what searches will need.
  Task<> Load(LoadedSnapshotPtr snapshot);
  // Commits a loaded index, or gives it a handle.
  Task<> Publish(LoadedSnapshotPtr snapshot);
  Task<> Write(std::function<absl::Status(SegmentWriter&, const Interrupt&)> write);

  const std::shared_ptr<const v1::CreateIndexRequest> request_;
  Call& call_;
  Services& services_;
  NewHandles handles_;

  // Null for an unnamed index.
  std::shared_ptr<NamedIndex> named_;
  IndexInfo info_;
  ValuePtr ids_;
  Duration lease_{};
  Change change_;

  std::optional<IndexInfo> made_;
  Execution execution_;
};

}  // namespace clserve
