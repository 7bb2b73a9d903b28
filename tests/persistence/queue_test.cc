// A scorer's view and a trainer's against the naive model, on a clock that the test steps.

#include <set>

#include "server/table/leasing.h"
#include "tests/persistence/test_daemon.h"
#include "tests/table/queue_model.h"
#include "tests/table/random_changes.h"

namespace replayring {
namespace {

constexpr std::array<const char*, QueueModel::kViews> kQueueNames = {"default", "train"};
constexpr int64_t kScoreOffset = 1'000'000;

std::vector<int64_t> Scores(std::vector<int64_t> values) {
  for (int64_t& value : values) value += kScoreOffset;
  return values;
}

// Unlike a batch, it can outlive its daemon.
struct Delivery {
  Delivery(int view, const Batch& batch)
      : request{kQueueNames[view], batch.slices.receipt()},
        handles(HandlesOf(batch)),
        values(ReadValues(batch.Records())) {}

  // The first view's gives the records their scores.
  bool AcknowledgeIn(Table& table) const {
    const Patch patch =
        Ok(Patch::Create(table.schema(), {handles, MakeAdded("note", Scores(values))}));
    return Ok(Finish(table,
                     [&](const Caller& caller) {
                       return Acknowledge(table, request,
                                          request.view == kQueueNames[0] ? &patch : nullptr,
                                          caller);
                     }))
        .finished;
  }

  ReceiptRequest request;
  Tensor handles;
  std::vector<int64_t> values;
};

void ExpectScored(const Batch& batch) {
  EXPECT_EQ(Texts(batch.Records().At({"note"})),
            Texts(MakeAdded("note", Scores(ReadValues(batch.Records()))).At({"note"})));
}

QueueModel::Rules RandomRules(Dice& dice) {
  return {.capacity = 4 + dice.Below(20),
          .slice_len = static_cast<size_t>(dice.Below(4)),
          .lease_micros = 1'000'000,
          .max_deliveries = dice.Below(4),
          .blocks = dice.OneIn(2)};
}

class QueueRun {
 public:
  explicit QueueRun(int64_t seed) : dice(seed), model(RandomRules(dice)), folder({}, seed) {
    const QueueModel::Rules& rules = model.rules();
    options = absl::StrCat(
        "fallback: FALLBACK_NONE lease: 1 version_key { path: 'id' } ",
        rules.slice_len > 0 ? absl::StrCat("slice_len: ", rules.slice_len) : "episodes: true",
        rules.max_deliveries > 0 ? absl::StrCat(" max_deliveries: ", rules.max_deliveries) : "");
    daemon.emplace(folder);
    daemon->Create(
        absl::StrCat("stream_capacity: ", rules.capacity, " ", options, AddedKey("note")));
    options += rules.blocks ? " after: 'default' when_full: WHEN_FULL_BLOCK" : " after: 'default'";
    Ok(Change(daemon->table(), Making("train", options)));
    for (int stream = 0; stream < QueueModel::kStreams; ++stream)
      writers_[stream].owned = Ok(daemon->Open({{absl::StrCat(stream)}, 1}));
    Ok(daemon->log.Flush());
    history[daemon->log.last()] = model.units();
  }

