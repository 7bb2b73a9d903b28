#pragma once

// What the commands take from the operating system.

#include <cstdint>
#include <optional>

#include "absl/time/time.h"
#include "server/persistence/recovery.h"
#include "server/runtime/environment.h"
#include "server/storage/block_pool.h"

namespace replayring {

// The real clock, entropy and log, and no journal. Call it once.
Environment MakeEnvironment(std::optional<int64_t> memory_limit);

// Logs how far `activity`, such as "recovering", has come, every second or so.
Progress LogProgress(const char* activity);

// The process's own memory, without the files and the clients' buffers that it has mapped.
size_t ResidentBytes();

// Gives the system the free pages that lie between those in use, which malloc keeps for ever.
void ReleaseFreeMemory(BlockPool& pool);

// SIGTERM, SIGINT, SIGHUP unless it is ignored, and if asked for, the end of standard input. No
// other thread may exist yet.
class StopRequest {
 public:
  explicit StopRequest(bool with_stdin);

  // Whether it has come. It may return false early.
  bool Wait(absl::Duration limit) const;
  bool HasCome() const { return Wait(absl::ZeroDuration()); }

 private:
  int signals_;
  bool with_stdin_;
};

}  // namespace replayring
