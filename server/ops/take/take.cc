#include "server/ops/take/take.h"

#include <array>
#include <bit>
#include <cmath>
#include <limits>

#include "absl/strings/str_format.h"
#include "kernels/take/lookup.h"
#include "server/ops/primitives/grids.h"
#include "server/ops/primitives/view/gpu.h"

namespace clserve {
namespace take {
namespace {

// The packets of indices that a work-item of a GPU has in flight.
constexpr int kPackets = 4;
// The types in which rows are copied, of 1, 2, 4, 8 and 16 bytes.
constexpr const char* kUnitTypes[] = {"uchar", "ushort", "uint", "ulong", "ulong2"};

// The bits of Lookup::fill. An integer type must hold the number exactly. A float type may round
// it, but not to infinity.
absl::StatusOr<uint64_t> FillBits(ExactNumber fill, DataType type) {
  return VisitDataType(type, [&]<typename T>(T element) -> absl::StatusOr<uint64_t> {
    bool fits = false;
    if constexpr (std::is_integral_v<T>) {
      fits = fill == std::trunc(fill) && fill >= std::numeric_limits<T>::min() &&
             fill <= std::numeric_limits<T>::max();
      if (fits) element = static_cast<T>(fill);
    } else {
      element = static_cast<T>(static_cast<double>(fill));
      fits = std::isinf(static_cast<double>(element)) == std::isinf(fill);
    }
    if (!fits) {
      return Invalid("fill is ", absl::StrFormat("%.20g", fill), "; the table's type, ",
                     NameOf(type), ", cannot hold it");
    }
    constexpr size_t kCount = sizeof(uint64_t) / SizeOf(DataTypeOf<T>());
    std::array<T, kCount> elements;
    elements.fill(element);
    return std::bit_cast<uint64_t>(elements);
  });
}

// Whether some value of the indices' type is outside a table of `rows`.
bool MayMiss(DataType indices, int64_t rows) {
  return IsSigned(indices) || SizeOf(indices) == 8 || rows < int64_t{1} << (8 * SizeOf(indices));
}

class TakeOperation final : public Operation {
 public:
  TakeOperation(TensorSpec indices, int64_t rows, TensorSpec output, std::optional<uint64_t> fill)
      : indices_(std::move(indices)),
        rows_(rows),
        output_(std::move(output)),
        fill_(fill.value_or(0)),
        refuses_misses_(!fill && MayMiss(indices_.dtype, rows)) {}

  std::vector<TensorSpec> OutputSpecs() const override { return {output_}; }

  absl::StatusOr<Outcome> Run(CommandQueue& queue,
                              std::span<const ValuePtr> inputs) const override {
    ASSIGN_OR_RETURN(Buffer output, queue.Allocate(output_.bytes()));
    if (output_.elements() > 0) {
      ASSIGN_OR_RETURN(const Buffer table, inputs[0]->On(queue));
      ASSIGN_OR_RETURN(const Buffer indices, inputs[1]->On(queue));
      Buffer miss;
      if (refuses_misses_) {
        ASSIGN_OR_RETURN(miss, queue.Upload(std::vector<Miss>(1)));
      }
      RETURN_IF_ERROR(Copy(queue, table, indices, output, miss));
      if (miss) RETURN_IF_ERROR(RefuseMiss(queue, miss));
    }
    return Outcome{{Value::OnDevice(output_, std::move(output))}};
  }

  absl::StatusOr<MemoryNeed> PlanMemory(const Device& device, std::span<const PlannedInput> inputs,
                                        std::span<const PlannedOutput> outputs) const override {
    ASSIGN_OR_RETURN(MemoryNeed need, Operation::PlanMemory(device, inputs, outputs));
    need.device_bytes += sizeof(Miss);
    return need;
  }

 private:
  absl::Status Copy(CommandQueue& queue, const Buffer& table, const Buffer& indices,
                    const Buffer& output, const Buffer& miss) const {
    const DeviceFacts& facts = queue.facts();
    const int64_t count = indices_.elements();
    const size_t row_bytes = output_.bytes() / count;
    const int unit_shift = std::min(std::countr_zero(row_bytes), 4);
    const Lookup lookup{static_cast<uint64_t>(rows_), row_bytes >> unit_shift, fill_};
    const bool copies_table =
        SizeOf(indices_.dtype) == 1 && lookup.row_units == 1 && !refuses_misses_;
    const auto with_types = [&](Program program) {
      return program.DefineType("INDEX", indices_.dtype)
          .Define("UNIT", kUnitTypes[unit_shift])
          .Define("UNIT_BYTES", 1 << unit_shift)
          .Define("ONE_UNIT", lookup.row_units == 1 ? 1 : 0)
          .Define("COPIES_TABLE", copies_table ? 1 : 0)
          .Define("REFUSES_MISSES", refuses_misses_ ? 1 : 0);
    };

    if (HasGpuShape(facts) && lookup.row_units == 1 && row_bytes <= sizeof(uint64_t)) {
      const auto lanes = static_cast<int>(16 / std::max(row_bytes, SizeOf(indices_.dtype)));
      const GpuLaunch launch(facts, count, count, {lanes, kPackets});
      const Program program = with_types(launch.MakeProgram("take/elements_gpu.cl"));
      return launch.Run(queue, [&](Grid grid, const GpuTile& tile) {
        return queue.Launch(program, "Take", grid, table, lookup, indices, output, tile, miss);
      });
    }
    const Program program = with_types(
        Program(copies_table && !HasGpuShape(facts) ? "take/bytes_cpu.cl" : "take/rows.cl"));
    return ForEachTile(queue, count, lookup.row_units, [&](int64_t begin, int64_t end) {
      return queue.Launch(program, "Take", ElementGrid(facts, (end - begin) * lookup.row_units),
                          table, lookup, indices, output, begin, end - begin, miss);
    });
  }

  absl::Status RefuseMiss(CommandQueue& queue, const Buffer& buffer) const {
    ASSIGN_OR_RETURN(const std::vector<Miss> found, queue.Fetch<Miss>(buffer, 1));
    if (found[0].happened == 0) return absl::OkStatus();
    const uint64_t index = found[0].index;
    return Invalid(
        "indices has ",
        IsSigned(indices_.dtype) ? absl::StrCat(static_cast<int64_t>(index)) : absl::StrCat(index),
        " and the table has ", rows_,
        " entries; give a fill for indices that are negative or too large");
  }

  const TensorSpec indices_;
  const int64_t rows_;
  const TensorSpec output_;
  const uint64_t fill_;
  const bool refuses_misses_;
};

}  // namespace
}  // namespace take

absl::StatusOr<OperationPtr> MakeTake(const TensorSpec& table, const TensorSpec& indices,
                                      const TakeOptions& options) {
  if (table.rank() == 0) return Invalid("table.shape is []; it needs an axis to be indexed along");
  if (IsFloat(indices.dtype) || indices.fraction_bits != 0) {
    return Invalid("indices is ", indices.ToString(), "; it must hold plain integers");
  }
  TensorSpec output{table.dtype, indices.shape, table.fraction_bits};
  output.shape.insert(output.shape.end(), table.shape.begin() + 1, table.shape.end());
  RETURN_IF_ERROR(output.Validate("output"));
  std::optional<uint64_t> fill;
  if (options.fill) {
    ASSIGN_OR_RETURN(fill, take::FillBits(*options.fill, table.dtype));
  }
  return std::make_shared<take::TakeOperation>(indices, table.shape[0], std::move(output), fill);
}

}  // namespace clserve
