#include "common/npy.h"

#include <algorithm>

#include "tests/support/status_matchers.h"
#include "tests/support/tensors.h"

namespace clserve {
namespace {

using testing::ElementsAre;

std::string NpyFile(const std::string& dictionary, const std::string& data, char version = 1) {
  std::string file = std::string("\x93NUMPY") + version + '\0';
  for (int i = 0; i < (version == 1 ? 2 : 4); ++i) {
    file += static_cast<char>(dictionary.size() >> (8 * i));
  }
  return file + dictionary + data;
}

std::string Dictionary(const std::string& type, const std::string& shape,
                       const std::string& fortran = "False") {
  return "{'descr': " + type + ", 'fortran_order': " + fortran + ", 'shape': " + shape + ", }\n";
}

absl::StatusOr<Tensor> Parse(const std::string& file) { return ParseNpy(Bytes::Own(file)); }

TEST(Npy, WritesTheHeaderThatNumPyWrites) {
  std::string expected = "{'descr': '<f4', 'fortran_order': False, 'shape': (3,), }";
  expected.resize(117, ' ');
  EXPECT_EQ(FormatNpyHeader({DataType::kFloat32, {3}}), NpyFile(expected + "\n", ""));
}

TEST(Npy, ReadsWhatItWritesWithoutACopy) {
  Random random(1);
  for (const DataType type : kAllDataTypes) {
    for (const Shape& shape : {Shape{}, Shape{0}, Shape{7}, Shape{2, 0, 3}, Shape(kMaxRank, 2)}) {
      const Tensor tensor = RandomBits(random, {type, shape});
      const std::string header = FormatNpyHeader(tensor.spec);
      const Bytes file = Bytes::Own(header + std::string(tensor.data.view()));
      ASSERT_OK_AND_ASSIGN(const Tensor read, ParseNpy(file));
      EXPECT_TRUE(SameTensor(read, tensor));
      EXPECT_EQ(read.data.data(), file.data() + header.size());
      EXPECT_EQ(header.size() % 64, 0);
    }
  }
}

TEST(Npy, ReadsEveryVersionAndSpellingAtAnyAlignment) {
  for (const char version : {1, 2, 3}) {
    for (const std::string padding : {"", " "}) {
      const std::string text = R"({"shape":(1L ,2L),"fortran_order" :False,"descr":"=u2"})";
      ASSERT_OK_AND_ASSIGN(const Tensor read, Parse(NpyFile(text + padding, "\1\2\3\4", version)));
      EXPECT_TRUE(SameTensor(read, Tensor::Of<uint16_t>({1, 2}, {0x0201, 0x0403})));
      EXPECT_EQ(reinterpret_cast<uintptr_t>(read.data.data()) % 2, 0);
    }
  }
}

TEST(Npy, ReadsBooleansAsBytes) {
  ASSERT_OK_AND_ASSIGN(const Tensor read, Parse(NpyFile(Dictionary("'|b1'", "(2,)"), {1, 0})));
  EXPECT_TRUE(SameTensor(read, Tensor::Of<uint8_t>({2}, {1, 0})));
}

TEST(Npy, ReadsBigEndian) {
  const std::string data = "\1\2\3\4\5\6\7\10";
  EXPECT_THAT(ValuesOf<uint16_t>(*Parse(NpyFile(Dictionary("'>u2'", "(4,)"), data))),
              ElementsAre(0x0102, 0x0304, 0x0506, 0x0708));
  EXPECT_THAT(ValuesOf<int32_t>(*Parse(NpyFile(Dictionary("'>i4'", "(2,)"), data))),
              ElementsAre(0x01020304, 0x05060708));
  EXPECT_THAT(ValuesOf<uint64_t>(*Parse(NpyFile(Dictionary("'>u8'", "()"), data))),
              ElementsAre(0x0102030405060708));
}

TEST(Npy, ReadsFortranOrder) {
  std::string data;
  for (char k = 0; k < 11; ++k) {
    for (char j = 0; j < 7; ++j) {
      for (char i = 0; i < 3; ++i) data += {0, i, j, k};
    }
  }
  std::vector<int32_t> expected(3 * 7 * 11);
  for (int n = 0; n < 3 * 7 * 11; ++n) expected[n] = n / 77 << 16 | n / 11 % 7 << 8 | n % 11;
  ASSERT_OK_AND_ASSIGN(const Tensor read,
                       Parse(NpyFile(Dictionary("'>i4'", "(3, 7, 11)", "True"), data)));
  EXPECT_TRUE(SameTensor(read, Tensor::Of({3, 7, 11}, expected)));
  EXPECT_OK(Parse(NpyFile(Dictionary("'>i4'", "(0, 7)", "True"), "")));
}

TEST(Npy, RefusesWhatItCannotRead) {
  const std::pair<std::string, std::string> cases[] = {
      {"PK\3\4 an archive", "not a .npy file"},
      {NpyFile("{}", "", 4), "version is 4.0"},
      {NpyFile("{}", ""), "must have the keys"},
      {NpyFile("{'shape': (), 'shape': ()}", ""), "repeated key 'shape'"},
      {NpyFile(Dictionary("'<c8'", "()"), ""), "type is '<c8'"},
      {NpyFile(Dictionary("'|O'", "()"), ""), "type is '|O'"},
      {NpyFile(Dictionary("[('x', '<f4')]", "()"), ""), "holds records"},
      {NpyFile(Dictionary("'|u1'", "(1 2)"), ""), "in place of ',' or ')'"},
      {NpyFile(Dictionary("'|u1'", "(-1,)"), ""), "must not be negative"},
      {NpyFile(Dictionary("'|u1'", "(99999999999999999999,)"), ""), "in place of a size"},
      {NpyFile(Dictionary("'|u1'", "(4294967296, 4294967296)"), ""), "overflows"},
      {NpyFile(Dictionary("'|u1'", "(1,1,1,1,1,1,1,1,1)"), "x"), "at most 8"},
      {NpyFile(Dictionary("'|u1'", "(1000000000000,)"), "x"), "truncated"},
  };
  for (const auto& [file, message] : cases) {
    EXPECT_TRUE(FailsWith(Parse(file), absl::StatusCode::kInvalidArgument, message));
  }
}

TEST(Npy, DamagedFilesAreRefusedOrReadWithinTheirBytes) {
  const std::string file = NpyFile(Dictionary("'>u2'", "(2, 3)", "True"), std::string(12, 'x'), 2);
  for (size_t size = 0; size < file.size(); ++size) EXPECT_FALSE(Parse(file.substr(0, size)).ok());
  Random random(2);
  for (int round = 0; round < 5000; ++round) {
    std::string damaged = file;
    damaged[random() % file.size()] = static_cast<char>(random());
    if (const auto read = Parse(damaged); read.ok()) {
      EXPECT_EQ(read->data.size(), read->spec.bytes());
      EXPECT_LE(read->data.size(), 12);
    }
  }
}

}  // namespace
}  // namespace clserve
