#include "server/table/catalog.h"

#include <algorithm>
#include <utility>

#include "common/base/limits.h"
#include "common/wire/codec.h"
#include "server/schema/edits.h"
#include "server/schema/options.h"
#include "server/table/changing.h"

namespace replayring {

namespace {

v1::TableInfo ExpectedOf(const v1::CreateTableRequest& request) {
  v1::TableInfo expected;
  *expected.mutable_options() = request.options();
  if (request.has_created_with()) *expected.mutable_created_with() = request.created_with();
  if (request.has_schema()) *expected.mutable_schema() = request.schema();
  return expected;
}

}  // namespace

absl::StatusOr<std::shared_ptr<Table>> Catalog::Create(const std::string& name,
                                                       const v1::TableOptions& options,
                                                       const std::optional<Schema>& schema) {
  v1::TableInfo expected;
  *expected.mutable_options() = options;
  if (schema) *expected.mutable_schema() = EncodeSchema(*schema);
  const MutexLock lock(mutex_);
  RR_RETURN_IF_ERROR(status_);
  return CreateLocked(name, expected);
}

absl::StatusOr<std::shared_ptr<Table>> Catalog::CreateCopy(const v1::CreateTableRequest& copy) {
  const MutexLock lock(mutex_);
  RR_RETURN_IF_ERROR(status_);
  if (!tables_.contains(copy.table()) && std::ranges::count(dropped_, copy.table()) > 0) {
    return Error(Reason::kNotFound, "table ", Quote(copy.table()), " was dropped");
  }
  return CreateLocked(copy.table(), ExpectedOf(copy));
}

absl::Status Catalog::ConfigureTable(const v1::CreateTableRequest& file, bool check_only) {
  v1::TableInfo expected = ExpectedOf(file);
  const auto found = tables_.find(file.table());
  if (found == tables_.end() && check_only) return CheckTable(file);
  const auto edit = [&](disk::Definition& table) { return FollowFile(table, file); };
  const auto change = [&](Table& table) {
    return TableChange(table, {.edit = edit, .check_only = check_only})
        .Run({})
        .OrTimeout()
        .status();
  };
  if (found == tables_.end()) {
    RR_ASSIGN_OR_RETURN(const auto table, CreateLocked(file.table(), expected));
    return change(*table);
  }
  // Its options may differ, but not its schema, apart from keys that the file gives defaults.
  Table& table = *found->second;
  RR_RETURN_IF_ERROR(change(table));
  if (!file.has_schema()) return absl::OkStatus();
  RR_ASSIGN_OR_RETURN(const Schema offered, DecodeSchema(file.schema()));
  disk::Definition edited = table.definition()->saved;
  RR_RETURN_IF_ERROR(edit(edited));
  RR_ASSIGN_OR_RETURN(const auto next, table.definition()->Become(std::move(edited)));
  if (next->schema == nullptr) {
    return check_only ? Definition::Create(next->saved, &offered).status()
                      : table.ProposeSchema(offered).status();
  }
  *expected.mutable_options() = next->options();
  return next->CheckSame(file.table(), expected);
}

absl::Status Catalog::Configure(std::span<const v1::CreateTableRequest> tables) {
  const MutexLock lock(mutex_);
  for (const bool check_only : {true, false}) {
    for (const v1::CreateTableRequest& file : tables) {
      RR_RETURN_IF_ERROR(
          WithContext(ConfigureTable(file, check_only), "table " + Quote(file.table())));
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<std::shared_ptr<Table>> Catalog::CreateLocked(const std::string& name,
                                                             const v1::TableInfo& expected) {
  RR_RETURN_IF_ERROR(CheckName("table name", name));
  RR_ASSIGN_OR_RETURN(
      const v1::TableOptions normalized,
      NormalizeOptions(expected.has_created_with() ? expected.created_with() : expected.options()));
  std::optional<Schema> schema;
  if (expected.has_schema()) {
    RR_ASSIGN_OR_RETURN(schema, DecodeSchema(expected.schema()));
  }
  if (const auto found = tables_.find(name); found != tables_.end()) {
    Table& table = *found->second;
    RR_RETURN_IF_ERROR(table.definition()->CheckSame(name, expected));
    if (schema) RR_RETURN_IF_ERROR(table.ProposeSchema(*schema).status());
    // Another schema may have come first.
    RR_RETURN_IF_ERROR(table.definition()->CheckSame(name, expected));
    return found->second;
  }
  if (tables_.size() >= kMaxTables) {
    return Error(Reason::kTooMany, "the daemon has ", kMaxTables, " tables, which is the limit");
  }
  RR_RETURN_IF_ERROR(
      Definition::Create(FirstDefinition(normalized), schema ? &*schema : nullptr).status());
  uint64_t id = 0;
  if (Journal* journal = environment_.journal) {
    RR_RETURN_IF_ERROR(journal->AdmitChange());
    disk::Event event;
    event.mutable_create()->set_name(name);
    *event.mutable_create()->mutable_options() = normalized;
    id = journal->Append(std::move(event), {});
  }
  auto table = std::make_shared<Table>(
      std::make_unique<TableState>(id, name, normalized, environment_), environment_);
  if (schema) RR_CHECK(table->ProposeSchema(*schema).ok());
  tables_[name] = table;
  return table;
}

absl::StatusOr<std::shared_ptr<Table>> Catalog::FindLocked(const std::string& name) const {
  RR_RETURN_IF_ERROR(status_);
  if (const auto found = tables_.find(name); found != tables_.end()) return found->second;
  RR_RETURN_IF_ERROR(CheckName("table name", name));
  return Error(Reason::kNotFound, "there is no table ", Quote(name));
}

absl::StatusOr<std::shared_ptr<Table>> Catalog::Find(const std::string& name) const {
  const MutexLock lock(mutex_);
  return FindLocked(name);
}

std::vector<std::shared_ptr<Table>> Catalog::List() const {
  const MutexLock lock(mutex_);
  std::vector<std::shared_ptr<Table>> tables;
  tables.reserve(tables_.size());
  for (const auto& [name, table] : tables_) tables.push_back(table);
  return tables;
}

absl::StatusOr<std::shared_ptr<Table>> Catalog::FindToDrop(const std::string& name) {
  const MutexLock lock(mutex_);
  RR_RETURN_IF_ERROR(CheckName("table name", name));
  if (dropped_.size() == kMaxTables) dropped_.pop_front();
  dropped_.push_back(name);
  return FindLocked(name);
}

Attempt<uint64_t> Catalog::Drop(const std::shared_ptr<Table>& table, const Caller& caller) {
  uint64_t event = 0;
  {
    // The journal must have the drop before any creation of a table with the same name.
    const MutexLock lock(mutex_);
    RR_ASSIGN_OR_WAIT(event, table->Drop(caller));
    tables_.erase(table->name());
  }
  table->Empty();
  return event;
}

void Catalog::Adopt(std::unique_ptr<TableState> state) {
  const auto table = std::make_shared<Table>(std::move(state), environment_);
  const MutexLock lock(mutex_);
  tables_[table->name()] = table;
}

absl::Status Catalog::status() const {
  const MutexLock lock(mutex_);
  return status_;
}

void Catalog::SetStatus(const absl::Status& status) {
  const MutexLock lock(mutex_);
  status_ = status;
  for (const auto& [name, table] : tables_) table->Retire(status);
}

}  // namespace replayring
