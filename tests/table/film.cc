#include "tests/table/film.h"

namespace replayring {

Film::Film(Dice& dice)
    : count_(dice.OneOf(std::vector{1, 2, 3, 4, 4})),
      stripes_(dice.OneOf(std::vector{1, 1, 3, 37})),
      stripe_bytes_(stripes_ == 37 ? dice.OneOf(std::vector{1, 1, 3, 4}) : 10 + dice.Below(60)) {
  // Frames as large as these are not copied into a batch.
  if (stripes_ == 1 && dice.OneIn(8)) stripe_bytes_ = kMinSharedBytes;
  const std::string key = dice.OneIn(2) ? "key { path: 'obs' }" : "key { path: ['next', 'obs'] }";
  sharing_ = absl::StrCat(" frame_stack { ", key, " count: ", count_,
                          " axis: ", dice.OneIn(2) ? 1 : -1, " }");
  if (count_ == 1 || !dice.OneIn(4)) {
    sharing_ += dice.OneIn(2) ? " next_of { key { path: 'next' } }"
                              : " next_of { key { path: ['next', 'obs'] } of { path: 'obs' } }";
  }
  if (dice.OneIn(3))
    compression_ =
        absl::StrCat(" compression { key { path: 'obs' } codec: ", 1 + dice.Below(2), " }");
}

Schema Film::schema() const { return Ok(Schema::Of(Records({}), 1)); }

std::string Film::NewFrame(Dice& dice) const {
  std::string frame(stripes_ * stripe_bytes_, 0);
  // Some differ from others in one byte only.
  for (int64_t left = dice.OneIn(3) ? 1 : 20; left > 0; --left)
    frame[dice.Below(std::ssize(frame))] = static_cast<char>(dice.Below(256));
  return frame;
}

Film::Stack Film::Reset(Dice& dice) const {
  Stack stack(count_, NewFrame(dice));
  const int64_t padding = dice.Below(3);
  for (int64_t i = 0; padding > 0 && i < count_ - 1; ++i)
    stack[i] = padding == 1 ? std::string(stack[i].size(), 0) : NewFrame(dice);
  return stack;
}

std::string Film::Join(const Stack& stack) const {
  std::string value;
  for (int64_t stripe = 0; stripe < stripes_; ++stripe) {
    for (const std::string& frame : stack)
      value.append(frame, stripe * stripe_bytes_, stripe_bytes_);
  }
  return value;
}

std::vector<int64_t> Film::Shoot(Dice& dice, const std::vector<Chunk::Run>& runs) {
  std::vector<int64_t> values;
  for (const auto& [stream, count] : runs) {
    Stack& stack = cameras_[stream];
    for (int64_t i = 0; i < count; ++i) {
      const int64_t value = values.emplace_back(std::ssize(shots_));
      const bool is_done = steps_.emplace_back(RandomStep(dice, {}, value)).done;
      if (stack.empty()) stack = Reset(dice);
      Shot& shot = shots_.emplace_back(Shot{Join(stack)});
      stack.push_back(dice.OneIn(4) ? stack.back() : NewFrame(dice));
      stack.erase(stack.begin());
      if (dice.OneIn(12)) stack[dice.Below(count_)] = NewFrame(dice);
      shot.next = Join(dice.OneIn(12) ? Reset(dice) : stack);
      if (is_done) stack.clear();
    }
  }
  return values;
}

TensorDict Film::Records(const std::vector<int64_t>& values) const {
  std::vector<Step> steps;
  Shot columns;
  for (const int64_t value : values) {
    steps.push_back(steps_.at(value));
    columns.observation += shots_[value].observation;
    columns.next += shots_[value].next;
  }
  const Shape shape{std::ssize(values), stripes_, count_ * stripe_bytes_};
  TensorDict records = MakeRecords(steps);
  Ok(records.Set({"obs"}, Tensor(DType::kUint8, shape, Bytes::Own(columns.observation))));
  Ok(records.Set({"next", "obs"}, Tensor(DType::kUint8, shape, Bytes::Own(columns.next))));
  Ok(records.Set({"next", "reward"}, records.At({"value"}).Cast(DType::kFloat32)));
  return records;
}

absl::StatusOr<uint64_t> Film::Write(Table& table, const Ownership& owned,
                                     const std::vector<Chunk::Run>& runs,
                                     const std::vector<int64_t>& values, uint64_t sequence) const {
  const auto definition = table.definition();
  Chunk chunk = Ok(Chunk::FromWriter(
      definition, Ok(definition->schema->required.Columns(Records(values), {std::ssize(values)})),
      runs, sequence));
  return Finish(table,
                [&](const Caller& caller) { return WriteChunk(table, owned, chunk, caller); });
}

int64_t Film::Check(Table& table) const {
  int64_t held = 0;
  for (const v1::StreamInfo& stream : table.ListStreams()) {
    const auto read = [&](const Caller& caller) {
      return ReadStream(table, {stream.name()}, caller);
    };
    const TensorDict records = Ok(Finish(table, read)).records;
    const std::vector<int64_t> values = Values<int64_t>(records.At({"value"}));
    for (const auto& [key, expected] : Records(values).Leaves())
      EXPECT_TRUE(records.At(key) == expected) << KeyName(key) << " of stream " << stream.name();
    held += std::ssize(values);
  }
  return held;
}

std::vector<Chunk::Run> RandomRuns(Dice& dice, uint32_t streams) {
  std::vector<Chunk::Run> runs(1 + dice.Below(4));
  for (Chunk::Run& run : runs)
    run = {static_cast<uint32_t>(dice.Below(streams)), dice.OneIn(2) ? 1 : 1 + dice.Below(7)};
  return runs;
}

}  // namespace replayring
