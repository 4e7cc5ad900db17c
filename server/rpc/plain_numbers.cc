#include "server/rpc/plain_numbers.h"

#include <charconv>
#include <cstring>

#include "common/exact_conversion.h"
#include "common/status_macros.h"

namespace clserve {
namespace {

using google::protobuf::RepeatedField;

// From here on, several integers share one double.
constexpr double kFirstInexactInteger = 0x1p53;

// Sets `element` to `number` and returns null, or returns the reason why that cannot be done.
template <typename Element, typename Number>
const char* ConvertOrSayWhyNot(Number number, Element& element) {
  constexpr bool kIsDecimal = std::is_same_v<Number, double>;
  const Conversion conversion = ConvertNumber(number, element);
  if (conversion == Conversion::kNotWhole) return "it is not a whole number";
  if (conversion == Conversion::kOutOfRange) return "it is out of that type's range";
  if (conversion == Conversion::kRounded && !kIsDecimal) {
    return "it would be rounded; give it in numbers to allow that";
  }
  if (kIsDecimal && std::is_integral_v<Element> && std::fabs(number) >= kFirstInexactInteger) {
    return "a double may have rounded it; give it in integers or unsigned_integers";
  }
  return nullptr;
}

// In the fewest digits that are exact.
template <typename Number>
std::string ShortestDigits(Number number) {
  char digits[32];
  return {digits, std::to_chars(digits, std::end(digits), number).ptr};
}

template <typename Number>
absl::StatusOr<Bytes> DecodeList(const RepeatedField<Number>& list, const TensorSpec& spec,
                                 const std::string& field) {
  if (list.size() != spec.elements()) {
    return Invalid(field, " has ", list.size(), " entries, but ", spec.ToString(), " has ",
                   spec.elements(), "; check the shape");
  }
  const Tensor tensor = Tensor::Allocate(spec);
  return VisitDataType(spec.dtype, [&]<typename T>(T /*zero*/) -> absl::StatusOr<Bytes> {
    const std::span<T> elements = tensor.As<T>();
    for (int i = 0; i < list.size(); ++i) {
      if (const char* const fault = ConvertOrSayWhyNot(list[i], elements[i])) {
        return Invalid(field, "[", i, "] is ", ShortestDigits(list[i]),
                       ", which cannot be taken as ", NameOf(spec.dtype), ": ", fault);
      }
    }
    return tensor.data;
  });
}

template <typename Element, typename Number>
void EncodeList(absl::string_view data, RepeatedField<Number>& list) {
  list.Reserve(static_cast<int>(data.size() / sizeof(Element)));
  for (size_t offset = 0; offset < data.size(); offset += sizeof(Element)) {
    Element element;
    std::memcpy(&element, data.data() + offset, sizeof(Element));
    list.AddAlreadyReserved(static_cast<Number>(element));
  }
}

int CountLists(const v1::Tensor& message) {
  return !message.numbers().empty() + !message.integers().empty() +
         !message.unsigned_integers().empty();
}

}  // namespace

bool HasPlainNumbers(const v1::Tensor& message) { return CountLists(message) > 0; }

absl::StatusOr<Bytes> DecodePlainNumbers(const v1::Tensor& message, const TensorSpec& spec,
                                         absl::string_view field) {
  if (CountLists(message) > 1 || !message.data().empty()) {
    return Invalid(field, " has more than one of data, numbers, integers and unsigned_integers");
  }
  if (!message.numbers().empty()) {
    return DecodeList(message.numbers(), spec, absl::StrCat(field, ".numbers"));
  }
  if (!message.integers().empty()) {
    return DecodeList(message.integers(), spec, absl::StrCat(field, ".integers"));
  }
  return DecodeList(message.unsigned_integers(), spec, absl::StrCat(field, ".unsigned_integers"));
}

void ChangeToPlainNumbers(v1::Tensor& message) {
  std::string data;
  data.swap(*message.mutable_data());
  VisitDataType(static_cast<DataType>(message.dtype()), [&]<typename T>(T /*zero*/) {
    if constexpr (std::is_same_v<T, int64_t>) {
      EncodeList<T>(data, *message.mutable_integers());
    } else if constexpr (std::is_same_v<T, uint64_t>) {
      EncodeList<T>(data, *message.mutable_unsigned_integers());
    } else {
      EncodeList<T>(data, *message.mutable_numbers());
    }
  });
}

}  // namespace clserve
