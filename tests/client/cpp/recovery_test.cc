// Leases, retries, deadlines, replicas, proxies and restarts.
#include <future>
#include <set>

#include "common/rows.h"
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
      {{.stripes = 0}, "stripes is 0"}};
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

TEST(LeaseTest, AHeldHandleOutlivesItsLeaseThoughAnotherIsLost) {
  const Client& client = CommonServer().client();
  const Tensor tensor = RandomBytes(8);
  const CallOptions call{.lease = Seconds(2)};
  ASSERT_OK_AND_ASSIGN(const RemoteTensor lost, client.Upload(tensor, call));
  ASSERT_OK_AND_ASSIGN(const RemoteTensor held, client.Upload(tensor, call));
  // Another client's release is turned on `lost`.
  const Relay relay({.servers = {CommonServer().address()}, .before = [&](RelayedCall& relayed) {
                       v1::ReleaseRequest request;
                       request.add_handles(lost.handle);
                       if (relayed.method == "Release")
                         relayed.requests = {request.SerializeAsString()};
                       return absl::OkStatus();
                     }});
  EXPECT_OK(ClientOf(relay.address()).Upload(tensor, call));
  std::this_thread::sleep_for(1.5 * call.lease);
  EXPECT_TRUE(FailsWith(client.Download(lost), StatusCode::kNotFound));
  EXPECT_TRUE(Echoes(client, held, tensor));
}

TEST(LeaseTest, AHandleFromElsewhereNeedsNoSpec) {
  const Tensor tensor = RandomBytes(1000);
  ASSERT_OK_AND_ASSIGN(const RemoteTensor remote, CommonServer().client().Upload(tensor));
  ASSERT_OK_AND_ASSIGN(const Tensor back,
                       ClientOf(CommonServer().address()).Download({.handle = remote.handle}));
  EXPECT_TRUE(SameTensor(back, tensor));
}

TEST(RetryTest, OnlyUnavailableIsTriedAgainAndOnlySoOften) {
  std::atomic<int> calls = 0;
  std::atomic<StatusCode> code = StatusCode::kUnavailable;
  const Relay relay = Intercept(
      "ListDevices", [&] { return ++calls <= 2 ? absl::Status(code, "busy") : absl::OkStatus(); });
  EXPECT_OK(ClientOf(relay.address(), 2).ListDevices());
  EXPECT_EQ(calls.exchange(0), 3);
  EXPECT_TRUE(FailsWith(ClientOf(relay.address(), 1).ListDevices(), code, "busy"));
  EXPECT_EQ(calls.exchange(0), 2);
  code = StatusCode::kInternal;
  EXPECT_TRUE(FailsWith(ClientOf(relay.address(), 5).ListDevices(), code, "busy"));
  EXPECT_EQ(calls, 1);
}

TEST(RetryTest, ABusyServerGetsFewerStripes) {
  // Refuses whatever does not start at the first byte, as one with room for a single call might.
  const Relay relay({.servers = {CommonServer().address()}, .before = [](RelayedCall& call) {
                       v1::UploadRequest request;
                       const bool beside_another = call.method == "Upload" &&
                                                   request.ParseFromString(call.requests.at(0)) &&
                                                   request.stripe().offset() > 0;
                       return beside_another ? absl::UnavailableError("busy") : absl::OkStatus();
                     }});
  const Tensor tensor = RandomBytes(5 * kMiB);
  EXPECT_TRUE(Echoes(ClientOf(relay.address()), tensor, tensor, {.transport = Transport::kStream}));
}

TEST(RetryTest, TheDeadlineCoversTheRetries) {
  const Relay relay = Intercept("ListDevices", [] { return absl::UnavailableError("busy"); });
  EXPECT_TRUE(FailsWith(ClientOf(relay.address(), 1'000'000).ListDevices({.timeout = Seconds(0.2)}),
                        StatusCode::kDeadlineExceeded));
}

TEST(RetryTest, ARegionThatAServerMayStillWriteIsNotUsedAgain) {
  std::vector<v1::SliceRequest> requests;
  const Relay relay({.servers = {CommonServer().address()}, .before = [&](RelayedCall& call) {
                       if (call.method != "Slice") return absl::OkStatus();
                       requests.emplace_back().ParseFromString(call.requests[0]);
                       return requests.size() == 2 ? absl::UnavailableError("lost")
                                                   : absl::OkStatus();
                     }});
  const Client client = ClientOf(relay.address());
  const Tensor tensor = RandomBytes(kMiB);
  EXPECT_TRUE(Echoes(client, tensor, tensor));
  EXPECT_TRUE(Echoes(client, tensor, tensor));
  ASSERT_EQ(requests.size(), 3);
  const std::string& abandoned = requests[1].delivery().shared().region();
  EXPECT_NE(abandoned, "");
  EXPECT_NE(requests[2].delivery().shared().region(), abandoned);
  EXPECT_NE(requests[2].input().shared().region(), abandoned);
}

