#include "tests/table/test_table.h"

#include <google/protobuf/text_format.h>

#include "absl/strings/escaping.h"
#include "server/schema/edits.h"
#include "server/schema/options.h"
#include "server/table/changing.h"

namespace replayring {
namespace {

// Wide enough for a write to copy it outside the lock, and for a reply to point at it.
constexpr int64_t kWidth = 64;

template <typename T>
Tensor ColumnOf(const std::vector<Step>& steps, T Step::* member, const Shape& shape) {
  const auto values = std::make_unique<T[]>(steps.size());
  for (size_t i = 0; i < steps.size(); ++i) values[i] = steps[i].*member;
  return Tensor::Of<T>({values.get(), steps.size()}, ReplaceLeading(shape, 0, {std::ssize(steps)}));
}

}  // namespace

std::string TextOf(int64_t value) {
  return std::string(std::abs(value) % 4, '+') + std::to_string(value);
}

TensorDict MakeValues(const std::vector<int64_t>& values) {
  const int64_t count = std::ssize(values);
  std::vector<int64_t> wide;
  std::vector<std::string> texts;
  for (const int64_t value : values) {
    wide.insert(wide.end(), kWidth, value);
    texts.push_back(TextOf(value));
  }
  TensorDict records({count});
  Ok(records.Set({"value"}, Tensor::Of<int64_t>(values, {count})));
  Ok(records.Set({"wide"}, Tensor::Of<int64_t>(wide, {count, kWidth})));
  Ok(records.Set({"text"}, Tensor::OfText(texts, {count})));
  return records;
}

TensorDict MakeRecords(const std::vector<Step>& steps) {
  TensorDict records = MakeValues(Values<int64_t>(ColumnOf(steps, &Step::value, {})));
  Ok(records.Set({"id"}, ColumnOf(steps, &Step::episode, {})));
  Ok(records.Set({"is_init"}, ColumnOf(steps, &Step::is_init, {1})));
  Ok(records.Set({"next", "done"}, ColumnOf(steps, &Step::done, {1})));
  Ok(records.Set({"next", "truncated"}, ColumnOf(steps, &Step::truncated, {1})));
  return records;
}

std::vector<int64_t> ReadValues(const TensorDict& records) {
  const std::vector<int64_t> values = Values<int64_t>(records.At({"value"}));
  for (const auto& [key, expected] : MakeValues(values).Leaves()) {
    EXPECT_TRUE(records.At(key).Reshape(expected.shape()) == expected) << "torn: " << KeyName(key);
  }
  return values;
}

std::vector<Step> Episodes(const std::vector<int>& lengths, int64_t first) {
  std::vector<Step> steps;
  for (const int length : lengths) {
    for (int i = 0; i < length; ++i) steps.push_back({first++, i == length - 1});
  }
  return steps;
}

std::vector<Step> Steps(int count, int64_t first) {
  std::vector<Step> steps = Episodes({count + 1}, first);
  steps.pop_back();
  return steps;
}

Chunk MakeChunk(Table& table, const std::vector<Step>& steps, std::vector<Chunk::Run> runs,
                uint64_t sequence) {
  const auto schema = table.schema();
  return {Ok(schema->required.Columns(MakeRecords(steps), {std::ssize(steps)})), std::move(runs),
          sequence};
}

v1::TableOptions ParseOptions(const std::string& text) {
  v1::TableOptions options;
  RR_CHECK(google::protobuf::TextFormat::ParseFromString(text, &options));
  return options;
}

std::string AddedKey(const std::string& key) {
  const Tensor value = MakeAdded(key, {kAddedValue}).At({key});
  return absl::StrCat(" defaults { key { path: '", key,
                      "' } dtype: ", key == "note" ? "D_TYPE_STRING" : "D_TYPE_INT64", " value: '",
                      absl::CEscape(value.bytes().Flatten().view()), "' }");
}

bool HasAdded(const v1::TableOptions& options, const std::string& key) {
  return std::ranges::any_of(options.defaults(),
                             [&](const auto& entry) { return entry.key().path(0) == key; });
}

TensorDict MakeAdded(const std::string& key, const std::vector<int64_t>& values) {
  TensorDict records({std::ssize(values)});
  Ok(records.Set({key}, MakeValues(values).At({key == "note" ? "text" : "value"})));
  return records;
}

Edit Making(const std::string& view, const std::string& options) {
  return [=](disk::Definition& table) { return AddView(table, view, ParseOptions(options)); };
}

Edit Dropping(const std::string& view) {
  return [=](disk::Definition& table) { return RemoveView(table, view); };
}

Edit Altering(const std::string& view, const std::string& options,
              std::vector<std::string> changed) {
  const v1::TableOptions given = ParseOptions(options);
  std::vector<const google::protobuf::FieldDescriptor*> fields;
  v1::TableOptions::GetReflection()->ListFields(given, &fields);
  for (const auto* field : fields) changed.emplace_back(field->name());
  return [=](disk::Definition& table) { return AlterView(table, view, given, changed); };
}

absl::StatusOr<uint64_t> Change(Table& table, const Edit& edit, bool may_evict) {
  TableChange change(table, {edit, may_evict});
  return Finish(table, [&](const Caller& caller) { return change.Run(caller); });
}

absl::StatusOr<Outcomes> Update(Table& table, const UpdateRequest& request) {
  RR_ASSIGN_OR_RETURN(const Patch patch, Patch::Create(table.schema(), request));
  return Finish(table, [&](const Caller& caller) { return ApplyPatch(table, patch, caller); });
}

std::vector<int64_t> ReadValues(Table& table, const std::string& stream) {
  const auto read = [&](const Caller& caller) { return ReadStream(table, {stream}, caller); };
  return ReadValues(Ok(Finish(table, read)).records);
}

TestTable::TestTable(const std::string& options, size_t memory_limit)
    : world_(memory_limit),
      table_(std::make_unique<TableState>(0, "test", Ok(NormalizeOptions(ParseOptions(options))),
                                          world_.environment),
             world_.environment) {
  Ok(table_.ProposeSchema(Ok(Schema::Of(MakeRecords({}), 1))));
}

absl::StatusOr<Ownership> TestTable::Open(const Claim& claim) {
  return Finish(table_, [&](const Caller& caller) { return OpenStreams(table_, claim, caller); });
}

const Ownership& TestTable::Reopen(const std::string& stream, bool resume) {
  return writers_of_[stream] = Ok(Open({{stream}, world_.environment.entropy(), 0, resume}));
}

Chunk TestTable::MakeChunk(const std::vector<Step>& steps, std::vector<Chunk::Run> runs,
                           uint64_t sequence) {
  return replayring::MakeChunk(table_, steps, std::move(runs), sequence);
}

absl::Status TestTable::Write(const Ownership& owned, Chunk chunk,
                              const std::shared_ptr<Waiter>& waiter) {
  return Finish(
             table_, [&](const Caller& caller) { return WriteChunk(table_, owned, chunk, caller); },
             waiter)
      .status();
}

absl::Status TestTable::Write(const std::string& stream, const std::vector<Step>& steps) {
  return Write(writers_of_.contains(stream) ? writers_of_[stream] : Reopen(stream),
               MakeChunk(steps, {{0, std::ssize(steps)}}));
}

absl::StatusOr<Batch> TestTable::Sample(const SampleRequest& request,
                                        const std::shared_ptr<Waiter>& waiter) {
  return Finish(
      table_, [&](const Caller& caller) { return SampleBatch(table_, request, caller); }, waiter);
}

std::vector<int64_t> TestTable::SampleStarts(int64_t slices) {
  const Batch batch = Ok(Sample({slices, {{"value"}}}));
  return {batch.slices.starts().begin(), batch.slices.starts().end()};
}

std::vector<int64_t> TestTable::Read(const std::string& stream) {
  return ReadValues(table_, stream);
}

Tensor HandlesOf(const Batch& batch) {
  const v1::Slices& slices = batch.slices;
  std::vector<int64_t> pairs;
  for (int i = 0; i < slices.starts_size(); ++i) {
    const auto id = static_cast<int64_t>(slices.stream_ids(static_cast<int>(slices.streams(i))));
    for (int64_t j = 0; j < slices.lengths(i); ++j)
      pairs.insert(pairs.end(), {id, slices.starts(i) + j});
  }
  return Tensor::Of<int64_t>(pairs, {std::ssize(pairs) / 2, 2});
}

}  // namespace replayring
