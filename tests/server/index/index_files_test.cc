#include "server/index/storage/index_files.h"

#include <sys/resource.h>
#include <sys/stat.h>
#include <xxhash.h>

#include <csignal>
#include <cstring>
#include <fstream>
#include <future>
#include <set>

#include "common/npy.h"
#include "tests/support/status_matchers.h"
#include "tests/support/tensors.h"

namespace clserve {
namespace {

namespace fs = std::filesystem;
using Code = absl::StatusCode;
using testing::ElementsAre;
using testing::IsEmpty;

// Where docs/index-format.md puts things, counted back from the end of the file.
constexpr size_t kRecordFromEnd = 88;
constexpr size_t kGenerationFromEnd = 88;
constexpr size_t kMetricFromEnd = 44;
constexpr size_t kVersionFromEnd = 20;
constexpr size_t kChecksumFromEnd = 16;

auto SourceOf(const Tensor& tensor) {
  return [&tensor](size_t offset, const Bytes& target) {
    std::memcpy(target.data(), tensor.data.data() + offset, target.size());
    return absl::OkStatus();
  };
}

class IndexFilesTest : public testing::Test {
 protected:
  void SetUp() override {
    std::string pattern = testing::TempDir() + "clserve-index-XXXXXX";
    ASSERT_NE(mkdtemp(pattern.data()), nullptr);
    root_ = pattern;
    directory_ = root_ / "data" / "indexes";
    ASSERT_OK_AND_ASSIGN(files_, IndexFiles::Open(directory_));
  }
  void TearDown() override { fs::remove_all(root_); }

  absl::StatusOr<uint64_t> Write(const std::string& name, const Tensor& points,
                                 bool replace = false) const {
    return files_->Write(
        {.name = name, .points = points.spec, .has_ids = points.spec.shape[0] == 3},
        SourceOf(points), SourceOf(ids_), replace);
  }

  void ExpectHolds(const std::string& name, const Tensor& points) {
    ASSERT_OK_AND_ASSIGN(const IndexFiles::Contents contents, files_->Read(name, budget_));
    EXPECT_TRUE(SameTensor(contents.points, points));
  }

  std::string Load(const std::string& file) const {
    std::ifstream in(directory_ / file, std::ios::binary);
    return {std::istreambuf_iterator<char>(in), {}};
  }

  void Save(const std::string& file, const std::string& bytes) const {
    fs::remove(directory_ / file);
    std::ofstream(directory_ / file, std::ios::binary) << bytes;
  }

  // Changes a field of the trailer as another writer might, with a right checksum.
  template <typename T>
  void Rewrite(const std::string& file, size_t from_end, T value) const {
    std::string bytes = Load(file);
    char* end = bytes.data() + bytes.size();
    std::memcpy(end - from_end, &value, sizeof(value));
    const uint64_t checksum = XXH3_64bits(end - kRecordFromEnd, kRecordFromEnd - kChecksumFromEnd);
    std::memcpy(end - kChecksumFromEnd, &checksum, sizeof(checksum));
    Save(file, bytes);
  }

