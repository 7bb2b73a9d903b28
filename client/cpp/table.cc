#include "client/cpp/table.h"

#include <algorithm>
#include <utility>

#include "client/cpp/encoded_update.h"
#include "client/cpp/session.h"
#include "common/wire/codec.h"

namespace replayring::client {

Table::Table(std::shared_ptr<Session> session, v1::TableInfo info)
    : session_(std::move(session)), info_(std::make_shared<v1::TableInfo>(std::move(info))) {}

template <typename Request>
Request Table::NewRequest() const {
  Request request;
  request.set_table(name());
  return request;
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

Prefetcher::Fetch Table::Sampler(int64_t slices, const SampleOptions& options) const {
  auto request = NewRequest<v1::SampleRequest>();
  request.set_slices(slices);
  request.set_fresh(options.fresh);
  for (const Key& key : options.keys) *request.add_keys() = EncodeKey(key);
  if (const auto& pad = options.pad_value;
      pad && pad->kind() <= DTypeKind::kInteger && pad->Fits(DType::kInt64)) {
    request.set_pad_int(static_cast<int64_t>(pad->real()));
  } else if (pad) {
    request.set_pad_float(static_cast<double>(pad->real()));
  }
  if (options.beta) request.set_priority_beta(*options.beta);
  request.add_accepted_codecs(v1::CODEC_LZ4);
  request.add_accepted_codecs(v1::CODEC_ZSTD);

  return [session = session_, info = info_, request, message = Seal(request),
          contiguous = options.contiguous](absl::Time deadline,
                                           Canceller* canceller) -> absl::StatusOr<Batch> {
    const CallOptions call{deadline, v1::SampleRequest::kTimeoutSecondsFieldNumber, canceller};
    RR_ASSIGN_OR_RETURN(std::optional<Batch> batch, session->SampleOnly(message, call, contiguous));
    if (batch) return *std::move(batch);
    return session->GathererOf(*info)->Sample(session->shards(), request, call,
                                              contiguous ? &session->buffers() : nullptr);
  };
}

absl::StatusOr<Batch> Table::Sample(int64_t slices, const SampleOptions& options) const {
  return Sampler(slices, options)(session_->DeadlineOf(options.timeout), nullptr);
}

std::unique_ptr<Prefetcher> Table::Batches(int64_t slices, size_t prefetch,
                                           const SampleOptions& options) const {
  // Requests that overlap may be served in any order, and a seed promises one.
  auto may_pipeline = [session = session_, is_seeded = info_->options().has_seed()] {
    return !is_seeded && session->IsFar();
  };
  return std::make_unique<Prefetcher>(Sampler(slices, options), std::move(may_pipeline), prefetch,
                                      options.timeout.value_or(session_->timeout()));
}

absl::StatusOr<bool> Table::CanSample(int64_t slices, bool fresh) const {
  auto request = NewRequest<v1::CanSampleRequest>();
  request.set_slices(slices);
  request.set_fresh(fresh);
  const absl::Time deadline = session_->DeadlineOf({});
  RR_ASSIGN_OR_RETURN(const std::optional<Rope> reply,
                      session_->shards().CallOnly("CanSample", Seal(request), {deadline}));
  if (v1::CanSampleResponse response; reply) {
    RR_RETURN_IF_ERROR(ParseReply(*reply, response).status());
    return response.can_sample();
  }
  auto sample = NewRequest<v1::SampleRequest>();
  sample.set_slices(slices);
  sample.set_fresh(fresh);
  return session_->GathererOf(*info_)->CanSample(session_->shards(), sample, deadline);
}

absl::StatusOr<TensorDict> Table::Read(const std::string& stream,
                                       const ReadOptions& options) const {
  auto request = NewRequest<v1::ReadRequest>();
  request.set_stream(stream);
  if (options.start) request.set_start(*options.start);
  if (options.stop) request.set_stop(*options.stop);
  for (const Key& key : options.keys) *request.add_keys() = EncodeKey(key);
  RR_ASSIGN_OR_RETURN(
      const Replies replies,
      session_->shards().Ask("Read", Seal(request), Need::kOne, {session_->DeadlineOf({})}));
  RR_RETURN_IF_ERROR(replies.CheckAny());
  v1::ReadResponse response;
  RR_ASSIGN_OR_RETURN(const Rope data, ParseReply(replies.found.begin()->second, response));
  return FromReply(DecodeTensorDict(response.records(), session_->buffers().Join(data)));
}

absl::StatusOr<Outcomes> Table::SendUpdate(const absl::StatusOr<EncodedUpdate>& update,
                                           Timeout timeout) const {
  RR_RETURN_IF_ERROR(update.status());
  RR_RETURN_IF_ERROR(FlushUpdates(timeout));
  return update->Send(*session_, timeout);
}

absl::StatusOr<Table::FutureOutcomes> Table::QueueUpdate(absl::StatusOr<EncodedUpdate> update,
                                                         Timeout timeout) const {
  RR_RETURN_IF_ERROR(update.status());
  update->OwnBytes();
  const size_t bytes = update->size();
  // The queue is part of the session, and is emptied before the session goes.
  auto send = [session = session_.get(), update = *std::move(update), timeout] {
    return update.Send(*session, timeout);
  };
  return session_->updates().Submit(std::move(send), bytes, session_->DeadlineOf(timeout));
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

absl::StatusOr<Outcomes> Table::UpdatePriorities(const Tensor& handles, const Tensor& priorities,
                                                 Timeout timeout) const {
  return SendUpdate(EncodedUpdate::OfPriorities(name(), handles, priorities), timeout);
}

absl::StatusOr<Table::FutureOutcomes> Table::UpdatePrioritiesAsync(const Tensor& handles,
                                                                   const Tensor& priorities,
                                                                   Timeout timeout) const {
  return QueueUpdate(EncodedUpdate::OfPriorities(name(), handles, priorities), timeout);
}

absl::Status Table::FlushUpdates(Timeout timeout) const {
  return session_->updates().Flush(session_->DeadlineOf(timeout));
}

void AddStats(const v1::TableStats& shard, v1::TableStats& sum) {
  using google::protobuf::FieldDescriptor;
  const google::protobuf::Reflection& access = *v1::TableStats::GetReflection();
  sum.set_name(shard.name());
  for (int i = 0; i < v1::TableStats::descriptor()->field_count(); ++i) {
    const FieldDescriptor* field = v1::TableStats::descriptor()->field(i);
    if (field->type() == FieldDescriptor::TYPE_INT64) {
      access.SetInt64(&sum, field, access.GetInt64(sum, field) + access.GetInt64(shard, field));
    } else if (field->type() == FieldDescriptor::TYPE_DOUBLE) {
      access.SetDouble(&sum, field,
                       std::max(access.GetDouble(sum, field), access.GetDouble(shard, field)));
    }
  }
}

absl::StatusOr<v1::TableStats> Table::Stats(std::vector<size_t>* missing_shards) const {
  RR_ASSIGN_OR_RETURN(const Replies replies,
                      session_->shards().Ask("Stats", Seal(NewRequest<v1::StatsRequest>()),
                                             Need::kOne, {session_->DeadlineOf({})}));
  RR_ASSIGN_OR_RETURN(const auto responses, replies.Parse<v1::StatsResponse>());
  if (missing_shards != nullptr) *missing_shards = replies.away;
  v1::TableStats sum;
  for (const auto& [shard, response] : responses) {
    for (const v1::TableStats& stats : response.tables()) AddStats(stats, sum);
  }
  return sum;
}

absl::StatusOr<std::vector<v1::StreamInfo>> Table::Streams() const {
  auto request = NewRequest<v1::DescribeTableRequest>();
  request.set_list_streams(true);
  RR_ASSIGN_OR_RETURN(const auto responses,
                      session_->shards().Gather<v1::DescribeTableResponse>(
                          "DescribeTable", request, Need::kAll, session_->DeadlineOf({})));
  std::vector<v1::StreamInfo> streams;
  for (const auto& [shard, response] : responses) {
    streams.insert(streams.end(), response.streams().begin(), response.streams().end());
  }
  std::ranges::sort(streams, {}, &v1::StreamInfo::name);
  return streams;
}

absl::Status Table::Command(const char* method,
                            const google::protobuf::MessageLite& request) const {
  RR_RETURN_IF_ERROR(session_->shards().Command(method, Seal(request), {session_->DeadlineOf({})}));
  if (const auto gatherer = session_->FindGatherer(name())) gatherer->Expire();
  return absl::OkStatus();
}

absl::Status Table::EndStreams() const {
  return Command("EndStreams", NewRequest<v1::EndStreamsRequest>());
}

absl::Status Table::Clear() const {
  RR_RETURN_IF_ERROR(Command("ClearTable", NewRequest<v1::ClearTableRequest>()));
  session_->ForgetGatherer(name());
  return absl::OkStatus();
}

absl::Status Table::DropStream(const std::string& stream) const {
  auto request = NewRequest<v1::DropStreamRequest>();
  request.set_stream(stream);
  return Command("DropStream", request);
}

}  // namespace replayring::client
