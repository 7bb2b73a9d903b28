#include <future>

#include "server/runtime/strand.h"
#include "server/runtime/turns.h"
#include "tests/table/test_table.h"

namespace replayring {
namespace {

TEST(Turns, AreGivenInOrderSoThatNeitherKindStarves) {
  Turns turns;
  const auto update = std::make_shared<CountingWaiter>();
  const auto write = std::make_shared<CountingWaiter>();
  std::optional<Attempt<Turns::Turn>> held = turns.Take(Turns::Kind::kShared, {});
  EXPECT_TRUE(turns.Take(Turns::Kind::kShared, {}).is_done());
  EXPECT_FALSE(turns.Take(Turns::Kind::kExclusive, {update}).is_done());
  EXPECT_FALSE(turns.Take(Turns::Kind::kShared, {write}).is_done());
  held.reset();
  EXPECT_EQ(std::pair(update->wakes, write->wakes), std::pair(1, 0));
  EXPECT_TRUE(turns.Take(Turns::Kind::kExclusive, {update}).is_done());
  EXPECT_EQ(write->wakes, 1);
  EXPECT_TRUE(turns.Take(Turns::Kind::kShared, {write}).is_done());
}

TEST(Executor, RunsTimersInOrderOfTimeAndNotOnesThatWereCancelled) {
  std::string order;
  std::promise<void> ended;
  Executor executor(1);
  const auto now = Executor::Clock::now();
  executor.Post([&] {
    executor.PostAt(now + std::chrono::milliseconds(20), [&] { ended.set_value(); });
    executor.PostAt(now + std::chrono::milliseconds(2), [&] { order += 'b'; });
    executor.PostAt(now + std::chrono::milliseconds(1), [&] { order += 'a'; });
    executor.Cancel(executor.PostAt(now, [&] { order += 'x'; }));
  });
  ended.get_future().wait();
  EXPECT_EQ(order, "ab");
}

TEST(Strand, RunsTasksOneAtATimeAndInOrderWithoutMakingAThreadWait) {
  Strand strand;
  std::vector<int> order;
  std::promise<void> go;
  std::promise<void> ended;
  Executors executors;
  strand.Post(executors.slow, [&] { go.get_future().wait(); });
  for (int i = 0; i < 300; ++i) {
    const auto task = [&order, i] { order.push_back(i); };
    i % 3 == 0 ? strand.Run(task)
               : strand.Post(i % 3 == 1 ? executors.quick : executors.slow, task);
  }
  strand.Run([&] { ended.set_value(); });
  EXPECT_TRUE(order.empty());
  go.set_value();
  ended.get_future().wait();
  EXPECT_EQ(order.size(), 300);
  EXPECT_TRUE(std::ranges::is_sorted(order));
}

}  // namespace
}  // namespace replayring
