// Records with stacked frames and next values, for the tests of storing each frame once.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "tests/table/random_changes.h"

namespace replayring {

// The records of some streams. Most go on as a camera would, and some break the pattern in each of
// the ways that real ones do. Each has a number of its own under "value".
class Film {
 public:
  // It picks the stack's size and axis, whether there is a twin, and a codec.
  explicit Film(Dice& dice);

  // next_of and frame_stack, and the compression, in protobuf's text format.
  const std::string& sharing() const { return sharing_; }
  const std::string& compression() const { return compression_; }
  Schema schema() const;
  int64_t frame_count() const { return count_; }

  // Returns the values of the next records of these runs.
  std::vector<int64_t> Shoot(Dice& dice, const std::vector<Chunk::Run>& runs);
  TensorDict Records(const std::vector<int64_t>& values) const;
  absl::StatusOr<uint64_t> Write(Table& table, const Ownership& owned,
                                 const std::vector<Chunk::Run>& runs,
                                 const std::vector<int64_t>& values, uint64_t sequence = 0) const;
  // Fails the test unless each record that the table holds is as it was shot. Returns their number.
  int64_t Check(Table& table) const;

 private:
  using Stack = std::vector<std::string>;
  struct Shot {
    std::string observation;
    std::string next;
  };

  std::string NewFrame(Dice& dice) const;
  Stack Reset(Dice& dice) const;
  std::string Join(const Stack& stack) const;

  int64_t count_;
  int64_t stripes_;
  int64_t stripe_bytes_;
  std::string sharing_;
  std::string compression_;
  std::map<uint32_t, Stack> cameras_;
  std::vector<Shot> shots_;
  std::vector<Step> steps_;
};

std::vector<Chunk::Run> RandomRuns(Dice& dice, uint32_t streams);

}  // namespace replayring
