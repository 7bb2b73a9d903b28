package replayring

import (
	"bytes"
	"math/rand/v2"
	"testing"

	pb "replayring/v1"
)

// Whatever a reply holds, decoding it and using the result does not panic.
func FuzzDecodeBatch(f *testing.F) {
	for _, size := range [][]int64{{2, 3}, {6}} {
		var data payload
		records := steps(0, size...)
		records["text"] = OfStrings([]string{"a", "", "bc", "d", "e", "f"}, size...)
		layout := must(data.addDict(records))
		layout.Nodes = append(layout.Nodes, &pb.Layout_Node{BatchSize: size})
		slices := &pb.Slices{StreamNames: []string{"a"}, StreamIds: []uint64{1}, Streams: []uint32{0, 0}, Starts: []int64{0, 3}, Lengths: []int64{3, 3}}
		seed := bytes.Join(must(seal(&pb.SampleResponse{Batch: layout, Slices: slices}, data)), nil)
		_, err := decodePart(seed)
		check(err)
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, reply []byte) {
		batch, err := decodePart(reply)
		if err != nil || len(batch.Slices) == 0 || count(batch.Size) > 1000 {
			return
		}
		equal(t, int64(len(batch.Handles())), count(batch.Size))
		// Join it as padded episodes whenever its shape allows.
		batch.hasSparePadding = true
		batch.hasSparePadding = !batch.lacksSparePadding()
		joined := must(join([]*part{batch}, joinOptions{len(batch.Slices), 1, 1}, rand.New(rand.NewPCG(1, 1))))
		check(joined.Data.visit(nil, func(_ []string, entry Entry) error {
			if tensor, ok := entry.(Tensor); ok {
				return tensor.check()
			}
			return nil
		}))
	})
}
