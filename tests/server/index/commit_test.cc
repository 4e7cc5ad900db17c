// Commits among several servers, any of which may die, stall or be lied to at any step.
#include <future>
#include <map>
#include <random>
#include <set>

#include "absl/strings/match.h"
#include "tests/server/index/store_fixture.h"

namespace clserve {
namespace {

using Perform = absl::FunctionRef<absl::Status()>;
using testing::AnyOf;
using testing::ElementsAre;
using testing::EndsWith;
using testing::IsEmpty;

class CommitTest : public StoreFixture {
 protected:
  // A server that runs `event` just before its storage call number `step`, counting from 0. Once
  // `event` has returned false the server is dead, and none of its calls does anything.
  IndexStore ReplicaWith(int step, std::function<bool()> event) {
    steps_left_ = INT_MAX;
    alive_ = true;
    IndexStore store = Replica(
        [this, event = std::move(event)](absl::string_view, absl::string_view, Perform perform) {
          if (steps_left_-- == 0) alive_ = event();
          return alive_ ? perform() : absl::InternalError("dead");
        });
    steps_left_ = step;
    return store;
  }
  bool EventHappened() const { return steps_left_ < 0; }

  // The version in a.npy, as a backup job or a server of format 1 finds it.
  int VersionInFile() const {
    const std::string file = Load("a.npy");
    constexpr size_t kHeaderBytes = 128;
    int32_t version = kNone;
    if (!file.empty()) file.copy(reinterpret_cast<char*>(&version), sizeof(version), kHeaderBytes);
    return version;
  }

  void Reset(int version) {
    if (Version(*store_) == version) return;
    ASSERT_OK(Put(*store_, version));
  }

  // Calls `check(before, after, step)` for a creation, a replacement and a deletion, with each step
  // in turn until one is beyond the change's last.
  void ForEachChangeAndStep(const std::function<void(int, int, int)>& check) {
    for (const auto& [before, after] : {std::pair{kNone, 2}, {1, 2}, {1, kNone}}) {
      int step = 0;
      do {
        SCOPED_TRACE(absl::StrCat(before, " to ", after, ", step ", step));
        Reset(before);
        ExpireOutcomes();
        check(before, after, step++);
      } while (EventHappened() && !HasFailure());
      EXPECT_GT(step, 10);
    }
  }

  std::string NewId() { return absl::StrCat("request/", ++requests_); }

