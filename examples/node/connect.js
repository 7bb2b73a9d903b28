// A stock gRPC stub of the daemon, with promises.

import { fileURLToPath } from "node:url";
import { promisify } from "node:util";
import grpc from "@grpc/grpc-js";
import protoLoader from "@grpc/proto-loader";

const definition = protoLoader.loadSync("replayring/v1/service.proto", {
  includeDirs: [fileURLToPath(new URL("../../proto", import.meta.url))],
  // A Number cannot hold a stream's id.
  longs: String,
  defaults: true,
});
const { ReplayService } = grpc.loadPackageDefinition(definition).replayring.v1;

export function connect(address) {
  const stub = new ReplayService(address, grpc.credentials.createInsecure(), {
    "grpc.max_receive_message_length": -1,
  });
  return {
    call: (method, request) => promisify(stub[method]).call(stub, request),
    close: () => stub.close(),
  };
}
