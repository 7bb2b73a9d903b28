// Seeded random operations on a table with random options, checked against the naive model.

#include "tests/table/model.h"

#include <cmath>
#include <random>

#include "tests/table/chi_square.h"

namespace replayring {
namespace {

const std::vector<std::string> kStreams = {"a", "b", "c"};

class Dice {
 public:
  explicit Dice(int64_t seed) : random_(seed) {}
  int64_t Below(int64_t bound) { return static_cast<int64_t>(random_() % bound); }
  bool OneIn(int64_t bound) { return Below(bound) == 0; }

 private:
  std::mt19937_64 random_;
};

std::string RandomOptions(Dice& dice) {
  const int64_t length = 1 + dice.Below(5);
  std::string options = absl::StrCat("stream_capacity: ", length + dice.Below(20));
  if (dice.OneIn(3)) absl::StrAppend(&options, " max_records: ", length + dice.Below(30));
  if (dice.OneIn(4)) absl::StrAppend(&options, " max_bytes: ", 3000 + dice.Below(12000));
  if (dice.OneIn(8)) return options + (dice.OneIn(2) ? " fallback: FALLBACK_PRIORITY" : "");

  const int64_t fallback = 1 + dice.Below(4);
  absl::StrAppend(&options, " slice_len: ", length, " fallback: ", fallback);
  if (fallback != v1::FALLBACK_NONE && dice.OneIn(4)) options += " fresh: false";
  if (dice.OneIn(2))
    options += dice.OneIn(3) ? " cross_episodes: true" : " traj_key { path: 'id' }";
  if (dice.OneIn(2))
    options += dice.OneIn(2) ? " strict_length: false" : " strict_length: false pad_output: true";
  if (dice.OneIn(3)) absl::StrAppend(&options, " span_right: ", dice.Below(length));
  if (fallback != v1::FALLBACK_PRIORITY && dice.OneIn(3)) {
    absl::StrAppend(&options, " span_left: ", dice.Below(length));
  }
  return options;
}

class Simulation {
 public:
  Simulation(Dice& dice, const std::string& options)
      : dice_(dice), table_(options), model_(table_->definition()->options()) {
    Reopen();
  }

  void Step() {
    const int64_t choice = dice_.Below(40);
    if (choice < 20) {
      Write();
    } else if (choice < 30) {
      Sample();
    } else if (choice < 37) {
      Update();
    } else if (choice < 39) {
      if (choice == 38) DropStream();
      Reopen();
    } else if (dice_.OneIn(2)) {
      Ok(table_->Clear({}).OrTimeout());
      model_.Clear();
    }
    CheckStored();
  }

  void CheckDistribution() {
    const std::map<Model::SliceId, double> expected = model_.Fallback();
    if (expected.empty()) return;
    const Batch batch = Ok(table_.Sample({.slices = 5000, .keys = {{"id"}}, .fresh = false}));
    std::map<Model::SliceId, int> counts;
    for (int i = 0; i < batch.slices.starts_size(); ++i) ++counts[IdOf(batch.slices, i)];
    EXPECT_TRUE(FitsDistribution(counts, expected));
  }

 private:
  void Reopen() {
    owned_ = Ok(table_.Open({kStreams, ++writers_}));
    for (const std::string& name : kStreams) model_.LeaveGap(name);
  }

  void DropStream() {
    const std::string& name = kStreams[dice_.Below(3)];
    Ok(table_->DropStream(name, {}).OrTimeout());
    model_.DropStream(name);
  }

  // Runs of any length, up to several times the capacity.
  void Write() {
    std::vector<replayring::Step> steps;
    std::vector<Chunk::Run> runs;
    for (int64_t left = 1 + dice_.Below(4); left > 0; --left) {
      runs.push_back(
          {static_cast<uint32_t>(dice_.Below(3)), dice_.Below(dice_.OneIn(10) ? 60 : 7)});
      const std::string& name = kStreams[runs.back().stream];
      for (int64_t i = 0; i < runs.back().count; ++i) {
        const int64_t episode = dice_.OneIn(8) ? dice_.Below(3) : model_.streams[name].last.episode;
        steps.push_back({++values_, dice_.OneIn(8), episode, dice_.OneIn(15), dice_.OneIn(15)});
        model_.Append(name, steps.back());
      }
    }
    const Chunk chunk = table_.MakeChunk(steps, runs, ++sequence_);
    for (int sends = dice_.OneIn(5) ? 2 : 1; sends > 0; --sends) Ok(table_.Write(owned_, chunk));
  }

