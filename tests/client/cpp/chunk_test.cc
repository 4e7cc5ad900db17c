#include "proto/chunk.h"

#include "tests/client/cpp/helpers.h"

namespace clserve {
namespace {

grpc::ByteBuffer InRandomSlices(const std::string& bytes, Random& random) {
  std::vector<grpc::Slice> slices;
  for (size_t at = 0; at < bytes.size(); at += slices.back().size()) {
    slices.emplace_back(bytes.substr(at, RandomInt(random, 1, 40)));
  }
  return {slices.data(), slices.size()};
}

v1::UploadRequest StripeRequest() {
  v1::UploadRequest request;
  request.mutable_stripe()->set_handle("@a:b");
  request.mutable_stripe()->set_size(100);
  return request;
}

TEST(ChunkTest, EncodesAsProtobufDoesWithoutCopying) {
  const Bytes data = RandomBytes(100).data;
  v1::UploadRequest request = StripeRequest();
  const grpc::ByteBuffer buffer = EncodeChunk(request, data);
  std::vector<grpc::Slice> slices;
  ASSERT_TRUE(buffer.Dump(&slices).ok());
  EXPECT_EQ(static_cast<const void*>(slices.back().begin()), data.data());
  std::string bytes;
  for (const grpc::Slice& slice : slices) bytes.append(slice.begin(), slice.end());
  request.set_data(std::string(data.view()));
  EXPECT_EQ(bytes, request.SerializeAsString());
}

TEST(ChunkTest, TheFieldsOfAnUnknownGroupAreNotData) {
  // Field 15 is "a". Then group 9 holds a field 15 that is "b".
  const grpc::Slice slice(std::string{0x7a, 1, 'a', 0x4b, 0x7a, 1, 'b', 0x4c});
  grpc::ByteBuffer buffer(&slice, 1);
  v1::UploadRequest message;
  const std::vector<Bytes> pieces = DecodeChunk(buffer, message).value();
  ASSERT_EQ(pieces.size(), 1);
  EXPECT_EQ(pieces[0].view(), "a");
}

TEST(ChunkTest, DecodesDamagedMessagesAsProtobufDoes) {
  const google::protobuf::LogSilencer about_bad_text;
  v1::UploadRequest whole = StripeRequest();
  whole.set_data(std::string(RandomBytes(100).data.view()));
  int accepted = 0;
  int refused = 0;
  for (int seed = 0; seed < 3000; ++seed) {
    SCOPED_TRACE(seed);
    Random random(seed);
    std::string bytes = whole.SerializeAsString();
    if (seed % 2 == 0) bytes += bytes;
    if (seed % 3 == 0) bytes.resize(RandomInt(random, 1, bytes.size()));
    for (int i = 0; i < seed % 5; ++i) bytes[random() % bytes.size()] = static_cast<char>(random());

    grpc::ByteBuffer buffer = InRandomSlices(bytes, random);
    v1::UploadRequest decoded;
    const auto pieces = DecodeChunk(buffer, decoded);
    buffer.Clear();
    v1::UploadRequest expected;
    ASSERT_EQ(pieces.ok(), expected.ParseFromString(bytes));
    ++(pieces.ok() ? accepted : refused);
    if (!pieces.ok()) continue;
    EXPECT_EQ(decoded.data(), "");
    for (const Bytes& piece : *pieces) *decoded.mutable_data() += std::string(piece.view());
    EXPECT_EQ(decoded.SerializeAsString(), expected.SerializeAsString());
  }
  EXPECT_GT(accepted, 100);
  EXPECT_GT(refused, 100);
}

}  // namespace
}  // namespace clserve
