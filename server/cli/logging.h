#pragma once

namespace replayring {

// Sends the log, and that of gRPC and protobuf, to standard error: as text, or a JSON object a
// line.
void SetUpLogging(bool as_json);

}  // namespace replayring
