#include "server/rpc/methods/row_intake.h"

#include "server/index/index_name.h"
#include "server/index/label_rules.h"
#include "server/rpc/index_access.h"

namespace clserve {
namespace {

// An upload's labels are packed together when they reach one of these.
constexpr size_t kMaxLooseLabelBytes = 4 * kMiB;
constexpr size_t kMaxLooseLabelPieces = 64;

// Passes the bytes of a value to `use`, in chunks that are multiples of `unit`. A value that is not
// kept lies in host memory, so it is read with no device.
absl::Status ForEachChunk(Value& value, bool is_kept, size_t unit, const Scheduler& scheduler,
                          ByteSink use) {
  if (!is_kept) return use(std::get<Bytes>(value.NearestTo(scheduler.queues()[0]->device())));
  constexpr size_t kChunkBytes = 4 * kMiB;
  const size_t size = value.spec().bytes();
  const Bytes buffer = Bytes::Allocate(std::min(size, std::max(kChunkBytes / unit * unit, unit)));
  for (size_t done = 0; done < size; done += buffer.size()) {
    const Bytes chunk = buffer.Sub(0, std::min(buffer.size(), size - done));
    RETURN_IF_ERROR(scheduler.ReadValue(value, done, chunk));
    RETURN_IF_ERROR(use(chunk));
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<RowLabels> RowIntake::DecodeLabels(int64_t rows, const Strings& string_ids,
                                                  const AttributeMessages& attributes) {
  RowLabels labels{.rows = rows, .first_number = labelled_rows_};
  if (!string_ids.empty()) {
    if (ids_ != nullptr) return Invalid("ids and string_ids are both set; give one of them");
    if (string_ids.size() != rows) {
      return Invalid("string_ids has ", string_ids.size(), " strings; it must have ", rows,
                     ", one for each point");
    }
    labels.ids = DecodeStrings(string_ids);
  }
  if (labelled_rows_ > 0 && labels.ids.has_value() != info_.has_string_ids) {
    return Invalid("some of the labels have string_ids and others do not; all rows need ids");
  }
  if (labels.ids) info_.has_ids = info_.has_string_ids = true;
  if (attributes.size() > kMaxAttributes) {
    return Invalid("attributes has ", attributes.size(), " names; an index may have ",
                   kMaxAttributes);
  }
  ASSIGN_OR_RETURN(labels.attributes, DecodeAttributes(attributes, rows));
  RETURN_IF_ERROR(CheckLabelSizes(labels));
  RETURN_IF_ERROR(ConformAttributes(labels.attributes, attribute_types_).status());
  labelled_rows_ += rows;
  return labels;
}

Task<> RowIntake::TakeLabels(const v1::Value* ids, const Strings& string_ids,
                             const AttributeMessages& attributes, bool open_ended) {
  is_open_ended_ = open_ended;
  std::optional<TensorSpec> ids_spec;
  if (ids != nullptr) {
    CO_ASSIGN_OR_RETURN(ids_, DecodeValue(*ids, "ids", services_));
    ids_spec = ids_->spec();
    info_.has_ids = true;
    // Ids that are given in advance say how many rows must come.
    if (open_ended && ids_spec->rank() == 1) info_.points.shape[0] = ids_spec->shape[0];
    CO_RETURN_IF_ERROR(info_.points.Validate("points"));
  } else if (open_ended) {
    info_.points.shape[0] = string_ids.size();
  }
  CO_RETURN_IF_ERROR(CheckIndexSpec(info_.points, ids_spec, info_.options, info_.columns));
  if (string_ids.empty() && attributes.empty()) co_return absl::OkStatus();
  request_has_labels_ = true;
  constexpr int64_t kRowsWorthAThread = 1000;
  if (info_.points.shape[0] > kRowsWorthAThread) co_await ResumeOn(services_.pool);
  CO_ASSIGN_OR_RETURN(RowLabels labels,
                      DecodeLabels(info_.points.shape[0], string_ids, attributes));
  if (labels.rows > 0) labels_.push_back(LabelPiece::Whole(std::move(labels)));
  co_return absl::OkStatus();
}

Task<> RowIntake::AddLabels(const v1::UploadLabels& message) {
  if (request_has_labels_) {
    co_return Invalid("labels is set, and so are the header's string_ids or attributes");
  }
  // Bounds the bitmap of one message's rows, which have not arrived yet.
  constexpr int64_t kMaxRowsInOpenEndedMessage = int64_t{1} << 28;
  const int64_t most =
      is_open_ended_ ? kMaxRowsInOpenEndedMessage : info_.points.shape[0] - labelled_rows_;
  if (message.rows() < 0 || message.rows() > most) {
    co_return Invalid("labels.rows is ", message.rows(), "; it must be from 0 to ", most);
  }
  if (message.rows() == 0 && message.string_ids().empty() && message.attributes().empty()) {
    co_return absl::OkStatus();
  }
  co_await ResumeOn(services_.pool);
  CO_ASSIGN_OR_RETURN(RowLabels labels,
                      DecodeLabels(message.rows(), message.string_ids(), message.attributes()));
  LabelPiece piece = LabelPiece::Whole(std::move(labels));
  // Pieces with different attributes grow when they are packed together. So the size is tested with
  // the new piece, and if that is too much, the earlier ones are packed without it.
  labels_.push_back(piece);
  const std::span<const LabelPiece> loose = std::span(labels_).subspan(packed_pieces_);
  if (loose.size() == 1 ||
      (loose.size() <= kMaxLooseLabelPieces && PackedSizeBound(loose) <= kMaxLooseLabelBytes)) {
    co_return absl::OkStatus();
  }
  labels_.pop_back();
  CO_RETURN_IF_ERROR(co_await PackLooseLabels());
  labels_.push_back(std::move(piece));
  co_return absl::OkStatus();
}

Task<> RowIntake::PackLooseLabels() {
  constexpr size_t kMaxPiecesInMemory = 64;
  if (file_ == nullptr && packed_pieces_ < kMaxPiecesInMemory) {
    const auto no_points = [](const Bytes&) { return absl::OkStatus(); };
    const absl::StatusOr<PackedRows> packed =
        PackRows(0, no_points, std::span(labels_).subspan(packed_pieces_), services_.host_budget,
                 IfNoRoom::kFail);
    if (packed.ok()) {
      CO_ASSIGN_OR_RETURN(RowLabels labels,
                          UnpackLabels(packed->labels, packed->rows, packed->data));
      labels_.resize(packed_pieces_++);
      labels_.push_back(LabelPiece::Whole(std::move(labels)));
      co_return absl::OkStatus();
    }
  }
  CO_RETURN_IF_ERROR(co_await StartFile());
  const auto set_aside = [pieces = std::exchange(labels_, {})](SegmentWriter& file,
                                                               const Interrupt&) {
    return file.SetAside(pieces);
  };
  packed_pieces_ = 0;
  co_return co_await WriteToFile(set_aside);
}

size_t RowIntake::PackedBytes() const {
  return info_.points.bytes() + (ids_ == nullptr ? 0 : ids_->spec().bytes()) +
         PackedSizeBound(labels_);
}

absl::StatusOr<PackedRows> RowIntake::Pack(const ValuePtr& points, bool is_kept) {
  const int64_t rows = info_.points.shape[0];
  RETURN_IF_ERROR(CheckLabelsCover(labels_, rows));
  std::vector<LabelPiece> pieces = labels_;
  if (pieces.empty()) pieces.push_back(LabelPiece::Whole({.rows = rows}));
  if (ids_ != nullptr) {
    ASSIGN_OR_RETURN(const Bytes ids, services_.host_budget.Allocate(ids_->spec().bytes()));
    std::byte* next = ids.data();
    RETURN_IF_ERROR(
        ForEachChunk(*ids_, ids_->IsKept(), 1, services_.scheduler, [&](const Bytes& chunk) {
          next = std::copy_n(chunk.data(), chunk.size(), next);
          return absl::OkStatus();
        }));
    for (LabelPiece& piece : pieces) {
      RowLabels labels = *piece.labels;
      labels.ids = Series{
          .rows = labels.rows,
          .values = ids.Sub(labels.first_number * sizeof(int64_t), labels.rows * sizeof(int64_t))};
      piece.labels = std::make_shared<const RowLabels>(std::move(labels));
    }
  }
  const auto fill_points = [&](const Bytes& target) {
    if (points == nullptr) return absl::OkStatus();
    int64_t row = 0;
    const size_t unit = conversion_.given_row_bytes();
    return ForEachChunk(*points, is_kept, unit, services_.scheduler, [&](const Bytes& chunk) {
      const int64_t first = std::exchange(row, row + chunk.size() / unit);
      const size_t row_bytes = conversion_.row_bytes();
      return conversion_.Convert(chunk, first,
                                 target.Sub(first * row_bytes, (row - first) * row_bytes));
    });
  };
  return PackRows(points == nullptr ? 0 : info_.points.bytes(), fill_points, pieces,
                  services_.host_budget, IfNoRoom::kFail);
}

Task<> RowIntake::TakeValue(ValuePtr points, bool is_kept) {
  if (file_ == nullptr) {
    if (ids_ != nullptr && ids_->IsKept()) co_await ResumeOn(services_.pool);
    absl::StatusOr<std::optional<HeldSegment>> rows = co_await HoldInMemory(points, is_kept);
    if (rows.ok()) co_return co_await Commit(*std::move(rows));
    if (!absl::IsResourceExhausted(rows.status())) co_return rows.status();
  }
  CO_RETURN_IF_ERROR(co_await StartFile());
  // Loading the file may need the memory that the points take, so they are freed as soon as they
  // have been copied.
  const auto copy = [held = std::make_shared<ValuePtr>(std::move(points)), is_kept,
                     conversion = conversion_, rest = unconverted_,
                     &scheduler = services_.scheduler](SegmentWriter& file,
                                                       const Interrupt& interrupt) {
    const ValuePtr value = std::move(*held);
    return ForEachChunk(*value, is_kept, 1, scheduler, [&](const Bytes& chunk) {
      return ConvertAndAppend(conversion, *rest, {&chunk, 1}, file, interrupt);
    });
  };
  CO_RETURN_IF_ERROR(co_await WriteToFile(copy));
  co_return co_await TakeFile();
}

Task<> RowIntake::StartFile() {
  if (file_ != nullptr) co_return absl::OkStatus();
  absl::StatusOr<std::shared_ptr<SegmentWriter>> file =
      co_await services_.indexes.NewFile(info_, InterruptOf(call_));
  CO_RETURN_IF_ERROR(AboutIndex(info_.name, file.status()));
  file_ = *std::move(file);
  co_return absl::OkStatus();
}

Task<> RowIntake::WriteToFile(std::function<absl::Status(SegmentWriter&, const Interrupt&)> write) {
  // Values may borrow the request.
  const auto work = [write = std::move(write), file = file_, request = request_](
                        const Interrupt& interrupt) { return write(*file, interrupt); };
  const absl::Status status =
      co_await services_.indexes.workers().Run(DiskWorkers::Kind::kWrite, work, InterruptOf(call_));
  co_return AboutIndex(info_.name, status);
}

absl::Status RowIntake::ConvertAndAppend(const RowConversion& conversion, Unconverted& rest,
                                         std::span<const Bytes> points, SegmentWriter& file,
                                         const Interrupt& interrupt) {
  if (conversion.changes_nothing()) return file.AppendPoints(points, interrupt);
  constexpr size_t kStepBytes = 256 * kKiB;
  for (const Bytes& chunk : points) {
    for (size_t done = 0; done < chunk.size(); done += kStepBytes) {
      absl::StrAppend(&rest.bytes, chunk.view().substr(done, kStepBytes));
      const size_t rows = rest.bytes.size() / conversion.given_row_bytes();
      const Bytes given(nullptr, rest.bytes.data(), rows * conversion.given_row_bytes());
      const Bytes converted = Bytes::Allocate(rows * conversion.row_bytes());
      RETURN_IF_ERROR(conversion.Convert(given, rest.rows_before, converted));
      RETURN_IF_ERROR(file.AppendPoints({&converted, 1}, interrupt));
      rest.bytes.erase(0, given.size());
      rest.rows_before += static_cast<int64_t>(rows);
    }
  }
  return absl::OkStatus();
}

Task<> RowIntake::Append(std::vector<Bytes> points, Bytes ids) {
  if (ids.size() > 0 && ids_ != nullptr) {
    co_return Invalid("ids and the header's ids are both set; give one of them");
  }
  const auto append = [points = std::move(points), ids = std::move(ids), conversion = conversion_,
                       rest = unconverted_](SegmentWriter& file, const Interrupt& interrupt) {
    RETURN_IF_ERROR(ConvertAndAppend(conversion, *rest, points, file, interrupt));
    return file.AppendIds(ids);
  };
  co_return co_await WriteToFile(append);
}

Task<> RowIntake::TakeFile() {
  if (!unconverted_->bytes.empty()) {
    co_return Invalid("the upload ended in the middle of a row of ", conversion_.given_row_bytes(),
                      " bytes");
  }
  const auto rows = std::make_shared<MappedRows>();
  const auto finish = [rows, ids = ids_, labels = std::exchange(labels_, {}),
                       &scheduler = services_.scheduler](SegmentWriter& file,
                                                         const Interrupt&) -> absl::Status {
    RETURN_IF_ERROR(file.EndPoints());
    if (ids != nullptr) {
      RETURN_IF_ERROR(ForEachChunk(*ids, /*is_kept=*/true, 1, scheduler,
                                   [&](const Bytes& chunk) { return file.AppendIds(chunk); }));
    }
    ASSIGN_OR_RETURN(*rows, file.Finish(labels));
    return absl::OkStatus();
  };
  CO_RETURN_IF_ERROR(co_await WriteToFile(finish));
  std::optional<HeldSegment> segment;
  if (rows->labels.rows > 0) {
    CO_ASSIGN_OR_RETURN(segment, co_await HoldFile(std::move(*rows)));
  }
  co_return co_await Commit(std::move(segment));
}

Task<> RowIntake::RunLoadJob(Job job, const HeldSegment& rows, const std::string& device) {
  job.device_selector = device;
  const absl::Status loaded = co_await RunForCall(job, call_, services_);
  CO_RETURN_IF_ERROR(IndexState::Whole(info_, rows).CheckFiles());
  CO_RETURN_IF_ERROR(loaded);
  execution_ = job.execution;
  co_return absl::OkStatus();
}

}  // namespace clserve
