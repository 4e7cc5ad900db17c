// The handle table and the index catalog under many threads.
#include <filesystem>
#include <future>

#include "server/handles/handle_table.h"
#include "server/index/index_catalog.h"
#include "tests/server/opencl/test_devices.h"
#include "tests/support/status_matchers.h"

namespace clserve {
namespace {

// Runs `work(thread)` on `count` threads.
template <typename Work>
void InThreads(int count, Work work) {
  std::vector<std::jthread> threads(count);
  for (int i = 0; i < count; ++i) threads[i] = std::jthread(work, i);
}

TEST(HandleTableTest, EachThreadSeesItsOwnHandlesWhileOthersExpire) {
  const IdIssuer ids;
  Budget host("the host", kGiB);
  const auto account = std::make_shared<Account>();
  HandleTable table(ids, host, {});
  InThreads(4, [&](int /*thread*/) {
    for (int i = 0; i < 500; ++i) {
      const ValuePtr value = Value::OnHost(PatternTensor(3, i));
      ASSERT_OK(table.Add({value, Duration(-1)}, account));
      ASSERT_OK_AND_ASSIGN(const std::string handle, table.Add({value, Duration(3600)}, account));
      table.ReleaseExpired();
      EXPECT_EQ(table.FindValue(handle).value(), value);
      EXPECT_OK(table.Release(handle));
      EXPECT_TRUE(FailsWith(table.Find(handle), absl::StatusCode::kNotFound));
    }
  });
  EXPECT_EQ(table.size(), 0);
}

TEST(IndexCatalogTest, ReadersSeeWholeIndexesWhileWritersReplaceRemoveAndUnload) {
  const auto directory =
      std::filesystem::temp_directory_path() / absl::StrCat("clserve-catalog-", getpid());
  TestDevices machine(16 * kMiB);
  Scheduler scheduler(machine.devices, 32);
  IndexCatalog catalog(IndexFiles::Open(directory).value(), scheduler, machine.host);
  // An index of n rows holds the pattern of seed n.
  const auto store = [&](int64_t rows) {
    const Tensor points{{DataType::kUint8, {rows, 4}}, Pattern(rows * 4, rows)};
    ASSERT_OK_AND_ASSIGN(Job job, MakeIndexJob(Value::Borrowing(points), nullptr, {}));
    ASSERT_OK(scheduler.Run(job));
    BuiltIndex index = IndexFromJob(job, {});
    index.info.name = "shared";
    ASSERT_OK(catalog.Store(index, /*replace=*/true));
  };
  InThreads(4, [&](int thread) {
    for (int step = 0; step < 25; ++step) {
      if (thread < 2) store(10 + 2 * step + thread);
      if (thread == 2 && step % 5 == 0) catalog.Remove("shared").IgnoreError();
      if (thread == 3) catalog.UnloadOne();
      const absl::StatusOr<BuiltIndex> index = catalog.Load("shared");
      if (absl::IsNotFound(index.status())) continue;
      ASSERT_OK(index);
      const int64_t rows = index->info.points.shape[0];
      EXPECT_TRUE(Holds(*index->points, *machine.Borrow(), Pattern(rows * 4, rows)));
    }
  });
  store(5);
  EXPECT_EQ(catalog.Load("shared").value().info.points.shape[0], 5);
  EXPECT_OK(catalog.Remove("shared"));
  EXPECT_TRUE(FailsWith(catalog.Load("shared"), absl::StatusCode::kNotFound));
  EXPECT_EQ(catalog.loaded(), 0);
  std::filesystem::remove_all(directory);
}

}  // namespace
}  // namespace clserve
