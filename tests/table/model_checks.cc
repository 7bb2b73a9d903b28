#include "tests/table/model_checks.h"

#include <algorithm>
#include <cmath>
#include <set>
#include <tuple>
#include <vector>

#include "server/table/episodes.h"

namespace replayring {
namespace {

void CheckViewStats(const v1::TableStats& stats, const ViewModel& view) {
  SCOPED_TRACE(absl::StrCat(stats.name(), ": ", view.options().ShortDebugString()));
  ASSERT_EQ(stats.fresh_queued(), view.fresh.size());
  ASSERT_GE(stats.fresh_dropped(), view.dropped);
  ASSERT_LE(stats.fresh_dropped(), view.dropped + view.skipped);
  ASSERT_EQ(stats.epoch(), view.epoch);
  ASSERT_EQ(stats.epoch_left(), view.epoch_left.size());
}

void CheckAdded(const TensorDict& got, const std::vector<ModelRecord>& records,
                const v1::TableOptions& table) {
  for (const auto& [key, member] :
       {std::pair("number", &ModelRecord::number), std::pair("note", &ModelRecord::note)}) {
    ASSERT_EQ(got.Find({key}) != nullptr, HasAdded(table, key));
    if (!HasAdded(table, key)) continue;
    std::vector<int64_t> values;
    values.reserve(records.size());
    for (const ModelRecord& record : records) values.push_back(record.*member);
    const Tensor expected = MakeAdded(key, values).At({key});
    ASSERT_TRUE(got.At({key}).Reshape(expected.shape()) == expected) << key;
  }
}

void CheckChosen(const v1::Slices& slices, const ViewModel& view, const ModelStreams& streams) {
  ASSERT_EQ(slices.fresh_count(), std::min<size_t>(slices.starts_size(), view.fresh.size()));
  const std::map<SliceId, double> fallback = view.Fallback(streams);
  std::set<SliceId> left = view.epoch_left;
  double rarest = 1;
  for (const auto& [slice, chance] : fallback) rarest = std::min(rarest, chance);
  for (int i = 0; i < slices.starts_size(); ++i) {
    const SliceId slice = IdOf(slices, i);
    double weight = 1;
    if (i < slices.fresh_count()) {
      ASSERT_EQ(slice, view.fresh[i]);
    } else if (left.erase(slice) == 0) {
      ASSERT_TRUE(fallback.contains(slice)) << testing::PrintToString(slice);
      weight = std::pow(fallback.at(slice) / rarest, -view.options().priority_beta());
    }
    if (view.options().fallback() == v1::FALLBACK_PRIORITY) {
      ASSERT_NEAR(slices.weights(i), weight, 1e-6);
    }
  }
}

struct ListedEpisode {
  SliceId records;
  bool finished = false;
  bool partial = false;
  double total = 0;

