#include "server/table/reading.h"

#include <algorithm>
#include <cstddef>
#include <memory>
#include <utility>

#include "common/base/limits.h"
#include "common/wire/table_rules.h"
#include "server/records/record_reader.h"
#include "server/schema/projection.h"

namespace replayring {
namespace {

absl::Status BuildRecords(const TableSchema& schema, const Projection& projection,
                          RecordReader reader, int64_t rows, const ReadRequest& request,
                          const MemoryBudget& budget, ReadResult& result) {
  if (rows > 1) RR_RETURN_IF_ERROR(CheckBatchBytes("the reply", reader.bytes()));
  size_t copied_bytes = reader.copied_text_bytes() + result.priorities.size() * sizeof(double);
  std::vector<size_t> to_expand;
  for (size_t i = 0; i < projection.fields().size(); ++i) {
    const Field& field = schema.declared.fields()[projection.fields()[i]];
    const v1::Codec codec = schema.codecs[projection.fields()[i]];
    const FrameGroup* group = schema.GroupOf(projection.fields()[i]);
    if (group != nullptr && !FrameGather::CopiesNothing(*group))
      copied_bytes += rows * field.bytes();
    if (codec == v1::CODEC_UNSPECIFIED) continue;
    if (schema.MaySendCompressed(projection.fields()[i], request.accepted_codecs)) {
      result.compressed[field.key] = DescribeCompressed(field, codec);
    } else {
      to_expand.push_back(i);
      copied_bytes += rows * field.bytes();
    }
  }
  RR_ASSIGN_OR_RETURN(const Metered reserved, budget.ReserveReply(copied_bytes));
  RR_ASSIGN_OR_RETURN(std::vector<Tensor> columns, std::move(reader).Finish());
  for (const size_t i : to_expand) {
    RR_ASSIGN_OR_RETURN(columns[i], schema.Decompress(projection.fields()[i], columns[i]));
  }
  result.records = projection.Assemble(std::move(columns), {rows});
  return absl::OkStatus();
}

}  // namespace

Attempt<ReadResult> ReadStream(Table& table, const ReadRequest& request, const Caller& caller) {
  const std::shared_ptr<const TableSchema> schema = table.schema();
  std::optional<Projection> projection;
  if (schema != nullptr) {
    RR_ASSIGN_OR_RETURN(projection, Projection::Create(schema->declared, request.keys));
    if (!request.accepts_ragged && !request.positions_only)
      RR_RETURN_IF_ERROR(projection->RefuseRagged());
  }
  ReadResult result{TensorDict({0})};
  std::optional<RecordReader> reader;
  Range& range = result.positions;
  double alpha = 0;
  {
    const Table::Lock lock(table);
    RR_RETURN_IF_ERROR(lock.retired());
    const Stream* stream = lock->store.streams().Find(request.stream);
    if (stream == nullptr) return table.NoStream(request.stream);
    const Ring& ring = stream->ring;
    result.stream_id = lock->store.streams().IdOf(*stream);
    const auto position = [&](int64_t given) { return given < 0 ? ring.end() + given : given; };
    range.start = std::clamp(position(request.start.value_or(0)), ring.oldest(), ring.end());
    range.stop = std::clamp(position(request.stop.value_or(ring.end())), range.start, ring.end());
    if (request.positions_only) return result;
    // The table had no schema, and so no records, when the call began.
    if (!projection) {
      range.stop = range.start;
      return result;
    }
    RR_RETURN_IF_ERROR(projection->CheckSize(range.size()));
    const size_t record_bytes =
        std::max(schema->declared.record_bytes(), lock->store.record_bytes());
    Turns::Turn turn;
    if (schema->WorkFor(range.size() * record_bytes, range.size()) > kQuickWorkBytes) {
      if (caller.must_be_quick) return Waiting::ForThread();
      RR_ASSIGN_OR_WAIT(turn, lock.TakeTurn(Turns::Kind::kShared, caller));
    }
    const Slice slice{stream->slot, range};
    reader.emplace(schema, projection->fields(), 1, range.size()).Add(lock->store, {&slice, 1});
    RR_ASSIGN_OR_RETURN(View * view, lock->FindView(request.view));
    if (request.priorities && view->definition()->has_priorities()) {
      result.priorities = view->index().Weights(slice);
      alpha = view->options().priority_alpha();
    }
  }
  for (double& weight : result.priorities) weight = PriorityOf(weight, alpha);
  RR_RETURN_IF_ERROR(BuildRecords(*schema, *projection, *std::move(reader), range.size(), request,
                                  table.environment().pool.budget(), result));
  return result;
}

}  // namespace replayring
