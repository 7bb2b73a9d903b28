#include <unistd.h>

#include <filesystem>
#include <thread>

#include "server/persistence/salvage.h"
#include "tests/persistence/test_daemon.h"

namespace replayring {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

class Folders : public testing::Test {
 protected:
  void Restart(bool clean) {
    Ok(clean ? daemon->checkpointer->Run(/*at_shutdown=*/true) : daemon->log.Flush());
    daemon.emplace(folder, daemon->world.ticks + 1000);
    Ok(daemon->started);
  }

  void Patch(const Batch& batch, int64_t value) {
    const Tensor handles = HandlesOf(batch);
    Ok(Update(daemon->table(),
              {handles, MakeValues(std::vector<int64_t>(handles.shape()[0], value))}));
  }

  // Every kind of file, and a log that goes on after the checkpoint.
  void FillEveryKindOfFile() {
    daemon->Create("stream_capacity: 12 slice_len: 2 cross_episodes: true");
    const Ownership owned = Ok(daemon->Open({{"fast", "slow"}, 1}));
    Ok(daemon->Write(owned, 1, Steps(2, 500)));
    for (int first = 0; first < 40; first += 2) {
      Ok(daemon->Write(owned, 0, Steps(2, first)));
      Ok(daemon->log.Flush());
    }
    Patch(Ok(daemon->Sample({1})), 500);
    Ok(daemon->parameters.Publish("policy", MakeValues({7})));
    Ok(daemon->checkpointer->Run());
    for (int first = 40; first < 46; first += 2) {
      Ok(daemon->Write(owned, 0, Steps(2, first)));
      Ok(daemon->log.Flush());
    }
  }

