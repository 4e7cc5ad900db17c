#include "reference/take.h"

#include <cmath>
#include <limits>

#include "tests/support/status_matchers.h"
#include "tests/support/tensors.h"
#include "tests/support/test_server.h"

namespace clserve {
namespace {

using enum DataType;
using testing::ElementsAre;

constexpr auto kInvalid = absl::StatusCode::kInvalidArgument;

class TakeTest : public testing::TestWithParam<KernelVariant> {
 protected:
  const Client& client() const { return SharedClient(GetParam()); }

  // With a fill, half of the indices are anything at all.
  void Check(const TensorSpec& table_spec, const TensorSpec& index_spec, TakeOptions options = {}) {
    SCOPED_TRACE(absl::StrCat(table_spec.ToString(), " at ", index_spec.ToString()));
    const Tensor table = RandomBits(random_, table_spec);
    const Tensor indices = RandomAwkward(random_, index_spec);
    VisitDataType(index_spec.dtype, [&]<typename T>(T /*zero*/) {
      if constexpr (std::is_integral_v<T>) {
        const auto last = static_cast<int64_t>(
            std::min<ExactNumber>(table_spec.shape[0] - 1, std::numeric_limits<T>::max()));
        for (T& index : indices.As<T>()) {
          if (options.fill && (last < 0 || random_() % 2 == 0)) continue;
          index = static_cast<T>(RandomInt(random_, 0, last));
        }
      }
    });
    ASSERT_OK_AND_ASSIGN(const TensorResult result, client().Take(table, indices, options));
    EXPECT_TRUE(SameTensor(result.output.tensor(), reference::Take(table, indices, options)));
  }

  Random random_{4};
};

TEST_P(TakeTest, AMissingNeighbourGivesTheFill) {
  ASSERT_OK_AND_ASSIGN(const TensorResult result,
                       client().Take(Tensor::Of<float>({3}, {10, 20, 30}),
                                     Tensor::Of<int64_t>({2, 2}, {2, -1, 3, 0}), {.fill = 0.5}));
  EXPECT_THAT(ValuesOf<float>(result.output.tensor()), ElementsAre(30, 0.5, 0.5, 10));
}

TEST_P(TakeTest, WithoutAFillAnyIndexOutsideIsRefused) {
  for (const Shape& shape : {Shape{3}, Shape{3, 5}}) {
    const Tensor table = RandomBits(random_, {kFloat32, shape});
    for (const int64_t place : {0, 4097, 20010}) {
      for (const int64_t index : {int64_t{-1}, int64_t{3}, int64_t{1} << 32}) {
        std::vector<int64_t> indices(20011, 2);
        indices[place] = index;
        EXPECT_TRUE(FailsWith(client().Take(table, Tensor::Of({20011}, indices)), kInvalid,
                              absl::StrCat("indices has ", index, " and the table has 3")));
      }
    }
  }
}

TEST_P(TakeTest, LayoutOfByteLookups) {
  for (const int64_t size : {1, 15, 16, 17, 127, 4095, 16385, 40003}) {
    Check({kUint8, {256}}, {kUint8, {size}});
    Check({kUint8, {100}}, {kUint8, {size}});
    Check({kFloat64, {100}}, {kInt8, {size}}, {.fill = std::nan("")});
  }
}

TEST_P(TakeTest, LayoutOfRowsOfAnyWidth) {
  for (const Shape& table : {Shape{9}, {9, 3}, {9, 2, 4}, {9, 40}, {0, 8}, {0}, {9, 0}}) {
    Check({kInt16, table}, {kInt64, {}}, {.fill = -7});
    Check({kInt16, table}, {kInt64, {7, 33}}, {.fill = -7});
  }
  Check({kInt16, {9}}, {kInt64, {0}});
}

TEST_P(TakeTest, AFillKeepsAllOfItsBits) {
  Check({kUint64, {5}}, {kInt32, {50}}, {.fill = UINT64_MAX - 2});
  Check({kInt64, {5}}, {kInt32, {50}}, {.fill = INT64_MIN + 1});
}

using TakeLongTest = TakeTest;

TEST_P(TakeLongTest, EveryIndexTypeAndWidth) {
  for (const DataType index : kAllDataTypes) {
    if (IsFloat(index)) continue;
    for (const DataType type : {kUint8, kFloat16, kInt32, kFloat64}) {
      Check({type, {300}}, {index, {33, 301}}, {.fill = 3});
      Check({type, {70000, 3}}, {index, {5003}});
    }
  }
}

TEST_P(TakeLongTest, SeveralTiles) {
  Check({kUint8, {256}}, {kUint8, {40000003}});
  Check({kUint8, {5, 100003}}, {kInt32, {400}}, {.fill = 1});
}

INSTANTIATE_TEST_SUITE_P(, TakeTest, testing::ValuesIn(KernelVariants()));
INSTANTIATE_TEST_SUITE_P(, TakeLongTest, testing::ValuesIn(KernelVariants()));

TEST(TakeRefusalTest, NamesTheFieldAndItsValue) {
  const struct {
    TensorSpec table;
    TensorSpec indices;
    TakeOptions options;
    const char* message;
  } refusals[] = {
      {{kUint8, {}}, {kUint8, {1}}, {}, "table.shape is []"},
      {{kUint8, {4}}, {kFloat32, {1}}, {}, "indices is float32"},
      {{kUint8, {4}}, {kUint8, {1}}, {-1}, "fill is -1"},
      {{kUint8, {4}}, {kUint8, {1}}, {0.5}, "fill is 0.5"},
      {{kInt64, {4}}, {kUint8, {1}}, {std::nan("")}, "fill is nan"},
      {{kFloat16, {4}}, {kUint8, {1}}, {1e5}, "fill is 100000"},
      {{kUint8, Shape(5, 1)}, {kUint8, Shape(5, 1)}, {}, "output.shape"},
  };
  Random random;
  for (const auto& [table, indices, options, message] : refusals) {
    EXPECT_TRUE(FailsWith(
        SharedClient().Take(RandomBits(random, table), RandomBits(random, indices), options),
        kInvalid, message));
  }
}

}  // namespace
}  // namespace clserve