  fs::path root_;
  fs::path directory_;
  std::optional<IndexFiles> files_;
  Budget budget_{"the test's memory", 64 * kMiB};
  Random random_{1};
  // Write gives ids to points of three rows.
  const Tensor points_ = Tensor::Of<float>({3, 2}, {0, 0, 3, 4, -1.5, 2});
  const Tensor ids_ = Tensor::Of<int64_t>({3}, {10, -20, int64_t{1} << 40});
  const IndexOptions options_ = {Metric::kSquaredEuclidean, Algorithm::kKdTree, Splitting::kCyclic,
                                 2};
};

TEST_F(IndexFilesTest, KeepsEveryTypeWithItsOptions) {
  for (const DataType type : kAllDataTypes) {
    const Tensor points = RandomBits(random_, {type, {3, 5}, type == DataType::kInt8 ? 3 : 0});
    const IndexInfo info = {
        .name = "a", .points = points.spec, .options = options_, .has_ids = true};
    ASSERT_OK_AND_ASSIGN(const uint64_t generation,
                         files_->Write(info, SourceOf(points), SourceOf(ids_), true));
    ASSERT_OK_AND_ASSIGN(const IndexInfo described, files_->Describe("a"));
    EXPECT_EQ(described.name, "a");
    EXPECT_EQ(described.generation, generation);
    EXPECT_EQ(described.points, points.spec);
    EXPECT_EQ(described.options, options_);
    ASSERT_OK_AND_ASSIGN(const IndexFiles::Contents contents, files_->Read("a", budget_));
    EXPECT_TRUE(SameTensor(contents.points, points));
    ASSERT_TRUE(contents.ids.has_value());
    EXPECT_TRUE(SameTensor(contents.ids.value_or(Tensor()), ids_));
  }
}

TEST_F(IndexFilesTest, WritesLargePointsInPiecesAndReadsWithinTheBudget) {
  const Tensor points = RandomBits(random_, {DataType::kUint8, {100003, 97}});
  ASSERT_OK(Write("large", points));
  ASSERT_OK_AND_ASSIGN(const IndexFiles::Contents contents, files_->Read("large", budget_));
  EXPECT_TRUE(contents.points.data.view() == points.data.view());
  EXPECT_FALSE(contents.ids.has_value());
  EXPECT_EQ(budget_.used(), points.data.size());
  Budget small("a small budget", kMiB);
  EXPECT_TRUE(FailsWith(files_->Read("large", small), Code::kResourceExhausted, "'large'"));
}

TEST_F(IndexFilesTest, CreatesReplacesListsAndRemoves) {
  const Tensor other = RandomNormal(random_, {DataType::kFloat64, {4, 1}});
  ASSERT_OK(Write("b.npy", points_));
  ASSERT_OK(Write("a", points_));
  EXPECT_TRUE(FailsWith(Write("a", other), Code::kAlreadyExists, "'a'"));
  ExpectHolds("a", points_);
  ASSERT_OK(Write("a", other, true));
  ExpectHolds("a", other);
  Save("notes.txt", "not an index");
  Save(".nfs0001.npy", "nor is this");
  EXPECT_THAT(files_->Names().value(), ElementsAre("a", "b.npy"));

  EXPECT_OK(files_->Remove("a"));
  EXPECT_TRUE(FailsWith(files_->Remove("a"), Code::kNotFound, "'a'"));
  EXPECT_TRUE(FailsWith(files_->Describe("a"), Code::kNotFound, "'a'"));
  EXPECT_TRUE(FailsWith(files_->Read("a", budget_), Code::kNotFound, "'a'"));
  EXPECT_TRUE(fs::is_empty(directory_ / ".partial"));
}

TEST_F(IndexFilesTest, GenerationsGrowWhenTheClockIsBehind) {
  constexpr uint64_t kFuture = uint64_t{1} << 60;
  ASSERT_OK(Write("a", points_));
  Rewrite("a.npy", kGenerationFromEnd, kFuture);
  EXPECT_EQ(Write("a", points_, true).value(), kFuture + 1);
  ASSERT_OK(files_->Remove("a"));
  ASSERT_OK_AND_ASSIGN(files_, IndexFiles::Open(directory_));
  EXPECT_EQ(Write("a", points_).value(), kFuture + 2);
}

TEST_F(IndexFilesTest, GenerationsGrowAfterTheDirectoryIsEmptied) {
  ASSERT_OK_AND_ASSIGN(const uint64_t first, Write("a", points_));
  fs::remove_all(directory_);
  EXPECT_GT(Write("a", points_).value(), first);
}

TEST_F(IndexFilesTest, RacingWritersGetDistinctGenerationsAndReadersSeeWholeIndexes) {
  constexpr int kWriters = 4;
  constexpr int kRounds = 10;
  ASSERT_OK(Write("a", points_));
  // Ahead of the clock only the counter keeps generations apart.
  Rewrite("a.npy", kGenerationFromEnd, uint64_t{1} << 60);
  std::vector<std::future<std::vector<uint64_t>>> writers(kWriters);
  for (auto& writer : writers) {
    writer = std::async(std::launch::async, [this] {
      std::vector<uint64_t> generations(kRounds);
      for (uint64_t& generation : generations) generation = Write("a", points_, true).value();
      return generations;
    });
  }
  std::set<uint64_t> generations;
  uint64_t seen = 0;
  for (auto& writer : writers) {
    do {
      ASSERT_OK_AND_ASSIGN(const IndexFiles::Contents contents, files_->Read("a", budget_));
      ASSERT_GE(contents.info.generation, seen);
      seen = contents.info.generation;
    } while (writer.wait_for(std::chrono::microseconds(100)) != std::future_status::ready);
    for (const uint64_t generation : writer.get()) generations.insert(generation);
  }
  EXPECT_EQ(generations.size(), kWriters * kRounds);
  EXPECT_EQ(files_->Describe("a").value().generation, *generations.rbegin());
}

TEST_F(IndexFilesTest, TheLoserOfARaceToCreateChangesNothing) {
  const Tensor loser = RandomNormal(random_, {DataType::kFloat32, {4, 2}});
  const auto overtaken = [&](size_t offset, const Bytes& target) {
    RETURN_IF_ERROR(Write("a", points_).status());
    return SourceOf(loser)(offset, target);
  };
  EXPECT_TRUE(
      FailsWith(files_->Write({.name = "a", .points = loser.spec}, overtaken, overtaken, false),
                Code::kAlreadyExists));
  ExpectHolds("a", points_);
}

TEST_F(IndexFilesTest, FindsDamageToEveryByte) {
  ASSERT_OK(Write("a", points_));
  ASSERT_OK(Write("intact", points_));
  const std::string whole = Load("a.npy");
  const size_t data_begin = FormatNpyHeader(points_.spec).size();
  for (size_t at = 0; at < whole.size(); ++at) {
    SCOPED_TRACE(at);
    for (const int flip : {0x01, 0x02, 0x80}) {
      std::string damaged = whole;
      damaged[at] = static_cast<char>(damaged[at] ^ flip);
      Save("a.npy", damaged);
      EXPECT_TRUE(FailsWith(files_->Read("a", budget_), Code::kDataLoss, "'a' has a damaged file"));
      const bool in_data = at >= data_begin && at < whole.size() - kRecordFromEnd;
      EXPECT_EQ(files_->Describe("a").status().code(), in_data ? Code::kOk : Code::kDataLoss);
    }
    for (const std::string& resized : {whole.substr(0, at), std::string(whole).erase(at, 1),
                                       std::string(whole).insert(at, "?")}) {
      Save("a.npy", resized);
      EXPECT_TRUE(FailsWith(files_->Describe("a"), Code::kDataLoss));
    }
  }
  EXPECT_EQ(budget_.used(), 0);
  ExpectHolds("intact", points_);
  ASSERT_OK(Write("a", points_, true));
  ExpectHolds("a", points_);
}

TEST_F(IndexFilesTest, RefusesUnknownOptionsAndLaterVersions) {
  ASSERT_OK(Write("a", points_));
  Rewrite("a.npy", kMetricFromEnd, int32_t{9});
  EXPECT_TRUE(FailsWith(files_->Describe("a"), Code::kDataLoss, "unknown options"));
  Rewrite("a.npy", kVersionFromEnd, uint32_t{2});
  EXPECT_TRUE(FailsWith(files_->Describe("a"), Code::kFailedPrecondition, "format version 2"));
  EXPECT_TRUE(FailsWith(files_->Read("a", budget_), Code::kFailedPrecondition, "upgrade"));
}

// The file was made from the format's description, not by this code. It must never be changed.
TEST_F(IndexFilesTest, OpensVersion1) {
  fs::copy_file(STORE_TEST_DATA "/version1.npy", directory_ / "old.npy");
  ASSERT_OK_AND_ASSIGN(const IndexFiles::Contents contents, files_->Read("old", budget_));
  EXPECT_EQ(contents.info.generation, 7);
  EXPECT_EQ(contents.info.options, options_);
  EXPECT_TRUE(SameTensor(contents.points, points_));
  EXPECT_TRUE(SameTensor(contents.ids.value_or(Tensor()), ids_));
}

TEST_F(IndexFilesTest, AFullDiskKeepsTheOldIndex) {
  ASSERT_OK(Write("a", points_));
  const Tensor larger = RandomNormal(random_, {DataType::kFloat32, {3, 100}});
  const size_t needed = Load("a.npy").size() - points_.data.size() + larger.data.size();
  rlimit usual{};
  ASSERT_EQ(getrlimit(RLIMIT_FSIZE, &usual), 0);
  const auto handler = std::signal(SIGXFSZ, SIG_IGN);
  // The room ends in the header, the points, the ids and the trailer.
  for (const size_t room : {size_t{10}, needed / 2, needed - kRecordFromEnd - 1, needed - 1}) {
    const rlimit tight = {room, usual.rlim_max};
    setrlimit(RLIMIT_FSIZE, &tight);
    const absl::StatusOr<uint64_t> result = Write("a", larger, true);
    setrlimit(RLIMIT_FSIZE, &usual);
    EXPECT_TRUE(FailsWith(result, Code::kResourceExhausted, "cannot write to the disk"));
    ExpectHolds("a", points_);
    EXPECT_TRUE(fs::is_empty(directory_ / ".partial"));
  }
  std::signal(SIGXFSZ, handler);
}

TEST_F(IndexFilesTest, AFailingSourceLeavesNothing) {
  const auto cancelled = [](size_t, const Bytes&) { return absl::CancelledError("gone"); };
  EXPECT_TRUE(
      FailsWith(files_->Write({.name = "a", .points = points_.spec}, cancelled, cancelled, true),
                Code::kCancelled));
  EXPECT_THAT(files_->Names().value(), IsEmpty());
  EXPECT_TRUE(fs::is_empty(directory_ / ".partial"));
}

TEST_F(IndexFilesTest, SweepsOnlyOldPartialFiles) {
  fs::create_directory(directory_ / ".partial");
  Save(".partial/old", "x");
  Save(".partial/young", "x");
  fs::last_write_time(directory_ / ".partial/old",
                      fs::file_time_type::clock::now() - std::chrono::hours(2));
  ASSERT_OK(IndexFiles::Open(directory_));
  EXPECT_FALSE(fs::exists(directory_ / ".partial/old"));
  EXPECT_TRUE(fs::exists(directory_ / ".partial/young"));
}

TEST_F(IndexFilesTest, RefusesHostileNames) {
  Save("../outside.npy", "kept");
  for (const std::string& name : std::vector<std::string>{
           "", ".", "..", "../outside", "a/../../outside", (root_ / "data/outside").string(),
           "a\\b", ".generation", "-a", "_a", "a b", "a\nb", std::string("a\0b", 3), "caf\xc3\xa9",
           std::string(129, 'a'), std::string(kMiB, 'a')}) {
    const absl::Status status = Write(name, points_, true).status();
    EXPECT_TRUE(FailsWith(status, Code::kInvalidArgument, "1 to 128 characters"));
    EXPECT_THAT(std::string(status.message()), testing::MatchesRegex("[[:print:]]{1,300}"));
    EXPECT_TRUE(FailsWith(files_->Describe(name), Code::kInvalidArgument));
    EXPECT_TRUE(FailsWith(files_->Read(name, budget_), Code::kInvalidArgument));
    EXPECT_TRUE(FailsWith(files_->Remove(name), Code::kInvalidArgument));
  }
  EXPECT_EQ(Load("../outside.npy"), "kept");
  EXPECT_TRUE(fs::is_empty(directory_));
  EXPECT_OK(Write(std::string(128, 'Z'), points_));
  EXPECT_OK(Write("0.._-", points_));
}

TEST_F(IndexFilesTest, ReadsOnlyRegularFiles) {
  ASSERT_OK(Write("a", points_));
  fs::rename(directory_ / "a.npy", root_ / "outside.npy");
  fs::create_symlink(root_ / "outside.npy", directory_ / "link.npy");
  ASSERT_EQ(mkfifo((directory_ / "fifo.npy").c_str(), 0600), 0);
  EXPECT_TRUE(FailsWith(files_->Describe("link"), Code::kFailedPrecondition, "symbolic link"));
  EXPECT_TRUE(FailsWith(files_->Describe("fifo"), Code::kDataLoss, "not a regular file"));
  EXPECT_TRUE(FailsWith(IndexFiles::Open(root_ / "outside.npy"), Code::kFailedPrecondition,
                        "Not a directory"));
}

}  // namespace
}  // namespace clserve
