#pragma once

#include <optional>

#include "server/persistence/persistence.h"
#include "server/schema/options.h"
#include "tests/persistence/fake_folder.h"
#include "tests/table/test_table.h"

namespace replayring {

inline absl::Status NoProgress(uint64_t /*done*/, uint64_t /*total*/) { return absl::OkStatus(); }

// A daemon on a fake folder, without threads: the test flushes and takes checkpoints. Its segments
// are tiny, and no dead byte is too few to reclaim.
struct TestDaemon {
  explicit TestDaemon(FakeFolder& folder, int64_t clock = 1000)
      : log(folder, world.environment, 6000) {
    world.ticks = clock;
    world.environment.journal = &log;
    started = RecoverAndResume(log, world.environment, catalog, parameters, NoProgress);
    if (started.ok()) checkpointer.emplace(log, catalog, parameters, started->holdings, 0);
  }

  Table& Create(const std::string& options) {
    return *Ok(catalog.Create("t", ParseOptions(options), Ok(Schema::Of(MakeRecords({}), 1))));
  }
  Table& table() const { return *Ok(catalog.Find("t")); }

  absl::StatusOr<Lease> Open(const Claim& claim) const {
    Wakeups wakeups;
    return table().Open(claim, wakeups);
  }
  absl::StatusOr<uint64_t> Write(const Lease& lease, uint32_t stream,
                                 const std::vector<Step>& steps, uint64_t sequence = 0) const {
    Wakeups wakeups;
    return table().Write(lease, MakeChunk(table(), steps, {{stream, std::ssize(steps)}}, sequence),
                         nullptr, wakeups);
  }
  absl::StatusOr<Batch> Sample(const SampleRequest& request) const {
    Wakeups wakeups;
    return table().Sample(request, nullptr, wakeups);
  }
  std::vector<int64_t> Read(const std::string& stream) const {
    return ReadValues(Ok(table().Read({stream})).records);
  }

  TestWorld world;
  Log log;
  Catalog catalog{world.environment};
  ParameterStore parameters{world.environment};
  absl::StatusOr<SurveyResult> started;
  std::optional<Checkpointer> checkpointer;
};

}  // namespace replayring
