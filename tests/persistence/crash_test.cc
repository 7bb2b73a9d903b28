// Seeded runs on a disk that fills up and fails. Before every step that the disk takes, the power
// is cut on a copy of it, and what recovers from that is checked against the naive model.

#include <cmath>
#include <functional>

#include "tests/persistence/test_daemon.h"
#include "tests/table/model_checks.h"
#include "tests/table/random_changes.h"

namespace replayring {
namespace {

const std::vector<std::string> kCrashStreams = {"a", "b", "c"};

class CrashRun {
 public:
  explicit CrashRun(int64_t seed)
      : dice_(seed), folder_({}, seed), variety_{.pacing = false, .max_bytes = dice_.OneIn(2)} {
    options_ = RandomSampling(dice_, variety_);
    options_ += RandomLimits(dice_, variety_);
    daemon_.emplace(folder_);
    first_ = daemon_->Create(options_).Describe();
    Reopen();
    Ok(daemon_->log.Flush());
    if (seed % 3 == 1) folder_.failure_odds = 12;
    if (seed % 3 == 2) folder_.capacity = 30'000 + dice_.Below(60'000);
    folder_.before_step = [this] { CheckRecovery(folder_.AfterPowerLoss(dice_.random())); };
  }

  void Step() {
    const int64_t choice = dice_.Below(47);
    if (choice < 16) return Write();
    if (choice < 22) return Sample();
    if (choice < 28) return Update();
    if (choice < 33) return daemon_->log.Flush().IgnoreError();
    if (choice < 36) return Checkpoint();
    if (choice < 37) return Reopen();
    if (choice < 39) return Remove();
    if (choice < 45) return Redefine();
    Kill();
  }

  // A clean stop loses nothing at all.
  void Finish() {
    folder_.failure_odds = 0;
    folder_.capacity = uint64_t{1} << 40;
    Checkpoint();
    ASSERT_EQ(checkpoints_.rbegin()->second, history_.size());
    CheckRecovery(folder_.AfterPowerLoss(dice_.random()));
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
    // In place of that, for a change to the definition.
    std::optional<v1::TableInfo> definition;
    // A recovery that the run went on from has had it from the log.
    bool was_replayed = false;
  };

  void Reopen() {
    const absl::StatusOr<Ownership> owned = daemon_->Open({kCrashStreams, ++writers_});
    if (!owned.ok()) return;
    owned_ = *owned;
    history_.push_back({Needs::kEvent, owned->event, [](Model& model) {
                          for (const std::string& name : kCrashStreams) model.Open(name);
                        }});
  }

  void Write() {
    // One stream is slow, so that its records outlive their segments.
    const auto stream = static_cast<uint32_t>(dice_.Below(9) == 0 ? 2 : dice_.Below(2));
    std::vector<replayring::Step> steps(1 + dice_.Below(8));
    for (replayring::Step& step : steps) step = last_ = RandomStep(dice_, last_, ++values_);
    const absl::StatusOr<uint64_t> event = daemon_->Write(owned_, stream, steps, ++sequence_);
    if (!event.ok()) return;
    history_.push_back({Needs::kEvent, *event, [=](Model& model) {
                          for (const replayring::Step& step : steps)
                            model.Append(kCrashStreams[stream], step);
                        }});
  }

  void Sample() {
    const std::string view = RandomView(dice_, daemon_->table().Describe());
    const SampleRequest request =
        RandomRequest(dice_, view, daemon_->table().definition()->Find(view)->options,
                      Ok(daemon_->table().Offer(view)).epoch());
    const absl::StatusOr<Batch> batch = daemon_->Sample(request);
    if (!batch.ok()) return;
    history_.push_back({Needs::kCheckpoint, 0, [=, slices = batch->slices](Model& model) {
                          model.views.at(view).Admit(request, model.streams);
                          model.views.at(view).Serve(slices);
                        }});
  }

