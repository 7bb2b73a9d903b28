#pragma once

#include "server/persistence/persistence.h"
#include "server/service/daemon.h"
#include "tests/persistence/fake_folder.h"
#include "tests/table/test_table.h"

namespace replayring::fuzz {

// The byte that picks a unary method. Any other byte is a message of the one Write call.
char NumberOf(absl::string_view method);

// A daemon with little memory, on a fake folder.
struct World {
  explicit World(const FakeFolder::Files& files = {});

  // Those of RunRequests. Returns the replies.
  std::vector<absl::StatusOr<Rope>> Play(absl::string_view requests);

  TestWorld world{size_t{32} << 20};
  FakeFolder folder;
  Log log{folder, world.environment, 6000};
  Daemon daemon{(world.environment.journal = &log, world.environment)};
  absl::StatusOr<ScanResult> started;
  std::optional<Checkpointer> checkpointer;
};

}  // namespace replayring::fuzz
