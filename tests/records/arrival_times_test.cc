#include "server/records/arrival_times.h"

#include "server/runtime/log_limiter.h"
#include "tests/support/checks.h"

namespace replayring {
namespace {

TEST(ArrivalTimes, TellsAnAgeToWithinHalfAfterDaysOfWriting) {
  constexpr int64_t kSecond = 1'000'000;
  constexpr int64_t kRecords = 300'000;
  ArrivalTimes times;
  for (int64_t i = 1; i <= kRecords; ++i) times.Note(i, i * kSecond);
  for (int64_t age = 1; age < kRecords; age += 1 + age / 50) {
    const int64_t told = times.AgeMicros(kRecords - 1 - age, kRecords * kSecond) / kSecond;
    EXPECT_LE(told, age);
    EXPECT_GE(told, age / 2);
  }
}

TEST(LogLimiter, CountsWhatItLeftOut) {
  LogLimiter limiter;
  EXPECT_EQ(limiter.Admit("a", 0), "");
  EXPECT_EQ(limiter.Admit("a", 1), std::nullopt);
  EXPECT_EQ(limiter.Admit("b", 2), "");
  EXPECT_EQ(limiter.Admit("a", 60'000'000), " (and 1 like it since the last report)");
}

}  // namespace
}  // namespace replayring
