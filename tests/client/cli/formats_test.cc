#include "client/cli/formats/formats.h"

#include <zlib.h>

#include "client/cli/formats/arguments.h"
#include "client/cli/formats/gzip.h"
#include "common/npy.h"
#include "common/rows.h"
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
  for (const Shape& shape : {Shape{2, 5, 7, 3}, Shape{2, 3, 2, 5, 6}, Shape{2, 3, 5, 6, 3}}) {
    check("a.tiff", {DataType::kUint8, shape});
  }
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

TEST(Formats, ReadAnyRowsOfAStoredMatrix) {
  const Tensor matrix = Tensor::Of<uint16_t>({3, 2}, {1, 2, 3, 4, 5, 6});
  std::string turned = FormatNpyHeader(matrix.spec) + std::string("\0\1\0\3\0\5\0\2\0\4\0\6", 12);
  turned.replace(turned.find("<u2"), 1, ">").replace(turned.find("False"), 5, "True ");
  for (const std::string& file : {FileOf(matrix, "a.npy"), turned}) {
    ASSERT_OK_AND_ASSIGN(const auto rows, FindStoredRows(Bytes::Own(file), "a.npy"));
    EXPECT_TRUE(SameTensor(rows.value().read(1, 2).value(), RowsOf(matrix, 1, 2)));
    EXPECT_TRUE(FailsWith(FindStoredRows(Bytes::Own(file.substr(0, file.size() - 1)), "a.npy"),
                          absl::StatusCode::kInvalidArgument, "truncated"));
  }
  const std::string vectors("\1\0\0\0\7\1\0\0\0\x08", 10);
  ASSERT_OK_AND_ASSIGN(const auto rows, FindStoredRows(Bytes::Own(vectors), "a.bvecs.gz"));
  EXPECT_TRUE(SameTensor(rows.value().read(1, 1).value(), Tensor::Of<uint8_t>({1, 1}, {8})));
}

TEST(Formats, NameTheFormatsThatAreNotRead) {
  using namespace std::string_literals;
  const std::string ply = "ply\nformat ascii 1.0\nproperty float x\nend_header\n1 2 3\n";
  const std::pair<std::string, const char*> cases[] = {
      {ply, "PLY"},
      {"PAR1\x15\x04\x15"s, "Parquet"},
      {"PK\3\4\x14\0[Content_Types].xml"s, "xlsx"},
      {"PK\3\4\x14\0arr_0.npy"s, "npz"},
      {"MATLAB 7.3 MAT-file\0"s, "h5py"},
      {std::string(512, '\0') + "\x89HDF\r\n\x1a\n", "user block"},
      {"LASF\0\0"s, "LAS"},
      {"RIFF\1\0\0\0WEBP"s, "WebP"},
      {"[[1, 2], [3, 4]]", "JSON"},
  };
  for (const auto& [file, format] : cases) {
    for (const char* name : {"a", "a.csv", "a.jpg"}) {
      EXPECT_TRUE(FailsWith(Read(file, name), absl::StatusCode::kInvalidArgument, format));
    }
  }
  EXPECT_OK(ParseFile(Bytes::Own(ply), "a.ply", {.table = {.skip = 4}}).status());
  EXPECT_OK(Read("PAR1,BMI\n1,2\n", "a.csv").status());
}

std::string Gzipped(std::string text) {
  z_stream stream = {};
  deflateInit2(&stream, 1, Z_DEFLATED, MAX_WBITS + 16, 8, Z_DEFAULT_STRATEGY);
  std::string file(deflateBound(&stream, text.size()), '\0');
  stream.next_in = reinterpret_cast<Bytef*>(text.data());
  stream.avail_in = text.size();
  stream.next_out = reinterpret_cast<Bytef*>(file.data());
  stream.avail_out = file.size();
  deflate(&stream, Z_FINISH);
  file.resize(stream.total_out);
  deflateEnd(&stream);
  return file;
}

TEST(Gzip, ReadsEveryMemberUpToItsLimit) {
  const std::string text(3 * kMiB, '7');
  const std::string file = Gzipped(text) + Gzipped("") + Gzipped("8") + std::string(5, '\0');
  ASSERT_OK_AND_ASSIGN(const Bytes content, Gunzip(file, text.size() + 1));
  EXPECT_TRUE(content.view() == text + "8");
  EXPECT_TRUE(FailsWith(Gunzip(file, kMiB), absl::StatusCode::kInvalidArgument, "more than 1 MiB"));
}

TEST(Gzip, NoticesTruncationAndDamage) {
  std::string file = Gzipped("1,2\n3,4\n");
  for (size_t size = 0; size < file.size(); ++size) {
    EXPECT_TRUE(FailsWith(Gunzip(file.substr(0, size), kMiB), absl::StatusCode::kInvalidArgument,
                          "truncated"));
  }
  EXPECT_FALSE(Gunzip(file + "5,6\n", kMiB).ok());
  file[file.size() - 6] ^= 1;
  EXPECT_TRUE(FailsWith(Gunzip(file, kMiB), absl::StatusCode::kInvalidArgument, "damaged"));
}

TEST(Arguments, NoIntegerIsRounded) {
  EXPECT_THAT(
      ParseEdges("-inf, 1/2, +9007199254740993, 18446744073709551615, inf").value(),
      ElementsAre(-INFINITY, 0.5, ExactNumber{(1LL << 53) + 1}, ExactNumber{UINT64_MAX}, INFINITY));
  EXPECT_EQ(ParseRange("-9007199254740993:")->low, ExactNumber{-(1LL << 53) - 1});
  EXPECT_FALSE(ParseEdges("0,18446744073709551617").ok());
  EXPECT_FALSE(ParseFraction("1/9007199254740993").ok());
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