  FakeFolder folder;
  std::optional<TestDaemon> daemon{std::in_place, folder};
};

TEST_F(Folders, ACleanRestartIsInvisibleHoweverOftenItHappens) {
  const auto run = [](int restarts_at_each_step) {
    FakeFolder folder;
    std::optional<TestDaemon> daemon(std::in_place, folder);
    daemon->Create(
        "stream_capacity: 9 max_records: 14 slice_len: 3 seed: 5 samples_per_insert: 2 "
        "ratio_tolerance: 9");
    const Ownership owned = Ok(daemon->Open({{"a", "b"}, 1}));
    std::string trace;
    for (int step = 0; step < 30; ++step) {
      trace += daemon->Write(owned, step % 2, Steps(2, step)).status().ToString();
      if (const auto batch = daemon->Sample({1}); batch.ok()) trace += batch->slices.DebugString();
      trace += daemon->table().Stats().DebugString();
      for (int i = 0; i < restarts_at_each_step; ++i) {
        Ok(daemon->checkpointer->Run(/*at_shutdown=*/true));
        daemon.emplace(folder, daemon->world.ticks + 1000);
      }
    }
    return trace;
  };
  EXPECT_THAT(run(0), HasSubstr("learners to sample more"));
  EXPECT_EQ(run(0), run(2));
}

TEST_F(Folders, ASeedRepeatsItsPriorityDrawsThroughRestartsAndDroppedStreams) {
  const auto run = [](bool restarts) {
    FakeFolder folder;
    std::optional<TestDaemon> daemon(std::in_place, folder);
    daemon->Create(
        "stream_capacity: 50 seed: 1 fallback: FALLBACK_PRIORITY priority_key { path: 'value' }");
    std::string trace;
    for (int step = 0; step < 12; ++step) {
      const std::string stream(1, static_cast<char>('a' + step % 4));
      Ok(daemon->Write(Ok(daemon->Open({{stream}, 1})), 0, Steps(step < 4 ? 60 : 20, step)));
      if (step == 5) Ok(daemon->table().DropStream("a", {}).OrTimeout());
      trace += Ok(daemon->Sample({9})).slices.DebugString();
      if (!restarts) continue;
      Ok(daemon->checkpointer->Run(/*at_shutdown=*/true));
      daemon.emplace(folder, daemon->world.ticks + 1000);
    }
    return trace;
  };
  EXPECT_EQ(run(false), run(true));
}

TEST_F(Folders, AWriterStaysFencedFromADroppedStreamThroughRestarts) {
  daemon->Create("stream_capacity: 9");
  const Ownership old = Ok(daemon->Open({{"a"}, 1}));
  Ok(daemon->Open({{"a"}, 2}));
  Ok(daemon->table().DropStream("a", {}).OrTimeout());
  for (const bool clean : {false, true}) {
    Restart(clean);
    EXPECT_TRUE(Fails(daemon->Open({{"a"}, 1, old.epoch}), Reason::kFenced, ""));
  }
}

TEST_F(Folders, AfterALossNothingIsDurableUntilAllIsSavedAgainWhateverFailsMeanwhile) {
  FillEveryKindOfFile();
  std::mt19937_64 random(1);
  for (int round = 0; round < 30; ++round) {
    const FakeFolder::Files files = folder.Visible();
    auto victim = std::next(files.begin(), static_cast<ptrdiff_t>(random() % files.size()));
    // A daemon relies on these only once it has written them itself.
    if (victim->first.starts_with("checkpoint.")) victim = files.begin();
    Ok(folder.Remove(victim->first));
    const uint64_t event = Ok(daemon->Write(Ok(daemon->Open({{"fast"}, 1})), 0, Steps(2, round)));
    EXPECT_FALSE(daemon->log.Flush().ok());
    folder.failure_odds = 40;
    folder.before_step = [&] {
      if (daemon->log.durable() < event) return;
      FakeFolder copy(folder.AfterPowerLoss(random));
      EXPECT_EQ(TestDaemon(copy).Read("fast"), daemon->Read("fast")) << victim->first;
    };
    while (!daemon->checkpointer->Run().ok()) continue;
    folder.failure_odds = 0;
    Ok(daemon->log.Flush());
    ASSERT_GE(daemon->log.durable(), event);
    std::exchange(folder.before_step, {})();
  }
}

TEST_F(Folders, HandlesGoStaleInACrashEvenAfterACleanStop) {
  daemon->Create("stream_capacity: 9");
  Ok(daemon->Write(Ok(daemon->Open({{"a"}, 1})), 0, Steps(1)));
  const UpdateRequest update{HandlesOf(Ok(daemon->Sample({1}))), MakeValues({5})};
  Restart(/*clean=*/true);
  EXPECT_EQ(Ok(Update(daemon->table(), update))[0], kApplied);
  Restart(/*clean=*/false);
  EXPECT_EQ(Ok(Update(daemon->table(), update))[0], kSkipped);
}

TEST_F(Folders, AfterACrashResendsAreSkippedAndOldWritersStayFenced) {
  daemon->Create("stream_capacity: 9");
  const Ownership old = Ok(daemon->Open({{"a"}, 1}));
  const Ownership owned = Ok(daemon->Open({{"a"}, 2}));
  Ok(daemon->Write(owned, 0, Steps(2), 1));
  Restart(/*clean=*/false);
  EXPECT_TRUE(Fails(daemon->Open({{"a"}, 1, old.epoch}), Reason::kFenced, ""));
  const Ownership again = Ok(daemon->Open({{"a"}, 2, owned.epoch}));
  for (const uint64_t sequence : {1, 2})
    Ok(daemon->Write(again, 0, Steps(2, 2 * static_cast<int64_t>(sequence - 1)), sequence));
  EXPECT_THAT(daemon->Read("a"), ElementsAre(0, 1, 2, 3));
}

TEST_F(Folders, AfterACrashPacingIsWhereTheCheckpointLeftIt) {
  daemon->Create("stream_capacity: 99 samples_per_insert: 1 ratio_tolerance: 5");
  const Ownership owned = Ok(daemon->Open({{"a"}, 1}));
  Ok(daemon->Write(owned, 0, Steps(2)));
  Ok(daemon->checkpointer->Run());
  Ok(daemon->Write(owned, 0, Steps(50)));
  Ok(daemon->Sample({50}));
  Restart(/*clean=*/false);
  Ok(daemon->Sample({6}));
  Ok(daemon->Sample({1}));
  EXPECT_FALSE(daemon->Sample({1}).ok());
}

TEST_F(Folders, DiskUseStaysUnderThreeTimesTheLiveDataHoweverStreamsWrite) {
  daemon->Create(
      "stream_capacity: 300 slice_len: 10 cross_episodes: true fallback: FALLBACK_PRIORITY");
  const Ownership owned = Ok(daemon->Open({{"fast", "slow"}, 1}));
  for (int round = 0; round < 12; ++round) {
    for (int i = 0; i < 20; ++i) {
      Ok(daemon->Write(owned, 0, Steps(30)));
      Ok(daemon->Write(owned, 1, Steps(1)));
      Patch(Ok(daemon->Sample({3})), round);
      Ok(daemon->log.Flush());
    }
    Ok(daemon->checkpointer->Run());
    EXPECT_LT(folder.Size(), 3 * daemon->table().Stats().bytes());
  }
  Ok(daemon->catalog.Drop(Ok(daemon->catalog.Find("t")), {}).OrTimeout());
  Ok(daemon->checkpointer->Run());
  EXPECT_LT(folder.Size(), 500);
}

TEST_F(Folders, ACheckpointWritesOnlyWhatHasChanged) {
  daemon->Create("stream_capacity: 3000");
  Ok(daemon->Write(Ok(daemon->Open({{"a"}, 1})), 0, Steps(3000)));
  Ok(daemon->parameters.Publish("policy", MakeValues(std::vector<int64_t>(1000))));
  Ok(daemon->checkpointer->Run());
  const FakeFolder::Files before = folder.Visible();
  Patch(Ok(daemon->Sample({1})), -1);
  Ok(daemon->checkpointer->Run());
  size_t written = 0;
  for (const auto& [name, bytes] : folder.Visible()) {
    if (!before.contains(name) || before.at(name) != bytes) written += bytes.size();
  }
  EXPECT_LT(written, daemon->table().Stats().bytes() / 30);
}

TEST_F(Folders, ADiskThatIsNearlyFullIsFreedBitByBit) {
  folder.capacity = 200'000;
  daemon->Create("stream_capacity: 60");
  const Ownership owned = Ok(daemon->Open({{"fast", "slow"}, 1}));
  int refusals = 0;
  for (int step = 0; step < 1200; ++step) {
    Ok(daemon->log.Flush());
    for (int tries = 0; !daemon->Write(owned, step % 5 == 0 ? 1 : 0, Steps(1)).ok();
         ++tries, ++refusals) {
      ASSERT_LT(tries, 5);
      Ok(daemon->checkpointer->Run());
      Ok(daemon->log.Flush());
    }
  }
  EXPECT_GT(refusals, 2);
  // A write that could never be flushed would stop drops and checkpoints too.
  EXPECT_TRUE(Fails(daemon->Write(owned, 0, Steps(400)), Reason::kNoRoom, "disk is full"));
  Ok(daemon->checkpointer->Run());
}

TEST_F(Folders, FirstPrioritiesSurviveACheckpointThatHadNoRoomForThem) {
  daemon->Create(
      "stream_capacity: 999 fallback: FALLBACK_PRIORITY priority_alpha: 1 priority_key { path: "
      "'value' }");
  std::vector<Step> steps(999);
  steps[5].value = 10'000;
  Ok(daemon->Write(Ok(daemon->Open({{"a"}, 1})), 0, steps));
  Ok(daemon->log.Flush());
  folder.capacity = folder.Size() + 2000;
  EXPECT_FALSE(daemon->checkpointer->Run().ok());
  Restart(/*clean=*/false);
  EXPECT_THAT(Ok(daemon->Sample({20})).slices.starts(), testing::Each(5));
}

TEST_F(Folders, AFullDiskRefusesWritesServesSamplesAndFreesItself) {
  daemon->Create("stream_capacity: 10");
  const Ownership owned = Ok(daemon->Open({{"a"}, 1}));
  folder.capacity = 100'000;
  absl::Status status;
  while (status.ok()) {
    Ok(daemon->log.Flush());
    status = daemon->Write(owned, 0, Steps(5)).status();
  }
  EXPECT_TRUE(Fails(status, Reason::kNoRoom, "disk is full"));
  Ok(daemon->Sample({1}));
  Ok(daemon->checkpointer->Run());
  Ok(daemon->log.Flush());
  Ok(daemon->Write(owned, 0, Steps(5)));
}

TEST_F(Folders, CallsGoOnInTheMiddleOfACheckpointAndNoRecordIsSavedByHalf) {
  daemon->Create("stream_capacity: 6000 slice_len: 1");
  const Ownership owned = Ok(daemon->Open({{"a"}, 1}));
  Ok(daemon->Write(owned, 0, Steps(6000)));
  const Batch all = Ok(daemon->Sample({6000}));
  // It changes nothing, but makes one of the three keys that hold the value count as changed.
  TensorDict wide({6000});
  Ok(wide.Set({"wide"}, all.Records().At({"wide"}).Reshape({6000, 64})));
  Ok(Update(daemon->table(), {HandlesOf(all), wide}));
  int64_t steps = 0;
  folder.before_step = [&] {
    Patch(all, ++steps);
    Ok(daemon->Write(owned, 0, Steps(300)));
  };
  Ok(daemon->checkpointer->Run());
  folder.before_step = nullptr;
  Restart(/*clean=*/false);
  EXPECT_EQ(daemon->Read("a").size(), 6000);
}

TEST_F(Folders, ThreadsWriteAndUpdateWhileTheDaemonsOwnSave) {
  daemon->Create("stream_capacity: 50 slice_len: 2 fallback: FALLBACK_PRIORITY");
  const Ownership owned = Ok(daemon->Open({{"a", "b"}, 1}));
  Ok(daemon->Write(owned, 0, Steps(2)));
  Persistence persistence(daemon->log, *std::move(daemon->checkpointer), daemon->world.environment,
                          absl::Hours(1));
  const auto work = [&](uint32_t stream) {
    for (int round = 0; round < 200; ++round) {
      Ok(daemon->Write(owned, stream, Steps(7, round)));
      Patch(Ok(daemon->Sample({2})), -round);
      round % 10 == 0 ? void(persistence.RequestCheckpoint()) : daemon->log.Hurry();
    }
  };
  std::thread other(work, 1);
  work(0);
  other.join();
  Ok(persistence.Shutdown());
  FakeFolder copy(folder.Visible());
  const TestDaemon recovered(copy);
  for (const char* stream : {"a", "b"}) EXPECT_EQ(recovered.Read(stream), daemon->Read(stream));
}

TEST_F(Folders, AnyDamageStopsTheStartChangesNothingAndCanBeSalvaged) {
  FillEveryKindOfFile();
  const FakeFolder::Files whole = folder.Visible();
  const std::string last_segment = std::prev(whole.lower_bound("parameters"), 2)->first;
  std::set<std::string> kinds;
  for (const auto& [name, bytes] : whole) {
    if (name == "checkpoint.spare") continue;
    kinds.insert(name.substr(0, name.find('-')));
    // The log's last frame holds nothing, and nothing after it says that it was synced.
    const size_t checked = bytes.size() - (name == last_segment ? 40 : 0);
    for (size_t offset = 0; offset <= checked;
         offset = std::min(offset + 97, checked + (offset == checked ? 1 : 0))) {
      SCOPED_TRACE(absl::StrCat(name, " at ", offset));
      FakeFolder::Files files = whole;
      offset < checked ? void(files[name][offset] ^= 0x40) : void(files.erase(name));
      FakeFolder damaged(files);
      const absl::Status status = TestDaemon(damaged).started.status();
      ASSERT_TRUE(absl::IsDataLoss(status)) << status;
      ASSERT_THAT(std::string(status.message()), HasSubstr(name));
      ASSERT_FALSE(Ok(Verify(damaged, NoProgress)).damage.empty());

      FakeFolder target;
      const TestWorld world;
      Ok(Salvage(damaged, target, world.environment, NoProgress));
      ASSERT_EQ(damaged.Visible(), files);
      ASSERT_TRUE(Ok(Verify(target, NoProgress)).damage.empty());
      const TestDaemon salvaged(target);
      // A frame of the log has two records of the fast stream. Six are older than the checkpoint.
      const bool loses_a_frame = offset < checked && !name.starts_with("records");
      ASSERT_GE(salvaged.Read("fast").size(), loses_a_frame ? 10 : 6);
      const std::vector<int64_t> pairs = ReadValues(Ok(salvaged.Sample({100})).Records());
      for (size_t i = 0; i < pairs.size(); i += 2)
        ASSERT_TRUE(pairs[i] == 500 || pairs[i + 1] == pairs[i] + 1);
    }
  }
  EXPECT_THAT(kinds, ElementsAre("checkpoint", "log", "parameters", "patches", "records"));
}

TEST(RealFiles, KeepBytesOfAnySizeAtAnyOffset) {
  const std::string path = absl::StrCat(testing::TempDir(), "replayring-files-", getpid());
  const std::unique_ptr<Folder> folder = Ok(OpenFolder(path, /*create=*/true));
  std::mt19937 random(1);
  std::string expected;
  for (int round = 0; round < 3; ++round) {
    expected.resize(expected.size() - expected.size() / 7);
    const auto file = Ok(folder->OpenToAppend("file", expected.size()));
    for (const size_t size : {1, 65'535, 65'536, 200'000, 4'500'000}) {
      std::string bytes(size, 0);
      for (size_t i = 0; i < size; i += 61) bytes[i] = static_cast<char>(random());
      expected += bytes;
      Ok(file->Append(Bytes::Own(bytes)));
    }
    Ok(file->Sync());
  }
  ASSERT_EQ(Ok(folder->List())["file"], expected.size());
  const auto file = Ok(folder->OpenToRead("file"));
  for (int round = 0; round < 12; ++round) {
    const size_t offset = round == 0 ? 0 : random() % expected.size();
    std::string bytes(expected.size() - offset, '?');
    Ok(file->Read(offset, bytes.size(), bytes.data()));
    ASSERT_TRUE(bytes == expected.substr(offset));
  }
  char past_the_end = 0;
  EXPECT_FALSE(file->Read(expected.size(), 1, &past_the_end).ok());
  std::filesystem::remove_all(path);
}

TEST_F(Folders, ANewerFormatIsRefused) {
  FakeFolder::Files files = folder.Visible();
  files["checkpoint"] = "replayring data format 3\nwho knows";
  FakeFolder newer(files);
  EXPECT_THAT(std::string(TestDaemon(newer).started.status().message()),
              HasSubstr("data format 3, which needs a newer"));
  EXPECT_EQ(newer.Visible(), files);
}

}  // namespace
}  // namespace replayring
