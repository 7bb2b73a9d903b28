// Seeded runs on a disk that fills up and fails. Before every step that the disk takes, the power
// is cut on a copy of it, and what recovers from that is checked against the naive model.

#include <cmath>
#include <functional>

#include "tests/persistence/test_daemon.h"
#include "tests/table/model.h"

namespace replayring {
namespace {

const std::vector<std::string> kCrashStreams = {"a", "b", "c"};

class CrashRun {
 public:
  explicit CrashRun(int64_t seed) : random_(seed), folder_({}, seed) {
    const int64_t length = 1 + Below(4);
    options_ = absl::StrCat("slice_len: ", length, " stream_capacity: ", length + Below(25));
    if (Below(2) == 0) absl::StrAppend(&options_, " max_records: ", length + Below(40));
    if (Below(3) == 0) absl::StrAppend(&options_, " max_bytes: ", 3000 + Below(9000));
    if (Below(2) == 0) options_ += " fallback: FALLBACK_PRIORITY";
    if (Below(2) == 0) options_ += " traj_key { path: 'id' } strict_length: false";
    daemon_.emplace(folder_);
    daemon_->Create(options_);
    Reopen();
    Ok(daemon_->log.Flush());
    if (seed % 3 == 1) folder_.failure_odds = 12;
    if (seed % 3 == 2) folder_.capacity = 30'000 + Below(60'000);
    folder_.before_step = [this] { CheckRecovery(folder_.AfterPowerLoss(random_)); };
  }

  void Step() {
    const int64_t choice = Below(40);
    if (choice < 16) return Write();
    if (choice < 22) return Sample();
    if (choice < 28) return Update();
    if (choice < 33) return daemon_->log.Flush().IgnoreError();
    if (choice < 36) return Checkpoint();
    if (choice < 37) return Reopen();
    if (choice < 39) return Remove();
    Kill();
  }

  // A clean stop loses nothing at all.
  void Finish() {
    folder_.failure_odds = 0;
    folder_.capacity = uint64_t{1} << 40;
    Checkpoint();
    ASSERT_EQ(checkpoints_.rbegin()->second, history_.size());
    CheckRecovery(folder_.AfterPowerLoss(random_));
  }

  const std::string& options() const { return options_; }
  int recoveries = 0;

 private:
  // What must have been saved for an act to survive a crash.
  enum class Needs : uint8_t { kEvent, kCheckpoint, kCompleteCheckpoint };
  struct Act {
    Needs needs;
    uint64_t event;
    std::function<void(Model&)> apply;
  };

  int64_t Below(int64_t bound) { return static_cast<int64_t>(random_() % bound); }

  void Reopen() {
    const absl::StatusOr<Ownership> owned = daemon_->Open({kCrashStreams, ++writers_});
    if (!owned.ok()) return;
    owned_ = *owned;
    history_.push_back({Needs::kEvent, owned->event, [](Model& model) {
                          for (const std::string& name : kCrashStreams) model.LeaveGap(name);
                        }});
  }

  void Write() {
    // One stream is slow, so that its records outlive their segments.
    const auto stream = static_cast<uint32_t>(Below(9) == 0 ? 2 : Below(2));
    std::vector<replayring::Step> steps(1 + Below(8));
    for (replayring::Step& step : steps) step = {++values_, Below(7) == 0, values_ / 9};
    const absl::StatusOr<uint64_t> event = daemon_->Write(owned_, stream, steps, ++sequence_);
    if (!event.ok()) return;
    history_.push_back({Needs::kEvent, *event, [=](Model& model) {
                          for (const replayring::Step& step : steps)
                            model.Append(kCrashStreams[stream], step);
                        }});
  }

  void Sample() {
    const absl::StatusOr<Batch> batch = daemon_->Sample({1 + Below(3)});
    if (!batch.ok()) return;
    history_.push_back({Needs::kCheckpoint, 0, [count = batch->slices.fresh_count()](Model& model) {
                          model.fresh.erase(model.fresh.begin(), model.fresh.begin() + count);
                        }});
  }

  void Update() {
    const std::vector<v1::StreamInfo> streams = daemon_->table().ListStreams();
    if (streams.empty()) return;
    const v1::StreamInfo& stream = streams[Below(std::ssize(streams))];
    if (stream.oldest() == stream.end()) return;
    const int64_t position = stream.oldest() + Below(stream.end() - stream.oldest());
    const Tensor handle =
        Tensor::Of<int64_t>({static_cast<int64_t>(stream.id()), position}).Reshape({1, 2});
    // The model would evict by the texts as they were before a lost update.
    if (daemon_->table().definition()->options().has_max_bytes()) return;
    const int64_t value = -++values_;
    Ok(replayring::Update(daemon_->table(), {handle, MakeValues({value})}));
    // Below the largest so far, so that the first priorities of later records do not depend on it.
    const double priority = static_cast<double>(1 + Below(8)) / 8;
    const bool prioritized =
        UpdatePriorities(daemon_->table(), "", handle, Tensor::Of<double>({priority}), {})
            .is_done();
    history_.push_back({Needs::kCompleteCheckpoint, 0, [=, name = stream.name()](Model& model) {
                          model.Find(name, position)->step.value = value;
                          if (prioritized) model.SetPriority(*model.Find(name, position), priority);
                        }});
  }