  void TakeStep() {
    const int64_t choice = dice.Below(32);
    if (choice < 10) Write(static_cast<int>(dice.Below(QueueModel::kStreams)));
    if (choice >= 10 && choice < 18) Sample(static_cast<int>(dice.Below(QueueModel::kViews)));
    if (choice >= 18 && choice < 28 && !batches.empty()) UseReceipt(choice - 18);
    if (choice == 28 || choice == 29) Pass(dice.Below(9) * 100'000);
    history[daemon->log.last()] = model.units();
    if (choice == 30) Ok(daemon->checkpointer->Run());
    if (choice == 31 && dice.OneIn(2)) RestartCleanly();
    if (dice.OneIn(4)) Ok(daemon->log.Flush());
    CheckCounts();
  }

  Dice dice;
  QueueModel model;
  FakeFolder folder;
  std::string options;
  std::optional<TestDaemon> daemon;
  // One for each of the model's leases.
  std::vector<Delivery> batches;
  // After the last event of each step.
  std::map<uint64_t, std::vector<QueueModel::Unit>> history;

 private:
  struct Writer {
    Ownership owned;
    uint64_t sequence = 0;
    // A chunk that was blocked is sent again whole.
    std::vector<Step> chunk;
    size_t stored = 0;
  };

  void Write(int stream) {
    Writer& writer = writers_[stream];
    if (writer.stored == writer.chunk.size()) {
      std::vector<int> lengths(1 + dice.Below(3));
      for (int& length : lengths) length = static_cast<int>(1 + dice.Below(4));
      writer.chunk = Episodes(lengths, values_);
      for (Step& step : writer.chunk) {
        step.done = step.done && model.rules().slice_len == 0;
        step.episode = 1 + dice.Below(30);
      }
      values_ += std::ssize(writer.chunk);
      writer.stored = 0;
      ++writer.sequence;
    }
    while (writer.stored < writer.chunk.size() && model.Append(stream, writer.chunk[writer.stored]))
      ++writer.stored;
    const auto written = daemon->Write(writer.owned, 0, writer.chunk, writer.sequence);
    if (writer.stored == writer.chunk.size()) return Ok(written.status());
    ASSERT_TRUE(Fails(written, Reason::kTimeout, "view \"train\" to finish"));
  }

  void Sample(int view) {
    const int64_t count = 1 + dice.Below(3);
    const int64_t min_version = dice.Below(3);
    const std::optional<size_t> lease = model.Sample(view, count, min_version);
    const absl::StatusOr<Batch> batch =
        daemon->Sample({.slices = count, .view = kQueueNames[view], .min_version = min_version});
    if (!lease) {
      ASSERT_TRUE(Fails(batch, Reason::kTimeout, "are queued"));
      return;
    }
    Ok(batch.status());
    batches.emplace_back(view, *batch);
    std::vector<int64_t> values;
    std::vector<int64_t> deliveries;
    for (const size_t index : model.leases()[*lease].units) {
      const QueueModel::Unit& unit = model.units()[index];
      values.insert(values.end(), unit.values.begin(), unit.values.end());
      deliveries.push_back(unit.deliveries[view]);
    }
    ASSERT_EQ(batches.back().values, values);
    ASSERT_THAT(batch->slices.deliveries(), testing::ElementsAreArray(deliveries));
    if (view == 1) ExpectScored(*batch);
  }

  void UseReceipt(int64_t choice) {
    const size_t lease = batches.size() - 1 - dice.Below(std::min<int64_t>(std::ssize(batches), 3));
    const ReceiptRequest& request = batches[lease].request;
    if (choice < 7) {
      ASSERT_EQ(batches[lease].AcknowledgeIn(daemon->table()), model.Acknowledge(lease));
    } else if (choice == 7) {
      ASSERT_EQ(Ok(RenewLeases(daemon->table(), request)).ended().empty(), model.Renew(lease));
    } else {
      Ok(ReleaseLeases(daemon->table(), request, choice == 8));
      model.Release(lease, choice == 8);
    }
  }

  void Pass(int64_t micros) {
    model.Pass(micros);
    daemon->world.steady_micros += micros;
    ExpireLeases(daemon->table());
  }

  void RestartCleanly() {
    Ok(daemon->checkpointer->Run(/*at_shutdown=*/true));
    const auto before_step = std::exchange(folder.before_step, {});
    daemon.emplace(folder, daemon->world.ticks + 1000);
    folder.before_step = before_step;
    model.RestartCleanly();
    for (int stream = 0; stream < QueueModel::kStreams; ++stream) {
      Writer& writer = writers_[stream];
      writer.owned = Ok(daemon->Open({{absl::StrCat(stream)}, 1, writer.owned.epoch}));
      const bool is_partial = writer.stored < writer.chunk.size();
      ASSERT_EQ(writer.owned.streams[0].end(),
                model.end(stream) - (is_partial ? writer.stored : 0));
    }
    history[daemon->log.last()] = model.units();
  }

  void CheckCounts() const {
    const v1::TableStats table = daemon->table().Stats();
    for (int view = 0; view < QueueModel::kViews; ++view) {
      const v1::TableStats& stats = view == 0 ? table : table.views(0);
      const v1::TableStats::Queue& queue = stats.queue();
      std::vector<int64_t> expected(disk::UnitState_ARRAYSIZE);
      for (int state = 0; state < disk::UnitState_ARRAYSIZE; ++state)
        expected[state] = model.Count(view, static_cast<disk::UnitState>(state));
      ASSERT_THAT(expected, testing::ElementsAre(0, queue.awaited(), stats.fresh_queued(),
                                                 queue.leased(), queue.finished(), queue.given_up(),
                                                 queue.stale_dropped(), stats.fresh_dropped()))
          << kQueueNames[view];
    }
  }

  std::array<Writer, QueueModel::kStreams> writers_;
  int64_t values_ = 0;
};

TEST(Queues, MatchTheModel) {
  std::array<int64_t, disk::UnitState_ARRAYSIZE> seen{};
  for (int64_t seed = 0; seed < Rounds(40, 3000) && !HasFailure(); ++seed) {
    QueueRun run(seed);
    for (int step = 0; step < 200 && !HasFailure(); ++step) {
      SCOPED_TRACE(absl::StrCat("seed ", seed, ", step ", step, ", ", run.options));
      run.TakeStep();
    }
    for (const QueueModel::Unit& unit : run.model.units()) ++seen[unit.states[1]];
  }
  EXPECT_THAT(std::vector(seen.begin() + 1, seen.end()), testing::Each(testing::Gt(0)));
}

// Returns the values of each unit that the view serves, and acknowledges it.
std::multiset<std::vector<int64_t>> Drain(const TestDaemon& daemon, int view) {
  std::multiset<std::vector<int64_t>> served;
  while (true) {
    const absl::StatusOr<Batch> batch = daemon.Sample({.slices = 1, .view = kQueueNames[view]});
    if (Fails(batch, Reason::kTimeout, "0 are queued")) return served;
    served.insert(ReadValues(batch.value().Records()));
    if (view == 1) ExpectScored(*batch);
    EXPECT_TRUE(Delivery(view, *batch).AcknowledgeIn(daemon.table()));
  }
}

TEST(Queues, ServeExactlyWhatWasUnfinishedWhereverThePowerIsCut) {
  int recoveries = 0;
  for (int64_t seed = 0; seed < Rounds(8, 500) && !HasFailure(); ++seed) {
    QueueRun run(seed);
    SCOPED_TRACE(absl::StrCat("seed ", seed, ", ", run.options));
    std::mt19937_64 random(seed);
    run.folder.before_step = [&] {
      if (HasFailure()) return;
      FakeFolder copy(run.folder.AfterPowerLoss(random));
      const TestDaemon recovered(copy, run.daemon->world.ticks + 1000);
      // The log may also end between two events of one step.
      const auto units = run.history.find(Ok(recovered.started).log.last_event);
      const ScanResult& found = *recovered.started;
      const bool was_clean =
          found.checkpoint.at_shutdown() && found.checkpoint.last_event() == found.log.last_event;
      if (units == run.history.end() || was_clean) return;
      ++recoveries;
      if (!run.batches.empty()) {
        ASSERT_FALSE(run.batches.back().AcknowledgeIn(recovered.table()));
      }
      for (int view = 0; view < QueueModel::kViews; ++view) {
        std::multiset<std::vector<int64_t>> unfinished;
        for (const QueueModel::Unit& unit : units->second) {
          if (!IsSettled(unit.states[view])) unfinished.insert(unit.values);
        }
        ASSERT_EQ(Drain(recovered, view), unfinished) << kQueueNames[view];
      }
    };
    for (int step = 0; step < 100 && !HasFailure(); ++step) run.TakeStep();
  }
  EXPECT_GT(recoveries, 300);
}

}  // namespace
}  // namespace replayring
