#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "replayring/disk/format.pb.h"
#include "replayring/v1/service.pb.h"
#include "server/schema/view_schema.h"

namespace replayring {

inline constexpr char kDefaultView[] = "default";

inline bool IsDefaultView(absl::string_view name) { return name.empty() || name == kDefaultView; }
// Puts the name of any view but the default one before an error.
absl::Status InView(absl::string_view name, const absl::Status& status);

struct ViewDefinition {
  bool has_priorities() const { return options.fallback() == v1::FALLBACK_PRIORITY; }

  std::string name;
  // None about storage.
  v1::TableOptions options;
  uint64_t priority_set;
  // It keeps track of each unit. `depth` views come before it in its chain.
  bool is_queue;
  int depth;
  // Of the options on which shards must agree for their parts to make one batch.
  uint64_t fingerprint;
  // Absent until the table has a schema.
  std::optional<ViewSchema> schema;
};

// Whether the two cut the same windows or episodes.
bool CutAlike(const ViewDefinition& a, const ViewDefinition& b);

// What a table is at one time: its options, its schema and its views. It never changes, so a call
// can work with it outside the table's lock, and then see whether it is still the current one.
struct Definition {
  // Refuses views that do not fit the table's limits or its schema, which may be null.
  static absl::StatusOr<std::shared_ptr<const Definition>> Create(disk::Definition saved,
                                                                  const Schema* schema);
  // The same for a table that has this definition.
  absl::StatusOr<std::shared_ptr<const Definition>> Become(disk::Definition next) const;

  const v1::TableOptions& options() const { return saved.views(0).options(); }
  // Null if there is no such view.
  std::shared_ptr<const ViewDefinition> Find(absl::string_view view) const;
  std::vector<uint64_t> PrioritySets() const;
  v1::TableInfo Describe(const std::string& table) const;
  // OPTIONS_DIFFER names the way in which the table is not as expected.
  absl::Status CheckSame(const std::string& table, const v1::TableInfo& expected) const;

  disk::Definition saved;
  // Null until one is proposed.
  std::shared_ptr<const TableSchema> schema;
  // Whether a view does. Writes then make their own room: see room.h.
  bool blocks_writes = false;
  // In the order of `saved`.
  std::vector<std::shared_ptr<const ViewDefinition>> views;
};

// Whether a daemon without the table could create it with its schema and its views.
absl::Status CheckTable(const v1::CreateTableRequest& request);

}  // namespace replayring
