// What is particular to the C++ library. ../policy has the tests that it shares with Python.
#include <cmath>
#include <future>

#include "tests/client/cpp/helpers.h"

namespace clserve {
namespace {

using absl::StatusCode;

int64_t HandlesOf(const TestServer& server) {
  return server.client().GetServerInfo().value().handles;
}

// A relay to the common server that calls `before` for one method.
Relay Intercept(const std::string& method, const std::function<absl::Status()>& before) {
  return Relay({.servers = {CommonServer().address()}, .before = [=](RelayedCall& call) {
                  return call.method == method ? before() : absl::OkStatus();
                }});
}

TEST(ClientOptionsTest, BadOnesAreRefused) {
  const std::pair<ClientOptions, const char*> cases[] = {
      {{.server = ""}, "server is empty"},
      {{.token = "two\nlines"}, "token"},
      {{.tls_ca = "/no/such.pem"}, "tls_ca '/no/such.pem' cannot be read"},
      {{.tls_ca = "/dev/null"}, "tls_ca '/dev/null' is empty"},
      {{.tls_ca = "/proc/self/status"}, "not a PEM file"},
      {{.tls_cert = "client.pem"}, "needs both"},
      {{.retries = -1}, "retries is -1"},
      {{.stripes = 0}, "stripes is 0"},
      {{.keepalive = Seconds(0)}, "keepalive is 0"}};
  for (const auto& [options, text] : cases) {
    EXPECT_TRUE(FailsWith(Client::Create(options), StatusCode::kInvalidArgument, text));
  }
}

TEST(LeaseTest, TheLastCopyReleasesEvenAfterTheClientHasGone) {
  const TestServer server;
  std::optional<RemoteTensor> first = ClientOf(server.address()).Upload(RandomBytes(8)).value();
  std::optional<RemoteTensor> second = first;
  first.reset();
  EXPECT_EQ(HandlesOf(server), 1);
  second.reset();
  EXPECT_EQ(HandlesOf(server), 0);
}

TEST(LeaseTest, ACallLeavesNoHandleOfItsOwn) {
  const TestServer server;
  const Tensor tensor = RandomBytes(kMiB);
  const CallOptions call{.transport = Transport::kStream};
  EXPECT_TRUE(Echoes(server.client(), tensor, tensor, call));
  EXPECT_TRUE(FailsWith(server.client().Slice(tensor, {{0}, {1}, {0}}, call),
                        StatusCode::kInvalidArgument));
  EXPECT_EQ(HandlesOf(server), 0);
}

TEST(LeaseTest, TheCallerDoesNotWaitForARelease) {
  std::promise<void> dropped;
  std::atomic<bool> released = false;
  const Relay relay = Intercept("Release", [&] {
    dropped.get_future().wait();
    released = true;
    return absl::OkStatus();
  });
  const Client client = ClientOf(relay.address());
  EXPECT_OK(client.Upload(RandomBytes(8)));
  EXPECT_FALSE(released);
  dropped.set_value();
  EXPECT_TRUE(Eventually([&] { return released.load(); }));
}

TEST(LeaseTest, AHandleFromElsewhereNeedsNoSpec) {
  const Tensor tensor = RandomBytes(1000);
  ASSERT_OK_AND_ASSIGN(const RemoteTensor remote, CommonServer().client().Upload(tensor));
  ASSERT_OK_AND_ASSIGN(const Tensor back,
                       ClientOf(CommonServer().address()).Download({.handle = remote.handle}));
  EXPECT_TRUE(SameTensor(back, tensor));
}

TEST(RetryTest, AShortDownloadIsAnError) {
  const Relay relay({.servers = {CommonServer().address()}, .after = [](RelayedCall& call) {
                       if (call.method == "Download") call.responses.pop_back();
                       return absl::OkStatus();
                     }});
  const Client client = ClientOf(relay.address());
  ASSERT_OK_AND_ASSIGN(const RemoteTensor remote, client.Upload(RandomBytes(3 * kMiB)));
  EXPECT_TRUE(
      FailsWith(client.Download(remote, {.transport = Transport::kStream}), StatusCode::kDataLoss));
}

TEST(ReplicaTest, CallsGoOnWhenTheirReplicaStops) {
  std::optional<TestServer> servers[2];
  for (auto& server : servers) server.emplace();
  const Client client = ClientOf("ipv4:" + servers[0]->address() + "," + servers[1]->address());
  const Tensor tensor = RandomBytes(kMiB);
  EXPECT_TRUE(Echoes(client, tensor, tensor));
  ASSERT_OK_AND_ASSIGN(const RemoteTensor before, client.Upload(tensor));
  servers[servers[0]->client().Download(before).ok() ? 0 : 1].reset();
  EXPECT_TRUE(Echoes(client, tensor, tensor));
  ASSERT_OK_AND_ASSIGN(const RemoteTensor after, client.Upload(tensor));
  EXPECT_TRUE(Echoes(client, after, tensor));
}

TEST(ReplicaTest, ARestartLosesHandlesAndNothingElse) {
  ServerOptions options = TestOptions();
  std::optional<TestServer> server(options);
  options.listen = server->address();
  const Client client = ClientOf(options.listen, 10);
  const Tensor tensor = RandomBytes(kMiB);
  ASSERT_OK_AND_ASSIGN(const RemoteTensor remote, client.Upload(tensor));
  ASSERT_OK_AND_ASSIGN(const Tensor shared, client.AllocateShared(tensor.spec));
  std::ranges::copy(tensor.data.span(), shared.data.data());
  EXPECT_TRUE(Echoes(client, tensor, tensor));

  server.emplace(options);
  EXPECT_TRUE(Echoes(client, tensor, tensor));
  EXPECT_TRUE(Echoes(client, shared, tensor));
  EXPECT_TRUE(FailsWith(client.Slice(remote, {}), StatusCode::kFailedPrecondition));
  ASSERT_OK_AND_ASSIGN(const RemoteTensor again, client.Upload(shared));
  EXPECT_TRUE(Echoes(client, again, tensor));
}

TEST(ArgumentTest, ATensorIsNotReadAsAnotherType) {
  const Tensor distances = Tensor::Of<double>({1}, {0.5});
  EXPECT_EQ(distances.As<const double>()[0], 0.5);
  EXPECT_THROW(distances.As<float>(), std::invalid_argument);
  EXPECT_THROW(distances.As<int64_t>(), std::invalid_argument);
  EXPECT_THROW(Tensor::Of<int64_t>({1}, {-1}).As<uint64_t>(), std::invalid_argument);
}

TEST(ArgumentTest, APipelineRefusesTheOutputOfAnother) {
  const Client& client = CommonServer().client();
  Pipeline first;
  const StepOutput output = first.Slice(RandomBytes(8), {});
  Pipeline copy = first;
  copy.Slice(output, {});
  copy.Slice(StepOutput{.index = 1}, {});
  EXPECT_OK(client.Run(copy));
  Pipeline second;
  second.Slice(RandomBytes(9), {});
  second.Slice(output, {});
  EXPECT_TRUE(FailsWith(client.Run(second), StatusCode::kInvalidArgument, "pipeline that has"));
}

TEST(ArgumentTest, ATimeoutMustBeANumber) {
  EXPECT_TRUE(FailsWith(CommonServer().client().ListDevices({.timeout = Seconds(std::nan(""))}),
                        StatusCode::kInvalidArgument, "timeout is NaN"));
}

TEST(IndexCallTest, ColumnsAndOnlyAGivenMetricAreSent) {
  Recorder recorder({CommonServer().address()});
  const Client client = ClientOf(recorder.address());
  const Tensor point = Tensor::Of<float>({1, 2}, {1, 2});
  v1::CreateIndexRequest created;
  EXPECT_OK(client.CreateIndex(point, {.options = {.metric = Metric::kEuclidean}}));
  ASSERT_TRUE(created.ParseFromString(recorder.Calls("CreateIndex").back().requests[0]));
  EXPECT_EQ(created.options().metric(), v1::METRIC_EUCLIDEAN);
  ASSERT_OK_AND_ASSIGN(const Index index, client.CreateIndex(point, {.columns = {"x", "y"}}));
  ASSERT_TRUE(created.ParseFromString(recorder.Calls("CreateIndex").back().requests[0]));
  EXPECT_EQ(created.options().metric(), v1::METRIC_UNSPECIFIED);
  EXPECT_THAT(created.columns(), testing::ElementsAre("x", "y"));
  EXPECT_EQ(index.info.options.metric, Metric::kEuclidean);

  EXPECT_OK(
      client.Knn(point, {}, point, {.query_columns = {"y", "x"}, .point_columns = {"x", "y"}}));
  v1::KnnRequest search;
  ASSERT_TRUE(search.ParseFromString(recorder.Calls("Knn").back().requests[0]));
  EXPECT_THAT(search.query_columns(), testing::ElementsAre("y", "x"));
  EXPECT_THAT(search.point_columns(), testing::ElementsAre("x", "y"));
}

TEST(IndexCallTest, BatchesMustAgree) {
  const Tensor row = Tensor::Of<float>({1, 2}, {1, 2});
  const Tensor id = Tensor::Of<int64_t>({1}, {7});
  const std::pair<std::vector<RowBatch>, const char*> cases[] = {
      {{}, "no batches"},
      {{{id}}, "batch 0 is int64 [1]"},
      {{{row}, {Tensor::Of<int32_t>({1, 2}, {1, 2})}}, "batch 1 is int32 [1, 2]"},
      {{{row}, {Tensor::Of<float>({2, 1}, {1, 2})}}, "batch 1 is float32 [2, 1]"},
      {{{row, id}, {row}}, "all must, or none"},
      {{{row, Tensor::Of<int32_t>({1}, {7})}}, "they must be int64 [1]"}};
  for (const auto& [batches, text] : cases) {
    auto next = batches.begin();
    const auto source = [&, end = batches.end()] {
      return next == end ? std::nullopt : std::optional(*next++);
    };
    EXPECT_TRUE(FailsWith(CommonServer().client().CreateIndexFromBatches(source),
                          StatusCode::kInvalidArgument, text));
  }
}

}  // namespace
}  // namespace clserve
