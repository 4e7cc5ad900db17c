#include "reference/slice.h"

#include <limits>

#include "reference/arithmetic.h"
#include "tests/support/status_matchers.h"
#include "tests/support/tensors.h"
#include "tests/support/test_server.h"

namespace clserve {
namespace {

using enum DataType;

constexpr int64_t kLargest = std::numeric_limits<int64_t>::max();
constexpr int64_t kSmallest = std::numeric_limits<int64_t>::min();
constexpr uint64_t kAll = ~uint64_t{0};

// Whole axes, at these strides.
SliceOptions Strided(const std::vector<int64_t>& strides) {
  const std::vector<int64_t> unused(strides.size());
  return {unused, unused, strides, kAll, kAll};
}

int64_t RandomBound(Random& random, int64_t size) {
  const int64_t kind = RandomInt(random, 0, 9);
  if (kind < 2) return kind == 0 ? kSmallest : kLargest;
  return RandomInt(random, -size - 2, size + 2);
}

int64_t RandomStride(Random& random) {
  const int64_t strides[] = {1, 1, 1, 1, 1, 1, -1, -1, 2, 2, -2, 3, -7, kLargest, kSmallest};
  return strides[RandomInt(random, 0, std::ssize(strides) - 1)];
}

// A valid slice of `shape`, with junk in every number and bit that must be ignored.
SliceOptions RandomSlice(Random& random, const Shape& shape) {
  const auto mostly_ones = [&](uint64_t half_ones) { return half_ones | random(); };
  SliceOptions options = {.begin_mask = mostly_ones(random()),
                          .end_mask = mostly_ones(random()),
                          .new_axis_mask = random(),
                          .shrink_axis_mask = random()};
  auto rank = std::ssize(shape);
  const auto ellipsis_at = RandomInt(random, 0, 2 * rank);
  for (int64_t axis = 0, entry = 0; axis < std::ssize(shape); ++entry) {
    const uint64_t bit = uint64_t{1} << entry;
    const int64_t size = shape[axis];
    const int64_t kind = RandomInt(random, 0, 9);
    if (kind == 0 && options.ellipsis_mask == 0) break;
    options.begin.push_back(RandomBound(random, size));
    options.end.push_back(RandomBound(random, size));
    options.strides.push_back(RandomInt(random, -1, 1));
    if (entry == ellipsis_at) {
      options.ellipsis_mask = bit;
      axis = RandomInt(random, axis, std::ssize(shape));
    } else if (kind == 1 && rank < kMaxRank) {
      options.new_axis_mask |= bit;
      ++rank;
    } else {
      const bool shrinks = kind == 2 && size > 0;
      options.new_axis_mask &= ~bit;
      options.shrink_axis_mask = (options.shrink_axis_mask & ~bit) | (shrinks ? bit : 0);
      options.strides.back() = shrinks ? RandomInt(random, 1, 9) : RandomStride(random);
      if (shrinks) options.begin.back() = RandomInt(random, -size, size - 1);
      rank -= shrinks ? 1 : 0;
      ++axis;
    }
  }
  return options;
}

class SliceTest : public testing::TestWithParam<KernelVariant> {
 protected:
  const Client& client() const { return SharedClient(GetParam()); }

  void ExpectSlice(const Tensor& input, const SliceOptions& options, const Tensor& expected) {
    SCOPED_TRACE(testing::Message()
                 << input.spec.ToString() << " from " << testing::PrintToString(options.begin)
                 << " to " << testing::PrintToString(options.end) << " by "
                 << testing::PrintToString(options.strides));
    ASSERT_OK_AND_ASSIGN(const TensorResult result, client().Slice(input, options));
    const Tensor& actual = result.output.tensor();
    EXPECT_TRUE(SameTensor(actual, expected));
    EXPECT_TRUE(actual.data.view() == expected.data.view()) << "every NaN must keep its bits";
  }

  void ExpectAsReference(const TensorSpec& spec, const SliceOptions& options) {
    const Tensor input = RandomBits(random_, spec);
    ExpectSlice(input, options, reference::Slice(input, options));
  }

  void CheckRandomSlices(int rounds, int64_t elements) {
    for (int round = 0; round < rounds; ++round) {
      const Shape shape = RandomShape(random_, elements);
      ExpectAsReference({kAllDataTypes[round % std::size(kAllDataTypes)], shape},
                        RandomSlice(random_, shape));
    }
  }

  static Tensor Bytes(Shape shape, std::vector<uint8_t> values) {
    return Tensor::Of(std::move(shape), std::move(values));
  }

