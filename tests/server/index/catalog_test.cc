// The catalog: what it keeps loaded, and how it lists.
#include "server/base/await.h"
#include "server/index/index_catalog.h"
#include "tests/server/index/store_fixture.h"
#include "tests/server/opencl/test_devices.h"
#include "tests/support/eventually.h"

namespace clserve {
namespace {

class CatalogTest : public StoreFixture {
 protected:
  // An index with `rows` rows.
  absl::StatusOr<Change> CreationOf(const std::string& name, int64_t rows) const {
    return Creation(*store_, {.name = name},
                    {{DataType::kUint8, {rows, 4}}, Pattern(rows * 4, rows)});
  }

  absl::Status Store(const std::string& name, int64_t rows) const {
    ASSIGN_OR_RETURN(const Change change, CreationOf(name, rows));
    return store_->Commit(name, change, NeverInterrupt).status();
  }

  Budget host_budget_{"the host", 64 * kMiB};
  TestDevices machine_{16 * kMiB};
  Scheduler scheduler_{machine_.devices, 32};
};

TEST_F(CatalogTest, ReadersSeeWholeIndexesWhileWritersReplaceDeleteAndUnload) {
  IndexCatalog catalog(Replica(), scheduler_, host_budget_);
  const std::shared_ptr<NamedIndex> index = catalog.Find("a").value();
  // Returns the generation, or 0 if there was nothing to delete.
  const auto commit = [&](int64_t rows) {
    Change change{.kind = Change::Kind::kDelete};
    std::optional<HeldSegment> prepared;
    if (rows > 0) {
      change = CreationOf("a", rows).value();
      prepared = SegmentOfFile(change.file->segment()->Map().value(), {}, 0).value();
    }
    return Await(index->CommitWhole(change, prepared, NeverInterrupt))
        .value_or(IndexInfo())
        .generation;
  };
  std::vector<std::jthread> threads;
  for (const int thread : {0, 1, 2, 3}) {
    threads.emplace_back([&, thread] {
      uint64_t at_least = 0;
      for (int step = 0; step < 20; ++step) {
        if (thread < 2) at_least = commit(10 + 2 * step + thread);
        if (thread == 2 && step % 5 == 0) at_least = commit(0) + 1;
        if (thread == 3) index->UnloadIfIdle();
        const absl::StatusOr<LoadedSnapshotPtr> snapshot = catalog.Load("a");
        if (absl::IsNotFound(snapshot.status())) continue;
        ASSERT_OK(snapshot);
        const IndexInfo& info = (*snapshot)->info;
        EXPECT_GE(info.generation, at_least);
        const size_t bytes = info.points.bytes();
        EXPECT_EQ((*snapshot)->state.segments[0].host_points.view(),
                  Pattern(bytes, bytes / 4).view());
      }
    });
  }
  threads.clear();
  commit(5);
  EXPECT_EQ(catalog.Load("a").value()->info.points.shape[0], 5);
  commit(0);
  EXPECT_TRUE(FailsWith(catalog.Load("a"), Code::kNotFound));
  EXPECT_EQ(catalog.loaded(), 0);
}

TEST_F(CatalogTest, UnloadsTheLeastRecentlyUsedIdleIndexesBeyondItsLimit) {
  for (const char* name : {"a", "b", "c", "d"}) ASSERT_OK(Store(name, 3));
  IndexCatalog catalog(Replica(), scheduler_, host_budget_, /*max_loaded=*/2);
  ASSERT_OK_AND_ASSIGN(const LoadedSnapshotPtr in_use, catalog.Load("a"));
  for (const char* name : {"b", "c"}) ASSERT_OK(catalog.Load(name));
  ASSERT_OK_AND_ASSIGN(const LoadedSnapshotPtr newest, catalog.Load("d"));
  EXPECT_TRUE(Eventually([&] { return catalog.loaded() == 2; }));
  EXPECT_EQ(catalog.Find("a").value()->loaded(), in_use);
  EXPECT_EQ(catalog.Find("d").value()->loaded(), newest);
}

TEST_F(CatalogTest, LetsGoOfAnIndexThatAnotherServerHasDeleted) {
  ASSERT_OK(Store("a", 3));
  IndexCatalog catalog(Replica(), scheduler_, host_budget_);
  ASSERT_OK(catalog.Load("a"));
  catalog.Find("a").value()->UnloadIfOutdated();
  EXPECT_EQ(catalog.loaded(), 1);
  ASSERT_OK(Put(*store_, kNone));
  catalog.Find("a").value()->UnloadIfOutdated();
  EXPECT_EQ(catalog.loaded(), 0);
}

TEST_F(CatalogTest, AWholeListingReadsTheDirectoryOnceOnEachServer) {
  std::vector<std::string> names;
  for (int i = 100; i < 150; ++i) {
    names.push_back(absl::StrCat("index", i));
    std::filesystem::copy_file(STORE_TEST_DATA "/version1.npy",
                               directory_ / (names.back() + ".npy"));
  }
  int directory_reads = 0;
  const IndexStore counting = Replica([&](absl::string_view call, absl::string_view key,
                                          absl::FunctionRef<absl::Status()> perform) {
    directory_reads += call == "List" && key.empty();
    return perform();
  });
  IndexListing servers[] = {IndexListing(counting), IndexListing(counting)};
  std::vector<std::string> listed;
  IndexPage page;
  do {
    page = servers[listed.size() % 2].Page("", page.next_token, 5).value();
    for (const IndexInfo& info : page.indexes) listed.push_back(info.name);
  } while (!page.next_token.empty());
  EXPECT_EQ(listed, names);
  EXPECT_EQ(directory_reads, 2);
}

}  // namespace
}  // namespace clserve
