#pragma once

#include <optional>
#include <set>
#include <vector>

#include "absl/status/statusor.h"
#include "common/tensor/schema.h"
#include "replayring/v1/table.pb.h"

namespace replayring::client {

// What a table accepts, as far as a writer knows. It checks all that the daemon would refuse, since
// that refusal would end the writer.
class WriteRules {
 public:
  static absl::StatusOr<WriteRules> Create(v1::TableInfo info);

  const v1::TableInfo& info() const { return info_; }
  absl::StatusOr<std::vector<Tensor>> Columns(const Schema& schema, const TensorDict& records,
                                              const Shape& leading) const;

  // The rest need the table to have a schema.
  bool KnowsKeysOf(const TensorDict& records) const;
  // The table's schema, less the keys that have defaults and that `records` lack.
  absl::StatusOr<Schema> SchemaFor(const TensorDict& records, const Shape& leading) const;
  // Of the keys that have no default.
  v1::Layout RequiredLayout() const;

 private:
  WriteRules() = default;

  v1::TableInfo info_;
  std::optional<Schema> full_;
  // The keys that have defaults.
  std::set<Key> optional_;
};

}  // namespace replayring::client
