// Changes to the rows of a named index, among servers that compact, trim, die and are lied to.
#include <future>
#include <numeric>
#include <random>

#include "absl/strings/match.h"
#include "server/base/await.h"
#include "server/index/index_catalog.h"
#include "tests/server/index/store_fixture.h"
#include "tests/server/opencl/test_devices.h"
#include "tests/support/eventually.h"
#include "tests/support/gate.h"

namespace clserve {
namespace {

using Perform = absl::FunctionRef<absl::Status()>;
using testing::AnyOf;
using testing::ElementsAre;
// Each live row's id and only coordinate, in order.
using Contents = std::vector<std::pair<int64_t, int32_t>>;

constexpr CompactionGoal kOneSegment{.max_segments = 1, .settle_newest = true, .max_dead_share = 0};

class RowChangeTest : public StoreFixture {
 protected:
  struct Server {
    std::unique_ptr<IndexCatalog> catalog;
    std::shared_ptr<NamedIndex> index = catalog->Find("a").value();
  };

  Server Start(ObjectStore::Interceptor interceptor = nullptr) {
    return {
        std::make_unique<IndexCatalog>(Replica(std::move(interceptor)), scheduler_, machine_.host)};
  }

  static absl::StatusOr<LoadedSnapshotPtr> Newest(const Server& server) {
    return Await(server.index->CurrentToChange(/*compared=*/true, NeverInterrupt));
  }

  absl::StatusOr<RowOutcome> Upsert(const Server& server, int64_t id, int32_t value,
                                    std::string request_id = "") {
    ASSIGN_OR_RETURN(const LoadedSnapshotPtr snapshot,
                     Await(server.index->CurrentToChange(/*compared=*/false, NeverInterrupt)));
    const LabelPiece labels = LabelPiece::Whole({.rows = 1, .ids = Series::Of<int64_t>({id})});
    const auto fill = [&](const Bytes& target) {
      std::memcpy(target.data(), &value, sizeof(value));
      return absl::OkStatus();
    };
    RowChange change{.terms = {std::move(request_id)}, .origin = snapshot->state.origin};
    ASSIGN_OR_RETURN(PackedRows rows,
                     PackRows(sizeof(value), fill, {&labels, 1}, machine_.host, IfNoRoom::kFail));
    ASSIGN_OR_RETURN(change.rows, SegmentOfPackedRows(std::move(rows), snapshot->info));
    return Await(server.index->ChangeRows(std::move(change), NeverInterrupt));
  }

  static absl::StatusOr<RowOutcome> Delete(const Server& server, int64_t id,
                                           std::string request_id) {
    return Await(server.index->ChangeRows({.kind = RowChange::Kind::kDelete,
                                           .terms = {std::move(request_id)},
                                           .ids = Series::Of<int64_t>({id})},
                                          NeverInterrupt));
  }

  static Contents ContentsOf(const absl::StatusOr<LoadedSnapshotPtr>& snapshot) {
    EXPECT_OK(snapshot);
    Contents rows;
    if (!snapshot.ok()) return rows;
    for (const HeldSegment& segment : (*snapshot)->state.segments) {
      const Labels& labels = *segment.labels;
      const Tensor points = {segment.points->spec(), segment.host_points};
      segment.live.ForEach([&](int64_t row) {
        rows.emplace_back(labels.ids ? labels.ids->Int64At(row) : labels.NumberAt(row),
                          points.As<int32_t>()[row]);
      });
    }
    return rows;
  }

  static absl::StatusOr<LoadedSnapshotPtr> At(const Server& server, uint64_t generation) {
    return Await(server.index->Current({.at_generation = generation}, ServedIndex::Use::kRows,
                                       NeverInterrupt));
  }

  std::vector<std::string> LogFiles(absl::string_view suffix) const {
    std::vector<std::string> files = FilesIn(".log/a");
    std::erase_if(files, [&](const std::string& file) { return !absl::EndsWith(file, suffix); });
    return files;
  }

