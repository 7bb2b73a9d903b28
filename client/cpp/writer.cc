#include "client/cpp/writer.h"

#include <algorithm>
#include <random>
#include <utility>

#include "client/cpp/sender.h"
#include "tensor/codec.h"
#include "tensor/table_rules.h"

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
  if (sender_ != nullptr && !close_called_) Flush(/*durable=*/true).IgnoreError();
}

absl::Status WriterBase::Open(const std::vector<std::string>& streams,
                              const WriterOptions& options) {
  v1::WriteRequest::Open open;
  open.set_table(table_);
  open.mutable_streams()->Add(streams.begin(), streams.end());
  open.set_writer_id(NewWriterId());
  open.set_resume(options.resume);
  streams_ = std::ssize(streams);
  sender_ =
      std::make_unique<Sender>(session_, std::move(open), options.max_bytes, options.max_delay);
  // Even a timeout of 0, for writes that never block, must allow one round trip.
  const absl::Time deadline = session_->DeadlineOf(std::max(session_->timeout, absl::Seconds(1)));
  RR_ASSIGN_OR_RETURN(const v1::TableInfo info, sender_->AwaitOpening(deadline));
  options_ = info.options();
  if (info.has_schema()) {
    RR_ASSIGN_OR_RETURN(schema_, DecodeSchema(info.schema()));
    sender_->SetSchema(info.schema());
  }
  return absl::OkStatus();
}

// Checks all that the daemon would refuse, since its refusal would end the writer.
absl::StatusOr<std::vector<Tensor>> WriterBase::CheckedColumns(const Schema& schema,
                                                               const TensorDict& records,
                                                               const Shape& leading) const {
  RR_ASSIGN_OR_RETURN(std::vector<Tensor> columns, schema.Columns(records, leading));
  RR_RETURN_IF_ERROR(CheckRecords(schema, options_, columns).status());
  return columns;
}

absl::Status WriterBase::AgreeOnSchema(const TensorDict& records, const Shape& leading,
                                       Timeout timeout) {
  RR_ASSIGN_OR_RETURN(const Schema proposed, Schema::Of(records, leading.size()));
  // Records that are refused must not give the table its schema.
  RR_RETURN_IF_ERROR(CheckedColumns(proposed, records, leading).status());
  v1::ProposeSchemaRequest request;
  request.set_table(table_);
  *request.mutable_schema() = EncodeSchema(proposed);
  RR_ASSIGN_OR_RETURN(const auto response,
                      session_->Call<v1::ProposeSchemaResponse>("ProposeSchema", request, timeout));
  RR_ASSIGN_OR_RETURN(schema_, DecodeSchema(response.schema()));
  sender_->SetSchema(response.schema());
  return absl::OkStatus();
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
  if (!schema_) RR_RETURN_IF_ERROR(AgreeOnSchema(records, leading, timeout));
  RR_ASSIGN_OR_RETURN(std::vector<Tensor> columns, CheckedColumns(*schema_, records, leading));
  const Bytes flags = mask ? mask->bytes().Flatten() : Bytes();
  return sender_->Put(Rows(std::move(columns)),
                      ListRuns(streams_, has_time ? leading.back() : 1, flags.data),
                      session_->DeadlineOf(timeout), records_taken_);
}

absl::Status WriterBase::Flush(bool durable, Timeout timeout) {
  return sender_->Flush(durable, session_->DeadlineOf(timeout));
}

absl::Status WriterBase::Close(Timeout timeout) {
  close_called_ = true;
  return sender_->Close(session_->DeadlineOf(timeout));
}

}  // namespace replayring::client
