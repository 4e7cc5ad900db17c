// The handle table under many threads.
#include <thread>

#include "server/handles/handle_table.h"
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

}  // namespace
}  // namespace clserve
