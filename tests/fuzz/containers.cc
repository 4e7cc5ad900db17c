// What the command line makes of the arrays and tables in a FITS or an HDF5 file. CFITSIO and HDF5
// parse those files, so here the input itself describes the fields and gives their bytes.
#include <fuzzer/FuzzedDataProvider.h>

#include <cstring>

#include "absl/strings/str_cat.h"
#include "client/cli/formats/container/stored_part.h"
#include "tests/fuzz/target.h"

namespace clserve::fuzz {
namespace {

class DescribedContainer final : public cli::Container {
 public:
  explicit DescribedContainer(FuzzedDataProvider& input) : input_(input) {}

  std::vector<std::string> ListParts() override { return {"only"}; }

  bool Open(const std::string& /*name*/, cli::Part& part) override {
    part_.is_table = input_.ConsumeBool();
    part_.fields.resize(part_.is_table ? input_.ConsumeIntegralInRange(1, 4) : 1);
    for (cli::Field& field : part_.fields) {
      field.name = input_.PickValueInArray({"x", "y", "x.mask", "id", "", "\xff\n"});
      field.kind = static_cast<cli::Field::Kind>(input_.ConsumeIntegralInRange(0, 3));
      field.dtype = input_.PickValueInArray(kAllDataTypes);
      field.shape.resize(input_.ConsumeIntegralInRange(0, 3));
      for (int64_t& size : field.shape) {
        size = input_.PickValueInArray<int64_t>({2, 1, 0, 3, -1, 1 << 20, INT64_MAX});
      }
      field.may_have_nulls = input_.ConsumeBool();
      // These hold for every module.
      if (field.kind == cli::Field::Kind::kBooleans) field.dtype = DataType::kUint8;
      if (field.kind == cli::Field::Kind::kText) {
        field.shape.resize(1, 2);
        part_.is_table = true;
      }
    }
    part = part_;
    return true;
  }

  void ReadNumbers(size_t number, int64_t /*first*/, int64_t count, void* elements,
                   char* is_null) override {
    const cli::Field& field = part_.fields[number];
    TensorSpec spec{field.dtype, field.shape};
    if (spec.rank() > 0) spec.shape[0] = count;
    std::memset(elements, 0, spec.bytes());
    input_.ConsumeData(elements, spec.bytes());
    for (int64_t i = 0; field.may_have_nulls && i < spec.elements(); ++i) {
      is_null[i] = static_cast<char>(input_.ConsumeBool());
    }
  }

  void ReadTexts(size_t number, const std::function<void(std::string_view)>& take) override {
    for (int64_t row = 0; row < part_.fields[number].shape[0]; ++row) {
      take(input_.ConsumeRandomLengthString());
    }
  }

 private:
  FuzzedDataProvider& input_;
  cli::Part part_;
};

void FuzzStoredPart(absl::string_view bytes) {
  FuzzedDataProvider input(reinterpret_cast<const uint8_t*>(bytes.data()), bytes.size());
  const auto open = [&](const char*, size_t) { return new DescribedContainer(input); };
  const auto part = cli::StoredPart::Open(Bytes(), cli::kContainerFormats[0], open, "", 64 * kKiB);
  RequireClearVerdict(part.status());
  if (!part.ok()) return;

  cli::TableOptions options{.may_be_empty = input.ConsumeBool()};
  if (input.ConsumeBool()) options.columns = {input.PickValueInArray({"x", "2-", "1"})};
  if (input.ConsumeBool()) options.dtype = input.PickValueInArray(kAllDataTypes);
  if (input.ConsumeBool()) options.missing = input.PickValueInArray({"nan", "-1"});
  const absl::StatusOr<cli::Array> array = part->Read(options);
  RequireClearVerdict(array.status());
  if (array.ok()) {
    const Tensor& tensor = array->tensor;
    Require(tensor.spec.Validate("array").ok() && tensor.data.size() == tensor.spec.bytes(),
            "the data has the size of its shape");
    Require(array->names.empty() || std::ssize(array->names) == tensor.spec.shape.back(),
            "there is a label for each column, or none");
  }
  if (!part->is_table()) return;

  cli::LabelOptions wanted{.ids = {{"1"}}, .attributes = {{"2-"}}};
  if (input.ConsumeBool()) {
    wanted.attributes[0].type = static_cast<SeriesType>(input.ConsumeIntegralInRange(1, 5));
  }
  const absl::StatusOr<cli::TableLabels> labels = part->ReadLabels(wanted, options);
  RequireClearVerdict(labels.status());
  if (!labels.ok()) return;
  for (const auto& [name, series] : labels->attributes) {
    Require(series.Validate().ok() && series.rows == labels->ids->rows,
            "each row has its attributes");
  }
}

// The provider takes its choices from the end. These are a table of two columns, and an array.
Seeds StoredPartSeeds() {
  return {absl::StrCat(std::string(40, 0), std::string{0, 1, 9, 0, 1, 0, 0, 1, 7, 0, 3, 1, 1}),
          absl::StrCat(std::string(40, 0), std::string{1, 0, 0, 2, 3, 0, 0, 0})};
}

}  // namespace

std::vector<Target> ContainerTargets() {
  return {{"stored_part", FuzzStoredPart, StoredPartSeeds}};
}

}  // namespace clserve::fuzz
