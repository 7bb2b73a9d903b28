// The RPCs of published parameters.

#include <utility>

#include "common/wire/codec.h"
#include "common/wire/envelope.h"
#include "server/service/handlers.h"

namespace replayring {

Attempt<Answer> Serve(const v1::PublishRequest& request, CallContext& context) {
  RR_ASSIGN_OR_RETURN(const TensorDict parameters,
                      DecodeTensorDict(request.parameters(), context.data));
  RR_ASSIGN_OR_RETURN(const int64_t version,
                      context.daemon.parameters.Publish(request.name(), parameters));
  v1::PublishResponse response;
  response.set_version(version);
  return Reply{Seal(response)};
}

Attempt<Answer> Serve(const v1::FetchRequest& request, CallContext& context) {
  RR_ASSIGN_OR_RETURN(const std::optional<double> timeout, TimeoutOf(request));
  ParameterStore* store = &context.daemon.parameters;
  auto attempt = [store, request](const Caller& caller) -> Attempt<Reply> {
    const auto newer_than =
        request.has_newer_than() ? std::optional(request.newer_than()) : std::nullopt;
    RR_ASSIGN_OR_WAIT(const auto set, store->Fetch(request.name(), newer_than, caller));
    v1::FetchResponse response;
    *response.mutable_parameters() = set->layout;
    response.set_version(set->version);
    return Reply{Seal(response, set->data)};
  };
  return WaitingCall{std::move(attempt), std::bind_front(&ParameterStore::Unpark, store), timeout};
}

}  // namespace replayring
