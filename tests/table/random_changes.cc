#include "tests/table/random_changes.h"

#include <algorithm>
#include <vector>

namespace replayring {
namespace {

constexpr int64_t kLongestSlice = 5;

std::string RandomPacing(Dice& dice) {
  return absl::StrCat(" min_size: ", dice.Below(20),
                      " samples_per_insert: ", static_cast<double>(1 + dice.Below(4)) / 4,
                      " ratio_tolerance: ", 5 + dice.Below(30));
}

std::string RandomSlices(Dice& dice, int64_t fallback) {
  const int64_t length = 1 + dice.Below(kLongestSlice);
  std::string options = absl::StrCat(" slice_len: ", length);
  if (dice.OneIn(2))
    options += dice.OneIn(3) ? " cross_episodes: true" : " traj_key { path: 'id' }";
  if (fallback == v1::FALLBACK_EPOCH) return options;
  if (dice.OneIn(2))
    options += dice.OneIn(2) ? " strict_length: false" : " strict_length: false pad_output: true";
  if (dice.OneIn(3)) absl::StrAppend(&options, " span_right: ", dice.Below(length));
  if (fallback != v1::FALLBACK_PRIORITY && dice.OneIn(3)) {
    absl::StrAppend(&options, " span_left: ", dice.Below(length));
  }
  return options;
}

std::string RandomOption(Dice& dice, Variety variety) {
  switch (dice.Below(variety.pacing ? 6 : 5)) {
    case 0:
      return absl::StrCat("slice_len: ", 1 + dice.Below(kLongestSlice));
    case 1:
      return absl::StrCat("fallback: ", 1 + dice.Below(5));
    case 2:
      return absl::StrCat("fallback: FALLBACK_PRIORITY priority_alpha: 0.", 1 + dice.Below(9));
    case 3:
      return dice.OneIn(2) ? "fresh: true" : "fresh: false";
    case 4:
      return "episodes: true";
    default:
      return RandomPacing(dice);
  }
}

}  // namespace

std::string RandomSampling(Dice& dice, Variety variety) {
  const bool of_transitions = dice.OneIn(8);
  const int64_t fallback = of_transitions ? dice.OneOf(std::vector{2, 3, 5}) : 1 + dice.Below(5);
  std::string options = absl::StrCat("fallback: ", fallback);
  if (fallback != v1::FALLBACK_NONE && variety.pacing && dice.OneIn(6))
    options += RandomPacing(dice);
  if (of_transitions) return options;
  if (fallback != v1::FALLBACK_NONE && dice.OneIn(4))
    options += fallback == v1::FALLBACK_EPOCH ? " fresh: true" : " fresh: false";
  if (!dice.OneIn(3)) return options + RandomSlices(dice, fallback);
  if (dice.OneIn(2)) options += " traj_key { path: 'id' }";
  return options + (dice.OneIn(2) ? " episodes: true" : " episodes: true pad_output: true");
}

std::string RandomLimits(Dice& dice, Variety variety) {
  std::string limits = absl::StrCat(" stream_capacity: ", kLongestSlice + dice.Below(20));
  if (dice.OneIn(3)) absl::StrAppend(&limits, " max_records: ", kLongestSlice + dice.Below(30));
  if (variety.max_bytes && dice.OneIn(4))
    absl::StrAppend(&limits, " max_bytes: ", 3000 + dice.Below(12000));
  return limits;
}

std::string RandomView(Dice& dice, const v1::TableInfo& table) {
  const auto index = static_cast<int>(dice.Below(table.views_size() + 1));
  return index < table.views_size() ? table.views(index).name() : kDefaultView;
}

Edit RandomEdit(Dice& dice, const v1::TableInfo& table, Variety variety) {
  const std::string view = RandomView(dice, table);
  const int64_t choice = dice.Below(12);
  if (choice < 3) {
    // Names on both sides of "default".
    const std::string name = dice.OneOf(std::vector{"c", "e", "f"});
    return Making(name, RandomSampling(dice, variety));
  }
  if (choice < 4) return Dropping(view);
  if (choice < 8) return Altering(view, RandomOption(dice, variety));
  if (choice < 9) {
    return Altering(view, RandomSampling(dice, variety),
                    {"slice_len", "episodes", "cross_episodes", "traj_key", "strict_length",
                     "pad_output", "span_left", "span_right", "fresh", "samples_per_insert"});
  }
  if (choice < 11) return Altering("", RandomLimits(dice, variety), {"max_records", "max_bytes"});
  return Altering("", AddedKey(dice.OneIn(2) ? "number" : "note"));
}

Step RandomStep(Dice& dice, const Step& last, int64_t value) {
  return {value, dice.OneIn(6), dice.OneIn(8) ? dice.Below(3) : last.episode, dice.OneIn(15),
          dice.OneIn(15)};
}

SampleRequest RandomRequest(Dice& dice, const std::string& view, const v1::TableOptions& options,
                            uint64_t epoch) {
  SampleRequest request{.slices = 1 + dice.Below(5), .view = view};
  if (dice.OneIn(3)) request.at_least = 1 + dice.Below(request.slices);
  if (options.fallback() == v1::FALLBACK_EPOCH && dice.OneIn(3))
    request.epoch = std::max<uint64_t>(epoch + dice.Below(4), 2) - 1;
  return request;
}

}  // namespace replayring
