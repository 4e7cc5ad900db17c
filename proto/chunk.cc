#include "proto/chunk.h"

#include <google/protobuf/io/coded_stream.h>
#include <google/protobuf/io/zero_copy_stream_impl_lite.h>
#include <grpcpp/support/proto_buffer_reader.h>

#include <algorithm>
#include <optional>

#include "common/status_macros.h"
#include "proto/wire_format.h"

namespace clserve {
namespace {

using google::protobuf::io::CodedInputStream;
using google::protobuf::io::CodedOutputStream;

constexpr uint32_t kDataTag = MakeTag(15, WireType::kLengthDelimited);

struct FieldRange {
  size_t begin = 0;
  size_t end = 0;
};

struct Layout {
  // The value of the data field. As in protobuf, the last of several counts.
  FieldRange data;
  // The runs of other fields, with their tags.
  std::vector<FieldRange> others;
};

// Empty if the message is malformed.
std::optional<Layout> FindLayout(grpc::ByteBuffer& buffer) {
  grpc::ProtoBufferReader reader(&buffer);
  if (!reader.status().ok()) return std::nullopt;
  CodedInputStream in(&reader);
  Layout layout;
  size_t run_begin = 0;
  size_t run_end = 0;
  const auto end_run = [&] {
    if (run_begin < run_end) layout.others.push_back({run_begin, run_end});
  };
  // The fields of an unknown group are not the message's own. Protobuf checks that groups match.
  int open_groups = 0;
  while (const uint32_t tag = in.ReadTag()) {
    if (WireTypeOf(tag) == WireType::kStartGroup) {
      ++open_groups;
    } else if (WireTypeOf(tag) == WireType::kEndGroup) {
      --open_groups;
    } else if (tag == kDataTag && open_groups == 0) {
      end_run();
      int size = 0;
      if (!in.ReadVarintSizeAsInt(&size)) return std::nullopt;
      layout.data.begin = in.CurrentPosition();
      run_begin = layout.data.end = layout.data.begin + size;
      if (layout.data.end > buffer.Length() || !in.Skip(size)) return std::nullopt;
    } else if (!SkipFieldValue(in, tag)) {
      return std::nullopt;
    }
    run_end = in.CurrentPosition();
    if (run_end > buffer.Length()) return std::nullopt;
  }
  if (!in.ConsumedEntireMessage()) return std::nullopt;
  end_run();
  return layout;
}

// The bytes of `ranges`, which are in order, as pieces that point into `slices`.
std::vector<Bytes> PiecesOf(const std::shared_ptr<std::vector<grpc::Slice>>& slices,
                            std::span<const FieldRange> ranges) {
  std::vector<Bytes> pieces;
  auto slice = slices->begin();
  size_t slice_begin = 0;
  for (const FieldRange& range : ranges) {
    for (size_t next = range.begin; next < range.end;) {
      while (slice_begin + slice->size() <= next) slice_begin += slice++->size();
      const size_t size = std::min(slice_begin + slice->size(), range.end) - next;
      pieces.emplace_back(slices, const_cast<uint8_t*>(slice->begin()) + (next - slice_begin),
                          size);
      next += size;
    }
  }
  return pieces;
}

}  // namespace

grpc::ByteBuffer EncodeChunk(const google::protobuf::MessageLite& message, const Bytes& data) {
  std::string head = message.SerializeAsString();
  if (data.size() == 0) {
    const grpc::Slice slice(head);
    return {&slice, 1};
  }
  {
    google::protobuf::io::StringOutputStream stream(&head);
    CodedOutputStream out(&stream);
    out.WriteTag(kDataTag);
    out.WriteVarint64(data.size());
  }
  const auto release = [](void* borrowed) { delete static_cast<Bytes*>(borrowed); };
  const grpc::Slice slices[] = {grpc::Slice(head),
                                grpc::Slice(data.data(), data.size(), release, new Bytes(data))};
  return {slices, 2};
}

absl::StatusOr<std::vector<Bytes>> DecodeChunk(grpc::ByteBuffer& buffer,
                                               google::protobuf::MessageLite& message) {
  const std::optional<Layout> layout = FindLayout(buffer);
  // A short slice holds its bytes itself, so the pieces point into this vector.
  const auto slices = std::make_shared<std::vector<grpc::Slice>>();
  if (layout && buffer.Dump(slices.get()).ok()) {
    std::string others;
    for (const Bytes& piece : PiecesOf(slices, layout->others))
      absl::StrAppend(&others, piece.view());
    if (message.ParseFromString(others)) return PiecesOf(slices, {&layout->data, 1});
  }
  return Invalid("the message is not a well-formed ", message.GetTypeName());
}

}  // namespace clserve