  void Redefine() {
    Table& table = daemon_->table();
    const uint64_t before = daemon_->log.last();
    const Edit edit = RandomEdit(dice_, table.Describe(), variety_);
    if (!Change(table, edit, /*may_evict=*/true).ok() || daemon_->log.last() == before) {
      ASSERT_EQ(daemon_->log.last(), before);
      return;
    }
    // It evicts first, in an event of its own.
    const v1::TableInfo info = table.Describe();
    history_.push_back(
        {Needs::kEvent, before + 1, [=](Model& model) { model.Evict(info.options()); }});
    history_.push_back({Needs::kEvent, table.defined(), {}, info});
  }

  void Update() {
    const std::vector<v1::StreamInfo> streams = daemon_->table().ListStreams();
    if (streams.empty()) return;
    const v1::StreamInfo& stream = streams[dice_.Below(std::ssize(streams))];
    if (stream.oldest() == stream.end()) return;
    const int64_t position = stream.oldest() + dice_.Below(stream.end() - stream.oldest());
    const Tensor handle =
        Tensor::Of<int64_t>({static_cast<int64_t>(stream.id()), position}).Reshape({1, 2});
    // The model would evict by the texts as they were before a lost update.
    if (variety_.max_bytes) return;
    const v1::TableInfo info = daemon_->table().Describe();
    std::string key = dice_.OneIn(2) ? "number" : "note";
    if (!HasAdded(info.options(), key)) key = "value";
    const int64_t value = -++values_;
    Ok(replayring::Update(daemon_->table(), {handle, key == "value" ? MakeValues({value})
                                                                    : MakeAdded(key, {value})}));
    // Below the largest so far, so that the first priorities of later records do not depend on it.
    const double priority = static_cast<double>(1 + dice_.Below(8)) / 8;
    std::vector<std::string> prioritized;
    for (const auto& view : daemon_->table().definition()->views) {
      if (UpdatePriorities(daemon_->table(), view->name, handle, Tensor::Of<double>({priority}), {})
              .is_done())
        prioritized.push_back(view->name);
    }
    history_.push_back({Needs::kCompleteCheckpoint, 0, [=, name = stream.name()](Model& model) {
                          model.Find(name, position)->Patch(key, value);
                          for (const std::string& view : prioritized)
                            model.views.at(view).SetPriority(name, position, priority);
                        }});
  }

  void Remove() {
    const std::string& name = kCrashStreams[dice_.Below(3)];
    const bool clears = dice_.Below(3) == 0;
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
      if (!Survives(i, found)) history_[i] = {Needs::kEvent, 0, [](Model&) {}};
      history_[i].was_replayed |= i >= checkpoints_[found.checkpoint.number()];
    }
    history_.push_back({Needs::kCheckpoint, 0, &Model::Settle});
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
    Model model(first_);
    const size_t checkpointed = checkpoints_[recovered.started->checkpoint.number()];
    for (size_t i = 0; i < history_.size(); ++i) {
      if (!Survives(i, *recovered.started)) continue;
      const Act& act = history_[i];
      act.definition ? model.Define(*act.definition, act.was_replayed || i >= checkpointed)
                     : act.apply(model);
    }
    model.Settle();
    Compare(recovered.table(), model);
  }

  static void Compare(Table& table, Model& model) {
    ASSERT_EQ(table.Describe().options().DebugString(), model.options().DebugString());
    ASSERT_NO_FATAL_FAILURE(CheckStats(table.Stats(), model));
    for (const auto& [name, stream] : model.streams) CheckStream(table, model, name);
    for (const auto& [name, view] : model.views) {
      const int64_t slices = std::ssize(view.fresh) + std::ssize(view.epoch_left) + 20;
      SampleBoth(table, model, {.slices = slices, .keys = {{"id"}}, .view = name, .at_least = 1});
    }
  }

  Dice dice_;
  FakeFolder folder_;
  std::optional<TestDaemon> daemon_;
  Variety variety_;
  std::string options_;
  v1::TableInfo first_;
  replayring::Step last_;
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
  for (int64_t seed = 0; seed < Rounds(15, 600) && !HasFailure(); ++seed) {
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
