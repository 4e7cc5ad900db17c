// Index files: what they keep, what damage does, and whose they are.
#include <sys/resource.h>
#include <sys/stat.h>

#include <csignal>
#include <cstring>

#include "common/npy.h"
#include "server/index/index_name.h"
#include "tests/server/index/store_fixture.h"
#include "tests/support/tensors.h"

namespace clserve {
namespace {

namespace fs = std::filesystem;
using testing::ElementsAre;
using testing::IsEmpty;

// From docs/internals/index-format.md.
constexpr size_t kFixedRecordBytes = 64;
constexpr size_t kMetricOffset = 44;

class IndexFileTest : public StoreFixture {
 protected:
  absl::Status Write(const IndexInfo& info, const Tensor& points, const Tensor& ids = {}) const {
    ASSIGN_OR_RETURN(const Change change, Creation(*store_, info, points, ids));
    return store_->Commit(info.name, change, NeverInterrupt).status();
  }

  absl::Status Usable(const std::string& name = "a") const {
    return store_->Describe(name).value().usable;
  }

  // Changes a field of the record as another writer might, with a right checksum.
  template <typename T>
  void Rewrite(size_t offset, T value, uint32_t version = 1) const {
    const std::string file = Load("a.npy");
    const size_t start = file.size() - kFooterBytes - kFixedRecordBytes;
    std::string record = file.substr(start, kFixedRecordBytes);
    std::memcpy(&record[offset], &value, sizeof(value));
    Save("a.npy", file.substr(0, start) + WithFooter(record, version));
  }