  void Sample() {
    const int64_t slices = 1 + dice_.Below(5);
    const std::map<Model::SliceId, double> fallback = model_.Fallback();
    const absl::StatusOr<Batch> batch = table_.Sample({slices});
    ASSERT_EQ(batch.ok(), !fallback.empty() || std::ssize(model_.fresh) >= slices)
        << batch.status();
    if (!batch.ok()) return;
    ASSERT_EQ(batch->slices.starts_size(), slices);
    ASSERT_NO_FATAL_FAILURE(CheckSlices(batch->slices, model_, fallback));
    CheckContents(*batch);
    last_ = batch->slices;
  }

  void CheckContents(const Batch& batch) {
    const v1::TableOptions& options = table_->definition()->options();
    const bool marked = !options.init_key().path().empty();
    std::vector<replayring::Step> expected;
    std::vector<bool> real;
    for (int i = 0; i < batch.slices.starts_size(); ++i) {
      const auto [name, start, length] = IdOf(batch.slices, i);
      for (int64_t j = 0; j < (options.pad_output() ? options.slice_len() : length); ++j) {
        replayring::Step step = model_.Find(name, start + std::min(j, length - 1))->step;
        if (marked && j == 0) step.is_init = true;
        if (marked && j == length - 1) step.done = step.truncated = true;
        if (marked && j >= length) step.truncated = false;
        expected.push_back(step);
        real.push_back(j < length);
      }
    }
    for (const auto& [key, leaf] : MakeRecords(expected).Leaves()) {
      ASSERT_TRUE(batch.records.At(key).Reshape(leaf.shape()) == leaf) << KeyName(key);
    }
    if (options.pad_output()) {
      ASSERT_EQ(Values<bool>(batch.records.At({"collector", "mask"})), real);
    }
  }

  // With the handles of the last batch, which may have gone stale since.
  void Update() {
    const Tensor handles = HandlesOf({{}, last_});
    const bool prioritized = table_->definition()->options().fallback() == v1::FALLBACK_PRIORITY;
    const std::vector<int64_t> pairs = Values<int64_t>(handles);
    std::vector<int64_t> values;
    std::vector<double> priorities;
    Outcomes expected;
    const bool of_values = !prioritized || dice_.OneIn(2);
    for (size_t row = 0; row < pairs.size(); row += 2) {
      values.push_back(-++values_);
      priorities.push_back(static_cast<double>(dice_.Below(40)) / 8);
      Model::Record* record = nullptr;
      for (size_t s = 0; s < kStreams.size(); ++s) {
        if (std::cmp_equal(owned_.streams[s].id(), pairs[row]))
          record = model_.Find(kStreams[s], pairs[row + 1]);
      }
      expected.push_back(record != nullptr ? kApplied : kSkipped);
      if (record != nullptr && of_values) record->step.value = values.back();
      if (record != nullptr && !of_values) model_.SetPriority(*record, priorities.back());
    }
    model_.Evict();
    const Tensor numbers = Tensor::Of<double>(priorities, {std::ssize(priorities)});
    ASSERT_EQ(Ok(of_values ? replayring::Update(*table_, {handles, MakeValues(values)})
                           : UpdatePriorities(*table_, "", handles, numbers, {}).OrTimeout()),
              expected);
  }

  void CheckStored() {
    const v1::TableStats stats = table_->Stats();
    ASSERT_EQ(stats.size(), model_.size());
    ASSERT_EQ(stats.bytes(), model_.bytes());
    ASSERT_EQ(stats.fresh_queued(), model_.fresh.size());
    ASSERT_EQ(stats.fresh_dropped(), model_.dropped);
    const std::string& name = kStreams[dice_.Below(3)];
    ASSERT_EQ(table_.Read(name), model_.ValuesOf(name));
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
  for (int64_t seed = 0; seed < Rounds(200, 5000); ++seed) {
    Dice dice(seed);
    const std::string options = RandomOptions(dice);
    SCOPED_TRACE(absl::StrCat("seed ", seed, ", ", options));
    Simulation simulation(dice, options);
    for (int step = 0; step < 60; ++step) ASSERT_NO_FATAL_FAILURE(simulation.Step());
    simulation.CheckDistribution();
  }
}

}  // namespace
}  // namespace replayring
