// A server whose driver fails, hangs or is held up at a chosen moment.
#include "reference/histogram.h"
#include "server/server.h"
#include "tests/support/eventually.h"
#include "tests/support/gate.h"
#include "tests/support/status_matchers.h"
#include "tests/support/tensors.h"
#include "tests/support/test_server.h"

namespace clserve {
namespace {

class FaultTest : public testing::Test {
 protected:
  void Start(ServerOptions options = TestOptions()) {
    options.device.poison_buffers = false;
    options.device.inject_fault = [this](DriverCall call) {
      if (call == DriverCall::kLaunch) ++launches_;
      if (call == DriverCall::kWait) gate_.Pass();
      if (call == DriverCall::kAllocate && out_of_memory_)
        return absl::ResourceExhaustedError("injected");
      if (call == DriverCall::kLaunch && bad_launch_) return absl::InternalError("injected");
      return lost_ ? absl::InternalError("injected") : absl::OkStatus();
    };
    server_ = Server::Create(options).value();
    // Opening a device may run a trial kernel.
    launches_ = 0;
    client_ = Client::Create({.server = server_->address(), .retries = 0}).value();
    ASSERT_TRUE(IsRight(client_->Histogram(image_)));
  }

  ~FaultTest() override { gate_.Open(); }

  testing::AssertionResult IsRight(const absl::StatusOr<HistogramResult>& result) const {
    if (!result.ok()) return testing::AssertionFailure() << result.status();
    return SameTensor(result->counts.tensor(), reference::Histogram(image_).counts);
  }

  // A call that is on the device, and stays there until the gate opens.
  std::future<absl::StatusOr<HistogramResult>> HeldCall(const Input& input) {
    gate_.Close();
    const int before = gate_.waiting();
    auto call = client_->Async([input](const Client& client) { return client.Histogram(input); });
    EXPECT_TRUE(Eventually([&] { return gate_.waiting() > before; }));
    return call;
  }

  Random random_{1};
  const Tensor image_ = RandomBits(random_, {DataType::kUint8, {1000}});
  Gate gate_;
  std::atomic<int> launches_ = 0;
  std::atomic<bool> out_of_memory_ = false;
  std::atomic<bool> bad_launch_ = false;
  std::atomic<bool> lost_ = false;
  std::unique_ptr<Server> server_;
  std::optional<Client> client_;
};

TEST_F(FaultTest, AFailedAllocationOrLaunchFailsOneCall) {
  Start();
  out_of_memory_ = true;
  EXPECT_TRUE(FailsWith(client_->Histogram(image_), absl::StatusCode::kResourceExhausted));
  out_of_memory_ = false;
  bad_launch_ = true;
  EXPECT_TRUE(FailsWith(client_->Histogram(image_), absl::StatusCode::kInternal));
  bad_launch_ = false;
  EXPECT_TRUE(IsRight(client_->Histogram(image_)));
  EXPECT_OK(client_->CheckHealth());
  EXPECT_OK(server_->Failure());
  EXPECT_EQ(client_->ListDevices().value()[0].used_bytes, 0);
}

TEST_F(FaultTest, ALostDeviceEndsServing) {
  Start();
  lost_ = true;
  EXPECT_TRUE(FailsWith(client_->Histogram(image_), absl::StatusCode::kInternal));
  ASSERT_TRUE(Eventually([&] { return !client_->CheckHealth("liveness").ok(); }));
  EXPECT_TRUE(FailsWith(server_->Failure(), absl::StatusCode::kUnavailable, "lost"));
  EXPECT_TRUE(FailsWith(client_->Histogram(image_), absl::StatusCode::kUnavailable));
}

TEST_F(FaultTest, AHungDeviceEndsServing) {
  // The first server leaves the kernel in the driver's cache, so the second waits for no compiler.
  Start();
  ServerOptions options = TestOptions();
  options.device_timeout = Seconds(2);
  Start(options);
  auto call = HeldCall(image_);
  EXPECT_TRUE(Eventually([&] { return !client_->CheckHealth().ok(); }));
  EXPECT_TRUE(FailsWith(server_->Failure(), absl::StatusCode::kUnavailable, "hung"));
  gate_.Open();
}

TEST_F(FaultTest, ADrainAnswersAcceptedCallsAndRefusesNewOnes) {
  Start();
  auto call = HeldCall(image_);
  const std::jthread stopping([this] { server_.reset(); });
  EXPECT_TRUE(Eventually([&] { return !client_->CheckHealth().ok(); }));
  EXPECT_OK(client_->CheckHealth("liveness"));
  EXPECT_TRUE(
      FailsWith(client_->Histogram(image_), absl::StatusCode::kUnavailable, "shutting down"));
  gate_.Open();
  EXPECT_TRUE(IsRight(call.get()));
}

TEST_F(FaultTest, ACallFinishesThoughItsValueIsReleased) {
  Start();
  ASSERT_OK_AND_ASSIGN(RemoteTensor remote, client_->Upload(image_));
  auto call = HeldCall(RemoteTensor{remote.spec, remote.handle});
  remote.lease.reset();
  EXPECT_TRUE(Eventually([&] { return client_->GetServerInfo().value().handles == 0; }));
  gate_.Open();
  EXPECT_TRUE(IsRight(call.get()));
  EXPECT_TRUE(Eventually([&] { return client_->ListDevices().value()[0].used_bytes == 0; }));
}

TEST_F(FaultTest, ExpiredCallsNeverReachTheDevice) {
  Start();
  const int launches_per_call = launches_;
  gate_.Close();
  // Calls take the device's places until one has to wait, and expires there.
  for (int calls = 0; calls == gate_.waiting(); ++calls) {
    EXPECT_TRUE(FailsWith(client_->Histogram(image_, {}, {.timeout = Seconds(0.3)}),
                          absl::StatusCode::kDeadlineExceeded));
  }
  const int running = gate_.waiting();
  // The server's own clock gives the call a moment longer than the client's does.
  ASSERT_TRUE(Eventually([&] { return server_->Readings().devices[0].waiting_jobs == 0; }));
  gate_.Open();
  server_.reset();
  EXPECT_EQ(launches_, (1 + running) * launches_per_call);
}

TEST_F(FaultTest, AtTheLimitOfCallsHealthIsStillAnswered) {
  ServerOptions options = TestOptions();
  options.max_calls = 2;
  Start(options);
  ASSERT_TRUE(Eventually([&] { return server_->Readings().calls == 0; }));
  auto first = HeldCall(image_);
  auto second = client_->Async([this](const Client& client) { return client.Histogram(image_); });
  ASSERT_TRUE(Eventually([&] { return server_->Readings().calls == 2; }));
  EXPECT_TRUE(FailsWith(client_->Histogram(image_), absl::StatusCode::kUnavailable, "limit of 2"));
  EXPECT_OK(client_->CheckHealth());
  gate_.Open();
  EXPECT_TRUE(IsRight(first.get()));
  EXPECT_TRUE(IsRight(second.get()));
}

}  // namespace
}  // namespace clserve