  Random random_{1};
  const Tensor points_ = Tensor::Of<float>({3, 2}, {0, 0, 3, 4, -1.5, 2});
  const Tensor ids_ = Tensor::Of<int64_t>({3}, {10, -20, int64_t{1} << 40});
  const IndexOptions options_ = {Metric::kSquaredEuclidean, Algorithm::kKdTree, Splitting::kCyclic,
                                 2};
};

TEST_F(IndexFileTest, KeepsEveryTypeWithItsOptionsIdsAndColumns) {
  const std::vector<std::string> columns = {"ra", "", "a,b\n", "caf\xc3\xa9", "z"};
  for (const DataType type : kAllDataTypes) {
    const Tensor points = RandomBits(random_, {type, {3, 5}});
    ASSERT_OK(Write({.name = "a", .options = options_, .columns = columns}, points, ids_));
    const IndexInfo info = store_->Describe("a").value().info;
    EXPECT_EQ(info.points, points.spec);
    EXPECT_EQ(info.options, options_);
    EXPECT_EQ(info.columns, columns);
    EXPECT_EQ(info.disk_bytes, Load("a.npy").size());
    ASSERT_OK_AND_ASSIGN(const MappedRows rows, Rows(*store_));
    EXPECT_TRUE(SameTensor(rows.points, points));
    EXPECT_EQ(rows.labels.ids.value_or(Series()).values.view(), ids_.data.view());
  }
}

TEST_F(IndexFileTest, HasFormat1UnlessItNeedsMore) {
  ASSERT_OK(Write({.name = "a", .options = options_}, points_, ids_));
  Rewrite(0, uint64_t{7});
  fs::copy_file(STORE_TEST_DATA "/version1.npy", directory_ / "old.npy");
  EXPECT_EQ(Load("a.npy"), Load("old.npy"));
  ASSERT_OK(Write({.name = "a", .columns = {"x", "y"}}, points_));
  EXPECT_EQ(ReadRecord(Load("a.npy")).value().version, 2);
}

// The file was made from the format's description, not by this code. It must never be changed.
TEST_F(IndexFileTest, OpensVersion1) {
  fs::copy_file(STORE_TEST_DATA "/version1.npy", directory_ / "a.npy");
  ASSERT_OK_AND_ASSIGN(const MappedRows rows, Rows(*store_));
  EXPECT_TRUE(SameTensor(rows.points, points_));
  EXPECT_EQ(rows.labels.ids.value_or(Series()).values.view(), ids_.data.view());
  EXPECT_EQ(Generation(), 7);
  EXPECT_EQ(store_->Describe("a").value().info.options, options_);
}

TEST_F(IndexFileTest, TakesRowsAndIdsInAnyPiecesWithoutKnowingTheirNumber) {
  const Tensor points = RandomBits(random_, {DataType::kUint8, {100'003, 13}});
  const Tensor ids = RandomBits(random_, {DataType::kInt64, {100'003}});
  Change change;
  ASSERT_OK_AND_ASSIGN(change.file,
                       store_->NewFile({.name = "a", .points = {DataType::kUint8, {0, 13}}}));
  const Bytes pieces[] = {points.data.Sub(0, 5), points.data.Sub(5, 700'000)};
  ASSERT_OK(change.file->AppendIds(ids.data.Sub(0, 600'001)));
  ASSERT_OK(change.file->AppendPoints(pieces, NeverInterrupt));
  EXPECT_TRUE(FailsWith(change.file->EndPoints(), Code::kInvalidArgument, "middle of a row"));
  const Bytes rest = points.data.Sub(700'005, points.data.size() - 700'005);
  ASSERT_OK(change.file->AppendPoints({&rest, 1}, NeverInterrupt));
  ASSERT_OK(change.file->EndPoints());
  EXPECT_TRUE(FailsWith(change.file->Finish(), Code::kInvalidArgument, "8 for each"));
  ASSERT_OK(change.file->AppendIds(ids.data.Sub(600'001, ids.data.size() - 600'001)));
  ASSERT_OK(change.file->Finish());
  ASSERT_OK(store_->Commit("a", std::move(change), NeverInterrupt));
  ASSERT_OK_AND_ASSIGN(const MappedRows rows, Rows(*store_));
  EXPECT_EQ(rows.points.spec, points.spec);
  EXPECT_TRUE(rows.points.data.view() == points.data.view());
  EXPECT_TRUE(rows.labels.ids.value_or(Series()).values.view() == ids.data.view());
  EXPECT_THAT(FilesIn(".partial"), IsEmpty());
}

TEST_F(IndexFileTest, FindsDamageToEveryByte) {
  ASSERT_OK(Write({.name = "a", .columns = {"x", "y"}}, points_, ids_));
  const std::string whole = Load("a.npy");
  const size_t data_begin = FormatNpyHeader(points_.spec).size();
  const size_t points_end = data_begin + points_.data.size();
  for (size_t at = 0; at < whole.size(); ++at) {
    SCOPED_TRACE(at);
    std::string damaged = whole;
    damaged[at] = static_cast<char>(damaged[at] ^ (1 << at % 8));
    Save("a.npy", damaged);
    EXPECT_TRUE(FailsWith(Rows(*store_), Code::kDataLoss));
    EXPECT_EQ(Usable().ok(), at >= data_begin && at < points_end + ids_.data.size());
    Save("a.npy", std::string(whole).erase(at, 1));
    EXPECT_TRUE(FailsWith(Usable(), Code::kDataLoss, "'a' has a damaged file"));
    // Cut just after its points, it cannot be told from an array that a user has saved.
    Save("a.npy", whole.substr(0, at));
    EXPECT_EQ(Usable().code(), at == points_end ? Code::kNotFound : Code::kDataLoss);
  }
  ASSERT_OK(Put(*store_, 1));
  EXPECT_EQ(Version(*store_), 1);
}

TEST_F(IndexFileTest, RefusesUnknownOptionsAndLaterVersions) {
  ASSERT_OK(Write({.name = "a"}, points_));
  Rewrite(kMetricOffset, int32_t{99});
  EXPECT_TRUE(FailsWith(Usable(), Code::kDataLoss, "unknown options"));
  Rewrite(kMetricOffset, int32_t{1}, kLatestFormatVersion + 1);
  EXPECT_TRUE(FailsWith(Usable(), Code::kFailedPrecondition, "upgrade"));
  // A later server's log may say that the index is more than this file.
  Save(".log/a/2.entry", WithFooter("", kLatestFormatVersion + 1));
  EXPECT_TRUE(FailsWith(store_->Read("a"), Code::kFailedPrecondition, "upgrade"));
  EXPECT_TRUE(FailsWith(Put(*store_, 1), Code::kFailedPrecondition, "upgrade"));
}

TEST_F(IndexFileTest, AnIndexOutlivesDamageToItsLog) {
  ASSERT_OK_AND_ASSIGN(const uint64_t generation, Put(*store_, 1));
  Save(".log/a/1.entry", "damaged");
  EXPECT_EQ(Version(*store_), 1);
  EXPECT_EQ(Generation(), generation);
  fs::remove_all(directory_ / ".log");
  EXPECT_EQ(Generation(), generation);
  EXPECT_GT(Put(*store_, 2).value(), generation);
}

TEST_F(IndexFileTest, GenerationsGrowWhenTheClockIsBehind) {
  constexpr uint64_t kFuture = uint64_t{1} << 60;
  ASSERT_OK(Put(*store_, 1));
  Rewrite(0, kFuture);
  EXPECT_EQ(Put(*store_, 2).value(), kFuture + 1);
  ASSERT_OK(Put(*store_, kNone));
  EXPECT_EQ(Put(Replica(), 3).value(), kFuture + 2);
  // A server of format 1 has given out this generation, perhaps to an index that it then deleted.
  const uint64_t counter = 2 * kFuture;
  Save(".generation", std::string(reinterpret_cast<const char*>(&counter), sizeof(counter)));
  EXPECT_EQ(Put(*store_, 4).value(), counter + 1);
}

TEST_F(IndexFileTest, GenerationsGrowAfterTheDirectoryIsEmptied) {
  ASSERT_OK_AND_ASSIGN(const uint64_t first, Put(*store_, 1));
  fs::remove_all(directory_);
  EXPECT_GT(Put(*store_, 2).value(), first);
}

TEST_F(IndexFileTest, NeverChangesWhatIsNotKnownToBeAnIndex) {
  const std::string array = FormatNpyHeader({DataType::kInt32, {1, 1}}) + "1234";
  const auto expect_left_alone = [&] {
    EXPECT_TRUE(FailsWith(Usable(), Code::kNotFound, "a.npy"));
    EXPECT_TRUE(FailsWith(Put(*store_, 1), Code::kFailedPrecondition, "move it away"));
    EXPECT_TRUE(FailsWith(Put(*store_, kNone), Code::kNotFound));
    EXPECT_TRUE(fs::remove(directory_ / "a.npy"));
  };
  // The second time, the log says that the name has an index of the array's very shape.
  for (int round = 0; round < 2; ++round) {
    Save("a.npy", array);
    expect_left_alone();
    Save("a.npy", "notes");
    expect_left_alone();
    fs::create_symlink(STORE_TEST_DATA "/version1.npy", directory_ / "a.npy");
    expect_left_alone();
    ASSERT_EQ(mkfifo((directory_ / "a.npy").c_str(), 0600), 0);
    expect_left_alone();
    fs::create_directory(directory_ / "a.npy");
    expect_left_alone();
    ASSERT_OK(Put(*store_, 1));
  }
}

TEST_F(IndexFileTest, ListsValidNamesByPrefix) {
  for (const char* name : {"b.npy", "a", "ab"}) ASSERT_OK(Write({.name = name}, points_));
  Save("notes.txt", "not an index");
  Save(".nfs0001.npy", "nor is this");
  EXPECT_THAT(store_->Names("").value(), ElementsAre("a", "ab", "b.npy"));
  EXPECT_THAT(store_->Names("a").value(), ElementsAre("a", "ab"));
  EXPECT_TRUE(FailsWith(IndexStore::Open(directory_ / "notes.txt"), Code::kFailedPrecondition,
                        "Not a directory"));
}

TEST_F(IndexFileTest, AFullDiskKeepsTheOldIndex) {
  ASSERT_OK(Put(*store_, 1));
  const Tensor larger = RandomNormal(random_, {DataType::kFloat32, {3, 100}});
  ASSERT_OK(Write({.name = "b"}, larger, ids_));
  const size_t needed = Load("b.npy").size();
  rlimit usual{};
  ASSERT_EQ(getrlimit(RLIMIT_FSIZE, &usual), 0);
  const auto handler = std::signal(SIGXFSZ, SIG_IGN);
  // The room ends in the header, the points, the ids and the trailer.
  for (const size_t room : {size_t{10}, needed / 2, needed - 89, needed - 1}) {
    const rlimit tight = {room, usual.rlim_max};
    setrlimit(RLIMIT_FSIZE, &tight);
    const absl::Status written = Write({.name = "a"}, larger, ids_);
    setrlimit(RLIMIT_FSIZE, &usual);
    EXPECT_TRUE(FailsWith(written, Code::kResourceExhausted, "cannot write to the disk"));
    EXPECT_EQ(Version(*store_), 1);
    EXPECT_THAT(FilesIn(".partial"), IsEmpty());
    EXPECT_THAT(FilesIn(".log/a"), ElementsAre("1.entry"));
  }
  std::signal(SIGXFSZ, handler);
}

TEST_F(IndexFileTest, AMappingThatIsCutShortIsLostAndEndsNothing) {
  ASSERT_OK(Write({.name = "a"}, RandomBits(random_, {DataType::kUint8, {1000, 1000}})));
  ASSERT_OK_AND_ASSIGN(const MappedRows rows, Rows(*store_));
  EXPECT_FALSE(rows.file->lost());
  fs::resize_file(directory_ / "a.npy", 0);
  EXPECT_EQ(rows.points.At(999'999), 0);
  EXPECT_TRUE(rows.file->lost());
}

TEST(IndexNameTest, RefusesWhatCouldLeaveTheDirectory) {
  for (const std::string& name :
       std::vector<std::string>{"", ".", "..", "../outside", "a/../../outside", "/outside", "a\\b",
                                ".log", "-a", "_a", "a~b", "a b", "a\nb", std::string("a\0b", 3),
                                "caf\xc3\xa9", std::string(129, 'a'), std::string(kMiB, 'a')}) {
    const absl::Status status = ValidateIndexName(name);
    EXPECT_TRUE(FailsWith(status, absl::StatusCode::kInvalidArgument, "1 to 128 characters"));
    EXPECT_THAT(std::string(status.message()), testing::MatchesRegex("[[:print:]]{1,300}"));
  }
  EXPECT_OK(ValidateIndexName(std::string(128, 'Z')));
  EXPECT_OK(ValidateIndexName("0.._-"));
}

}  // namespace
}  // namespace clserve
