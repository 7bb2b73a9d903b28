#pragma once

// Seeded options, views and alterations, for the tests that compare a table with its model.

#include <cstdint>
#include <iterator>
#include <random>
#include <string>

#include "tests/table/test_table.h"

namespace replayring {

class Dice {
 public:
  explicit Dice(int64_t seed) : random_(seed) {}

  int64_t Below(int64_t bound) { return static_cast<int64_t>(random_() % bound); }
  bool OneIn(int64_t bound) { return Below(bound) == 0; }
  template <typename Items>
  const auto& OneOf(const Items& items) {
    return *std::next(items.begin(), Below(std::ssize(items)));
  }
  std::mt19937_64& random() { return random_; }

 private:
  std::mt19937_64 random_;
};

// The options that a test's model can follow, beyond the usual ones.
struct Variety {
  bool pacing = true;
  bool max_bytes = true;
};

// In protobuf's text format. The first are a view's, and any slice of theirs fits the second.
std::string RandomSampling(Dice& dice, Variety variety);
std::string RandomLimits(Dice& dice, Variety variety);
// Makes, drops or alters a view, alters the limits or adds a key. It may be one that is refused.
Edit RandomEdit(Dice& dice, const v1::TableInfo& table, Variety variety);
std::string RandomView(Dice& dice, const v1::TableInfo& table);
// The record that follows `last` in a stream.
Step RandomStep(Dice& dice, const Step& last, int64_t value);
// For a view that has these options, and is at this epoch.
SampleRequest RandomRequest(Dice& dice, const std::string& view, const v1::TableOptions& options,
                            uint64_t epoch);

}  // namespace replayring
