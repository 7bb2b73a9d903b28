// One thread changes a table's definition while others use the table. It is large enough for a
// change to take many steps. Also a workload for ThreadSanitizer.

#include <chrono>
#include <functional>
#include <list>
#include <set>
#include <thread>

#include "tests/persistence/test_daemon.h"
#include "tests/table/view_model.h"

namespace replayring {
namespace {

class ConcurrentChanges : public testing::Test {
 protected:
  static constexpr int64_t kFirstRecords = 9000;
  // An episode's values count from 0, and it has two fresh windows of 4.
  static constexpr int kEpisode = 9;

  ~ConcurrentChanges() override { Stop(); }

  void Start(const std::string& options) {
    table = &daemon.Create(options);
    owned = Ok(daemon.Open({{"a", "b"}, 1}));
    std::vector<Step> steps = Episodes(std::vector<int>(kFirstRecords / kEpisode, kEpisode));
    for (Step& step : steps) step.value %= kEpisode;
    for (const uint32_t stream : {0, 1}) Ok(daemon.Write(owned, stream, steps));
    for (const uint32_t stream : {0, 1}) {
      // In pieces, so that a change can meet an unfinished window or episode.
      Repeat([this, stream, steps](int64_t round) {
        // Or each change would take longer than the last, and let the table grow still more.
        if (round >= 3 * kFirstRecords) return;
        const auto first = steps.begin() + round % 3 * 3;
        Ok(daemon.Write(owned, stream, {first, first + 3}));
      });
    }
    Repeat([this](int64_t round) {
      Ok(round % 50 == 0 ? daemon.checkpointer->Run() : daemon.log.Flush());
    });
  }

  // On a thread of its own, until Stop.
  void Repeat(std::function<void(int64_t)> work) {
    threads_.emplace_back([this, work = std::move(work), &rounds = rounds_.emplace_back(0)] {
      for (; !is_over_ && !HasFailure(); ++rounds) {
        EXPECT_NO_THROW(work(rounds));
        std::this_thread::sleep_for(std::chrono::microseconds(200));
      }
    });
  }

  // However the threads are scheduled, each has its rounds while the definition changes.
  bool NeedsMore(int64_t round) const {
    const auto is_behind = [](const std::atomic<int64_t>& rounds) { return rounds < 20; };
    return !HasFailure() && (round < Rounds(20, 300) || std::ranges::any_of(rounds_, is_behind));
  }

  void Stop() {
    is_over_ = true;
    threads_.clear();
  }

  Tensor HandleOf(int64_t position) const {
    return Tensor::Of<int64_t>({static_cast<int64_t>(owned.streams[0].id()), position})
        .Reshape({1, 2});
  }

  FakeFolder folder;
  TestDaemon daemon{folder};
  Table* table = nullptr;
  Ownership owned;

