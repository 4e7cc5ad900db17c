// A stall or a delay here is one that the test imposes, so the bounds hold on any machine.
#include "client/load/experiment.h"

#include <mutex>
#include <set>
#include <thread>

#include "client/load/format.h"
#include "clserve/v1/compute.pb.h"
#include "tests/client/common_server.h"
#include "tests/client/relay/relay.h"
#include "tests/support/status_matchers.h"

namespace clserve::load {
namespace {

using testing::Contains;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Not;

LoadTestOptions Brief(const std::string& server, const std::string& operation = "histogram") {
  return {.client = {.server = server},
          .workload = {.mix = {{operation}},
                       .input = {DataType::kUint8, {32, 48}},
                       .points = {DataType::kFloat32, {500, 8}},
                       .queries = 4,
                       .k = 3,
                       .index_options = {.algorithm = Algorithm::kBruteForce},
                       .check = 1,
                       .timeout = Seconds(60)},
          .concurrencies = {2},
          .warm_up = Seconds(0),
          .duration = Seconds(0.05)};
}

// A fixed number of requests, however slow the machine is.
LoadTestOptions Counted(LoadTestOptions options, int requests) {
  options.rates = {requests / options.duration.count()};
  return options;
}

// A relay that passes on the call with which a test sets up, and gives the others to `misbehave`.
Relay Misbehaving(const std::string& method,
                  const std::function<absl::Status(RelayedCall&, int)>& misbehave) {
  const auto calls = std::make_shared<std::atomic<int>>(0);
  return Relay({.servers = {CommonServer().address()}, .after = [=](RelayedCall& call) {
                  const int number = call.method == method ? (*calls)++ : 0;
                  return number == 0 ? absl::OkStatus() : misbehave(call, number);
                }});
}

TEST(LoadTest, EveryOperationPassesWithEveryKindOfData) {
  for (const char* operation : kOperationNames) {
    for (const Data data :
         {Data::kAuto, Data::kInline, Data::kStream, Data::kShared, Data::kResident}) {
      SCOPED_TRACE(absl::StrCat(operation, " ", kDataNames.at(data)));
      LoadTestOptions options = Counted(Brief(CommonServer().address(), operation), 8);
      options.workload.data = data;
      options.workload.keep = options.connection_per_worker = data == Data::kResident;
      ASSERT_OK_AND_ASSIGN(const Report report, RunLoadTest(options));
      EXPECT_THAT(report.failures, IsEmpty());
      EXPECT_EQ(report.runs[0].total.checked, 8);
    }
  }
  EXPECT_EQ(CommonServer().client().GetServerInfo().value().handles, 0);
}

TEST(LoadTest, AMixFollowsItsWeightsAndCountsBytes) {
  LoadTestOptions options = Counted(Brief(CommonServer().address()), 400);
  options.workload.mix = {{"histogram", 3}, {"upload", 1}};
  options.workload.check = 0.125;
  options.concurrencies = {1};
  ASSERT_OK_AND_ASSIGN(const Report report, RunLoadTest(options));
  const Tally& uploads = report.runs[0].by_operation.at("upload");
  const Tally& histograms = report.runs[0].by_operation.at("histogram");
  EXPECT_EQ(uploads.answers + histograms.answers, 400);
  EXPECT_NEAR(uploads.answers, 100, 30);
  EXPECT_EQ(uploads.checked, (uploads.answers + 7) / 8);
  EXPECT_EQ(uploads.bytes, uploads.answers * 32 * 48);
  EXPECT_EQ(histograms.bytes, histograms.answers * (32 * 48 + 256 * 8));
  EXPECT_GT(histograms.compute_seconds, 0);
}

TEST(LoadTest, AStallDelaysEveryRequestThatFallsDueInIt) {
  const Relay relay = Misbehaving("Histogram", [](RelayedCall& /*call*/, int number) {
    if (number == 1) std::this_thread::sleep_for(Seconds(0.5));
    return absl::OkStatus();
  });
  LoadTestOptions options = Counted(Brief(relay.address()), 200);
  options.concurrencies = {1};
  options.thresholds.max_p99 = Seconds(0.1);
  ASSERT_OK_AND_ASSIGN(const Report report, RunLoadTest(options));
  // One call of 200 was slow, which timing each from its start would leave out of p99.
  EXPECT_EQ(report.runs[0].total.answers, 200);
  EXPECT_GE(report.runs[0].total.latency.Percentile(1), 450);
  EXPECT_THAT(report.failures, Contains(HasSubstr("p99 is")));
}

TEST(LoadTest, AServerThatHangsTimesOutUnsentRequestsToo) {
  std::atomic<bool> over = false;
  const Relay relay = Misbehaving("Histogram", [&](RelayedCall& /*call*/, int /*number*/) {
    over.wait(false);
    return absl::OkStatus();
  });
  LoadTestOptions options = Counted(Brief(relay.address()), 100);
  options.workload.timeout = Seconds(0.2);
  const auto report = RunLoadTest(options);
  over = true;
  over.notify_all();
  ASSERT_OK(report);
  const Tally& total = report->runs[0].total;
  EXPECT_EQ(total.errors_by_code.at("DEADLINE_EXCEEDED").count, 100);
  EXPECT_GE(total.latency.Percentile(50), 199);
  EXPECT_THAT(report->failures, Contains(HasSubstr("no request was answered")));
}

TEST(LoadTest, OneWrongBitFailsTheTest) {
  const Relay relay = Misbehaving("Histogram", [](RelayedCall& call, int number) {
    if (number == 7) {
      EditResponse<v1::HistogramResponse>(call, [](auto& response) {
        (*response.mutable_counts()->mutable_tensor()->mutable_data())[8 * 200] ^= 1;
      });
    }
    return absl::OkStatus();
  });
  ASSERT_OK_AND_ASSIGN(const Report report, RunLoadTest(Counted(Brief(relay.address()), 20)));
  EXPECT_EQ(report.runs[0].total.wrong, 1);
  EXPECT_THAT(report.failures, Contains(HasSubstr("histogram: element 200 is")));
}

TEST(LoadTest, AStaleAnswerIsWrong) {
  std::vector<std::string> first;
  const Relay relay = Misbehaving("Histogram", [&](RelayedCall& call, int number) {
    if (number == 1) first = call.responses;
    call.responses = first;
    return absl::OkStatus();
  });
  LoadTestOptions options = Counted(Brief(relay.address()), 20);
  options.concurrencies = {1};
  ASSERT_OK_AND_ASSIGN(const Report report, RunLoadTest(options));
  EXPECT_GT(report.runs[0].total.wrong, 0);
}

TEST(LoadTest, ASearchThatSkipsTheNearestIsWrongThoughItsDistancesAreTrue) {
  const Relay relay(
      {.servers = {CommonServer().address()},
       .before =
           [](RelayedCall& call) {
             if (call.method != "Knn") return absl::OkStatus();
             v1::KnnRequest request;
             request.ParseFromString(call.requests[0]);
             request.set_k(2);
             call.requests[0] = request.SerializeAsString();
             call.announced_bytes = call.requests[0].size();
             return absl::OkStatus();
           },
       .after =
           [](RelayedCall& call) {
             if (call.method != "Knn") return absl::OkStatus();
             EditResponse<v1::KnnResponse>(call, [](auto& response) {
               for (v1::Value* value : {response.mutable_indices(), response.mutable_distances()}) {
                 value->mutable_tensor()->set_shape(1, 1);
                 value->mutable_tensor()->mutable_data()->erase(0,
                                                                value->tensor().data().size() / 2);
               }
             });
             return absl::OkStatus();
           }});
  LoadTestOptions options = Counted(Brief(relay.address(), "knn"), 5);
  options.workload.queries = options.workload.k = 1;
  ASSERT_OK_AND_ASSIGN(const Report report, RunLoadTest(options));
  EXPECT_EQ(report.runs[0].total.wrong, 5);
  EXPECT_THAT(report.runs[0].total.mistake, HasSubstr("query 0, indices"));
}

TEST(LoadTest, AWrongDistanceIsFoundOutsideTheScannedQueries) {
  // Of 128 queries, the odd ones are scanned.
  const Relay relay = Misbehaving("Knn", [](RelayedCall& call, int /*number*/) {
    EditResponse<v1::KnnResponse>(call, [](auto& response) {
      std::string& data = *response.mutable_distances()->mutable_tensor()->mutable_data();
      for (size_t at = 0; at < data.size(); at += 2 * data.size() / 128) data[at] ^= 1;
    });
    return absl::OkStatus();
  });
  LoadTestOptions options = Counted(Brief(relay.address(), "knn"), 5);
  options.workload.queries = 128;
  ASSERT_OK_AND_ASSIGN(const Report report, RunLoadTest(options));
  EXPECT_THAT(report.runs[0].total.mistake, HasSubstr("distances"));
}

// Its points are so coarse that many are equal, and the order of writing decides between them.
LoadTestOptions Changing(const std::string& server) {
  LoadTestOptions options = Counted(Brief(server), 200);
  options.workload.mix = {{"knn", 2}, {"upsert", 2}, {"remove"}, {"get"}};
  options.workload.points = {DataType::kUint8, {5000, 1}};
  options.workload.rows = 50;
  options.workload.k = 30;
  options.concurrencies = {4};
  return options;
}

TEST(LoadTest, SearchesAmongChangesAreCheckedAtTheirGeneration) {
  for (const char* name : {"", "load-changing"}) {
    LoadTestOptions options = Changing(CommonServer().address());
    options.workload.index_name = name;
    if (*name != '\0') options.workload.filter = 0.3;
    ASSERT_OK_AND_ASSIGN(const Report report, RunLoadTest(options));
    EXPECT_THAT(report.failures, IsEmpty());
    EXPECT_EQ(report.runs[0].total.checked, 200);
  }
}

TEST(LoadTest, AnAnswerFromAnotherGenerationIsWrong) {
  const Relay relay = Misbehaving("Knn", [](RelayedCall& call, int /*number*/) {
    EditResponse<v1::KnnResponse>(call, [](auto& response) { response.set_generation(0); });
    return absl::OkStatus();
  });
  ASSERT_OK_AND_ASSIGN(const Report report, RunLoadTest(Changing(relay.address())));
  EXPECT_THAT(report.failures, Contains(HasSubstr("knn: generation 0, query")));
}

TEST(LoadTest, AChangeWhoseOutcomeIsUnknownMakesNoAnswerWrong) {
  const Relay relay = Misbehaving("Upsert", [](RelayedCall& /*call*/, int number) {
    return number % 4 == 0 ? absl::DeadlineExceededError("lost") : absl::OkStatus();
  });
  ASSERT_OK_AND_ASSIGN(const Report report, RunLoadTest(Changing(relay.address())));
  EXPECT_GT(report.runs[0].total.errors, 0);
  EXPECT_EQ(report.runs[0].total.wrong, 0) << report.runs[0].total.mistake;
}

TEST(LoadTest, ErrorsAreCountedByCodeAndTheirTextStaysText) {
  const Relay relay = Misbehaving("Histogram", [](RelayedCall& /*call*/, int number) {
    return number % 4 == 0 ? absl::UnavailableError("<b>full</b>\x1b") : absl::OkStatus();
  });
  LoadTestOptions options = Counted(Brief(relay.address()), 20);
  options.client.retries = 0;
  options.thresholds.max_error_rate = 0.2;
  ASSERT_OK_AND_ASSIGN(const Report report, RunLoadTest(options));
  EXPECT_EQ(report.runs[0].total.errors_by_code.at("UNAVAILABLE").count, 5);
  EXPECT_EQ(report.runs[0].total.latency.count(), 15);
  EXPECT_THAT(report.failures, Contains(HasSubstr("5 of 20 requests failed")));
  EXPECT_THAT(FormatHtml(report), HasSubstr("&lt;b&gt;full"));
  EXPECT_THAT(FormatText(report), Not(HasSubstr("\x1b")));
}

TEST(LoadTest, TheSearchClimbsWhileRatesPassAndSaysIfNoneDoes) {
  // At most 100 answers a second.
  const Relay relay = Misbehaving("Histogram", [](RelayedCall& /*call*/, int /*number*/) {
    std::this_thread::sleep_for(Seconds(0.01));
    return absl::OkStatus();
  });
  LoadTestOptions options = Brief(relay.address());
  options.concurrencies = {1};
  options.find_rate = true;
  options.thresholds.max_p99 = Seconds(0.005);
  ASSERT_OK_AND_ASSIGN(const Report hopeless, RunLoadTest(options));
  EXPECT_THAT(hopeless.failures, Contains("no rate met the thresholds"));

  options.thresholds.max_p99 = Seconds(30);
  ASSERT_OK_AND_ASSIGN(const Report easy, RunLoadTest(options));
  EXPECT_THAT(easy.failures, IsEmpty());
  EXPECT_EQ(easy.found_rate, easy.runs[easy.headline].load.rate);
  EXPECT_GT(easy.found_rate, easy.runs[0].Throughput());
  EXPECT_LT(easy.found_rate, 110);
}

TEST(LoadTest, WorkersAreDealtAmongServersOnTheirOwnConnections) {
  std::mutex mutex;
  std::set<std::string> peers[2];
  const auto watch = [&](int server) {
    return Relay({.servers = {CommonServer().address()}, .before = [&, server](RelayedCall& call) {
                    const std::lock_guard lock(mutex);
                    if (call.method == "Knn") peers[server].insert(call.peer);
                    return absl::OkStatus();
                  }});
  };
  const Relay relays[] = {watch(0), watch(1)};
  LoadTestOptions options = Counted(Brief("", "knn"), 10);
  options.servers = {relays[0].address(), relays[1].address()};
  options.concurrencies = {5};
  options.connection_per_worker = true;
  options.workload.index_name = "load";
  ASSERT_OK_AND_ASSIGN(const Report report, RunLoadTest(options));
  EXPECT_THAT(report.failures, IsEmpty());
  EXPECT_EQ(peers[0].size(), 3);
  EXPECT_EQ(peers[1].size(), 2);
  EXPECT_THAT(CommonServer().client().ListIndexes().value(), IsEmpty());
}

TEST(LoadTest, AnExistingIndexIsLeftAlone) {
  const Client& client = CommonServer().client();
  ASSERT_OK(client.CreateIndex(Tensor::Of<float>({1, 1}, {0}), {.name = "precious"}));
  LoadTestOptions options = Brief(CommonServer().address(), "knn");
  options.workload.index_name = "precious";
  EXPECT_TRUE(FailsWith(RunLoadTest(options), absl::StatusCode::kAlreadyExists));
  EXPECT_OK(client.DeleteIndex("precious"));
}

}  // namespace
}  // namespace clserve::load
