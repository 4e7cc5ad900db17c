// A server whose data directory fails or hangs at a chosen moment.
#include <filesystem>

#include "absl/strings/match.h"
#include "server/server.h"
#include "tests/support/eventually.h"
#include "tests/support/gate.h"
#include "tests/support/status_matchers.h"
#include "tests/support/test_server.h"

namespace clserve {
namespace {

using Code = absl::StatusCode;

class StorageFaultTest : public testing::Test {
 protected:
  StorageFaultTest() {
    options_.intercept_storage = [this](absl::string_view call, absl::string_view key,
                                        absl::FunctionRef<absl::Status()> perform) {
      if (absl::EndsWith(key, gated_suffix_.load())) gate_.Pass();
      if (call == "List" && key == ".log/a") ++reads_;
      return failing_ ? absl::InternalError("injected") : perform();
    };
    Start();
  }

  ~StorageFaultTest() override { gate_.Open(); }

  void Start() {
    server_.reset();
    server_ = Server::Create(options_).value();
    client_ = Client::Create({.server = server_->address(), .retries = 0}).value();
  }

  absl::Status Store(int64_t id, const CallOptions& call = {}) const {
    const CreateIndexOptions options{
        .name = "a", .ids = Tensor::Of<int64_t>({1}, {id}), .replace = true};
    return client_->CreateIndex(point_, options, call).status();
  }

  absl::StatusOr<int64_t> SearchedId(const CallOptions& call = {}) const {
    ASSIGN_OR_RETURN(const KnnResult found, client_->Knn(Index::Named("a"), point_, {}, call));
    return found.indices.tensor().As<int64_t>()[0];
  }

  bool HasCalls(size_t count) const {
    return Eventually([&] { return server_->Readings().calls == count; });
  }

  const Tensor point_ = Tensor::Of<float>({1, 2}, {1, 2});
  ServerOptions options_ = TestOptions();
  // Storage calls on keys that end with this wait while the gate is closed.
  std::atomic<const char*> gated_suffix_ = "a.npy";
  Gate gate_;
  std::atomic<bool> failing_ = false;
  std::atomic<int> reads_ = 0;
  std::unique_ptr<Server> server_;
  std::optional<Client> client_;
};

TEST_F(StorageFaultTest, ALoadedIndexKeepsServingThroughFailedReads) {
  ASSERT_OK(Store(1));
  failing_ = true;
  reads_ = 0;
  EXPECT_TRUE(Eventually([&] { return SearchedId().value() == 1 && reads_ >= 2; }));
  EXPECT_EQ(server_->Readings().loaded_indexes, 1);
}

TEST_F(StorageFaultTest, PointsThatFitNoMemoryBecomeAnIndex) {
  options_.host_memory = 64 * kMiB;
  options_.device.budget_bytes = 16 * kMiB;
  Start();
  constexpr int64_t kRows = 100'000;
  std::vector<float> values(kRows * 128);
  values.back() = 1;
  const Tensor points = Tensor::Of<float>({kRows, 128}, std::move(values));
  const Tensor last = {{DataType::kFloat32, {1, 128}}, points.data.Sub((kRows - 1) * 512, 512)};
  ASSERT_LT(server_->Readings().host_budget_bytes, points.data.size());
  ASSERT_OK_AND_ASSIGN(const Index index, client_->CreateIndex(points, {.name = "a"}));
  EXPECT_EQ(client_->Knn(index, last, {}).value().indices.tensor().At(0), kRows - 1);
}

TEST_F(StorageFaultTest, SearchesThatWaitForOneIndexShareOneThreadAndHoldUpNobody) {
  constexpr int kSearches = 200;
  ASSERT_OK(Store(1));
  options_.max_queue = kSearches;
  Start();
  gate_.Close();
  std::vector<std::future<absl::StatusOr<int64_t>>> searches(kSearches);
  for (auto& search : searches)
    search = std::async(std::launch::async, [&] { return SearchedId(); });
  ASSERT_TRUE(HasCalls(kSearches));
  ASSERT_TRUE(Eventually([&] { return gate_.waiting() == 1; }));
  EXPECT_OK(client_->Upload(point_));
  EXPECT_OK(client_->CreateIndex(point_, {.name = "b"}));
  EXPECT_EQ(gate_.waiting(), 1);
  gate_.Open();
  for (auto& search : searches) EXPECT_EQ(search.get().value(), 1);
}

TEST_F(StorageFaultTest, CallsEndAtTheirDeadlinesThoughTheDiskHangs) {
  ASSERT_OK(Store(1));
  gate_.Close();
  const CallOptions brief{.timeout = Seconds(0.2)};
  EXPECT_TRUE(FailsWith(SearchedId(brief), Code::kDeadlineExceeded));
  EXPECT_TRUE(FailsWith(Store(2, brief), Code::kDeadlineExceeded));
  EXPECT_TRUE(FailsWith(client_->DeleteIndex("a", brief), Code::kDeadlineExceeded));
  EXPECT_TRUE(FailsWith(client_->GetIndex("a", brief), Code::kDeadlineExceeded));
  EXPECT_TRUE(FailsWith(client_->ListIndexes(brief), Code::kDeadlineExceeded));
  EXPECT_TRUE(HasCalls(0));
  gate_.Open();
  // Stopping waits for all work on the disk.
  Start();
  EXPECT_EQ(SearchedId().value(), 1);
}

TEST_F(StorageFaultTest, ACreationThatExpiresDuringItsCommitIsNeverStored) {
  ASSERT_OK(Store(1));
  gated_suffix_ = ".publish";
  // Reading the last commit's ticket would stop at the gate too, so let the log start afresh.
  std::filesystem::remove_all(std::filesystem::path(options_.data_dir) / ".log");
  gate_.Close();
  // On a busy machine a try may expire before it gets that far.
  for (double seconds = 0.3; gate_.waiting() == 0; seconds *= 2) {
    ASSERT_TRUE(FailsWith(Store(2, {.timeout = Seconds(seconds)}), Code::kDeadlineExceeded));
  }
  EXPECT_TRUE(HasCalls(0));
  gate_.Open();
  Start();
  EXPECT_EQ(SearchedId().value(), 1);
}

}  // namespace
}  // namespace clserve