  void Remove() {
    const std::string& name = kCrashStreams[Below(3)];
    const bool clears = Below(3) == 0;
    const auto event = clears ? daemon_->table().Clear({}).OrTimeout()
                              : daemon_->table().DropStream(name, {}).OrTimeout();
    if (!event.ok()) return;
    history_.push_back({Needs::kEvent, *event,
                        [=](Model& model) { clears ? model.Clear() : model.DropStream(name); }});
    Reopen();
  }

  void Checkpoint() {
    checkpoints_[daemon_->checkpointer->next_number()] = history_.size();
    daemon_->checkpointer->Run().IgnoreError();
  }

  // The process dies but the machine does not, so the run goes on with what the page cache has.
  void Kill() {
    if (folder_.failure_odds > 0) return;
    const auto hook = std::exchange(folder_.before_step, {});
    daemon_.emplace(folder_, daemon_->world.ticks + 1000);
    const ScanResult found = Ok(daemon_->started);
    for (size_t i = 0; i < history_.size(); ++i) {
      if (!Survives(i, found)) history_[i].apply = [](Model&) {};
    }
    folder_.before_step = hook;
    Reopen();
  }

  bool Survives(size_t index, const ScanResult& found) {
    const Act& act = history_[index];
    if (act.needs == Needs::kEvent) return act.event <= found.log.last_event;
    const disk::Checkpoint& checkpoint = found.checkpoint;
    return index < checkpoints_[act.needs == Needs::kCheckpoint ? checkpoint.number()
                                                                : checkpoint.last_complete()];
  }

  void CheckRecovery(const FakeFolder::Files& files) {
    if (testing::Test::HasFailure()) return;
    ++recoveries;
    FakeFolder folder(files);
    const TestDaemon recovered(folder);
    ASSERT_TRUE(recovered.started.ok()) << recovered.started.status();
    ASSERT_GE(recovered.started->log.last_event, daemon_->log.durable());
    Model model(recovered.table().definition()->options());
    for (size_t i = 0; i < history_.size(); ++i) {
      if (Survives(i, *recovered.started)) history_[i].apply(model);
    }
    Compare(recovered, model);
  }

  static void Compare(const TestDaemon& recovered, Model& model) {
    const v1::TableStats stats = recovered.table().Stats();
    ASSERT_EQ(stats.size(), model.size());
    ASSERT_EQ(stats.bytes(), model.bytes());
    ASSERT_EQ(stats.fresh_queued(), model.fresh.size());
    ASSERT_EQ(stats.fresh_dropped(), model.dropped);
    for (const v1::StreamInfo& stream : recovered.table().ListStreams()) {
      ASSERT_EQ(stream.end(), model.streams[stream.name()].end);
      ASSERT_EQ(recovered.Read(stream.name()), model.ValuesOf(stream.name()));
    }
    const std::map<Model::SliceId, double> fallback = model.Fallback();
    const absl::StatusOr<Batch> batch = recovered.Sample({stats.fresh_queued() + 20, {{"id"}}});
    ASSERT_EQ(batch.ok(), !fallback.empty());
    if (batch.ok()) CheckSlices(batch->slices, model, fallback);
  }

  std::mt19937_64 random_;
  FakeFolder folder_;
  std::optional<TestDaemon> daemon_;
  std::string options_;
  Ownership owned_;
  uint64_t writers_ = 0;
  uint64_t sequence_ = 0;
  int64_t values_ = 0;
  std::vector<Act> history_;
  // For each checkpoint, how many acts came before it.
  std::map<uint64_t, size_t> checkpoints_;
};

TEST(Crashes, RecoverToWhatTheModelSaysAtEveryStep) {
  int recoveries = 0;
  for (int64_t seed = 0; seed < Rounds(24, 600) && !HasFailure(); ++seed) {
    CrashRun run(seed);
    SCOPED_TRACE(absl::StrCat("seed ", seed, ", ", run.options()));
    for (int step = 0; step < 80; ++step) run.Step();
    run.Finish();
    recoveries += run.recoveries;
  }
  EXPECT_GT(recoveries, 2000);
}

TEST(Crashes, ANewFolderOpensWhereverItsFirstStartEnded) {
  std::mt19937_64 random(1);
  FakeFolder folder;
  int steps = 0;
  folder.before_step = [&] {
    for (int i = 0; i < 10; ++i) {
      FakeFolder copy(folder.AfterPowerLoss(random));
      EXPECT_EQ(TestDaemon(copy).started.status(), absl::OkStatus());
    }
    ++steps;
  };
  const TestDaemon daemon(folder);
  EXPECT_GT(steps, 10);
}

}  // namespace
}  // namespace replayring
