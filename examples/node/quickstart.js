// Writes six steps and samples them as two windows, with stock gRPC alone.
// npm install --no-package-lock && node quickstart.js 127.0.0.1:50151

import { connect } from "./connect.js";

const { call, close } = connect(process.argv[2]);

await call("CreateTable", { table: "quickstart", options: { streamCapacity: 1000, sliceLen: 3 } });

const observations = Buffer.from(Float32Array.from({ length: 12 }, (_, i) => i / 2).buffer);
const done = Buffer.from([0, 0, 0, 0, 0, 1]);
await call("Insert", {
  table: "quickstart",
  stream: "env-0",
  records: {
    leaves: [
      {
        key: { path: ["observation"] },
        tensor: { dtype: "D_TYPE_FLOAT32", shape: [6, 2], size: observations.length },
      },
      {
        key: { path: ["next", "done"] },
        tensor: { dtype: "D_TYPE_BOOL", shape: [6], offset: observations.length, size: 6 },
      },
    ],
  },
  data: Buffer.concat([observations, done]),
});

const { batch, data } = await call("Sample", { table: "quickstart", slices: 2, timeoutSeconds: 10 });
const { tensor } = batch.leaves.find(({ key }) => key.path[0] === "observation");
const [offset, size] = [tensor.offset, tensor.size].map(Number);
// A copy, since a typed array must be aligned.
console.log(...new Float32Array(Uint8Array.from(data.subarray(offset, offset + size)).buffer));
close();
