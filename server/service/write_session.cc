#include "server/service/write_session.h"

#include <utility>

#include "common/base/limits.h"
#include "common/wire/codec.h"
#include "common/wire/envelope.h"

namespace replayring {

absl::StatusOr<WriteSession::State> WriteSession::Receive(const Rope& message, const Grant& grant,
                                                          std::shared_ptr<Waiter> waiter,
                                                          Wakeups& wakeups) {
  v1::WriteRequest request;
  RR_ASSIGN_OR_RETURN(const Rope data, Unseal(message, request));
  if (request.has_open() != (table_ == nullptr)) {
    return Error(Reason::kBadRequest, "a Write call has one `open`, which is its first message");
  }
  RR_RETURN_IF_ERROR(grant.CheckTable(table_ != nullptr ? table_->name() : request.open().table()));
  switch (request.step_case()) {
    case v1::WriteRequest::kOpen:
      RR_RETURN_IF_ERROR(Open(request.open(), wakeups));
      return State::kWantsMessage;
    case v1::WriteRequest::kSchema:
      RR_RETURN_IF_ERROR(AgreeOnSchema(request.schema()));
      return State::kWantsMessage;
    case v1::WriteRequest::kChunk: {
      RR_ASSIGN_OR_RETURN(held_, DecodeChunk(request.chunk(), data));
      held_->imported = imported_;
      return Resume(std::move(waiter), wakeups);
    }
    case v1::WriteRequest::kSync:
      if (!awaited_.empty()) journal_->Hurry();
      return State::kWantsMessage;
    case v1::WriteRequest::kClose: {
      RR_ASSIGN_OR_RETURN(const uint64_t event, table_->Close(lease_));
      Await(event, /*hurry=*/true);
      return State::kClosed;
    }
    default:
      return Error(Reason::kBadRequest,
                   "the message has none of open, schema, chunk, sync and close");
  }
}

absl::Status WriteSession::Open(const v1::WriteRequest::Open& open, Wakeups& wakeups) {
  RR_ASSIGN_OR_RETURN(table_, daemon_.catalog.Find(open.table()));
  const uint64_t fingerprint = table_->fingerprint();
  if (open.table_fingerprint() != 0 && open.table_fingerprint() != fingerprint) {
    return Error(Reason::kNotFound, "table ", Quote(open.table()),
                 " has been replaced by one with other options");
  }
  Claim claim{{open.streams().begin(), open.streams().end()},
              open.writer_id(),
              open.epoch(),
              open.resume()};
  // A writer that comes back has nowhere else to go.
  if (open.epoch() == 0) {
    claim.admit_new_streams = [&] {
      return daemon_.membership.AdmitNewStreams(
          {open.candidates().begin(), open.candidates().end()});
    };
  }
  RR_ASSIGN_OR_RETURN(lease_, table_->Open(claim, wakeups));

  imported_ = open.imported();
  Await(lease_.event, /*hurry=*/true);

  v1::WriteResponse::Opened& opened = *Respond().mutable_opened();
  opened.set_epoch(lease_.epoch);
  opened.set_persistent(journal_ != nullptr);
  opened.set_table_fingerprint(fingerprint);
  *opened.mutable_info() = table_->Describe();
  opened.mutable_streams()->Add(lease_.streams.begin(), lease_.streams.end());
  return absl::OkStatus();
}

absl::Status WriteSession::AgreeOnSchema(const v1::Layout& layout) {
  RR_ASSIGN_OR_RETURN(const Schema offered, DecodeSchema(layout));
  absl::StatusOr<std::shared_ptr<const TableSchema>> schema = table_->ProposeSchema(offered);
  if (ReasonOf(schema.status()) == Reason::kNotFound) {
    return Error(Reason::kDropped, schema.status().message());
  }
  RR_ASSIGN_OR_RETURN(schema_, std::move(schema));
  RR_RETURN_IF_ERROR(schema_->declared.CheckSame(offered));
  wire_order_.clear();
  for (const v1::Layout::Leaf& leaf : layout.leaves()) {
    wire_order_.push_back(offered.IndexOf(DecodeKey(leaf.key())).value_or(0));
  }
  return absl::OkStatus();
}

absl::StatusOr<Chunk> WriteSession::DecodeChunk(const v1::WriteRequest::Chunk& header,
                                                const Rope& data) const {
  if (schema_ == nullptr) return Error(Reason::kBadRequest, "`schema` must come before any chunk");
  if (header.sequence() == 0 || (accepted_ != 0 && header.sequence() != accepted_ + 1)) {
    return Error(Reason::kBadRequest, "chunk ", header.sequence(), " cannot follow chunk ",
                 accepted_);
  }
  if (header.run_streams_size() != header.run_lengths_size()) {
    return Error(Reason::kBadRequest, "the chunk has ", header.run_streams_size(),
                 " run_streams but ", header.run_lengths_size(), " run_lengths");
  }
  int64_t rows = 0;
  for (const uint32_t length : header.run_lengths()) rows += length;
  if (rows > kMaxRecordsPerCall) {
    return Error(Reason::kTooLarge, "the chunk has ", rows, " records; the limit is ",
                 kMaxRecordsPerCall);
  }
  RR_ASSIGN_OR_RETURN(std::vector<Tensor> sent, schema_->declared.Split(data, rows, wire_order_));
  std::vector<Tensor> columns(sent.size(), Tensor(DType::kBool, {0}, {}));
  for (size_t i = 0; i < sent.size(); ++i) columns[wire_order_[i]] = std::move(sent[i]);
  std::vector<Chunk::Run> runs;
  for (int i = 0; i < header.run_streams_size(); ++i) {
    if (header.run_streams(i) >= lease_.streams.size()) {
      return Error(Reason::kBadRequest, "a run is for stream number ", header.run_streams(i),
                   ", but the writer opened ", lease_.streams.size());
    }
    if (header.run_lengths(i) > 0) runs.push_back({header.run_streams(i), header.run_lengths(i)});
  }
  return Chunk::FromWriter(*schema_, table_->options(), std::move(columns), std::move(runs),
                           header.sequence());
}

absl::StatusOr<WriteSession::State> WriteSession::Resume(std::shared_ptr<Waiter> waiter,
                                                         Wakeups& wakeups) {
  if (!held_) return State::kWantsMessage;
  const absl::StatusOr<uint64_t> event = table_->Write(lease_, *held_, std::move(waiter), wakeups);
  if (ReasonOf(event.status()) == Reason::kTimeout) {
    if (!std::exchange(told_of_wait_, true))
      Respond().set_waiting_for(std::string(event.status().message()));
    return State::kWaiting;
  }
  RR_RETURN_IF_ERROR(event.status());
  accepted_ = held_->sequence;
  Await(*event, /*hurry=*/false);
  held_.reset();
  told_of_wait_ = false;
  Respond().clear_waiting_for();
  return State::kWantsMessage;
}

void WriteSession::Await(uint64_t event, bool hurry) {
  if (journal_ == nullptr) {
    durable_ = accepted_;
    return;
  }
  awaited_.emplace_back(event, accepted_);
  if (hurry) journal_->Hurry();
}

void WriteSession::TellOfDiskTrouble() {
  const absl::Status disk = journal_->AdmitChange();
  if (std::exchange(told_of_disk_, !disk.ok()) || disk.ok()) return;
  Respond().set_waiting_for(absl::StrCat("the disk: ", disk.message()));
}

bool WriteSession::CatchUp(const std::shared_ptr<Waiter>& waiter) {
  for (; !awaited_.empty(); awaited_.pop_front()) {
    const auto [event, sequence] = awaited_.front();
    if (!journal_->AwaitDurable(event, waiter)) {
      TellOfDiskTrouble();
      return false;
    }
    if (std::exchange(durable_, sequence) != sequence) Respond();
  }
  return true;
}

void WriteSession::Unpark(const Waiter& waiter) {
  if (table_ != nullptr) table_->Unpark(waiter);
}

v1::WriteResponse& WriteSession::Respond() { return response_ ? *response_ : response_.emplace(); }

std::optional<v1::WriteResponse> WriteSession::TakeResponse() {
  // A writer learns its epoch only once a crash cannot take it back.
  if (!response_ || (journal_ != nullptr && journal_->durable() < lease_.event))
    return std::nullopt;
  response_->set_accepted(accepted_);
  response_->set_durable(durable_);
  return std::exchange(response_, {});
}

}  // namespace replayring