  Random random_{2};
};

TEST_P(SliceTest, ExtremeStridesTakeOneElement) {
  const Tensor digits = Bytes({10}, {0, 1, 2, 3, 4, 5, 6, 7, 8, 9});
  for (const int64_t stride : {kLargest, kSmallest}) {
    ExpectSlice(digits, {.begin = {5}, .end = {0}, .strides = {stride}, .end_mask = 1},
                Bytes({1}, {5}));
  }
}

TEST_P(SliceTest, MasksReadAsNumPyIndices) {
  const Tensor x = Bytes({2, 3}, {0, 1, 2, 3, 4, 5});
  // x[()]
  ExpectSlice(x, {}, x);
  // x[:, -1:0:-1]
  ExpectSlice(x, {{9, -1}, {9, 0}, {1, -1}, 1, 1}, Bytes({2, 2}, {2, 1, 5, 4}));
  // x[..., -1]
  ExpectSlice(x, {.begin = {0, -1}, .end = {0, 0}, .ellipsis_mask = 1, .shrink_axis_mask = 2},
              Bytes({2}, {2, 5}));
  // x[None, 1]
  ExpectSlice(x, {.begin = {0, 1}, .end = {0, 0}, .new_axis_mask = 1, .shrink_axis_mask = 2},
              Bytes({1, 3}, {3, 4, 5}));
  // x[1, ..., 2], whose shrinks ignore the range masks.
  ExpectSlice(x, {{1, 0, 2}, {0, 0, 0}, {}, kAll, kAll, 2, 2, 7}, Bytes({}, {5}));
  // x[:, 2:1]
  ExpectSlice(x, {.begin = {0, 2}, .end = {2, 1}}, Bytes({2, 0}, {}));
  // x[1:], with bits past the last entry.
  ExpectSlice(x, {{1}, {2}, {}, 2, 2, 2, 2, 2}, Bytes({1, 3}, {3, 4, 5}));
  // x[None] at rank 0.
  ExpectSlice(Bytes({}, {7}), {.begin = {0}, .end = {0}, .new_axis_mask = 1}, Bytes({1}, {7}));
}

TEST_P(SliceTest, KeepsFractionBits) { ExpectAsReference({kInt8, {5, 3}, 4}, Strided({2, -1})); }

TEST_P(SliceTest, EmptyInputs) {
  for (int round = 0; round < 50; ++round) {
    ExpectAsReference({kUint8, {3, 0, 4}}, RandomSlice(random_, {3, 0, 4}));
  }
}

TEST_P(SliceTest, RandomSlices) { CheckRandomSlices(1000, 20000); }

TEST_P(SliceTest, FramesOverManyGroups) {
  const TensorSpec frames = {kUint8, {3, 307, 509, 3}};
  ExpectAsReference(frames, {.begin = {0, 10, 11}, .end = {3, 301, 502}});
  ExpectAsReference(frames, {{0, 1}, {0, 0}, {}, 0, 0, 1, 0, 2});
  ExpectAsReference(frames, Strided({1, 2, 2}));
  ExpectAsReference(frames, Strided({1, 1, 1, -1}));
  ExpectAsReference(frames, Strided({1, 1, -1}));
}

TEST_P(SliceTest, LargerThanACache) {
  ExpectAsReference({kFloat64, {1301, 821}}, {.begin = {0, 1}, .end = {1301, 821}});
}

// Wide loads near either end of the input have to stay inside it.
TEST_P(SliceTest, LayoutOfEveryShortStride) {
  for (const DataType type : {kUint8, kInt16, kFloat32}) {
    for (int64_t stride = -35; stride <= 35; ++stride) {
      if (stride != 0) ExpectAsReference({type, {2, 112}}, Strided({-1, stride}));
    }
  }
}

TEST_P(SliceTest, LayoutOfColumns) {
  for (int64_t width = 1; width <= 9; ++width) {
    for (const int64_t stride : {1, -1}) {
      ExpectAsReference({kUint8, {701, 67}}, {{0, 67 - width}, {0, 67}, {stride, 1}, 1, 1});
    }
  }
}

TEST_P(SliceTest, LayoutOfRandomSlices) { CheckRandomSlices(100, 3000); }

TEST_P(SliceTest, LayoutWithACarryOnEveryAxis) {
  ExpectAsReference({kUint8, {2, 3, 2, 2, 3, 2, 2, 3}}, Strided({-1, 1, -1, 1, -1, 1, -1, 1}));
}

// The last row ends where the input does, so a wide load has nothing to spare.
TEST_P(SliceTest, LayoutOfCropsAtEveryAlignment) {
  for (const DataType type : {kUint8, kInt16, kFloat32, kFloat64}) {
    for (int64_t left = 0; left <= 17; ++left) {
      ExpectAsReference({type, {4, 292}}, {.begin = {1, left}, .end = {4, 292}});
    }
  }
}

using SliceLongTest = SliceTest;

TEST_P(SliceLongTest, RandomSlicesOfLargeInputs) { CheckRandomSlices(1000, 2000000); }

TEST_P(SliceLongTest, MoreThanTwoToThe32Elements) {
  // A shared server would keep these gigabytes in its pool.
  ServerOptions server_options = TestOptions();
  server_options.device = GetParam().device;
  const TestServer server(server_options);
  constexpr int64_t kRows = 70001;
  const Tensor column = RandomBits(random_, {kUint8, {kRows, 1}});
  const Tensor row = RandomBits(random_, {kUint8, {65538}});
  const MultiplyOptions wrap = {.overflow = Overflow::kWrap};
  ASSERT_OK_AND_ASSIGN(const TensorResult input,
                       server.client().Multiply(column, row, wrap, {.keep = true}));
  // x[::-1, 1:] and x[::-1, :0:-1]
  for (const SliceOptions& columns :
       {SliceOptions{{1}, {kLargest}, {1}}, SliceOptions{{kLargest}, {0}, {-1}}}) {
    const SliceOptions options = {
        {0, columns.begin[0]}, {0, columns.end[0]}, {-1, columns.strides[0]}, 1, 1};
    ASSERT_OK_AND_ASSIGN(const TensorResult output,
                         server.client().Slice(input.output.remote(), options, {.keep = true}));
    // The first and last rows, and those around 2^31 and 2^32 elements.
    for (const int64_t first : {0, 32766, 65534, 69998}) {
      const SliceOptions rows = {.begin = {first}, .end = {first + 3}};
      const Tensor expected =
          reference::Multiply(reference::Slice(reference::Slice(column, Strided({-1})), rows),
                              reference::Slice(row, columns), wrap);
      ASSERT_OK_AND_ASSIGN(const TensorResult actual,
                           server.client().Slice(output.output.remote(), rows));
      EXPECT_TRUE(SameTensor(actual.output.tensor(), expected));
    }
  }
}

INSTANTIATE_TEST_SUITE_P(, SliceTest, testing::ValuesIn(KernelVariants()));
INSTANTIATE_TEST_SUITE_P(, SliceLongTest, testing::ValuesIn(KernelVariants()));

TEST(SliceRefusalTest, NamesTheFieldAndItsValue) {
  const std::vector<int64_t> seven(7);
  const std::vector<int64_t> hundred(100);
  const struct {
    Shape shape;
    SliceOptions options;
    const char* message;
  } refusals[] = {
      {{4, 5}, {{0, 0}, {1}}, "end has 1 entries"},
      {{4, 5}, {{0, 0}, {1, 1}, {1}}, "strides has 1 entries"},
      {{4, 5}, {{0, 0}, {1, 1}, {1, 0}}, "strides[1] is 0"},
      {{4, 5}, {{0, 0, 0}, {1, 1, 1}}, "accepts at most 2"},
      {{}, {{0}, {1}}, "accepts at most 0"},
      {{4, 5}, {.begin = {0, 0}, .end = {0, 0}, .ellipsis_mask = 3}, "ellipsis_mask is 3"},
      {{4, 5}, {.begin = {0}, .end = {0}, .ellipsis_mask = 9}, "ellipsis_mask is 9"},
      {{4, 5}, {.begin = {4}, .end = {0}, .shrink_axis_mask = 1}, "begin[0] is 4"},
      {{4, 5}, {.begin = {-5}, .end = {0}, .shrink_axis_mask = 1}, "begin[0] is -5"},
      {{4, 5}, {.begin = {kSmallest}, .end = {0}, .shrink_axis_mask = 1}, "out of range"},
      {{0, 5}, {.begin = {0}, .end = {0}, .shrink_axis_mask = 1}, "axis of size 0"},
      {{4}, {.begin = {0}, .end = {0}, .strides = {-1}, .shrink_axis_mask = 1}, "strides[0] is -1"},
      {{4}, {.begin = {0}, .end = {0}, .strides = {0}, .shrink_axis_mask = 1}, "strides[0] is 0"},
      {{4, 5}, {.begin = seven, .end = seven, .new_axis_mask = kAll}, "output.shape has 9 axes"},
      {{4, 5}, {.begin = hundred, .end = hundred, .new_axis_mask = kAll}, "has 100 entries"},
  };
  Random random;
  for (const auto& [shape, options, message] : refusals) {
    EXPECT_TRUE(FailsWith(SharedClient().Slice(RandomBits(random, {kUint8, shape}), options),
                          absl::StatusCode::kInvalidArgument, message));
  }
}

}  // namespace
}  // namespace clserve
