// A frame that records share is saved once, and is there for as long as one of them is.

#include "tests/persistence/test_daemon.h"
#include "tests/table/film.h"

namespace replayring {
namespace {

class FilmRun {
 public:
  FilmRun(int64_t seed, bool has_limits) : dice(seed), film(dice), folder({}, seed) {
    options = absl::StrCat("stream_capacity: ", has_limits ? 1 + dice.Below(12) : 1000,
                           film.sharing(), film.compression());
    if (has_limits && dice.OneIn(3))
      absl::StrAppend(&options, " max_records: ", 1 + dice.Below(12));
    const size_t record_bytes = film.schema().record_bytes();
    if (has_limits && dice.OneIn(3))
      absl::StrAppend(&options, " max_bytes: ", record_bytes * (5 + dice.Below(9)));
    daemon.emplace(folder);
    Ok(daemon->catalog.Create("t", ParseOptions(options), film.schema()));
    Reopen();
    Ok(daemon->log.Flush());
  }

  void Reopen() {
    owned = Ok(daemon->Open({{"a", "b", "c"}, ++writers}));
    Note(owned.event);
  }
  void Note(uint64_t event) { stats[event] = daemon->table().Stats(); }

  void Write() {
    // One stream is slow, so that checkpoints move its records out of their segments.
    const std::vector<Chunk::Run> runs = RandomRuns(dice, dice.OneIn(6) ? 3 : 2);
    Note(Ok(film.Write(daemon->table(), owned, runs, film.Shoot(dice, runs))));
  }

  Dice dice;
  Film film;
  FakeFolder folder;
  std::string options;
  std::optional<TestDaemon> daemon;
  Ownership owned;
  uint64_t writers = 0;
  // After each event.
  std::map<uint64_t, v1::TableStats> stats;
};

TEST(SavedFrames, ComeBackWhereverThePowerIsCut) {
  int recoveries = 0;
  for (int64_t seed = 0; seed < Rounds(6, 400) && !HasFailure(); ++seed) {
    FilmRun run(seed, /*has_limits=*/true);
    SCOPED_TRACE(absl::StrCat("seed ", seed, ", ", run.options));
    const auto check = [&] {
      if (HasFailure()) return;
      ++recoveries;
      FakeFolder copy(run.folder.AfterPowerLoss(run.dice.random()));
      const TestDaemon recovered(copy);
      ASSERT_TRUE(recovered.started.ok()) << recovered.started.status();
      const v1::TableStats& expected =
          std::prev(run.stats.upper_bound(recovered.started->log.last_event))->second;
      ASSERT_EQ(run.film.Check(recovered.table()), expected.size());
      ASSERT_EQ(recovered.table().Stats().bytes(), expected.bytes());
    };
    run.folder.before_step = check;
    for (int step = 0; step < 50; ++step) {
      const int64_t choice = run.dice.Below(20);
      if (choice < 12) run.Write();
      if (choice == 12) run.Reopen();
      if (choice == 13 || choice == 14) Ok(run.daemon->log.Flush());
      if (choice >= 15) Ok(run.daemon->checkpointer->Run());
      if (choice != 19) continue;
      run.folder.before_step = {};
      run.daemon.emplace(run.folder, run.daemon->world.ticks + 1000);
      // The same writer goes on, so its next record links to frames that were recovered.
      run.owned = Ok(run.daemon->Open({{"a", "b", "c"}, run.writers, run.owned.epoch}));
      run.folder.before_step = check;
    }
  }
  EXPECT_GT(recoveries, 500);
}

TEST(SavedFrames, ThatAreDamagedTakeOnlyTheRecordsThatLinkToThem) {
  for (int64_t seed = 0; seed < Rounds(6, 150) && !HasFailure(); ++seed) {
    const bool has_limits = seed % 2 == 1;
    FilmRun run(seed, has_limits);
    SCOPED_TRACE(absl::StrCat("seed ", seed, ", ", run.options));
    for (int step = 0; step < 20; ++step) {
      run.Write();
      Ok(step == 6 || step == 12 ? run.daemon->checkpointer->Run() : run.daemon->log.Flush());
    }
    const int64_t held = run.daemon->table().Stats().size();
    for (const auto& [name, bytes] : run.folder.Visible()) {
      if (name.starts_with("checkpoint") || bytes.empty()) continue;
      FakeFolder::Files files = run.folder.Visible();
      files[name][run.dice.Below(std::ssize(bytes))] ^= 0x40;
      FakeFolder damaged(files);
      FakeFolder target;
      const TestWorld world;
      Ok(Salvage(damaged, target, world.environment, NoProgress));
      const int64_t saved = run.film.Check(TestDaemon(target).table());
      // A write has up to 28 records. Each stream may lose some at the hole, and some at the gap
      // that is left where the checkpoint ends.
      if (!has_limits) {
        EXPECT_GE(saved, held - 28 - run.film.frame_count() * 3 * 2) << name;
      }
    }
  }
}

}  // namespace
}  // namespace replayring
