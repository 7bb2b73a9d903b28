#pragma once

// The ways in which the options of a table and its views change. An edit that fails may leave its
// definition half done, and one that has been made already changes nothing.

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "replayring/disk/format.pb.h"
#include "replayring/v1/service.pb.h"

namespace replayring {

v1::TableOptions WithoutStorage(v1::TableOptions options);
// As NormalizeOptions, for a view of a table that has the options `table`.
absl::StatusOr<v1::TableOptions> NormalizeView(v1::TableOptions options,
                                               const v1::TableOptions& table);
// Refuses options under which records that are stored could not be read.
absl::Status CheckSameStorage(const v1::TableOptions& before, const v1::TableOptions& after);

const v1::TableOptions& CreatedWith(const disk::Definition::View& view);
// Empty if the view has these normalized options, or was created with them.
std::string DescribeMismatch(const disk::Definition::View& view, const v1::TableOptions& options);

disk::Definition FirstDefinition(const v1::TableOptions& normalized);
// A checkpoint of format 1 has only the table's options.
inline disk::Definition DefinitionOf(const disk::Checkpoint::Table& saved) {
  return saved.has_definition() ? saved.definition() : FirstDefinition(saved.options());
}

absl::Status AddView(disk::Definition& table, const std::string& name,
                     const v1::TableOptions& options);
absl::Status RemoveView(disk::Definition& table, const std::string& name);
// service.proto describes the arguments, in AlterRequest.
absl::Status AlterView(disk::Definition& table, const std::string& name,
                       const v1::TableOptions& options, const std::vector<std::string>& changed);
// Takes the views and the alterations that another shard has, as CreateTableRequest describes.
absl::Status FollowCopy(disk::Definition& table, const v1::CreateTableRequest& copy);
// Makes the changes that the configuration file has had since the table last saw it.
absl::Status FollowFile(disk::Definition& table, const v1::CreateTableRequest& file);

absl::Status NoView(const disk::Definition& table, const std::string& name);

}  // namespace replayring
