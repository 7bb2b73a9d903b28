#pragma once

#include <cstdint>
#include <filesystem>

namespace replayring {

// The memory that this process may have: the host's, or less if a cgroup says so. `root` is the
// root of the file system.
int64_t AvailableMemory(const std::filesystem::path& root = "/");

// 80% of that, or less where the rest would not do for the program itself and gRPC's buffers.
int64_t DefaultMemoryLimit(int64_t available);

}  // namespace replayring
