// Writes a group of completions of different lengths. Then, as a scorer, it leases the group and
// acknowledges it with rewards. It needs only stock gRPC and unary calls.
// npm install --no-package-lock && node rollouts.js 127.0.0.1:50151

import { connect } from "./connect.js";

const { call, close } = connect(process.argv[2]);
const table = "rollouts";
const bytesOf = (typed) => Buffer.from(typed.buffer);

await call("CreateTable", {
  table,
  options: {
    streamCapacity: 1000,
    episodes: true,
    fallback: "FALLBACK_NONE",
    lease: 30,
    ragged: [{ path: ["tokens"] }],
    defaults: [
      { key: { path: ["reward"] }, dtype: "D_TYPE_FLOAT32", value: bytesOf(Float32Array.of(NaN)) },
    ],
  },
});

// A ragged tensor is each record's count of bytes, and then all values.
const group = [[5, 6, 7], [], [8, 9]];
const tokens = Buffer.concat([
  bytesOf(Uint32Array.from(group, (completion) => 4 * completion.length)),
  bytesOf(Int32Array.from(group.flat())),
]);
const ragged = { dtype: "D_TYPE_INT32" };
await call("Insert", {
  table,
  stream: "generator-0",
  records: {
    leaves: [
      {
        key: { path: ["tokens"] },
        tensor: { dtype: "D_TYPE_BYTES", ragged, shape: [3], size: tokens.length },
      },
      {
        key: { path: ["next", "done"] },
        tensor: { dtype: "D_TYPE_BOOL", shape: [3], offset: tokens.length, size: 3 },
      },
    ],
  },
  data: Buffer.concat([tokens, Buffer.from([0, 0, 1])]),
});

const { batch, slices, data } = await call("Sample", {
  table,
  slices: 1,
  timeoutSeconds: 10,
  acceptsRagged: true,
  acceptsLease: true,
});
const { tensor } = batch.leaves.find(({ key }) => key.path[0] === "tokens");
const [offset, count] = [tensor.offset, tensor.shape[0]].map(Number);
let next = offset + 4 * count;
const completions = Array.from({ length: count }, (_, i) => {
  const start = next;
  next += data.readUInt32LE(offset + 4 * i);
  // A copy, since a typed array must be aligned.
  return [...new Int32Array(Uint8Array.from(data.subarray(start, next)).buffer)];
});
console.log(JSON.stringify(completions), "delivery", slices.deliveries[0]);

// Work that takes longer calls this about every third of `slices.leaseSeconds`.
const { receipt } = slices;
const { ended } = await call("Renew", { table, receipt });
if (ended.length > 0) throw new Error("the lease ran out, so the group is served again");

// A handle is a stream's id and a position.
const stream = BigInt(slices.streamIds[0]);
const handles = bytesOf(
  BigUint64Array.from(completions.flatMap((_, i) => [stream, BigInt(slices.starts[0]) + BigInt(i)])),
);
const rewards = bytesOf(Float32Array.from(completions, (completion) => completion.length));
const reward = { dtype: "D_TYPE_FLOAT32", shape: [count], offset: handles.length, size: 4 * count };
const { finished } = await call("Acknowledge", {
  table,
  receipt,
  handles: { dtype: "D_TYPE_INT64", shape: [count, 2], size: handles.length },
  patch: { leaves: [{ key: { path: ["reward"] }, tensor: reward }] },
  data: Buffer.concat([handles, rewards]),
});
console.log("finished", finished);
close();
