// Seeded random operations on a table with random options and views, checked against the naive
// model.

#include "tests/table/model.h"

#include "tests/table/chi_square.h"
#include "tests/table/model_checks.h"
#include "tests/table/random_changes.h"

namespace replayring {
namespace {

const std::vector<std::string> kStreams = {"a", "b", "c"};

class Simulation {
 public:
  Simulation(Dice& dice, const std::string& options)
      : dice_(dice), table_(options), model_(table_->Describe()) {
    if (dice_.OneIn(2)) Redefine(Making("e", RandomSampling(dice_, {})));
    Reopen();
  }

  void Step() {
    const int64_t choice = dice_.Below(50);
    if (choice < 18) {
      Write();
    } else if (choice < 32) {
      Sample();
    } else if (choice < 38) {
      Update();
    } else if (choice < 45) {
      Redefine(RandomEdit(dice_, table_->Describe(), {}));
    } else if (choice < 47) {
      CheckEpisodeList(*table_, model_, dice_.OneOf(model_.views).first);
    } else if (choice < 49) {
      if (choice == 48) DropStream();
      Reopen();
    } else if (dice_.OneIn(2)) {
      Ok(table_->Clear({}).OrTimeout());
      model_.Clear();
    }
    CheckStored();
  }

  void CheckDistribution() {
    const auto& [name, view] = dice_.OneOf(model_.views);
    const std::map<SliceId, double> expected = view.Fallback(model_.streams);
    if (expected.empty()) return;
    const Batch batch =
        Ok(table_.Sample({.slices = 5000, .keys = {{"id"}}, .fresh = false, .view = name}));
    std::map<SliceId, int> counts;
    for (int i = 0; i < batch.slices.starts_size(); ++i) ++counts[IdOf(batch.slices, i)];
    EXPECT_TRUE(FitsDistribution(counts, expected));
  }

  int changes = 0;
  int evicting_changes = 0;

 private:
  void Reopen() {
    owned_ = Ok(table_.Open({kStreams, ++writers_}));
    for (const std::string& name : kStreams) model_.Open(name);
  }

  void DropStream() {
    const std::string& name = dice_.OneOf(kStreams);
    Ok(table_->DropStream(name, {}).OrTimeout());
    model_.DropStream(name);
  }

  // After one that is refused, the table must still be as the model is.
  void Redefine(const Edit& edit) {
    const auto before = table_->definition();
    const absl::Status status = Change(*table_, edit).status();
    const bool evicts = Fails(status, Reason::kBadOptions, "evict=True");
    if (!status.ok()) {
      ASSERT_EQ(table_->definition(), before);
      if (!evicts || dice_.OneIn(4)) return;
      Ok(Change(*table_, edit, /*may_evict=*/true));
    }
    const int64_t size = model_.size();
    model_.Define(table_->Describe());
    ASSERT_EQ(model_.size() < size, evicts);
    ++(evicts ? evicting_changes : changes);
  }

  // Runs of any length, up to several times the capacity.
  void Write() {
    const bool is_admitted = model_.AdmitsWrite();
    std::vector<replayring::Step> steps;
    std::vector<Chunk::Run> runs;
    for (int64_t left = 1 + dice_.Below(4); left > 0; --left) {
      runs.push_back(
          {static_cast<uint32_t>(dice_.Below(3)), dice_.Below(dice_.OneIn(10) ? 60 : 7)});
      const std::string& name = kStreams[runs.back().stream];
      for (int64_t i = 0; i < runs.back().count; ++i) {
        steps.push_back(RandomStep(dice_, model_.streams[name].last, ++values_));
        if (is_admitted) model_.Append(name, steps.back());
      }
    }
    const Chunk chunk = table_.MakeChunk(steps, runs, ++sequence_);
    for (int sends = dice_.OneIn(5) ? 2 : 1; sends > 0; --sends) {
      const absl::Status status = table_.Write(owned_, chunk);
      ASSERT_EQ(status.ok(), is_admitted || steps.empty()) << status;
    }
  }

  void Sample() {
    const auto& [name, view] = dice_.OneOf(model_.views);
    const std::optional<Batch> batch =
        SampleBoth(*table_, model_, RandomRequest(dice_, name, view.options(), view.epoch));
    if (!batch || testing::Test::HasFailure()) return;
    CheckContents(*batch, model_, view.options());
    last_ = batch->slices;
  }

  // With the handles of the last batch, which may be another view's and may have gone stale since.
  void Update() {
    const Tensor handles = HandlesOf({{}, last_});
    const std::string name = dice_.OneOf(model_.views).first;
    ViewModel& view = model_.views.at(name);
    const bool of_values = view.options().fallback() != v1::FALLBACK_PRIORITY || dice_.OneIn(4);
    std::string key = dice_.OneIn(2) ? "number" : "note";
    if (!HasAdded(model_.options(), key)) key = "value";
    const std::vector<int64_t> pairs = Values<int64_t>(handles);
    std::vector<int64_t> values;
    std::vector<double> priorities;
    Outcomes expected;
    for (size_t row = 0; row < pairs.size(); row += 2) {
      values.push_back(-++values_);
      priorities.push_back(static_cast<double>(dice_.Below(40)) / 8);
      expected.push_back(kSkipped);
      for (size_t s = 0; s < kStreams.size(); ++s) {
        ModelRecord* record = model_.Find(kStreams[s], pairs[row + 1]);
        if (record == nullptr || std::cmp_not_equal(owned_.streams[s].id(), pairs[row])) continue;
        expected.back() = kApplied;
        of_values ? record->Patch(key, values.back())
                  : view.SetPriority(kStreams[s], record->position, priorities.back());
      }
    }
    model_.Evict(model_.options());
    const Tensor numbers = Tensor::Of<double>(priorities, {std::ssize(priorities)});
    const TensorDict patch = key == "value" ? MakeValues(values) : MakeAdded(key, values);
    ASSERT_EQ(Ok(of_values ? replayring::Update(*table_, {handles, patch})
                           : UpdatePriorities(*table_, name, handles, numbers, {}).OrTimeout()),
              expected);
  }

  void CheckStored() {
    const v1::TableStats stats = table_->Stats();
    ASSERT_NO_FATAL_FAILURE(CheckStats(stats, model_));
    for (const v1::TableStats& view : stats.views()) {
      ASSERT_EQ(view.inserted(), model_.views.at(view.name()).inserted);
      ASSERT_EQ(view.sampled(), model_.views.at(view.name()).sampled);
    }
    CheckStream(*table_, model_, dice_.OneOf(kStreams));
  }

  Dice& dice_;
  TestTable table_;
  Model model_;
  Ownership owned_;
  v1::Slices last_;
  uint64_t writers_ = 0;
  uint64_t sequence_ = 0;
  int64_t values_ = 0;
};

TEST(Table, BehavesLikeTheNaiveModel) {
  int changes = 0;
  int evicting_changes = 0;
  for (int64_t seed = 0; seed < Rounds(200, 5000) && !HasFailure(); ++seed) {
    Dice dice(seed);
    std::string options = RandomSampling(dice, {});
    options += RandomLimits(dice, {});
    SCOPED_TRACE(absl::StrCat("seed ", seed, ", ", options));
    Simulation simulation(dice, options);
    for (int step = 0; step < 80 && !HasFailure(); ++step) simulation.Step();
    simulation.CheckDistribution();
    changes += simulation.changes;
    evicting_changes += simulation.evicting_changes;
  }
  EXPECT_GT(changes, 1000);
  EXPECT_GT(evicting_changes, 50);
}

}  // namespace
}  // namespace replayring