 private:
  std::atomic<bool> is_over_ = false;
  std::list<std::atomic<int64_t>> rounds_;
  std::vector<std::jthread> threads_;
};

// Returns how many it got.
int64_t TakeFresh(const TestDaemon& daemon, const std::string& view, int64_t slices,
                  std::multiset<SliceId>& windows) {
  const auto batch =
      daemon.Sample({.slices = slices, .keys = {{"id"}}, .view = view, .at_least = 1});
  if (ReasonOf(batch.status()) == Reason::kTimeout) return 0;
  Ok(batch.status());
  for (int i = 0; i < batch->slices.fresh_count(); ++i) windows.insert(IdOf(batch->slices, i));
  return batch->slices.fresh_count();
}

TEST_F(ConcurrentChanges, LoseAndDoubleNoWindowPriorityOrPatch) {
  Start("stream_capacity: 1000000 slice_len: 4 fallback: FALLBACK_NONE");
  Ok(Change(*table, Making("ranks", "fallback: FALLBACK_PRIORITY")));
  std::map<std::string, std::multiset<SliceId>> windows = {{"default", {}}, {"late", {}}};
  Repeat([&](int64_t round) {
    TakeFresh(daemon, "", round % 99 == 0 ? 2100 : 1, windows["default"]);
  });
  std::vector<double> priorities(kFirstRecords, 1);
  std::vector<int64_t> numbers(kFirstRecords, kAddedValue);
  Repeat([&](int64_t round) {
    const int64_t position = round * 4001 % kFirstRecords;
    priorities[position] = static_cast<double>(2 + round);
    Ok(UpdatePriorities(*table, "ranks", HandleOf(position),
                        Tensor::Of<double>({priorities[position]}), {})
           .OrTimeout());
    if (!HasAdded(table->definition()->options(), "number")) return;
    Ok(Update(*table, {HandleOf(position), MakeAdded("number", {numbers[position] = -round})}));
  });
  for (int64_t round = 0; NeedsMore(round); ++round) {
    if (round > 0) Ok(Change(*table, Dropping("late")));
    Ok(Change(*table, Making("late", "slice_len: 4")));
    Ok(Change(*table, Altering("", round % 2 == 0 ? "fallback: 2" : "fallback: 4")));
    Ok(Change(*table, Altering("ranks", absl::StrCat("priority_alpha: 0.", 5 + round % 2))));
    if (round > 1) Ok(Change(*table, Altering("", AddedKey(round < 6 ? "number" : "note"))));
  }
  Stop();

  Ok(daemon.checkpointer->Run(/*at_shutdown=*/true));
  FakeFolder copy(folder.Visible());
  const TestDaemon restarted(copy);
  Ok(restarted.started);
  std::multiset<SliceId> expected;
  for (const v1::StreamInfo& stream : table->ListStreams()) {
    for (int64_t start = 0; start + 4 <= stream.end(); start += start % kEpisode == 0 ? 4 : 5)
      expected.emplace(stream.name(), start, 4);
  }
  for (auto& [view, served] : windows) {
    while (TakeFresh(restarted, view, 1000, served) > 0) {
    }
    EXPECT_TRUE(served == expected) << view << ": " << served.size() << " of " << expected.size();
  }
  const ReadRequest request{
      .stream = "a", .stop = kFirstRecords, .priorities = true, .view = "ranks"};
  const ReadResult read = Ok(ReadStream(restarted.table(), request, {}).OrTimeout());
  EXPECT_THAT(read.priorities, testing::Pointwise(testing::DoubleNear(1e-4), priorities));
  EXPECT_EQ(Values<int64_t>(read.records.At({"number"})), numbers);
  EXPECT_EQ(restarted.table().Stats().bytes(), table->Stats().bytes());
}

TEST_F(ConcurrentChanges, ServeOnlyWholeEpisodesWhileRecordsAreEvictedAndCleared) {
  Start("stream_capacity: 9000 episodes: true");
  std::atomic<int64_t> episodes = 0;
  for (const char* view : {"default", "late"}) {
    Repeat([&, view](int64_t round) {
      const auto batch =
          daemon.Sample({.slices = round % 9 == 0 ? 900 : 2, .keys = {{"value"}}, .view = view});
      const auto reason = ReasonOf(batch.status());
      if (reason == Reason::kTimeout || reason == Reason::kNotFound) return;
      Ok(batch.status());
      const std::vector<int64_t> values = Values<int64_t>(batch->Records().At({"value"}));
      ASSERT_EQ(values.size(), batch->slices.starts_size() * kEpisode);
      for (size_t i = 0; i < values.size(); ++i) ASSERT_EQ(values[i], i % kEpisode);
      episodes += batch->slices.starts_size();
    });
  }
  std::vector<Step> refill = Episodes(std::vector<int>(kFirstRecords / kEpisode, kEpisode));
  for (Step& step : refill) step.value %= kEpisode;
  Repeat([&](int64_t round) {
    if (round % 100 != 15) return;
    Ok(Finish(*table, [&](const Caller& caller) { return table->Clear(caller); }));
    Ok(daemon.Write(Ok(daemon.Open({{"c"}, 2})), 0, refill));
    if (round % 200 == 15) return;
    Ok(Finish(*table, [&](const Caller& caller) { return table->DropStream("c", caller); }));
  });
  for (int64_t round = 0; NeedsMore(round); ++round) {
    const std::string fallback = absl::StrCat(" fallback: ", 1 + round % 5);
    Ok(Change(*table, Making("late", "episodes: true" + fallback)));
    const std::string limit = absl::StrCat("max_records: ", 20'000 - round % 4 * 4000);
    Ok(Change(*table, Altering("", round % 4 == 0 ? fallback : limit + fallback, {"max_records"}),
              /*may_evict=*/true));
    Ok(Change(*table, Dropping("late")));
  }
  Stop();
  EXPECT_GT(episodes, 0);

  // The log alone has the last changes.
  Ok(daemon.log.Flush());
  FakeFolder copy(folder.Visible());
  const TestDaemon recovered(copy);
  Ok(recovered.started);
  for (const v1::StreamInfo& stream : table->ListStreams())
    EXPECT_EQ(recovered.Read(stream.name()), daemon.Read(stream.name()));
}

}  // namespace
}  // namespace replayring
