#pragma once

#include <atomic>
#include <functional>
#include <map>
#include <memory>
#include <semaphore>
#include <string>
#include <vector>

#include "server/table/reading.h"
#include "server/table/sampling.h"
#include "server/table/table.h"
#include "server/table/updating.h"
#include "server/table/writing.h"
#include "tests/support/checks.h"

namespace replayring {

// A record in the tests' one schema.
struct Step {
  // Stored under "value", and in other forms under "wide" and "text".
  int64_t value = 0;
  bool done = false;
  int64_t episode = 0;
  bool is_init = false;
  bool truncated = false;
};

std::string TextOf(int64_t value);
TensorDict MakeRecords(const std::vector<Step>& steps);
// The keys that hold the value.
TensorDict MakeValues(const std::vector<int64_t>& values);
// The values of whole records, which fails the test if one is torn.
std::vector<int64_t> ReadValues(const TensorDict& records);

// Finished episodes of these lengths, with values that count from `first`.
std::vector<Step> Episodes(const std::vector<int>& lengths, int64_t first = 0);
// One unfinished episode.
std::vector<Step> Steps(int count, int64_t first = 0);

Chunk MakeChunk(Table& table, const std::vector<Step>& steps, std::vector<Chunk::Run> runs,
                uint64_t sequence);

// From protobuf's text format.
v1::TableOptions ParseOptions(const std::string& text);

// Tests add two keys to that schema: "number", and "note" with a number's TextOf.
inline constexpr int64_t kAddedValue = 7;
// The option that adds one of them, in protobuf's text format.
std::string AddedKey(const std::string& key);
bool HasAdded(const v1::TableOptions& options, const std::string& key);
TensorDict MakeAdded(const std::string& key, const std::vector<int64_t>& values);

using Edit = std::function<absl::Status(disk::Definition&)>;
Edit Making(const std::string& view, const std::string& options);
Edit Dropping(const std::string& view);
// The options that are named in `changed` but are not given go back to their defaults.
Edit Altering(const std::string& view, const std::string& options,
              std::vector<std::string> changed = {});
absl::StatusOr<uint64_t> Change(Table& table, const Edit& edit, bool may_evict = false);

struct TestWorld {
  explicit TestWorld(size_t memory_limit = size_t{1} << 30) : budget(memory_limit) {}

  MemoryBudget budget;
  BlockPool pool{budget};
  std::vector<std::string> warnings;
  std::atomic<int64_t> ticks = 1000;
  // The clock of leases, which only the test moves.
  std::atomic<int64_t> steady_micros = 0;
  Environment environment{
      .pool = pool,
      .now_micros = [this] { return ++ticks; },
      .entropy = [this] { return static_cast<uint64_t>(++ticks) << 40; },
      .warn = [this](const std::string& warning) { warnings.push_back(warning); },
      .steady_micros = [this] { return steady_micros.load(); }};
};

class BlockingWaiter final : public Waiter {
 public:
  void Wake() override { woken.release(); }

  std::counting_semaphore<> woken{0};
};

// Attempts a call for as long as it waits for its turn. Any other wait is a TIMEOUT, and leaves
// `waiter`, if there is one, parked.
template <typename Call>
auto Finish(Table& table, const Call& call, const std::shared_ptr<Waiter>& waiter = {}) {
  auto first = call(Caller{waiter});
  const bool is_out_of_turn = first.waiting() && first.waiting()->kind == Waiting::Kind::kTurn;
  if (waiter != nullptr || !is_out_of_turn) return std::move(first).OrTimeout();
  const auto own = std::make_shared<BlockingWaiter>();
  for (;; own->woken.acquire()) {
    auto attempt = call(Caller{own});
    if (attempt.waiting() != nullptr && attempt.waiting()->kind == Waiting::Kind::kTurn) continue;
    table.Unpark(*own);
    return std::move(attempt).OrTimeout();
  }
}

absl::StatusOr<Outcomes> Update(Table& table, const UpdateRequest& request);
std::vector<int64_t> ReadValues(Table& table, const std::string& stream);

// A table, with a writer for each stream.
class TestTable {
 public:
  explicit TestTable(const std::string& options, size_t memory_limit = size_t{1} << 30);

  Table& operator*() { return table_; }
  Table* operator->() { return &table_; }
  const TestWorld& world() const { return world_; }

  absl::StatusOr<Ownership> Open(const Claim& claim);
  // Takes the stream for a new writer, which Write then uses.
  const Ownership& Reopen(const std::string& stream, bool resume = false);
  Chunk MakeChunk(const std::vector<Step>& steps, std::vector<Chunk::Run> runs,
                  uint64_t sequence = 0);
  absl::Status Write(const Ownership& owned, Chunk chunk,
                     const std::shared_ptr<Waiter>& waiter = {});
  absl::Status Write(const std::string& stream, const std::vector<Step>& steps);

  absl::StatusOr<Batch> Sample(const SampleRequest& request,
                               const std::shared_ptr<Waiter>& waiter = {});
  std::vector<int64_t> SampleStarts(int64_t slices);
  std::vector<int64_t> Read(const std::string& stream);

 private:
  TestWorld world_;
  Table table_;
  std::map<std::string, Ownership> writers_of_;
};

// int64 [records, 2], without padding.
Tensor HandlesOf(const Batch& batch);

class CountingWaiter : public Waiter {
 public:
  void Wake() override { ++wakes; }
  int wakes = 0;
};

}  // namespace replayring