  int steps_left_ = 0;
  bool alive_ = true;
  int requests_ = 0;
};

TEST_F(CommitTest, ADeathAtAnyStepLeavesTheOldOrTheNewAndARetryAppliesItOnce) {
  ForEachChangeAndStep([&](int before, int after, int step) {
    const ChangeTerms terms{.request_id = NewId()};
    const bool acknowledged = Put(ReplicaWith(step, [] { return false; }), after, terms).ok();
    EXPECT_THAT(VersionInFile(), AnyOf(acknowledged ? after : before, after));
    const bool listed = !store_->Names("").value().empty();
    const int found = Version(*store_);
    EXPECT_TRUE(listed || found == kNone);
    const uint64_t found_generation = Generation();
    EXPECT_THAT(found, AnyOf(before, after));
    EXPECT_EQ(VersionInFile(), found);

    ASSERT_OK_AND_ASSIGN(const uint64_t generation, Put(*store_, after, terms));
    EXPECT_EQ(VersionInFile(), after);
    if (found == after && after != kNone) {
      EXPECT_EQ(generation, found_generation);
    }
    ASSERT_OK(Put(*store_, 3));
    EXPECT_EQ(Put(Replica(), after, terms).value(), generation);
    EXPECT_EQ(VersionInFile(), 3);
    EXPECT_THAT(FilesIn(".log/a"), ElementsAre(EndsWith(".entry")));
    std::filesystem::remove_all(directory_ / ".partial");
  });
}

TEST_F(CommitTest, AWriterThatStallsAtAnyStepHoldsNobodyUpAndUndoesNothing) {
  ForEachChangeAndStep([&](int /*before*/, int after, int step) {
    // The others go on until the number that the stalled one wants has been used and trimmed.
    uint64_t others = 0;
    const auto overtake = [&] {
      for (const int version : {3, kNone, 4}) others = Put(*store_, version).value();
      return true;
    };
    ASSERT_OK_AND_ASSIGN(const uint64_t own, Put(ReplicaWith(step, overtake), after));
    // A deletion reports the generation that it ended.
    const int expected = own >= others ? after : 4;
    EXPECT_EQ(VersionInFile(), expected);
    EXPECT_EQ(Version(*store_), expected);
    if (expected != kNone) {
      EXPECT_EQ(Generation(), std::max(own, others));
    }
  });
}

TEST_F(CommitTest, OfTwoChangesToOneGenerationExactlyOneIsMade) {
  ForEachChangeAndStep([&](int /*before*/, int after, int step) {
    const ChangeTerms terms{.if_generation = Generation()};
    absl::Status other = absl::AbortedError("");
    const auto race = [&] {
      other = Put(*store_, 3, terms).status();
      return true;
    };
    const absl::Status own = Put(ReplicaWith(step, race), after, terms).status();
    EXPECT_TRUE(FailsWith(own.ok() ? other : own, Code::kAborted));
    EXPECT_OK(own.ok() ? own : other);
    EXPECT_EQ(VersionInFile(), own.ok() ? after : 3);
  });
}

TEST_F(CommitTest, ARestoreAfterADeathIsNotOverwritten) {
  ASSERT_OK(Put(*store_, 9));
  const std::string backup = Load("a.npy");
  ForEachChangeAndStep([&](int /*before*/, int after, int step) {
    Put(ReplicaWith(step, [] { return false; }), after).IgnoreError();
    Save("a.npy", backup);
    EXPECT_EQ(Version(*store_), 9);
  });
}

TEST_F(CommitTest, AServerThatCannotWriteNeverGivesOneGenerationTwoVersions) {
  const IndexStore read_only =
      Replica([](absl::string_view call, absl::string_view, Perform perform) {
        return call == "Open" || call == "List" ? perform()
                                                : absl::FailedPreconditionError("read-only");
      });
  ForEachChangeAndStep([&](int before, int after, int step) {
    const uint64_t old_generation = Generation();
    Put(ReplicaWith(step, [] { return false; }), after).IgnoreError();
    const int version = Version(read_only);
    const uint64_t generation = read_only.Read("a").value().info.generation;
    EXPECT_THAT(version, AnyOf(before, after));
    EXPECT_EQ(generation, version == before ? old_generation : Generation());
  });
}

TEST_F(CommitTest, EachRestoreGetsAHigherGeneration) {
  std::vector<std::string> backups;
  for (const int version : {1, 2, 3}) {
    ASSERT_OK(Put(*store_, version));
    backups.push_back(Load("a.npy"));
  }
  uint64_t last = Put(*store_, kNone).value();
  for (const int version : {3, 1, 2, 1}) {
    Save("a.npy", backups[version - 1]);
    const uint64_t listed = store_->Describe("a").value().info.generation;
    EXPECT_EQ(Version(*store_), version);
    EXPECT_EQ(Generation(), listed);
    EXPECT_GT(listed, last);
    last = listed;
  }
}

TEST_F(CommitTest, AnInterruptedChangeIsNeverMade) {
  ASSERT_OK(Put(*store_, 1));
  ASSERT_OK_AND_ASSIGN(Change change,
                       Creation(*store_, {.name = "a"}, Tensor::Of<int32_t>({1, 1}, {2})));
  EXPECT_TRUE(
      FailsWith(store_->Commit("a", std::move(change), [] { return absl::CancelledError(); }),
                Code::kCancelled));
  EXPECT_EQ(Version(*store_), 1);
  EXPECT_THAT(FilesIn(".log/a"), ElementsAre("1.entry"));
  EXPECT_THAT(FilesIn(".partial"), IsEmpty());
}

TEST_F(CommitTest, FilesStayForTheirTimeAndNoLonger) {
  const ChangeTerms terms{.request_id = NewId()};
  ASSERT_OK(Put(*store_, 1));
  ASSERT_OK_AND_ASSIGN(const uint64_t generation, Put(*store_, 2, terms));
  // This one dies with its file written and its ticket made.
  bool dead = false;
  const IndexStore dying =
      Replica([&](absl::string_view call, absl::string_view key, Perform perform) {
        dead |= call == "Link" && absl::EndsWith(key, ".entry");
        return dead ? absl::InternalError("dead") : perform();
      });
  ASSERT_FALSE(Put(dying, 3).ok());
  using std::chrono::minutes;

  store_->Sweep(minutes(-10));
  EXPECT_THAT(FilesIn(".retired"), ElementsAre("a"));
  store_->Sweep(minutes(2));
  EXPECT_THAT(FilesIn(".retired"), IsEmpty());
  EXPECT_EQ(FilesIn(".partial").size(), 1);
  store_->Sweep(minutes(61));
  EXPECT_THAT(FilesIn(".partial"), IsEmpty());
  EXPECT_THAT(FilesIn(".log/a"), ElementsAre("2.entry"));
  EXPECT_EQ(Put(*store_, 2, terms).value(), generation);
  store_->Sweep(minutes(121));
  EXPECT_THAT(FilesIn(".outcomes"), IsEmpty());
  EXPECT_EQ(Version(*store_), 2);
}

// Two writers take turns at random storage calls. Either may die there, or be told, as NFS does
// when it has to send a call twice, that a call failed which did not. Each retries until it has an
// answer.
TEST_F(CommitTest, RandomChangesByTwoWritersFollowAModel) {
  std::mt19937 random(1);
  int next_version = 1;
  struct Applied {
    int version;
    std::optional<uint64_t> if_generation;
  };
  // In the order of time: a creation at twice its generation, and its deletion just after that.
  std::map<uint64_t, Applied> history;
  std::function<void(int)> change = [&](int depth) {
    const int version = random() % 4 == 0 ? kNone : next_version++;
    ChangeTerms terms{.request_id = NewId()};
    if (random() % 3 == 0) terms.if_generation = Generation();
    absl::StatusOr<uint64_t> generation = absl::InternalError("");
    while (absl::IsInternal(generation.status())) {
      bool dead = false;
      const IndexStore store =
          Replica([&](absl::string_view call, absl::string_view, Perform perform) {
            if (depth == 0 && random() % 30 == 0) change(1);
            dead |= random() % 100 == 0;
            if (dead) return absl::InternalError("dead");
            absl::Status status = perform();
            if (!status.ok() || random() % 4 != 0) return status;
            if (call == "Link" || call == "CreateFolder") return absl::AlreadyExistsError("");
            return call == "Move" || call == "Remove" ? absl::NotFoundError("") : status;
          });
      generation = Put(store, version, terms);
    }
    if (!generation.ok()) {
      EXPECT_TRUE((absl::IsAborted(generation.status()) && terms.if_generation) ||
                  (absl::IsNotFound(generation.status()) && version == kNone))
          << generation.status();
      return;
    }
    const uint64_t position = 2 * *generation + (version == kNone);
    EXPECT_TRUE(history.emplace(position, Applied{version, terms.if_generation}).second);
    EXPECT_EQ(Put(*store_, version, terms).value(), *generation);
  };
  for (int round = 0; round < 100 && !HasFailure(); ++round) {
    change(0);
    ExpireOutcomes();
    const int last = history.empty() ? kNone : history.rbegin()->second.version;
    EXPECT_EQ(VersionInFile(), last);
    EXPECT_EQ(Version(*store_), last);
  }
  EXPECT_GT(history.size(), 100);
  uint64_t generation = 0;
  for (const auto& [position, applied] : history) {
    EXPECT_EQ(applied.if_generation.value_or(generation), generation);
    if (applied.version == kNone) {
      EXPECT_EQ(position / 2, generation);
    }
    generation = applied.version == kNone ? 0 : position / 2;
  }
}

TEST_F(CommitTest, RacingThreadsGetDistinctGenerationsAndReadersSeeWholeIndexes) {
  constexpr int kWriters = 4;
  constexpr int kRounds = 10;
  ASSERT_OK(Put(*store_, 1));
  std::vector<std::future<std::vector<uint64_t>>> writers(kWriters);
  for (auto& writer : writers) {
    writer = std::async(std::launch::async, [this] {
      std::vector<uint64_t> generations(kRounds);
      for (uint64_t& generation : generations) generation = Put(*store_, 1).value();
      return generations;
    });
  }
  std::set<uint64_t> generations;
  uint64_t seen = 0;
  for (auto& writer : writers) {
    do {
      ASSERT_EQ(Version(*store_), 1);
      const uint64_t generation = Generation();
      ASSERT_GE(generation, seen);
      seen = generation;
    } while (writer.wait_for(std::chrono::microseconds(100)) != std::future_status::ready);
    for (const uint64_t generation : writer.get()) generations.insert(generation);
  }
  EXPECT_EQ(generations.size(), kWriters * kRounds);
  EXPECT_EQ(Generation(), *generations.rbegin());
}

}  // namespace
}  // namespace clserve