TEST(RetryTest, ABrokenStripeRestartsTheUploadAndLeavesNothing) {
  const TestServer server;
  std::atomic<int> uploads = 0;
  const Relay relay({.servers = {server.address()}, .before = [&](RelayedCall& call) {
                       return call.method == "Upload" && ++uploads == 3
                                  ? absl::UnavailableError("lost")
                                  : absl::OkStatus();
                     }});
  const Client client = ClientOf(relay.address());
  const Tensor tensor = RandomBytes(12 * kMiB);
  EXPECT_TRUE(Echoes(client, tensor, tensor, {.transport = Transport::kStream}));
  EXPECT_EQ(client.GetServerInfo().value().handles, 0);
}

TEST(RetryTest, ACallThatOvertakesAReleaseWaitsForTheRoom) {
  std::atomic<bool> refused = false;
  std::atomic<bool> released = false;
  const Relay relay({.servers = {CommonServer().address()}, .before = [&](RelayedCall& call) {
                       if (call.method == "Release") {
                         refused.wait(false);
                         released = true;
                       }
                       if (call.method != "Slice" || released) return absl::OkStatus();
                       refused = true;
                       refused.notify_all();
                       return absl::ResourceExhaustedError("full");
                     }});
  const Client client = ClientOf(relay.address());
  const Tensor tensor = RandomBytes(8);
  EXPECT_OK(client.Upload(tensor));
  EXPECT_TRUE(Echoes(client, tensor, tensor));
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

TEST(ReplicaTest, CallsAreSpreadAndHandlesStayTogether) {
  const TestServer first;
  const TestServer second;
  const Client client = ClientOf("ipv4:" + first.address() + "," + second.address());
  std::set<std::string> ids;
  ASSERT_TRUE(Eventually([&] {
    ids.insert(client.GetServerInfo().value().server_id);
    return ids.size() == 2;
  }));
  const Tensor tensor = RandomBytes(kMiB);
  Pipeline pipeline;
  for (int i = 0; i < 3; ++i) {
    EXPECT_TRUE(Echoes(client, tensor, tensor));
    ASSERT_OK_AND_ASSIGN(const RemoteTensor uploaded, client.Upload(RandomBytes(8)));
    ASSERT_OK_AND_ASSIGN(const TensorResult kept, client.Slice(tensor, {}, {.keep = true}));
    pipeline.Return(pipeline.Slice(uploaded, {}));
    pipeline.Return(pipeline.Slice(kept.output.remote(), {}));
  }
  EXPECT_OK(client.Run(pipeline));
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

// Two replicas of one data directory behind a proxy that changes between them at every call.
class ProxyTest : public testing::Test {
 protected:
  ServerOptions options_ = TestOptions();
  TestServer first_{options_};
  TestServer second_{options_};
  Recorder proxy_{{first_.address(), second_.address()}};
  Client client_ = ClientOf(proxy_.address());
};

TEST_F(ProxyTest, LargeCallsFallBackToInlineAndStayThere) {
  const Tensor tensor = RandomBytes(2 * kMiB);
  EXPECT_TRUE(Echoes(client_, tensor, tensor));
  const size_t questions = proxy_.Calls("GetServerInfo").size();
  EXPECT_TRUE(Echoes(client_, tensor, tensor));
  EXPECT_TRUE(proxy_.LastSlice().input().has_tensor());
  EXPECT_EQ(proxy_.Calls("GetServerInfo").size(), questions);
}

TEST_F(ProxyTest, AnIndexIsMadeByOneStream) {
  Random random(1);
  const Tensor points = RandomNormal(random, {DataType::kFloat32, {40'000, 16}});
  const Tensor ids = RandomBits(random, {DataType::kInt64, {40'000}});
  ASSERT_OK_AND_ASSIGN(
      const Index index,
      client_.CreateIndex(
          points, {.name = "stars", .options = {.algorithm = Algorithm::kBruteForce}, .ids = ids}));
  EXPECT_EQ(index.info.points, points.spec);
  v1::UploadRequest first;
  ASSERT_TRUE(first.ParseFromString(proxy_.Calls("Upload").back().requests.at(0)));
  EXPECT_EQ(first.header().create_index().name(), "stars");
  const Tensor query = RowsOf(points, 39'999, 1);
  for (int replica = 0; replica < 2; ++replica) {
    ASSERT_OK_AND_ASSIGN(const KnnResult found, client_.Knn(index, query, {.k = 1}));
    EXPECT_EQ(found.indices.tensor().As<int64_t>()[0], ids.As<int64_t>().back());
  }
}

}  // namespace
}  // namespace clserve
