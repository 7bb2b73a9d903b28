#include "absl/strings/str_split.h"
#include "client/cpp/batch.h"
#include "common/wire/envelope.h"
#include "server/service/methods.h"
#include "server/service/write_session.h"
#include "tests/fuzz/targets.h"
#include "tests/fuzz/world.h"
#include "tests/persistence/test_daemon.h"

namespace replayring::fuzz {
namespace {

absl::StatusOr<Rope> Call(Daemon& daemon, const UnaryMethod& method, const Rope& message) {
  RR_ASSIGN_OR_RETURN(const Answer answer, method.serve(daemon, {}, message, {}).OrTimeout());
  const auto* call = std::get_if<WaitingCall>(&answer);
  if (call == nullptr) return std::get<Reply>(answer).message;
  RR_ASSIGN_OR_RETURN(const Reply reply, call->attempt({}).OrTimeout());
  if (v1::SampleResponse response; absl::string_view(method.name) == "Sample") {
    const Rope data = Ok(Unseal(reply.message, response));
    // Only a forged folder can have compressed records that are damaged.
    if (const auto batch = client::Batch::Decode(response, data); !absl::IsDataLoss(batch.status()))
      Ok(batch.status());
  }
  return reply.message;
}

}  // namespace

char NumberOf(absl::string_view method) {
  const auto found = std::ranges::find(UnaryMethods(), method, &UnaryMethod::name);
  return static_cast<char>(found - UnaryMethods().begin());
}

World::World(const FakeFolder::Files& files)
    : folder(files),
      started(
          RecoverAndResume(log, world.environment, daemon.catalog, daemon.parameters, NoProgress)) {
  if (started.ok())
    checkpointer.emplace(log, daemon.catalog, daemon.parameters, started->holdings, 0);
}

std::vector<absl::StatusOr<Rope>> World::Play(absl::string_view requests) {
  std::vector<absl::StatusOr<Rope>> replies;
  std::optional<WriteSession> session;
  for (const absl::string_view part : absl::StrSplit(requests, kSeparator, absl::SkipEmpty())) {
    const Rope message = Bytes::Own(std::string(part.substr(1)));
    const auto number = static_cast<uint8_t>(part[0]);
    if (part[0] == NumberOf("Checkpoint")) {
      Ok(checkpointer.value().Run());
    } else if (number < UnaryMethods().size()) {
      replies.push_back(Call(daemon, UnaryMethods()[number], message));
    } else {
      if (!session) session.emplace(daemon);
      const auto state = session->Receive(message, {}, {}).OrTimeout();
      replies.push_back(state.ok() ? absl::StatusOr<Rope>(Rope()) : state.status());
      if (!state.ok() || *state != WriteSession::State::kWantsMessage) session.reset();
    }
  }
  Ok(log.Flush());
  return replies;
}

bool RunRequests(absl::string_view input) {
  World before;
  int refused = 0;
  for (const absl::StatusOr<Rope>& reply : before.Play(input)) {
    if (!ReasonOf(reply.status())) Ok(reply.status());
    refused += reply.ok() ? 0 : 1;
  }
  // Whatever was accepted must come back after a crash.
  const World after(before.folder.Visible());
  Ok(after.started.status());
  for (const std::shared_ptr<Table>& table : before.daemon.catalog.List()) {
    RR_CHECK(Ok(after.daemon.catalog.Find(table->name()))->Stats().size() == table->Stats().size());
  }
  return refused <= 1;
}

}  // namespace replayring::fuzz