  auto Fields() const { return std::tuple(records, finished, partial, total); }
};

}  // namespace

void CheckStats(const v1::TableStats& stats, const Model& model) {
  ASSERT_EQ(stats.size(), model.size());
  ASSERT_EQ(stats.bytes(), model.bytes());
  ASSERT_EQ(stats.views_size() + 1, model.views.size());
  CheckViewStats(stats, model.views.at(kDefaultView));
  for (const v1::TableStats& view : stats.views())
    CheckViewStats(view, model.views.at(view.name()));
}

void CheckStream(Table& table, const Model& model, const std::string& name) {
  const ModelStream& stream = model.streams.at(name);
  const ReadResult read = Ok(ReadStream(table, {name}, {}).OrTimeout());
  std::vector<int64_t> values;
  values.reserve(stream.records.size());
  for (const ModelRecord& record : stream.records) values.push_back(record.step.value);
  ASSERT_EQ(read.positions.stop, stream.end);
  ASSERT_EQ(ReadValues(read.records), values);
  CheckAdded(read.records, {stream.records.begin(), stream.records.end()}, model.options());
}

std::optional<Batch> SampleBoth(Table& table, Model& model, const SampleRequest& request) {
  ViewModel& view = model.views.at(request.view);
  SCOPED_TRACE(absl::StrCat(request.view, ": ", view.options().ShortDebugString()));
  const std::optional<int64_t> expected = view.Admit(request, model.streams);
  absl::StatusOr<Batch> batch = SampleBatch(table, request, {}).OrTimeout();
  if (!expected) {
    EXPECT_TRUE(Fails(batch, Reason::kTimeout, ""));
    return std::nullopt;
  }
  Ok(batch.status());
  const v1::Slices& slices = batch->slices;
  EXPECT_EQ(slices.starts_size(), *expected);
  CheckChosen(slices, view, model.streams);
  view.Serve(slices);
  EXPECT_EQ(slices.epoch(), request.epoch.value_or(view.epoch));
  EXPECT_EQ(slices.ends_epoch(),
            slices.epoch() < view.epoch || (view.epoch > 0 && view.epoch_left.empty()));
  return *std::move(batch);
}

void CheckContents(const Batch& batch, Model& model, const v1::TableOptions& options) {
  const bool marked = !options.init_key().path().empty();
  int64_t width = options.slice_len();
  for (const int64_t length : batch.slices.lengths()) width = std::max(width, length);
  std::vector<ModelRecord> records;
  std::vector<Step> expected;
  std::vector<bool> real;
  for (int i = 0; i < batch.slices.starts_size(); ++i) {
    const auto [name, start, length] = IdOf(batch.slices, i);
    for (int64_t j = 0; j < (options.pad_output() ? width : length); ++j) {
      Step step = records.emplace_back(*model.Find(name, start + std::min(j, length - 1))).step;
      if (marked && j == 0) step.is_init = true;
      if (marked && j == length - 1) step.done = step.truncated = true;
      if (marked && j >= length) step.truncated = false;
      expected.push_back(step);
      real.push_back(j < length);
    }
  }
  for (const auto& [key, leaf] : MakeRecords(expected).Leaves()) {
    ASSERT_TRUE(batch.Records().At(key).Reshape(leaf.shape()) == leaf) << KeyName(key);
  }
  CheckAdded(batch.Records(), records, model.options());
  if (options.pad_output() && !real.empty()) {
    ASSERT_EQ(batch.Records().batch_size(), (Shape{batch.slices.starts_size(), width}));
    ASSERT_EQ(Values<bool>(batch.Records().At({"collector", "mask"})), real);
  }
}

void CheckEpisodeList(Table& table, const Model& model, const std::string& view) {
  const v1::TableOptions& own = model.views.at(view).options();
  // A view of transitions may have inherited keys that the table has since given up.
  const bool has_boundaries = own.episodes() || (own.has_slice_len() && !own.cross_episodes()) ||
                              own.has_traj_key() || own.has_end_key() || !own.end_keys().empty();
  const bool by_id = (has_boundaries ? own : model.options()).has_traj_key();
  std::vector<ListedEpisode> expected;
  for (const auto& [name, stream] : model.streams) {
    const Step* last = nullptr;
    for (const ModelRecord& record : stream.records) {
      const Step& step = record.step;
      const bool begins = record.after_gap || step.is_init;
      if (last != nullptr && by_id && !record.after_gap && last->episode != step.episode)
        expected.back().finished = true;
      if (last == nullptr || begins || expected.back().finished) {
        const bool is_known = last != nullptr || begins ||
                              model.views.at(view).KnowsEpisodeStart(name, record.position);
        expected.push_back({.records = {name, record.position, 0}, .partial = !is_known});
      }
      ++std::get<2>(expected.back().records);
      expected.back().total += static_cast<double>(step.value);
      expected.back().finished = step.done;
      last = &step;
    }
  }
  v1::ListEpisodesRequest request;
  request.set_view(view);
  request.mutable_total()->add_path("value");
  const v1::ListEpisodesResponse got = Ok(ListEpisodes(table, request, {}).OrTimeout());
  ASSERT_EQ(got.starts_size(), expected.size());
  for (int i = 0; i < got.starts_size(); ++i) {
    const SliceId records{got.stream_names(static_cast<int>(got.streams(i))), got.starts(i),
                          got.lengths(i)};
    ASSERT_EQ(std::tuple(records, got.finished(i), got.partial(i), got.totals(i)),
              expected[i].Fields());
  }
}

}  // namespace replayring
