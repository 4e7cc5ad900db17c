#pragma once

#include <filesystem>
#include <fstream>

#include "server/index/storage/index_store.h"
#include "tests/support/status_matchers.h"

namespace clserve {

inline absl::Status NeverInterrupt() { return absl::OkStatus(); }

// A finished file of `points`, with `ids` if they have any bytes.
inline absl::StatusOr<Change> Creation(const IndexStore& store, IndexInfo info,
                                       const Tensor& points, const Tensor& ids = {}) {
  info.points = points.spec;
  Change change;
  ASSIGN_OR_RETURN(change.file, store.NewFile(std::move(info)));
  RETURN_IF_ERROR(change.file->AppendPoints({&points.data, 1}, NeverInterrupt));
  RETURN_IF_ERROR(change.file->EndPoints());
  RETURN_IF_ERROR(change.file->AppendIds(ids.data));
  RETURN_IF_ERROR(change.file->Finish().status());
  return change;
}

// A data directory of its own. An index of "version" v has one row, whose only coordinate is v.
class StoreFixture : public testing::Test {
 protected:
  using Code = absl::StatusCode;

  // Stands for a deletion, and for no index.
  static constexpr int kNone = 0;

  void SetUp() override {
    // In memory, since the tests sync thousands of times.
    std::string pattern = "/dev/shm/clserve-index-XXXXXX";
    ASSERT_NE(mkdtemp(pattern.data()), nullptr);
    root_ = pattern;
    directory_ = root_ / "data" / "indexes";
    store_ = std::make_unique<IndexStore>(Replica());
  }
  void TearDown() override { std::filesystem::remove_all(root_); }

  IndexStore Replica(ObjectStore::Interceptor interceptor = nullptr) const {
    return IndexStore::Open(directory_, std::move(interceptor)).value();
  }

  // Puts a version in the place of the index "a", or deletes that. Returns the generation.
  static absl::StatusOr<uint64_t> Put(const IndexStore& store, int version,
                                      ChangeTerms terms = {}) {
    Change change{.kind = Change::Kind::kDelete};
    if (version != kNone) {
      ASSIGN_OR_RETURN(change,
                       Creation(store, {.name = "a"}, Tensor::Of<int32_t>({1, 1}, {version})));
    }
    change.terms = std::move(terms);
    ASSIGN_OR_RETURN(const IndexStore::Committed done, store.Commit("a", change, NeverInterrupt));
    return done.info.generation;
  }

  static absl::StatusOr<MappedRows> Rows(const IndexStore& store, const std::string& name = "a") {
    ASSIGN_OR_RETURN(const StoredIndex index, store.Read(name));
    RETURN_IF_ERROR(index.usable);
    return index.segment->MapVerified(NeverInterrupt);
  }

  // The version that "a" holds, or -1 after an error.
  static int Version(const IndexStore& store) {
    const absl::StatusOr<MappedRows> rows = Rows(store);
    if (absl::IsNotFound(rows.status())) return kNone;
    EXPECT_OK(rows);
    return rows.ok() ? rows->points.As<int32_t>()[0] : -1;
  }

  uint64_t Generation() const { return store_->Read("a").value().info.generation; }

  std::string Load(const std::string& file) const {
    std::ifstream in(directory_ / file, std::ios::binary);
    return {std::istreambuf_iterator<char>(in), {}};
  }

  // Writes a file as docs/internals/index-format.md says to restore one.
  void Save(const std::string& file, const std::string& bytes) const {
    std::ofstream(directory_ / ".restoring", std::ios::binary) << bytes;
    std::filesystem::rename(directory_ / ".restoring", directory_ / file);
  }

  // Each new server reads all the outcomes, so a test that starts hundreds lets the old ones
  // expire.
  void ExpireOutcomes() const { std::filesystem::remove_all(directory_ / ".outcomes"); }

  std::vector<std::string> FilesIn(const std::string& folder) const {
    return ObjectStore::InDirectory(directory_)->List(folder).value();
  }

  std::filesystem::path root_;
  std::filesystem::path directory_;
  std::unique_ptr<IndexStore> store_;
};

}  // namespace clserve
