#include "server/cli/memory_limit.h"

#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <string>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_split.h"

namespace replayring {
namespace {

// A cgroup is bound by the limits of all above it. In a container the lower folders of its path
// may be missing, since the mount starts at its own.
int64_t LowestLimit(std::filesystem::path folder, const std::filesystem::path& cgroup,
                    const char* file, int64_t limit) {
  const auto read = [&] {
    int64_t value = 0;
    if (std::ifstream(folder / file) >> value) limit = std::min(limit, value);
  };
  read();
  for (const std::filesystem::path& part : cgroup.relative_path()) {
    folder /= part;
    read();
  }
  return limit;
}

}  // namespace

int64_t AvailableMemory(const std::filesystem::path& root) {
  int64_t limit = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
  std::ifstream cgroups(root / "proc/self/cgroup");
  for (std::string line; std::getline(cgroups, line);) {
    const std::vector<std::string> fields = absl::StrSplit(line, absl::MaxSplits(':', 2));
    if (fields.size() != 3) continue;
    if (fields[1].empty()) {
      // Past the first it is throttled, and past the second killed.
      for (const char* file : {"memory.high", "memory.max"})
        limit = LowestLimit(root / "sys/fs/cgroup", fields[2], file, limit);
    } else if (absl::StrContains(fields[1], "memory")) {
      limit = LowestLimit(root / "sys/fs/cgroup/memory", fields[2], "memory.limit_in_bytes", limit);
    }
  }
  return limit;
}

int64_t DefaultMemoryLimit(int64_t available) {
  constexpr int64_t kLeastSpareBytes = int64_t{100} << 20;
  return std::clamp(available - kLeastSpareBytes, available / 4, available / 5 * 4);
}

}  // namespace replayring
