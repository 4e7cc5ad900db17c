#include "tests/fuzz/messages.h"

#include <google/protobuf/text_format.h>

#include <array>
#include <limits>
#include <random>

#include "absl/strings/str_format.h"
#include "proto/wire.h"
#include "tests/fuzz/target.h"

namespace clserve::fuzz {
namespace {

namespace pb = google::protobuf;

// Small, or next to a power of two.
int64_t EdgeInteger(std::mt19937_64& random) {
  if (random() % 2 == 0) return static_cast<int64_t>(random() % 14) - 2;
  const uint64_t near_power = (uint64_t{1} << random() % 64) + random() % 3 - 1;
  return static_cast<int64_t>(random() % 4 == 0 ? -near_power : near_power);
}

double EdgeDouble(std::mt19937_64& random) {
  using Limits = std::numeric_limits<double>;
  constexpr std::array kEdges = {0.0,
                                 1.0 / 255,
                                 0.5,
                                 1e-40,
                                 1e39,
                                 Limits::denorm_min(),
                                 1e300,
                                 Limits::max(),
                                 Limits::infinity(),
                                 Limits::quiet_NaN()};
  if (random() % 2 == 0) return static_cast<double>(EdgeInteger(random));
  return (random() % 4 == 0 ? -1 : 1) * kEdges[random() % kEdges.size()];
}

// A value for `field` in the text format. Strings are left to libFuzzer.
std::string EdgeValue(const pb::FieldDescriptor& field, std::mt19937_64& random) {
  const int64_t integer = EdgeInteger(random);
  switch (field.cpp_type()) {
    case pb::FieldDescriptor::CPPTYPE_STRING:
      return "''";
    case pb::FieldDescriptor::CPPTYPE_BOOL:
      return "true";
    case pb::FieldDescriptor::CPPTYPE_DOUBLE:
      return absl::StrFormat("%.17g", EdgeDouble(random));
    case pb::FieldDescriptor::CPPTYPE_INT64:
      return absl::StrCat(integer);
    case pb::FieldDescriptor::CPPTYPE_UINT64:
      return absl::StrCat(static_cast<uint64_t>(integer));
    default:
      return absl::StrCat(static_cast<int32_t>(integer));
  }
}

void EditAnyField(pb::Message& message, std::mt19937_64& random) {
  const pb::Reflection& reflection = *message.GetReflection();
  const pb::Descriptor& type = *message.GetDescriptor();
  std::vector<const pb::FieldDescriptor*> fields;
  reflection.ListFields(message, &fields);
  if (fields.empty() || random() % 3 == 0) {
    fields.clear();
    for (int i = 0; i < type.field_count(); ++i) fields.push_back(type.field(i));
  }
  if (fields.empty()) return;
  const pb::FieldDescriptor* field = fields[random() % fields.size()];
  if (random() % 16 == 0) return reflection.ClearField(&message, field);

  const int entries = field->is_repeated() ? reflection.FieldSize(message, field) : 0;
  const bool replace = entries > 0 && random() % 4 != 0;
  if (field->message_type() != nullptr) {
    return EditAnyField(
        replace ? *reflection.MutableRepeatedMessage(&message, field, random() % entries)
        : field->is_repeated() ? *reflection.AddMessage(&message, field)
                               : *reflection.MutableMessage(&message, field),
        random);
  }
  Require(pb::TextFormat::ParseFieldValueFromString(EdgeValue(*field, random), field, &message),
          "the new value suits its field");
  if (replace) {
    reflection.SwapElements(&message, field, random() % entries, entries);
    reflection.RemoveLast(&message, field);
  }
  if (auto* tensor = dynamic_cast<v1::Tensor*>(&message)) {
    const absl::StatusOr<TensorSpec> spec = DecodeSpec(*tensor, "tensor");
    if (spec.ok() && spec->bytes() <= kKiB) tensor->mutable_data()->resize(spec->bytes(), 1);
  }
}

}  // namespace

grpc::ByteBuffer Sliced(absl::string_view bytes, size_t slice_bytes) {
  std::vector<grpc::Slice> slices;
  do {
    const absl::string_view piece = bytes.substr(0, slice_bytes);
    slices.emplace_back(piece.data(), piece.size());
    bytes.remove_prefix(piece.size());
  } while (!bytes.empty());
  return {slices.data(), slices.size()};
}

std::string WireOf(const std::string& text, pb::Message& message) {
  Require(pb::TextFormat::ParseFromString(text, &message), "the seed is valid: " + text);
  return message.SerializeAsString();
}

void MutateField(pb::Message& message, uint32_t seed) {
  std::mt19937_64 random(seed);
  EditAnyField(message, random);
}

}  // namespace clserve::fuzz
