#include "client/cpp/writer.h"

#include <algorithm>
#include <map>
#include <random>
#include <utility>

#include "client/cpp/agreement.h"
#include "client/cpp/placement.h"
#include "client/cpp/ragged_keys.h"
#include "client/cpp/sender.h"
#include "client/cpp/write_rules.h"
#include "common/wire/codec.h"

namespace replayring::client {
namespace {

uint64_t NewWriterId() {
  std::random_device device;
  return uint64_t{device()} << 31 | device() | 1;
}

// Step by step, so that windows queue up in the same order as after single appends.
std::vector<Run> ListRuns(int64_t streams, int64_t steps, const char* mask) {
  if (streams == 1 && mask == nullptr) return {{0, 0, steps}};
  std::vector<Run> runs;
  for (int64_t step = 0; step < steps; ++step) {
    for (int64_t stream = 0; stream < streams; ++stream) {
      const int64_t row = stream * steps + step;
      if (mask == nullptr || mask[row] != 0)
        runs.push_back({static_cast<uint32_t>(stream), row, 1});
    }
  }
  return runs;
}

}  // namespace

WriterBase::WriterBase(std::shared_ptr<Session> session, std::string table)
    : session_(std::move(session)), table_(std::move(table)) {}

WriterBase::WriterBase(WriterBase&& other) noexcept = default;

WriterBase::~WriterBase() {
  if (!senders_.empty() && !close_called_) Flush(/*durable=*/true).IgnoreError();
}

absl::Status WriterBase::Open(const std::vector<std::string>& streams,
                              const WriterOptions& options) {
  v1::WriteRequest::Open open;
  open.set_table(table_);
  open.mutable_streams()->Add(streams.begin(), streams.end());
  open.set_writer_id(NewWriterId());
  open.set_resume(options.resume);
  streams_ = std::ssize(streams);
  // Even a timeout of 0, for writes that never block, must allow one round trip.
  const absl::Time deadline = session_->DeadlineOf(std::max(session_->timeout(), absl::Seconds(1)));
  while (true) {
    // The id stays the same if the streams have to be located again, so that no gap is added.
    const absl::Status status = TryOpen(open, options, deadline);
    if (!status.ok()) senders_.clear();
    if (!HasGrown(status)) return status;
    RR_RETURN_IF_ERROR(session_->shards().Refresh(deadline).status());
  }
}

absl::Status WriterBase::TryOpen(const v1::WriteRequest::Open& claim, const WriterOptions& options,
                                 absl::Time deadline) {
  const std::vector<std::string> streams(claim.streams().begin(), claim.streams().end());
  Placement placement{std::vector<size_t>(streams.size())};
  if (Shards& shards = session_->shards(); shards.size() > 1) {
    RR_RETURN_IF_ERROR(DescribeTable(shards, table_, deadline).status());
    RR_ASSIGN_OR_RETURN(placement, Locate(shards, table_, streams, deadline));
  }
  std::map<size_t, std::vector<size_t>> members;
  for (size_t i = 0; i < streams.size(); ++i) members[placement.shards[i]].push_back(i);
  if (members.empty()) return Error(Reason::kBadRequest, "a writer needs at least one stream");
  places_.resize(streams.size());
  for (const auto& [shard, numbers] : members) {
    v1::WriteRequest::Open open = claim;
    open.clear_streams();
    open.mutable_candidates()->Add(placement.candidates.begin(), placement.candidates.end());
    for (const size_t number : numbers) {
      places_[number] = {senders_.size(), open.streams_size()};
      open.add_streams(streams[number]);
    }
    const double share = static_cast<double>(numbers.size()) / static_cast<double>(streams.size());
    senders_.push_back(std::make_unique<Sender>(session_, shard, std::move(open), options, share));
  }
  for (const std::unique_ptr<Sender>& sender : senders_) {
    RR_ASSIGN_OR_RETURN(v1::TableInfo info, sender->AwaitOpening(deadline));
    RR_RETURN_IF_ERROR(Learn(std::move(info)));
  }
  return absl::OkStatus();
}

absl::Status WriterBase::Learn(v1::TableInfo info) {
  // A shard gets the schema only with its first records.
  if (!info.has_schema() && rules_ != nullptr && rules_->info().has_schema())
    *info.mutable_schema() = rules_->info().schema();
  RR_ASSIGN_OR_RETURN(WriteRules rules, WriteRules::Create(std::move(info)));
  rules_ = std::make_unique<WriteRules>(std::move(rules));
  return absl::OkStatus();
}

absl::Status WriterBase::LookAgain(absl::Time deadline) {
  RR_ASSIGN_OR_RETURN(v1::TableInfo info, DescribeTable(session_->shards(), table_, deadline));
  return Learn(std::move(info));
}

absl::Status WriterBase::AgreeOnSchema(const TensorDict& given, const Shape& leading,
                                       absl::Time deadline) {
  RR_RETURN_IF_ERROR(LookAgain(deadline));
  if (rules_->info().has_schema()) return absl::OkStatus();
  RR_ASSIGN_OR_RETURN(const auto packed, PackPlainLeaves(given, rules_->info().options()));
  const TensorDict& records = packed ? *packed : given;
  RR_ASSIGN_OR_RETURN(const Schema proposed, Schema::Of(records, leading.size()));
  // Records that are refused must not give the table its schema.
  RR_RETURN_IF_ERROR(rules_->Columns(proposed, records, leading).status());
  v1::ProposeSchemaRequest request;
  request.set_table(table_);
  *request.mutable_schema() = EncodeSchema(proposed);
  // Shard 0 decides, and the others learn of it from their writers.
  v1::ProposeSchemaResponse response;
  RR_RETURN_IF_ERROR(
      session_->Call(0, "ProposeSchema", Seal(request), response, {deadline}).status());
  v1::TableInfo info = rules_->info();
  *info.mutable_schema() = response.schema();
  return Learn(std::move(info));
}

absl::StatusOr<std::vector<Tensor>> WriterBase::ColumnsOf(const TensorDict& given,
                                                          const Shape& leading) {
  RR_ASSIGN_OR_RETURN(const auto packed, PackPlainLeaves(given, rules_->info().options()));
  const TensorDict& records = packed ? *packed : given;
  if (schema_) {
    absl::StatusOr<std::vector<Tensor>> columns = rules_->Columns(*schema_, records, leading);
    if (columns.ok()) return columns;
  }
  RR_ASSIGN_OR_RETURN(Schema schema, rules_->SchemaFor(records, leading));
  RR_ASSIGN_OR_RETURN(std::vector<Tensor> columns, rules_->Columns(schema, records, leading));
  const v1::Layout layout = EncodeSchema(schema);
  const v1::Layout required = rules_->RequiredLayout();
  for (const std::unique_ptr<Sender>& sender : senders_) sender->SetSchema(layout, required);
  schema_ = std::move(schema);
  return columns;
}

absl::StatusOr<std::vector<Tensor>> WriterBase::Admit(const TensorDict& records,
                                                      const Shape& leading, absl::Time deadline) {
  if (!rules_->info().has_schema()) RR_RETURN_IF_ERROR(AgreeOnSchema(records, leading, deadline));
  absl::StatusOr<std::vector<Tensor>> columns = ColumnsOf(records, leading);
  if (columns.ok()) return columns;
  // The table may have been altered. Only a new key is worth waiting for a daemon that is away.
  if (!rules_->KnowsKeysOf(records)) {
    RR_RETURN_IF_ERROR(WithContext(LookAgain(deadline), "looking for added keys"));
  } else if (!LookAgain(absl::Now()).ok()) {
    return columns;
  }
  return ColumnsOf(records, leading);
}

absl::Status WriterBase::Write(const TensorDict& records, bool has_streams, bool has_time,
                               const std::optional<Tensor>& mask, Timeout timeout) {
  const Shape& leading = records.batch_size();
  if (std::ssize(leading) != int{has_streams} + int{has_time} ||
      (has_streams && leading[0] != streams_)) {
    const std::string streams = has_streams ? absl::StrCat(streams_, has_time ? ", " : "") : "";
    return Error(Reason::kBadRequest, "expected the batch size [", streams, has_time ? "time" : "",
                 "], got ", ShapeName(leading));
  }
  if (mask && (mask->dtype() != DType::kBool || mask->shape() != leading)) {
    return Error(Reason::kBadRequest, "the mask must be ", TypeName(DType::kBool, leading),
                 ", not ", TypeName(mask->dtype(), mask->shape()));
  }
  const absl::Time deadline = session_->DeadlineOf(timeout);
  RR_ASSIGN_OR_RETURN(std::vector<Tensor> columns, Admit(records, leading, deadline));
  const Bytes flags = mask ? mask->bytes().Flatten() : Bytes();
  return Put(Rows(std::move(columns)),
             ListRuns(streams_, has_time ? leading.back() : 1, flags.data), deadline);
}

absl::Status WriterBase::Put(const Rows& rows, const std::vector<Run>& runs, absl::Time deadline) {
  if (senders_.size() == 1) {
    RR_RETURN_IF_ERROR(senders_[0]->Reserve(rows, runs, deadline));
    return senders_[0]->Put(rows, runs, deadline, records_taken_);
  }
  const auto local = [&](const Run& run) {
    return Run{places_[run.stream].second, run.first, run.count};
  };
  std::vector<std::vector<Run>> shares(senders_.size());
  for (const Run& run : runs) shares[places_[run.stream].first].push_back(local(run));
  for (size_t i = 0; i < senders_.size(); ++i)
    RR_RETURN_IF_ERROR(senders_[i]->Reserve(rows, shares[i], deadline));
  for (const Run& run : runs) {
    const Run own = local(run);
    RR_RETURN_IF_ERROR(
        senders_[places_[run.stream].first]->Put(rows, {&own, 1}, deadline, records_taken_));
  }
  return absl::OkStatus();
}

template <typename Finish>
absl::Status WriterBase::FinishAll(Timeout timeout, Finish finish) {
  const absl::Time deadline = session_->DeadlineOf(timeout);
  for (size_t i = 1; i < senders_.size(); ++i)
    finish(*senders_[i], absl::InfinitePast()).IgnoreError();
  absl::Status status;
  for (const std::unique_ptr<Sender>& sender : senders_) status.Update(finish(*sender, deadline));
  // This client's next sample is to see the records.
  session_->ExpireOffers(table_);
  return status;
}

absl::Status WriterBase::Flush(bool durable, Timeout timeout) {
  return FinishAll(timeout, [&](Sender& sender, absl::Time deadline) {
    return sender.Flush(durable, deadline);
  });
}

absl::Status WriterBase::Close(Timeout timeout) {
  close_called_ = true;
  return FinishAll(timeout,
                   [](Sender& sender, absl::Time deadline) { return sender.Close(deadline); });
}

}  // namespace replayring::client
