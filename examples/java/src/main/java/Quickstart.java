// Writes six steps and samples them as two windows, with stock generated stubs alone.
// mvn -q compile exec:java -Dexec.args=127.0.0.1:50151

import com.google.protobuf.ByteString;
import io.grpc.Grpc;
import io.grpc.InsecureChannelCredentials;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.util.List;
import replayring.v1.*;

public class Quickstart {
  static Layout.Leaf leaf(List<String> key, DType dtype, List<Long> shape, int offset, int size) {
    return Layout.Leaf.newBuilder()
        .setKey(Key.newBuilder().addAllPath(key))
        .setTensor(
            Tensor.newBuilder().setDtype(dtype).addAllShape(shape).setOffset(offset).setSize(size))
        .build();
  }

  public static void main(String[] arguments) {
    var channel =
        Grpc.newChannelBuilder(arguments[0], InsecureChannelCredentials.create())
            .maxInboundMessageSize(Integer.MAX_VALUE)
            .build();
    var stub = ReplayServiceGrpc.newBlockingStub(channel);
    var options = TableOptions.newBuilder().setStreamCapacity(1000).setSliceLen(3);
    stub.createTable(
        CreateTableRequest.newBuilder().setTable("quickstart").setOptions(options).build());

    var data = ByteBuffer.allocate(48 + 6).order(ByteOrder.LITTLE_ENDIAN);
    for (int i = 0; i < 12; i++) data.putFloat(i / 2f);
    data.put(new byte[] {0, 0, 0, 0, 0, 1});
    var records =
        Layout.newBuilder()
            .addLeaves(leaf(List.of("observation"), DType.D_TYPE_FLOAT32, List.of(6L, 2L), 0, 48))
            .addLeaves(leaf(List.of("next", "done"), DType.D_TYPE_BOOL, List.of(6L), 48, 6));
    stub.insert(
        InsertRequest.newBuilder()
            .setTable("quickstart")
            .setStream("env-0")
            .setRecords(records)
            .setData(ByteString.copyFrom(data.array()))
            .build());

    var request = SampleRequest.newBuilder().setTable("quickstart").setSlices(2);
    var reply = stub.sample(request.setTimeoutSeconds(10).build());
    var bytes = reply.getData().asReadOnlyByteBuffer().order(ByteOrder.LITTLE_ENDIAN);
    for (var leaf : reply.getBatch().getLeavesList()) {
      if (!leaf.getKey().getPath(0).equals("observation")) continue;
      for (int at = 0; at < leaf.getTensor().getSize(); at += 4) {
        System.out.print(bytes.getFloat((int) leaf.getTensor().getOffset() + at) + " ");
      }
    }
    channel.shutdownNow();
  }
}
