// Which way data travels, and that it arrives.
#include <set>

#include "tests/client/cpp/helpers.h"

namespace clserve {
namespace {

using absl::StatusCode;

class EachTransportTest : public testing::TestWithParam<Transport> {};

TEST_P(EachTransportTest, MovesEverySizeBothWays) {
  const Client client = ClientOf(CommonServer().address());
  const CallOptions call{.transport = GetParam()};
  for (const size_t size : {0UL, 1UL, 64 * kKiB - 1, 64 * kKiB, kMiB, kMiB + 1, 13 * kMiB + 7}) {
    SCOPED_TRACE(size);
    const Tensor tensor = RandomBytes(size);
    // The second call knows the size of its result.
    EXPECT_TRUE(Echoes(client, tensor, tensor, call));
    EXPECT_TRUE(Echoes(client, tensor, tensor, call));
    ASSERT_OK_AND_ASSIGN(const RemoteTensor remote, client.Upload(tensor, call));
    ASSERT_OK_AND_ASSIGN(const Tensor back, client.Download(remote, call));
    EXPECT_TRUE(SameTensor(back, tensor));
  }
}

TEST_P(EachTransportTest, RefusesDataOfTheWrongSize) {
  Tensor tensor = RandomBytes(kMiB);
  ++tensor.spec.shape[0];
  const CallOptions call{.transport = GetParam()};
  const Client& client = CommonServer().client();
  EXPECT_TRUE(FailsWith(client.Slice(tensor, {}, call), StatusCode::kInvalidArgument, "input"));
  EXPECT_TRUE(FailsWith(client.Upload(tensor, call), StatusCode::kInvalidArgument, "tensor.data"));
}

TEST_P(EachTransportTest, ReturnsSeveralResultsOfAPipeline) {
  const Tensor large = RandomBytes(300 * kKiB + 1);
  const Tensor small = RandomBytes(5);
  Pipeline pipeline;
  for (const Tensor& tensor : {large, small, large}) pipeline.Return(pipeline.Slice(tensor, {}));
  for (int round = 0; round < 2; ++round) {
    ASSERT_OK_AND_ASSIGN(const RunResult run,
                         CommonServer().client().Run(pipeline, {.transport = GetParam()}));
    ASSERT_EQ(run.results.size(), 3);
    for (size_t i = 0; i < 3; ++i) {
      EXPECT_TRUE(SameTensor(std::get<TensorResult>(run.results[i]).output.tensor(),
                             i == 1 ? small : large));
    }
  }
}

INSTANTIATE_TEST_SUITE_P(All, EachTransportTest,
                         testing::Values(Transport::kAuto, Transport::kInline, Transport::kStream,
                                         Transport::kShared));

TEST(TransportTest, LargeCallsOnThisHostReuseSharedMemory) {
  Recorder recorder({CommonServer().address()});
  const Client client = ClientOf(recorder.address());
  const Tensor tensor = RandomBytes(kMiB);
  std::set<std::string> regions;
  for (int i = 0; i < 5; ++i) {
    EXPECT_TRUE(Echoes(client, tensor, tensor));
    ASSERT_TRUE(recorder.LastSlice().input().has_shared());
    regions.insert(recorder.LastSlice().input().shared().region());
  }
  EXPECT_LT(regions.size(), 5);
  EXPECT_TRUE(recorder.LastSlice().delivery().has_shared());
  EXPECT_EQ(recorder.Calls("Download").size(), 1);
  EXPECT_TRUE(recorder.Calls("Upload").empty());
}

TEST(TransportTest, AVeryLargeInputPassesThroughWindows) {
  Recorder recorder({CommonServer().address()});
  const Client client = Client::Create({.server = recorder.address(), .stripes = 3}).value();
  const Tensor tensor = RandomBytes(33 * kMiB + 5);
  EXPECT_TRUE(Echoes(client, tensor, tensor));
  std::set<std::string> windows;
  for (const RelayedCall& call : recorder.Calls("Upload")) {
    v1::UploadRequest request;
    ASSERT_TRUE(request.ParseFromString(call.requests.at(0)));
    EXPECT_TRUE(request.data().empty());
    if (request.has_stripe()) windows.insert(request.stripe().shared().region());
  }
  EXPECT_GT(recorder.Calls("Upload").size(), 4);
  EXPECT_LE(windows.size(), 3);
}

TEST(TransportTest, PartOfASharedTensorIsReadInPlace) {
  Recorder recorder({CommonServer().address()});
  const Client client = ClientOf(recorder.address());
  ASSERT_OK_AND_ASSIGN(const Tensor whole, client.AllocateShared({DataType::kUint8, {1000}}));
  std::ranges::copy(RandomBytes(1000).data.span(), whole.data.data());
  const Tensor part{{DataType::kUint8, {300}}, whole.data.Sub(101, 300)};
  EXPECT_TRUE(Echoes(client, part, part));
  EXPECT_EQ(recorder.LastSlice().input().shared().offset(), 101);
}

TEST(TransportTest, HeldResultsAreNotOverwrittenAndOutliveTheClient) {
  std::vector<std::pair<Tensor, Tensor>> held;
  {
    const Client client = ClientOf(CommonServer().address());
    Random random(1);
    // More than the library keeps in shared memory.
    for (int i = 0; i < 140; ++i) {
      const Tensor tensor = RandomBits(random, {DataType::kUint8, {128 * kKiB}});
      ASSERT_OK_AND_ASSIGN(const TensorResult result, client.Slice(tensor, {}));
      held.emplace_back(result.output.tensor(), tensor);
    }
  }
  for (const auto& [result, input] : held) EXPECT_TRUE(SameTensor(result, input));
}

TEST(TransportTest, ADistantServerGetsStripesOnSeparateConnections) {
  Recorder recorder({CommonServer().address()}, /*distant=*/true);
  const Client client = ClientOf(recorder.address());
  const Tensor tensor = RandomBytes(6 * kMiB + 5);
  size_t reported = 0;
  const auto on_progress = [&](size_t done, size_t total) {
    reported += done == total ? total : 0;
  };
  EXPECT_TRUE(Echoes(client, tensor, tensor, {.on_progress = on_progress}));
  EXPECT_EQ(reported, 2 * tensor.data.size());
  for (const char* method : {"Upload", "Download"}) {
    std::set<std::string> peers;
    for (const RelayedCall& call : recorder.Calls(method)) {
      peers.insert(call.peer);
      EXPECT_EQ(call.announced_bytes,
                std::ranges::max(call.requests, {}, &std::string::size).size());
    }
    EXPECT_EQ(peers.size(), 3) << method;
  }
  EXPECT_TRUE(FailsWith(client.AllocateShared(tensor.spec), StatusCode::kFailedPrecondition,
                        "shared memory needs the server's host"));
}

TEST(TransportTest, TheSocketOfAnotherServerIsNotUsed) {
  const TestServer other;
  ASSERT_OK_AND_ASSIGN(const ServerInfo other_info, other.client().GetServerInfo());
  const Relay relay({.servers = {CommonServer().address()}, .after = [&](RelayedCall& call) {
                       if (call.method == "GetServerInfo") {
                         EditResponse<v1::GetServerInfoResponse>(
                             call, [&](auto& info) { info.set_shm_socket(other_info.shm_socket); });
                       }
                       return absl::OkStatus();
                     }});
  const Client client = ClientOf(relay.address());
  const Tensor tensor = RandomBytes(kMiB);
  EXPECT_TRUE(FailsWith(client.AllocateShared(tensor.spec), StatusCode::kFailedPrecondition,
                        "another server"));
  EXPECT_TRUE(Echoes(client, tensor, tensor));
}

TEST(TransportTest, KeepsToASmallMessageLimit) {
  ServerOptions options = TestOptions();
  options.max_message_bytes = 256 * kKiB;
  const TestServer server(options);
  Recorder recorder({server.address()}, /*distant=*/true);
  const Tensor tensor = RandomBytes(kMiB);
  EXPECT_TRUE(Echoes(ClientOf(recorder.address()), tensor, tensor));
}

TEST(TransportTest, StreamsMemoryThatItDoesNotOwn) {
  const Tensor owner = RandomBytes(3 * kMiB);
  const Tensor borrowed{owner.spec, Bytes(nullptr, owner.data.data(), owner.data.size())};
  EXPECT_TRUE(Echoes(CommonServer().client(), borrowed, owner, {.transport = Transport::kStream}));
}

TEST(TransportTest, IdleRegionsGoBackToTheServer) {
  const TestServer server;
  const auto used = [&] { return server.client().GetServerInfo().value().host_used_bytes; };
  {
    ASSERT_OK_AND_ASSIGN(const Tensor shared,
                         server.client().AllocateShared({DataType::kUint8, {4 * kMiB}}));
    EXPECT_GE(used(), 4 * kMiB);
  }
  EXPECT_TRUE(Eventually([&] { return used() < 4 * kMiB; }));
}

TEST(TransportTest, ThreadsShareAClient) {
  const Client client = ClientOf(CommonServer().address());
  std::vector<std::future<void>> calls;
  for (size_t thread = 0; thread < 8; ++thread) {
    calls.push_back(client.Async([thread](const Client& copy) {
      Random random(thread);
      for (int i = 0; i < 10; ++i) {
        const Tensor tensor = RandomBits(random, {DataType::kUint8, {100'000 * (1 + i % 3)}});
        EXPECT_TRUE(Echoes(copy, tensor, tensor));
      }
    }));
  }
}

TEST(TransportLongTest, FiveGibibytesGoInAndOut) {
  // No stripe, chunk or 32-bit offset is a multiple of this block.
  const Bytes block = RandomBytes(1'000'003).data;
  const auto for_each_block = [&](const Tensor& tensor, const auto& visit) {
    for (size_t at = 0; at < tensor.data.size(); at += block.size()) {
      visit(tensor.data.Sub(at, std::min(block.size(), tensor.data.size() - at)));
    }
  };
  const TestServer server;
  Tensor tensor = Tensor::Allocate({DataType::kUint8, {5 * kGiB}});
  for_each_block(tensor,
                 [&](const Bytes& part) { std::copy_n(block.data(), part.size(), part.data()); });
  ASSERT_OK_AND_ASSIGN(const RemoteTensor remote, server.client().Upload(tensor));
  tensor = {};
  ASSERT_OK_AND_ASSIGN(tensor, server.client().Download(remote));
  ASSERT_EQ(tensor.data.size(), 5 * kGiB);
  int differing = 0;
  for_each_block(tensor, [&](const Bytes& part) {
    differing += part.view() != block.view().substr(0, part.size());
  });
  EXPECT_EQ(differing, 0);
}

}  // namespace
}  // namespace clserve
