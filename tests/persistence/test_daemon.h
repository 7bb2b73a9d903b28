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

  absl::StatusOr<Ownership> Open(const Claim& claim) const {
    return Finish(table(),
                  [&](const Caller& caller) { return OpenStreams(table(), claim, caller); });
  }
  absl::StatusOr<uint64_t> Write(const Ownership& owned, uint32_t stream,
                                 const std::vector<Step>& steps, uint64_t sequence = 0) const {
    Chunk chunk = MakeChunk(table(), steps, {{stream, std::ssize(steps)}}, sequence);
    return Finish(table(),
                  [&](const Caller& caller) { return WriteChunk(table(), owned, chunk, caller); });
  }
  absl::StatusOr<Batch> Sample(const SampleRequest& request) const {
    return Finish(table(),
                  [&](const Caller& caller) { return SampleBatch(table(), request, caller); });
  }
  std::vector<int64_t> Read(const std::string& stream) const { return ReadValues(table(), stream); }

  TestWorld world;
  Log log;
  Catalog catalog{world.environment};
  ParameterStore parameters{world.environment};
  absl::StatusOr<ScanResult> started;
  std::optional<Checkpointer> checkpointer;
};

}  // namespace replayring
