package replayring

import (
	"context"
	"math"
	"testing"

	pb "replayring/v1"
)

func TestPacingReachesTheActor(t *testing.T) {
	table := startCluster(t, 1).filled(&TableOptions{SamplesPerInsert: new(1.0), RatioTolerance: new(1.0)}, 5)
	writer := must(table.NewWriter(background, "a", WriterOptions{}))
	defer writer.Abandon()
	eventually(t, func() bool {
		err := writer.Extend(briefly(t), steps(0, 2000), 2000)
		fails(t, err, context.DeadlineExceeded, "")
		return writer.senders[0].isHeldBack()
	})
	equal(t, writer.RecordsTaken(), 1024)
}

func (s *sender) isHeldBack() bool {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	return s.obstacle != nil
}

func TestBadRecordsAreRefusedByTheCallAndTheWriterGoesOn(t *testing.T) {
	table := startCluster(t, 1).filled(&TableOptions{Fallback: 3, PriorityKey: Key("p")})
	writer := must(table.NewWriter(background, "a", WriterOptions{}))
	good := func(changes TensorDict) TensorDict {
		record := TensorDict{"p": Scalar(Float16(0x3c00)), "flag": Scalar(true), "text": OfStrings([]string{"é"})}
		for name, entry := range changes {
			if record[name] = entry; entry == nil {
				delete(record, name)
			}
		}
		return record
	}
	fails(t, writer.Append(background, good(TensorDict{"p": Scalar(math.NaN())})), ErrInvalidArgument, "NaN")
	check(writer.Append(background, good(nil)))
	for words, changes := range map[string]TensorDict{
		"expected float16[], got float32[]": {"p": Scalar(float32(1))},
		"but is -2":                         {"p": Scalar(Float16(0xc000))},
		"but is +Inf":                       {"p": Scalar(Float16(0x7c00))},
		`["flag"]: it is missing`:           {"flag": nil},
		`["z"]: it is not in the schema`:    {"z": Scalar(true)},
		"needs 2 bytes, but has 1":          {"flag": Of([]bool{true}, 2)},
		"expected a tensor":                 {"text": NonTensor("1")},
	} {
		fails(t, writer.Append(background, good(changes)), ErrInvalidArgument, words)
	}
	check(writer.Append(background, good(TensorDict{"flag": Of([]bool{false})})))
	check(writer.Close(background))
	equal(t, must(must(table.Read(background, "a", ReadOptions{})).At("text").Strings()), []string{"é", "é"})
}

func TestAResendKeepsItsBytesThoughTheFirstCopyIsConfirmed(t *testing.T) {
	s := &sender{changed: make(chan struct{}), required: &pb.Layout{}}
	put := func(value uint8) {
		s.put(columns{rowsOf(Of([]uint8{value}), 1)}, run{0, 0, 1}, 1)
		s.seal()
	}
	put(1)
	s.nextStep(background, &sent{})
	_, resent := s.nextStep(background, &sent{})
	s.confirm(1, 1)
	put(2)
	equal(t, resent[0], []byte{1})
}
