#include "client/cpp/table.h"

#include <utility>

#include "client/cpp/agreement.h"
#include "client/cpp/encoded_update.h"
#include "client/cpp/listing.h"
#include "client/cpp/session.h"
#include "client/cpp/table_info.h"
#include "common/base/limits.h"
#include "common/wire/codec.h"

namespace replayring::client {

Table::Table(std::shared_ptr<Session> session, v1::TableInfo info)
    : View(std::move(session), std::move(info), kDefaultView) {}

absl::StatusOr<std::optional<Schema>> Table::GetSchema() const {
  RR_ASSIGN_OR_RETURN(const v1::TableInfo info,
                      DescribeTable(session_->shards(), name(), session_->DeadlineOf({})));
  if (!info.has_schema()) return std::optional<Schema>();
  RR_ASSIGN_OR_RETURN(Schema schema, FullSchema(info.schema(), info.options()));
  return std::optional(std::move(schema));
}

absl::Status Table::AddKeys(const TensorDict& values, const AlterOptions& how) {
  v1::TableOptions added;
  RR_RETURN_IF_ERROR(AddDefaults(values, added));
  if (added.ragged().empty()) return Alter(added, {"defaults"}, how);
  return Alter(added, {"defaults", "ragged"}, how);
}

absl::StatusOr<View> Table::CreateView(const std::string& view, const v1::TableOptions& options,
                                       Timeout timeout) const {
  RR_RETURN_IF_ERROR(CheckName("view name", view));
  auto request = NewRequest<v1::CreateViewRequest>();
  request.set_view(view);
  *request.mutable_options() = options;
  RR_ASSIGN_OR_RETURN(v1::TableInfo info, client::CreateView(session_->shards(), request,
                                                             session_->DeadlineOf(timeout)));
  if (FindOptions(info, view) == nullptr) return NoSuchView(name(), view);
  session_->ExpireOffers(name());
  return View(session_, std::move(info), view);
}

absl::StatusOr<View> Table::GetView(const std::string& view) const {
  // In a request an empty name stands for the default view, but here it is a mistake.
  RR_RETURN_IF_ERROR(CheckName("view name", view));
  RR_ASSIGN_OR_RETURN(v1::TableInfo info,
                      DescribeView(session_->shards(), name(), view, session_->DeadlineOf({})));
  return View(session_, std::move(info), view);
}

absl::StatusOr<std::vector<std::string>> Table::ListViews() const {
  RR_ASSIGN_OR_RETURN(const v1::TableInfo info,
                      DescribeTable(session_->shards(), name(), session_->DeadlineOf({})));
  std::vector<std::string> names = {kDefaultView};
  for (const v1::ViewInfo& view : info.views()) names.push_back(view.name());
  return names;
}

absl::Status Table::DropView(const std::string& view) const {
  auto request = NewRequest<v1::DropViewRequest>();
  request.set_view(view);
  RR_RETURN_IF_ERROR(Command("DropView", request));
  session_->ForgetGatherer(name(), view);
  return absl::OkStatus();
}

absl::StatusOr<Writer> Table::OpenWriter(const std::string& stream,
                                         const WriterOptions& options) const {
  Writer writer(session_, name());
  RR_RETURN_IF_ERROR(writer.Open({stream}, options));
  return writer;
}

absl::StatusOr<VectorWriter> Table::OpenVectorWriter(const std::vector<std::string>& streams,
                                                     const WriterOptions& options) const {
  VectorWriter writer(session_, name());
  RR_RETURN_IF_ERROR(writer.Open(streams, options));
  return writer;
}

absl::StatusOr<Rope> Table::ReadStream(const std::string& stream, const ReadOptions& options,
                                       bool positions_only, v1::ReadResponse& response) const {
  auto request = NewRequest<v1::ReadRequest>();
  request.set_stream(stream);
  request.set_positions_only(positions_only);
  request.set_accepts_ragged(true);
  if (options.start) request.set_start(*options.start);
  if (options.stop) request.set_stop(*options.stop);
  for (const Key& key : options.keys) *request.add_keys() = EncodeKey(key);
  RR_ASSIGN_OR_RETURN(
      const Replies replies,
      session_->shards().Ask("Read", Seal(request), Need::kOne, {session_->DeadlineOf({})}));
  RR_RETURN_IF_ERROR(replies.CheckAny());
  return ParseReply(replies.found.begin()->second, response);
}

absl::StatusOr<TensorDict> Table::Read(const std::string& stream,
                                       const ReadOptions& options) const {
  v1::ReadResponse response;
  RR_ASSIGN_OR_RETURN(const Rope data,
                      ReadStream(stream, options, /*positions_only=*/false, response));
  return FromReply(DecodeTensorDict(response.records(), session_->buffers().Join(data)));
}

absl::StatusOr<Tensor> Table::Handles(const std::string& stream, std::optional<int64_t> start,
                                      std::optional<int64_t> stop) const {
  v1::ReadResponse held;
  RR_RETURN_IF_ERROR(ReadStream(stream, {start, stop}, /*positions_only=*/true, held).status());
  if (held.start() < 0 || held.stop() < held.start())
    return MalformedReply("its positions are no range");
  const int64_t count = held.stop() - held.start();
  if (count > kMaxRecordsPerCall) {
    return Error(Reason::kTooLarge, "the range has ", count, " records; the limit is ",
                 kMaxRecordsPerCall);
  }
  std::vector<int64_t> pairs;
  pairs.reserve(2 * count);
  for (int64_t position = held.start(); position < held.stop(); ++position)
    pairs.insert(pairs.end(), {static_cast<int64_t>(held.stream_id()), position});
  return Tensor::Of<int64_t>(pairs, {count, 2});
}

absl::StatusOr<Outcomes> Table::Update(const Tensor& handles, const TensorDict& patch,
                                       const UpdateOptions& options) const {
  return SendUpdate(EncodedUpdate::OfPatch(name(), handles, patch, options), options.timeout);
}

absl::StatusOr<Table::FutureOutcomes> Table::UpdateAsync(const Tensor& handles,
                                                         const TensorDict& patch,
                                                         const UpdateOptions& options) const {
  return QueueUpdate(EncodedUpdate::OfPatch(name(), handles, patch, options), options.timeout);
}

absl::StatusOr<std::vector<v1::StreamInfo>> Table::Streams() const {
  auto request = NewRequest<v1::DescribeTableRequest>();
  request.set_list_streams(true);
  return FetchStreams(session_->shards(), request, session_->DeadlineOf({}));
}

absl::Status Table::Command(const char* method,
                            const google::protobuf::MessageLite& request) const {
  RR_RETURN_IF_ERROR(session_->shards().Command(method, Seal(request), {session_->DeadlineOf({})}));
  session_->ExpireOffers(name());
  return absl::OkStatus();
}

absl::Status Table::EndStreams() const {
  return Command("EndStreams", NewRequest<v1::EndStreamsRequest>());
}

absl::Status Table::Clear() const {
  RR_RETURN_IF_ERROR(Command("ClearTable", NewRequest<v1::ClearTableRequest>()));
  session_->ForgetGatherers(name());
  return absl::OkStatus();
}

absl::Status Table::DropStream(const std::string& stream) const {
  auto request = NewRequest<v1::DropStreamRequest>();
  request.set_stream(stream);
  return Command("DropStream", request);
}

}  // namespace replayring::client
