#pragma once

// Real files. Bulk data goes past the page cache where the file system allows that: filling and
// emptying the cache takes more CPU than all else that the daemon does for a byte, and its pages
// count against a container's memory.

#include <cerrno>
#include <cstdint>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "common/base/descriptor.h"
#include "server/persistence/folder.h"

namespace replayring {

absl::Status SystemError(const char* verb, const std::string& path, int error = errno);

// If the result is negative, errno says why.
Descriptor OpenPath(const std::string& path, int flags);

absl::StatusOr<std::unique_ptr<WritableFile>> OpenPosixToAppend(const std::string& path,
                                                                uint64_t keep);
absl::StatusOr<std::unique_ptr<ReadableFile>> OpenPosixToRead(const std::string& path);

}  // namespace replayring
