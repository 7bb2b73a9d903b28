#pragma once

// Reads what a TableInfo says of a table's views and keys.

#include <string>

#include "absl/status/statusor.h"
#include "common/tensor/schema.h"
#include "replayring/v1/table.pb.h"

namespace replayring::client {

inline constexpr char kDefaultView[] = "default";

// Null if the table has no such view.
const v1::TableOptions* FindOptions(const v1::TableInfo& info, const std::string& view);
absl::Status NoSuchView(const std::string& table, const std::string& view);

// The options that the table was created with. They tell it from a later table of the same name.
const v1::TableOptions& OptionsAtCreation(const v1::TableInfo& info);

// Whether any view makes writes wait for its samplers.
bool IsPaced(const v1::TableInfo& info);

// The keys of `schema`, and those that have defaults in `options`.
absl::StatusOr<Schema> FullSchema(const v1::Layout& schema, const v1::TableOptions& options);

}  // namespace replayring::client