  TestDevices machine_{16 * kMiB};
  Scheduler scheduler_{machine_.devices, 32};
};

TEST_F(RowChangeTest, ADeathAtAnyStepOfAFirstChangeAndItsCompactionLosesAndRepeatsNothing) {
  const Contents before = {{0, 1}};
  const Contents after = {{0, 1}, {7, 2}};
  std::atomic<int> steps_left = -1;
  int step = 0;
  for (; steps_left < 0 && !HasFailure(); ++step) {
    SCOPED_TRACE(step);
    ASSERT_OK_AND_ASSIGN(const uint64_t made, Put(*store_, 1));
    const std::string request_id = absl::StrCat("request ", step);
    ExpireOutcomes();
    steps_left = step;
    bool acknowledged = false;
    {
      const Server dying = Start([&](absl::string_view, absl::string_view, Perform perform) {
        return steps_left-- > 0 ? perform() : absl::InternalError("dead");
      });
      acknowledged = Upsert(dying, 7, 2, request_id).ok();
      dying.index->Compact(kOneSegment).IgnoreError();
    }
    const Server next = Start();
    EXPECT_THAT(ContentsOf(Newest(next)), AnyOf(acknowledged ? after : before, after));
    EXPECT_THAT(store_->Names("").value(), ElementsAre("a"));
    EXPECT_EQ(Upsert(next, 7, 2, request_id).value().info.generation, made + 1);
    EXPECT_EQ(ContentsOf(Newest(next)), after);
    EXPECT_FALSE(std::filesystem::exists(directory_ / "a.npy"));
  }
  EXPECT_GT(step, 30);
}

// Any storage call may fail for good, or be reported as failed though it was made, as on NFS.
TEST_F(RowChangeTest, RandomChangesCompactionsTrimsAndRestartsFollowAModel) {
  std::mt19937 random(1);
  std::atomic<uint32_t> calls = 0;
  std::atomic<bool> is_faulty = true;
  const auto start = [&] {
    return Start([&](absl::string_view call, absl::string_view, Perform perform) {
      const uint32_t luck = ++calls * 2654435761U >> 8;
      if (is_faulty && luck % 150 == 0) return absl::InternalError("injected");
      absl::Status status = perform();
      return status.ok() && call == "Link" && luck % 5 == 0 ? absl::AlreadyExistsError("") : status;
    });
  };
  ASSERT_OK_AND_ASSIGN(uint64_t generation, Put(*store_, 1));
  std::array<std::optional<Server>, 2> servers = {start(), start()};
  Contents model = {{0, 1}};
  std::vector<std::function<absl::StatusOr<RowOutcome>(const Server&)>> sent;
  const uint64_t first = generation + 1;
  for (int step = 0; step < 400 && !HasFailure(); ++step) {
    SCOPED_TRACE(step);
    const auto any = [&]() -> std::optional<Server>& { return servers[random() % 2]; };
    const int64_t id = random() % 20;
    const bool deletes = step > 0 && random() % 3 == 0;
    sent.emplace_back([this, id, step, deletes](const Server& server) {
      const std::string request_id = absl::StrCat(step);
      return deletes ? Delete(server, id, request_id) : Upsert(server, id, step, request_id);
    });
    is_faulty = true;
    absl::StatusOr<RowOutcome> outcome = absl::InternalError("");
    while (absl::IsInternal(outcome.status())) outcome = sent.back()(*any());
    ASSERT_OK(outcome);
    EXPECT_EQ(outcome->info.generation, ++generation);
    EXPECT_EQ(outcome->removed_rows,
              std::erase_if(model, [&](auto row) { return row.first == id; }));
    if (!deletes) model.emplace_back(id, step);
    if (random() % 8 == 0) any()->index->Compact(kOneSegment).IgnoreError();
    if (random() % 8 == 0) store_->MakeRoom("a");
    if (random() % 30 == 0) any().emplace(start());

    is_faulty = false;
    if (random() % 3 == 0) {
      EXPECT_EQ(ContentsOf(Newest(*any())), model);
    }
    const size_t earlier = random() % sent.size();
    EXPECT_EQ(sent[earlier](*any()).value().info.generation, first + earlier);
  }
  EXPECT_EQ(ContentsOf(Newest(Start())), model);
}

TEST_F(RowChangeTest, ChangesThatWaitTogetherShareAnEntryAndEachHasItsOwnGeneration) {
  constexpr int kWriters = 20;
  ASSERT_OK(Put(*store_, 1));
  Gate gate;
  const Server server = Start([&](absl::string_view call, absl::string_view key, Perform perform) {
    if (call == "Link" && absl::EndsWith(key, ".entry")) gate.Pass();
    return perform();
  });
  const uint64_t before = Upsert(server, 0, 0).value().info.generation;
  gate.Close();
  std::vector<std::future<uint64_t>> writers;
  for (int i = 1; i <= kWriters; ++i) {
    writers.push_back(std::async(std::launch::async,
                                 [&, i] { return Upsert(server, i, i).value().info.generation; }));
  }
  EXPECT_TRUE(Eventually([&] { return gate.waiting() == 1; }));
  std::this_thread::sleep_for(std::chrono::milliseconds(200));
  gate.Open();
  // A server that starts now finds each generation in the log.
  const Server late = Start();
  for (int i = 1; i <= kWriters; ++i) {
    const uint64_t generation = writers[i - 1].get();
    const Contents rows = ContentsOf(At(server, generation));
    EXPECT_EQ(rows.size(), generation - before + 1);
    EXPECT_EQ(rows.back().first, i);
    EXPECT_EQ(ContentsOf(At(late, generation)), rows);
  }
  EXPECT_LT(server.catalog->context().counters.commits, kWriters / 2);
  EXPECT_LE(Newest(server).value()->segments.size(), 2);
}

// Just before each of the slow server's commits, the fast one tries to make one of its own.
TEST_F(RowChangeTest, AWriterThatKeepsLosingGetsTheRightOfWay) {
  ASSERT_OK(Put(*store_, 1));
  std::atomic<bool> saw_claim = false;
  const Server fast = Start([&](absl::string_view call, absl::string_view key, Perform perform) {
    absl::Status status = perform();
    if (status.ok() && call == "Open" && absl::EndsWith(key, "/claim")) saw_claim = true;
    return status;
  });
  ASSERT_OK(Upsert(fast, 1, 1));
  ASSERT_OK(fast.index->Compact(kOneSegment));
  std::future<void> rival;
  int attempts = 0;
  const auto overtaken = [&](absl::string_view call, absl::string_view key, Perform perform) {
    if (call != "Link" || !absl::EndsWith(key, ".entry")) return perform();
    if (++attempts > 20) return absl::DeadlineExceededError("starved");
    if (rival.valid()) rival.get();
    saw_claim = false;
    rival = std::async(std::launch::async, [&] { Upsert(fast, 0, 0).IgnoreError(); });
    while (!saw_claim &&
           rival.wait_for(std::chrono::milliseconds(1)) != std::future_status::ready) {
    }
    return perform();
  };
  const auto expect_success = [&](const absl::Status& status) {
    EXPECT_OK(status);
    EXPECT_GT(std::exchange(attempts, 0), 1);
    if (rival.valid()) rival.get();
    EXPECT_THAT(LogFiles("claim"), testing::IsEmpty());
  };
  {
    const Server slow = Start(overtaken);
    expect_success(Upsert(slow, 2, 2).status());
    expect_success(slow.index->Compact({.max_dead_share = 0}));
    EXPECT_EQ(ContentsOf(Newest(fast)), (Contents{{1, 1}, {2, 2}, {0, 0}}));
  }
  expect_success(Put(Replica(overtaken), 2).status());
}

TEST_F(RowChangeTest, TheClaimOfADeadServerIsRemoved) {
  ASSERT_OK(Put(*store_, 1));
  Save(".log/a/claim", "");
  EXPECT_OK(Upsert(Start(), 1, 1));
  EXPECT_THAT(LogFiles("claim"), testing::IsEmpty());
}

TEST_F(RowChangeTest, NobodyWaitsForAClaimThatIsOlderThanAnyMayLast) {
  ASSERT_OK(Put(*store_, 1));
  Save(".log/a/claim", std::string(sizeof(uint32_t), '\xff'));
  int looks = 0;
  const IndexStore store =
      Replica([&](absl::string_view call, absl::string_view key, Perform perform) {
        if (!absl::EndsWith(key, "/claim")) return perform();
        if (call == "Open") ++looks;
        // Skipping this call leaves the file's time in 1970.
        return call == "Age" ? absl::OkStatus() : perform();
      });
  EXPECT_OK(Put(store, 2));
  EXPECT_EQ(looks, 1);
  EXPECT_THAT(LogFiles("claim"), testing::IsEmpty());
}

TEST_F(RowChangeTest, OutcomesAreFoundInALogThatHasStartedAnew) {
  ASSERT_OK(Put(*store_, 1));
  for (int version = 2; version < 6; ++version) ASSERT_OK(Put(*store_, version));
  std::filesystem::remove_all(directory_ / ".log");
  ASSERT_OK_AND_ASSIGN(const uint64_t generation, Put(Replica(), 6, {.request_id = "once"}));
  EXPECT_EQ(Put(*store_, 6, {.request_id = "once"}).value(), generation);
}

TEST(HistoryTest, OldGenerationsExpireEarlyWhenThereIsNoRoomForThem) {
  for (const size_t room_bytes : {kMiB, size_t{0}}) {
    Budget room("the room", room_bytes);
    History history;
    // Each gap in the generations starts a new stretch.
    for (const uint64_t generation : {10, 20, 30, 40}) {
      const DeltaPtr delta = std::make_shared<const Delta>(Delta{.generation = generation + 1});
      history.Record({.info = {.generation = generation}}, {&delta, 1}, room);
      history.TakeExpired();
    }
    EXPECT_EQ(history.FindRecipe(21).has_value(), room_bytes > 0);
    EXPECT_TRUE(history.FindRecipe(31).has_value());
    history = {};
    EXPECT_EQ(room.used(), 0);
  }
}

TEST_F(RowChangeTest, ReplicasShareSegmentsBetweenGenerationsAndAdoptCompactions) {
  ASSERT_OK(Put(*store_, 1));
  const Server writer = Start();
  const Server reader = Start();
  const SegmentPtr loaded = Newest(reader).value()->segments[0].segment;
  for (int id = 1; id < 10; ++id) {
    ASSERT_OK(Upsert(writer, id, id));
    EXPECT_EQ(Newest(reader).value()->segments[0].segment, loaded);
  }
  ASSERT_OK(writer.index->Compact(kOneSegment));
  EXPECT_TRUE(Eventually([&] { return reader.index->loaded()->segments.size() == 1; }));
  EXPECT_EQ(ContentsOf(Newest(reader)), ContentsOf(Newest(writer)));
}

TEST_F(RowChangeTest, TrimmingKeepsRecentGenerationsAndThenOnlyLiveRows) {
  ASSERT_OK_AND_ASSIGN(const uint64_t made, Put(*store_, 1));
  {
    const Server server = Start();
    for (int value = 2; value < 6; ++value) {
      ASSERT_OK(Upsert(server, 0, value));
      ASSERT_OK(server.index->Compact(kOneSegment));
    }
  }
  ASSERT_OK(store_->LogOf("a").Trim());
  EXPECT_EQ(ContentsOf(At(Start(), made)), (Contents{{0, 1}}));
  EXPECT_EQ(ContentsOf(At(Start(), made + 2)), (Contents{{0, 3}}));
  store_->MakeRoom("a");
  EXPECT_TRUE(FailsWith(At(Start(), made + 2), Code::kAborted, "collected"));
  EXPECT_EQ(LogFiles(".entry").size(), 1);
  EXPECT_EQ(LogFiles(".npy").size(), 1);
  EXPECT_EQ(ContentsOf(Newest(Start())), (Contents{{0, 5}}));
}

TEST_F(RowChangeTest, DamageToAnyFileOfAChangedIndexIsReportedUntilItIsReplaced) {
  ASSERT_OK(Put(*store_, 1));
  {
    const Server server = Start();
    for (const int id : {1, 2}) ASSERT_OK(Upsert(server, id, id));
  }
  store_->MakeRoom("a");
  for (const std::string& name : FilesIn(".log/a")) {
    const std::string key = ".log/a/" + name;
    const std::string whole = Load(key);
    for (size_t at = 0; at < whole.size(); at += 13) {
      std::string damaged = whole;
      damaged[at] ^= 1;
      Save(key, damaged);
      EXPECT_TRUE(FailsWith(Newest(Start()), Code::kDataLoss)) << name << " at " << at;
    }
    Save(key, whole);
  }
  std::filesystem::remove(directory_ / ".log/a" / LogFiles(".npy")[0]);
  EXPECT_TRUE(FailsWith(Newest(Start()), Code::kDataLoss, "missing"));
  ASSERT_OK(Put(*store_, 4));
  EXPECT_EQ(ContentsOf(Newest(Start())), (Contents{{0, 4}}));
}

}  // namespace
}  // namespace clserve
