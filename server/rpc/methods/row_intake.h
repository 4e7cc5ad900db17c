#pragma once

#include "clserve/v1/transfer.pb.h"
#include "proto/wire_series.h"
#include "server/index/row_conversion.h"
#include "server/rpc/call_support.h"

namespace clserve {

// Gathers the rows of a CreateIndex or an Upsert into one segment, from the request or from an
// upload. A subclass checks the request and commits the segment.
//
// Call Check first. If `is_made` is then true, an earlier try has done the work. Otherwise give it
// the points, either all at once with TakeValue, or with StartFile, Append and TakeFile. TakeValue
// and TakeFile commit the change, and AddLabels may be called at any time before them.
class RowIntake {
 public:
  virtual ~RowIntake() = default;

  // Refuses what it can before any points are moved, and looks for the outcome of an earlier try.
  // With `open_ended`, `points` has no rows and any number may come.
  virtual Task<> Check(TensorSpec points, bool open_ended) = 0;
  // Whether the change has been committed, by this call or by an earlier try.
  virtual bool is_made() const = 0;
  virtual Task<> ReplyToUpload() = 0;
  // Whether an upload of known size should gather its points as a value, and not in a file.
  virtual bool wants_value() const { return !is_named(); }

  Task<> AddLabels(const v1::UploadLabels& message);
  // `is_kept` says that `points` may outlive the call. If they go to a file, this lets go of them
  // before it loads that.
  Task<> TakeValue(ValuePtr points, bool is_kept);

  Task<> StartFile();
  Task<> Append(std::vector<Bytes> points, Bytes ids);
  Task<> TakeFile();

 protected:
  // Work on the disk shares `request`, since it may outlive the call.
  RowIntake(std::shared_ptr<const Message> request, Call& call, Services& services)
      : call_(call), services_(services), request_(std::move(request)) {}

  // Takes the ids and attributes that the request itself has. `info_` and `conversion_` must be
  // set.
  template <typename Request>
  Task<> TakeLabelsOf(const Request& request, bool open_ended) {
    return TakeLabels(request.has_ids() ? &request.ids() : nullptr, request.string_ids(),
                      request.attributes(), open_ended);
  }

  // Checks the rows and makes them a segment without a file, or gives none if there are no rows.
  // After RESOURCE_EXHAUSTED, they are written to a file instead.
  virtual Task<absl::StatusOr<std::optional<HeldSegment>>> HoldInMemory(ValuePtr points,
                                                                        bool is_kept) = 0;
  // Checks the rows of the finished `file_`, and makes them a segment.
  virtual Task<absl::StatusOr<HeldSegment>> HoldFile(MappedRows rows) = 0;
  // `rows` is empty if there are none.
  virtual Task<> Commit(std::optional<HeldSegment> rows) = 0;

  bool is_named() const { return !info_.name.empty(); }
  // For HoldInMemory: packs all the labels into one block, after `points` unless that is null.
  absl::StatusOr<PackedRows> Pack(const ValuePtr& points, bool is_kept);
  // An upper bound on the memory that Pack takes with the points.
  size_t PackedBytes() const;
  // Runs a job of MakeLoadJob or MakeCheckJob on these rows.
  Task<> RunLoadJob(Job job, const HeldSegment& rows, const std::string& device);
  // Runs `write` on `file_`, in a thread that may block on the disk.
  Task<> WriteToFile(std::function<absl::Status(SegmentWriter&, const Interrupt&)> write);

  Call& call_;
  Services& services_;
  // The index, but with the rows that this call has announced, and with the kinds of labels that it
  // has given so far. `name` is empty for an unnamed index.
  IndexInfo info_;
  // The types that attributes must have, if their names are here.
  AttributeTypes attribute_types_;
  RowConversion conversion_;
  std::shared_ptr<SegmentWriter> file_;
  Execution execution_;

 private:
  using Strings = google::protobuf::RepeatedPtrField<std::string>;

  Task<> TakeLabels(const v1::Value* ids, const Strings& string_ids,
                    const AttributeMessages& attributes, bool open_ended);
  absl::StatusOr<RowLabels> DecodeLabels(int64_t rows, const Strings& string_ids,
                                         const AttributeMessages& attributes);
  // Joins the pieces of `labels_` that are not packed yet into one. If memory is short, or there
  // are many packed pieces, it moves all of them to the file instead.
  Task<> PackLooseLabels();

  const std::shared_ptr<const Message> request_;
  bool is_open_ended_ = false;
  // Integer ids that the request gives.
  ValuePtr ids_;
  bool request_has_labels_ = false;
  // The labels of the last rows. Those of any earlier rows have been set aside in the file.
  std::vector<LabelPiece> labels_;
  // How many pieces at the start of `labels_` have been packed.
  size_t packed_pieces_ = 0;
  int64_t labelled_rows_ = 0;
  // Points that need converting are converted a whole row at a time. This has the start of a row
  // that the next message continues, and the number of rows before it.
  struct Unconverted {
    std::string bytes;
    int64_t rows_before = 0;
  };
  const std::shared_ptr<Unconverted> unconverted_ = std::make_shared<Unconverted>();

  static absl::Status ConvertAndAppend(const RowConversion& conversion, Unconverted& rest,
                                       std::span<const Bytes> points, SegmentWriter& file,
                                       const Interrupt& interrupt);
};

// Makes the index of a CreateIndexRequest.
Task<> CreateIndex(Call& call, Services& services);
std::unique_ptr<RowIntake> MakeIndexCreation(
    const std::shared_ptr<const v1::CreateIndexRequest>& request, Call& call, Services& services);

// Adds the rows of an UpsertRequest to their index.
Task<> Upsert(Call& call, Services& services);
std::unique_ptr<RowIntake> MakeUpsert(const std::shared_ptr<const v1::UpsertRequest>& request,
                                      Call& call, Services& services);

}  // namespace clserve
