#include "server/cluster/parcel.h"

#include "proto/wire.h"

namespace clserve {

using google::protobuf::FieldDescriptor;

std::vector<google::protobuf::Message*> FieldsOfType(google::protobuf::Message& message,
                                                     const google::protobuf::Descriptor& type) {
  if (message.GetDescriptor() == &type) return {&message};
  std::vector<const FieldDescriptor*> fields;
  message.GetReflection()->ListFields(message, &fields);
  std::vector<google::protobuf::Message*> found;
  for (const FieldDescriptor* field : fields) {
    if (field->message_type() == nullptr || field->is_repeated()) continue;
    const auto within =
        FieldsOfType(*message.GetReflection()->MutableMessage(&message, field), type);
    found.insert(found.end(), within.begin(), within.end());
  }
  return found;
}

std::vector<Bytes> PackParcel(google::protobuf::Message& message, std::span<const Tensor> tensors,
                              size_t chunk_bytes) {
  size_t total = 0;
  for (const Tensor& tensor : tensors) total += tensor.data.size();
  const auto fields = FieldsOfType(message, *v1::Tensor::descriptor());
  std::vector<Bytes> chunks;
  for (size_t i = 0; i < tensors.size(); ++i) {
    auto& field = static_cast<v1::Tensor&>(*fields.at(i));
    const Bytes& data = tensors[i].data;
    EncodeSpec(tensors[i].spec, field);
    if (total <= kRequestChunkBytes / 2) {
      field.set_data(std::string(data.view()));
      continue;
    }
    for (size_t offset = 0; offset < data.size(); offset += chunk_bytes) {
      chunks.push_back(data.Sub(offset, std::min(chunk_bytes, data.size() - offset)));
    }
  }
  return chunks;
}

absl::StatusOr<ParcelReader> ParcelReader::Start(google::protobuf::Message& message,
                                                 std::span<Budget* const> budgets) {
  ParcelReader reader;
  for (google::protobuf::Message* field : FieldsOfType(message, *v1::Tensor::descriptor())) {
    auto& tensor = static_cast<v1::Tensor&>(*field);
    ASSIGN_OR_RETURN(const TensorSpec spec, DecodeSpec(tensor, "tensor"));
    if (tensor.data().size() == spec.bytes()) continue;
    if (!tensor.data().empty()) return Invalid("a tensor has only some of its data");
    for (Budget* budget : budgets) {
      ASSIGN_OR_RETURN(reader.leases_.emplace_back(), budget->Reserve(spec.bytes()));
    }
    tensor.mutable_data()->reserve(spec.bytes());
    reader.missing_.push_back({tensor.mutable_data(), spec.bytes()});
  }
  return reader;
}

absl::Status ParcelReader::Append(std::span<const Bytes> pieces) {
  for (const Bytes& piece : pieces) {
    if (is_complete() || missing_[next_].data->size() + piece.size() > missing_[next_].bytes) {
      return Invalid("a chunk has more data than its tensor lacks");
    }
    missing_[next_].data->append(piece.view().data(), piece.size());
    if (missing_[next_].data->size() == missing_[next_].bytes) ++next_;
  }
  return absl::OkStatus();
}

}  // namespace clserve
