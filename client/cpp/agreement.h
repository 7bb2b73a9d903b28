#pragma once

// Keeps a table, its views and its alterations the same on all shards.

#include <string>

#include "client/cpp/shards.h"
#include "replayring/v1/service.pb.h"

namespace replayring::client {

// Fails if the shards disagree on the table. It has the views of any shard. Shards that lack the
// table, a view or an alteration get them, if the token allows.
absl::StatusOr<v1::TableInfo> DescribeTable(Shards& shards, const std::string& name,
                                            absl::Time deadline);
// The same, and NOT_FOUND if no shard has the view.
absl::StatusOr<v1::TableInfo> DescribeView(Shards& shards, const std::string& table,
                                           const std::string& view, absl::Time deadline);

absl::StatusOr<v1::TableInfo> CreateTable(Shards& shards, const v1::CreateTableRequest& request,
                                          absl::Time deadline);
// No shard changes until all are there and have checked the change.
absl::StatusOr<v1::TableInfo> CreateView(Shards& shards, const v1::CreateViewRequest& request,
                                         absl::Time deadline);
absl::StatusOr<v1::TableInfo> AlterTable(Shards& shards, const v1::AlterRequest& request,
                                         absl::Time deadline);

}  // namespace replayring::client
