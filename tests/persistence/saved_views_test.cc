#include <optional>

#include "server/persistence/salvage.h"
#include "tests/persistence/test_daemon.h"
#include "tests/table/random_changes.h"

namespace replayring {
namespace {

// All that a user sees of a run in which every view has a seed.
std::vector<std::string> TraceViews(int64_t seed, bool restarts) {
  Dice dice(seed);
  FakeFolder folder;
  std::optional<TestDaemon> daemon(std::in_place, folder);
  const std::string limits = RandomLimits(dice, {});
  daemon->Create(RandomSampling(dice, {}) + limits);
  const Ownership owned = Ok(daemon->Open({{"a", "b", "c"}, 1}));
  std::vector<std::string> trace;
  Step last;
  for (int round = 0; round < 30; ++round) {
    Table& table = daemon->table();
    std::vector<Step> steps(1 + dice.Below(8));
    for (Step& step : steps) step = last = RandomStep(dice, last, last.value + 1);
    trace.push_back(daemon->Write(owned, dice.Below(3), steps).status().ToString());
    if (dice.OneIn(2)) {
      const Edit edit = RandomEdit(dice, table.Describe(), {});
      trace.push_back(Change(table, edit, /*may_evict=*/true).status().ToString());
    }
    if (dice.OneIn(30)) Ok(table.Clear({}).OrTimeout());
    for (const auto definition = table.definition(); const auto& view : definition->views) {
      Ok(Change(table, Altering(view->name, "seed: 3")));
      const auto batch = daemon->Sample(
          RandomRequest(dice, view->name, view->options, Ok(table.Offer(view->name)).epoch()));
      trace.push_back(batch.ok() ? batch->slices.DebugString() : batch.status().ToString());
      if (!batch.ok() || !view->has_priorities()) continue;
      const Tensor handles = HandlesOf(*batch);
      const std::vector<double> priorities(handles.shape()[0], static_cast<double>(dice.Below(9)));
      Ok(UpdatePriorities(table, view->name, handles,
                          Tensor::Of<double>(priorities, {handles.shape()[0]}), {})
             .OrTimeout());
    }
    trace.push_back(table.Describe().DebugString() + table.Stats().DebugString());
    if (dice.OneIn(2) || !restarts) continue;
    Ok(daemon->checkpointer->Run(/*at_shutdown=*/true));
    daemon.emplace(folder, daemon->world.ticks + 1000);
    Ok(daemon->started);
  }
  return trace;
}

TEST(SavedViews, ACleanStopKeepsTheQueuesEpochsAndSeededDrawsOfAll) {
  for (int64_t seed = 0; seed < Rounds(12, 1000); ++seed) {
    const std::vector<std::string> expected = TraceViews(seed, /*restarts=*/false);
    const std::vector<std::string> got = TraceViews(seed, /*restarts=*/true);
    for (size_t i = 0; i < expected.size(); ++i) ASSERT_EQ(got.at(i), expected[i]) << seed;
  }
}

// Two views and a key from before the checkpoint, and as many from after it.
FakeFolder::Files FolderWithViews() {
  FakeFolder folder;
  TestDaemon daemon(folder);
  Table& table = daemon.Create("stream_capacity: 99 slice_len: 2");
  const Ownership owned = Ok(daemon.Open({{"a"}, 1}));
  int64_t first = 0;
  const auto write = [&] {
    for (int i = 0; i < 3; ++i, first += 3) {
      Ok(daemon.Write(owned, 0, Episodes({3}, first)));
      Ok(daemon.log.Flush());
    }
  };
  write();
  for (const std::string key : {"note", "number"}) {
    Ok(Change(table, Making(key + " epochs", "episodes: true fallback: FALLBACK_EPOCH")));
    Ok(Change(table, Making(key + " ranks", "episodes: true fallback: FALLBACK_PRIORITY")));
    Ok(Change(table, Altering("", AddedKey(key))));
    write();
    Ok(daemon.Sample({.slices = 1, .view = key + " epochs"}));
    if (key == "note") Ok(daemon.checkpointer->Run());
  }
  return folder.Visible();
}

TEST(SavedViews, ASalvageKeepsViewsAndAddedKeys) {
  const FakeFolder::Files whole = FolderWithViews();
  int salvages = 0;
  for (const auto& [name, bytes] : whole) {
    for (size_t offset = 0; name.starts_with("log") && offset < bytes.size(); offset += 97) {
      SCOPED_TRACE(absl::StrCat(name, " at ", offset));
      FakeFolder::Files files = whole;
      files[name][offset] ^= 0x40;
      FakeFolder damaged(files);
      FakeFolder target;
      const TestWorld world;
      Ok(Salvage(damaged, target, world.environment, NoProgress));
      const TestDaemon salvaged(target);
      // One frame is lost, which has one episode at most, or the event that adds a key.
      ASSERT_GE(salvaged.Read("a").size(), 24);
      const v1::TableInfo info = salvaged.table().Describe();
      ASSERT_EQ(info.views_size(), 4);
      for (const v1::ViewInfo& view : info.views()) {
        const Batch batch = Ok(salvaged.Sample({.slices = 20, .view = view.name()}));
        ASSERT_THAT(batch.slices.lengths(), testing::Each(3));
        const std::vector<int64_t> values = ReadValues(batch.Records());
        for (size_t i = 0; i < values.size(); ++i) ASSERT_EQ(values[i] % 3, i % 3);
        ASSERT_THAT(Texts(batch.Records().At({"note"})), testing::Each(TextOf(kAddedValue)));
      }
      ++salvages;
    }
  }
  EXPECT_GT(salvages, 50);
}

}  // namespace
}  // namespace replayring
