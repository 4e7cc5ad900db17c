#include <thread>

#include "reference/arithmetic.h"
#include "reference/histogram.h"
#include "reference/knn.h"
#include "reference/slice.h"
#include "tests/support/status_matchers.h"
#include "tests/support/tensors.h"
#include "tests/support/test_server.h"

namespace clserve {
namespace {

// Sizes grow as the test goes on: queues that run one kernel with growing grids abort PoCL.
void CallEverything(const Client& client, const Index& index, const Tensor& points, int seed) {
  Random random(seed);
  for (int64_t largest = 1; largest < 300'000; largest *= 4) {
    const int64_t size = RandomInt(random, 1, largest);
    const Tensor image = RandomBits(random, {DataType::kUint8, {size}});
    const SliceOptions tail{.begin = {size / 3}, .end = {size}};
    const Tensor cropped = reference::Slice(image, tail);
    const Tensor squared = reference::Multiply(cropped, cropped, {.scale = 1.0 / 255});

    ASSERT_OK_AND_ASSIGN(const RemoteTensor remote, client.Upload(image));
    Pipeline pipeline;
    const StepOutput crop = pipeline.Slice(remote, tail);
    pipeline.Histogram(pipeline.Multiply(crop, crop, {.scale = 1.0 / 255}));
    ASSERT_OK_AND_ASSIGN(const RunResult run, client.Run(pipeline));
    EXPECT_TRUE(SameTensor(std::get<HistogramResult>(run.results[0]).counts.tensor(),
                           reference::Histogram(squared).counts));
    ASSERT_OK_AND_ASSIGN(const TensorResult product,
                         client.Multiply(cropped, cropped, {.scale = 1.0 / 255}));
    EXPECT_TRUE(SameTensor(product.output.tensor(), squared));

    const Tensor queries =
        RandomNormal(random, {DataType::kFloat32, {RandomInt(random, 0, 5), 64}});
    ASSERT_OK_AND_ASSIGN(const KnnResult found, client.Knn(index, queries, {.k = 10}));
    const reference::Neighbours expected = reference::Knn(points, queries, {.k = 10});
    EXPECT_TRUE(SameTensor(found.indices.tensor(), expected.indices));
    EXPECT_TRUE(SameTensor(found.distances.tensor(), expected.distances));
  }
}

void RunManyClients(const ServerOptions& options) {
  const TestServer server(options);
  Random random(0);
  const Tensor points = RandomNormal(random, {DataType::kFloat32, {1000, 64}});
  ASSERT_OK_AND_ASSIGN(const Index index, server.client().CreateIndex(points, {.name = "points"}));
  std::vector<std::jthread> threads(12);
  for (int seed = 0; seed < std::ssize(threads); ++seed) {
    threads[seed] = std::jthread([&, seed] {
      CallEverything(Client::Create({.server = server.address()}).value(), index, points, seed);
    });
  }
}

TEST(ConcurrencyTest, ManyClientsWithMixedSizes) { RunManyClients(TestOptions()); }

TEST(ConcurrencyTest, TheSameOnADeviceTooSmallForAllOfThem) {
  ServerOptions options = TestOptions();
  options.device.budget_bytes = 2 * kMiB;
  RunManyClients(options);
}

}  // namespace
}  // namespace clserve
