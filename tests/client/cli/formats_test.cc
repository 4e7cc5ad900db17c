#include "client/cli/formats/formats.h"

#include "client/cli/formats/arguments.h"
#include "tests/support/status_matchers.h"
#include "tests/support/tensors.h"

namespace clserve::cli {
namespace {

using testing::ElementsAre;

std::string FileOf(const Tensor& tensor, const std::string& name) {
  const Encoded pieces = FindEncoder(name).value()(tensor).value();
  std::string file;
  for (const Bytes& piece : pieces) absl::StrAppend(&file, piece.view());
  return file;
}

absl::StatusOr<Array> Read(const std::string& file, const std::string& name) {
  return ParseFile(Bytes::Own(file), name, {.max_image_bytes = kMiB});
}

TEST(Formats, LosslessOnesReadBackWhatTheyWrite) {
  Random random(1);
  const auto check = [&](const std::string& name, const TensorSpec& spec) {
    const Tensor tensor = RandomBits(random, spec);
    ASSERT_OK_AND_ASSIGN(const Array read, Read(FileOf(tensor, name), "unnamed"));
    EXPECT_TRUE(SameTensor(read.tensor, tensor)) << name;
  };
  for (const Shape& shape : {Shape{1, 1}, Shape{5, 7, 2}, Shape{5, 7, 3}, Shape{200, 301, 4}}) {
    check("a.png", {DataType::kUint8, shape});
    check("a.PNG", {DataType::kUint16, shape});
    check("a.tif", {DataType::kInt32, shape});
  }
  for (const DataType type : kAllDataTypes) check("a.tiff", {type, {3, 5, 7}});
  check("a.tiff", {DataType::kUint8, {2, 5, 7, 3}});
}

TEST(Formats, RefuseWhatTheyCannotHold) {
  const std::pair<const char*, TensorSpec> cases[] = {
      {"a.png", {DataType::kFloat32, {2, 2}}},  {"a.png", {DataType::kUint8, {2, 2, 5}}},
      {"a.png", {DataType::kUint8, {0, 2}}},    {"a.jpg", {DataType::kUint16, {2, 2}}},
      {"a.jpg", {DataType::kUint8, {2, 2, 4}}}, {"a.tiff", {DataType::kUint8, {2}}},
      {"a.csv", {DataType::kUint8, {2, 2, 2}}},
  };
  for (const auto& [name, spec] : cases) {
    EXPECT_TRUE(FailsWith(FindEncoder(name).value()(Tensor::Allocate(spec)),
                          absl::StatusCode::kInvalidArgument, spec.ToString()));
  }
  EXPECT_FALSE(FindEncoder("a.bmp").ok());
}

TEST(Formats, RefuseAnImageBeyondTheLimit) {
  const Tensor black = Tensor::Of({1100, 1000}, std::vector<uint8_t>(1100 * 1000));
  for (const char* name : {"a.png", "a.jpg", "a.tif"}) {
    EXPECT_TRUE(FailsWith(Read(FileOf(black, name), name), absl::StatusCode::kInvalidArgument,
                          "at most 1 MiB"));
  }
}

TEST(Formats, NoticeEveryTruncation) {
  Random random(2);
  const Tensor image = RandomBits(random, {DataType::kUint8, {9, 11, 3}});
  for (const char* name : {"a.png", "a.jpg", "a.tif", "a.npy"}) {
    const std::string file = FileOf(image, name);
    for (size_t size = 0; size < file.size(); ++size) {
      // The last bytes of a PNG or a TIFF say nothing of its pixels.
      if (const auto read = Read(file.substr(0, size), name); read.ok()) {
        EXPECT_GE(size + 4, file.size()) << name;
        EXPECT_TRUE(SameTensor(read->tensor, image)) << size;
      }
    }
    EXPECT_TRUE(FailsWith(Read(file.substr(0, file.size() * 3 / 4), name),
                          absl::StatusCode::kInvalidArgument, "truncated"));
  }
}

TEST(Formats, SurviveDamage) {
  Random random(3);
  const Tensor image = RandomBits(random, {DataType::kUint8, {6, 5}});
  for (const char* name : {"a.png", "a.jpg", "a.tif", "a.csv"}) {
    const std::string file = FileOf(image, name);
    for (int round = 0; round < 1000; ++round) {
      std::string damaged = file;
      for (int i = 0; i <= round % 4; ++i) {
        damaged[random() % file.size()] = round % 2 == 0 ? random() : "\"\n\r;,. #x"[random() % 9];
      }
      if (const auto read = Read(damaged, name); read.ok()) {
        EXPECT_EQ(read->tensor.data.size(), read->tensor.spec.bytes());
      }
    }
  }
}

TEST(Formats, ReadVectorFiles) {
  const std::string rows("\2\0\0\0\1\2\2\0\0\0\3\4", 12);
  ASSERT_OK_AND_ASSIGN(const Array read, Read(rows, "a.bvecs"));
  EXPECT_TRUE(SameTensor(read.tensor, Tensor::Of<uint8_t>({2, 2}, {1, 2, 3, 4})));
  const std::pair<std::string, const char*> cases[] = {
      {rows.substr(0, 11), "inside row 1"},
      {rows + std::string("\1\0\0\0\5\6", 6), "row 2 at byte 12 has length 1"},
      {"\xff\xff\xff\xff", "has length -1"},
      {"\xff\xff\xff\x7f", "inside row 0"},
  };
  for (const auto& [file, message] : cases) {
    EXPECT_TRUE(FailsWith(Read(file, "a.bvecs"), absl::StatusCode::kInvalidArgument, message));
  }
}

TEST(Arguments, SliceSetsOneMaskBitForEachEntry) {
  ASSERT_OK_AND_ASSIGN(const SliceOptions slice, ParseSlice("[1:, ::-1, ..., None, -2, +3:7:2,]"));
  EXPECT_THAT(slice.begin, ElementsAre(1, 0, 0, 0, -2, 3));
  EXPECT_THAT(slice.end, ElementsAre(0, 0, 0, 0, 0, 7));
  EXPECT_THAT(slice.strides, ElementsAre(1, -1, 1, 1, 1, 2));
  EXPECT_EQ(slice.begin_mask, 0b000010);
  EXPECT_EQ(slice.end_mask, 0b010011);
  EXPECT_EQ(slice.ellipsis_mask, 0b000100);
  EXPECT_EQ(slice.new_axis_mask, 0b001000);
  EXPECT_EQ(slice.shrink_axis_mask, 0b010000);
}

TEST(Arguments, SliceBoundsSaturate) {
  ASSERT_OK_AND_ASSIGN(const SliceOptions slice,
                       ParseSlice("-99999999999999999999:99999999999999999999"));
  EXPECT_THAT(slice.begin, ElementsAre(INT64_MIN));
  EXPECT_THAT(slice.end, ElementsAre(INT64_MAX));
}

TEST(Arguments, MalformedOnesAreRefused) {
  for (const char* text : {"", ",", "1,,2", "1:2:3:4", "::0", "a", "1.5", "...,...", "[1", "1 2",
                           "[1,2],3", "+-1", "+", "-"}) {
    EXPECT_TRUE(FailsWith(ParseSlice(text), absl::StatusCode::kInvalidArgument, "entry")) << text;
  }
  EXPECT_FALSE(ParseSlice(std::string(65, ',')).ok());
  for (const char* text : {"", "1/0", "1/2/3", "0,5", "1/"}) EXPECT_FALSE(ParseFraction(text).ok());
  EXPECT_EQ(ParseFraction("1/255").value(), 1.0 / 255);
  EXPECT_EQ(ParseNumber<int>("010").value(), 10);
}

}  // namespace
}  // namespace clserve::cli
