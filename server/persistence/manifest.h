#pragma once

// The `checkpoint` file, which names the format and every other file that counts.

#include <string>

#include "absl/status/statusor.h"
#include "replayring/disk/format.pb.h"
#include "server/persistence/folder.h"

namespace replayring {

inline constexpr int kFormatVersion = 2;
inline constexpr char kManifest[] = "checkpoint";
// A second copy, for salvage: nothing else says what the tables are.
inline constexpr char kSpareManifest[] = "checkpoint.spare";

// Replaces the file atomically and durably. After a failure it is either the old one or the new.
absl::Status WriteManifest(Folder& folder, const char* name, const disk::Checkpoint& checkpoint);

// Its two steps, of which the first changes nothing that counts.
absl::Status WriteDraft(Folder& folder, const disk::Checkpoint& checkpoint);
absl::Status PublishDraft(Folder& folder, const char* name);

// DATA_LOSS if it is damaged, and FAILED_PRECONDITION if its format is newer.
absl::StatusOr<disk::Checkpoint> ReadManifest(Folder& folder, const char* name, uint64_t size);

absl::Status Missing(const Folder& folder, const std::string& name);
absl::Status Damaged(const Folder& folder, const std::string& name, uint64_t offset,
                     absl::string_view what);

}  // namespace replayring
