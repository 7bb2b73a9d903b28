#include "server/storage/ring.h"

#include <numeric>

#include "tests/support/checks.h"

namespace replayring {
namespace {

constexpr int64_t kRingWidth = 128;
constexpr size_t kRowBytes = kRingWidth * sizeof(int64_t);

// Row i is filled with first + i.
Tensor MakeRows(int64_t first, int64_t count) {
  std::vector<int64_t> values;
  for (int64_t row = 0; row < count; ++row) values.insert(values.end(), kRingWidth, first + row);
  return Tensor::Of<int64_t>(values, {count, kRingWidth});
}

class RingTest : public testing::Test {
 protected:
  absl::Status Write(int64_t count, MemoryUse use = MemoryUse::Growth()) {
    const ColumnSource source(MakeRows(ring.end(), count));
    DeferredCopies copies;
    const absl::Status status = ring.Stage(schema, {&source, 1}, 0, count, pool, use, copies);
    if (!status.ok()) {
      ring.Abandon();
      return status;
    }
    copies.Run();
    ring.Commit(count);
    return status;
  }

  Tensor Read(int64_t position, int64_t count) {
    Gather gather(schema.fields()[0], count, count);
    ring.column(0).Read({position, position + count}, gather);
    return std::move(gather).Finish();
  }

  void Overwrite(int64_t position, const Tensor& values) {
    const ColumnSource source(values);
    ring.column(0).Overwrite({position, values.shape()[0], source, 0}, pool);
  }

  MemoryBudget budget{10 << 20};
  BlockPool pool{budget};
  Schema schema = Ok(Schema::Create({{{"row"}, DType::kInt64, {kRingWidth}}}, TensorDict()));
  Ring ring;
};

TEST_F(RingTest, AReadPointsAtTheBlocks) {
  Ok(Write(100));
  EXPECT_EQ(Read(10, 50), MakeRows(10, 50));
  EXPECT_EQ(Read(10, 5).bytes().pieces()[0].data, Read(10, 5).bytes().pieces()[0].data);
}

TEST_F(RingTest, WhatAReaderHoldsSurvivesUpdatesAndEviction) {
  Ok(Write(100));
  const Tensor held = Read(10, 50);
  Overwrite(20, MakeRows(-100, 10));
  EXPECT_EQ(Read(20, 10), MakeRows(-100, 10));
  EXPECT_EQ(Read(30, 70), MakeRows(30, 70));
  ring.EvictBefore(100);
  Ok(Write(1000));
  EXPECT_EQ(held, MakeRows(10, 50));
}

TEST_F(RingTest, AnUpdateCopiesNothingWithoutAReader) {
  Ok(Write(100));
  const char* before = Read(20, 1).bytes().pieces()[0].data;
  Overwrite(20, MakeRows(-1, 1));
  EXPECT_EQ(Read(20, 1).bytes().pieces()[0].data, before);
}

TEST_F(RingTest, BlocksCountUntilTheirLastHolderLetsGo) {
  Ok(Write(100));
  std::optional<Tensor> held = Read(0, 100);
  ring.EvictBefore(100);
  EXPECT_GE(budget.used(), 100 * kRowBytes);
  held.reset();
  EXPECT_EQ(budget.used(), 0);
}

TEST_F(RingTest, MemoryFollowsTheRecordsHeld) {
  constexpr int64_t kCapacity = 5000;
  Ok(Write(1));
  EXPECT_LT(budget.used(), 2 * kRowBytes);
  while (ring.end() < 4 * kCapacity) {
    Ok(Write(7));
    ring.EvictBefore(std::max<int64_t>(ring.end() - kCapacity, 0));
  }
  EXPECT_LT(budget.used(), kCapacity * kRowBytes * 1.06);
  EXPECT_EQ(Read(ring.oldest(), kCapacity), MakeRows(ring.oldest(), kCapacity));
}

TEST_F(RingTest, GrowthStopsBeforeOverwritingDoesAndLosesNothing) {
  Ok(Write(8800));
  const size_t used = budget.used();
  EXPECT_TRUE(Fails(Write(500), Reason::kNoRoom, "90% of its --memory-limit"));
  EXPECT_EQ(budget.used(), used);
  Ok(Write(500, MemoryUse::Replacement()));
  EXPECT_EQ(Read(0, 9300), MakeRows(0, 9300));
}

}  // namespace
}  // namespace replayring
