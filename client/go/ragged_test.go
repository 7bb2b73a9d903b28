package replayring

import (
	"testing"

	pb "replayring/v1"
)

func TestListsAndDocumentsAreScoredThroughALease(t *testing.T) {
	rollouts := must(startCluster(t, 1).client.CreateTable(background, "t", &TableOptions{
		StreamCapacity: 9,
		Episodes:       true,
		Fallback:       pb.Fallback_FALLBACK_NONE,
		Lease:          new(30.0),
		Ragged:         []*pb.Key{Key("tokens")},
		Json:           []*pb.Key{Key("info")},
	}, nil))
	writer := must(rollouts.NewWriter(background, "env", WriterOptions{}))
	check(writer.Extend(background, TensorDict{
		"tokens": OfRagged([][]int32{{}, {5, 6}}), "info": OfJSON([]string{`{"a":1}`, "[]"}), "next": TensorDict{"done": Of([]bool{false, true})},
	}, 2))
	check(writer.Close(background))
	equal(t, must(rollouts.Schema(background))[2].Ragged.String(), "ragged int32[*]")

	check(must(rollouts.Sample(background, 1, SampleOptions{})).Release(background))
	batch := must(rollouts.Sample(background, 1, SampleOptions{}))
	equal(t, batch.Slices[0].Deliveries, 2)
	equal(t, must(batch.Data.At("info").Strings()), []string{`{"a":1}`, "[]"})
	equal(t, must(Values[int32](must(UnpackRagged(batch.Data.At("tokens"))).At(1))), []int32{5, 6})
	equal(t, must(batch.Ack(background, TensorDict{"tokens": OfRagged([][]int32{{7, 8, 9}, {}})})), true)
	equal(t, must(UnpackRagged(must(rollouts.Read(background, "env", ReadOptions{})).At("tokens"))).Offsets, []int64{0, 3, 3})
}

func TestElementsThatDisagreeAreNotPacked(t *testing.T) {
	pair := Of([]int32{1, 2})
	for _, other := range []Tensor{Of([]float32{1, 2}), Of([]int32{1, 2}, 1, 2), Scalar(int32(1)), OfStrings([]string{"a"})} {
		fails(t, errorOf(PackRagged([]Tensor{pair, other})), ErrInvalidArgument, "element 1")
	}
	fails(t, errorOf(UnpackRagged(pair)), ErrInvalidArgument, "not ragged")
	torn := OfBytes([][]byte{{1, 2, 3}, {4}})
	torn.Ragged = &RaggedType{DType: pair.DType}
	fails(t, errorOf(UnpackRagged(torn)), ErrInvalidArgument, "not whole rows")
}
