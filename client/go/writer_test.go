package replayring

import (
	"cmp"
	"context"
	"math"
	"os"
	"syscall"
	"testing"
)

func TestEachRecordIsStoredOnceThroughCrashes(t *testing.T) {
	c := startCluster(t, 1)
	table := c.filled(&TableOptions{})
	writer := must(table.NewWriter(background, "a", WriterOptions{MaxBytes: 20_000}))
	done := make(chan error)
	go func() {
		var err error
		for first := int64(0); first < 90_000 && err == nil; first += 30 {
			err = writer.Extend(background, steps(first, 30), 30)
		}
		done <- cmp.Or(err, writer.Close(background))
	}()
	for crash := range int64(3) {
		eventually(t, func() bool { return must(table.Streams(background))[0].End > 20_000*(crash+1) })
		c.stop(0, syscall.SIGKILL)
		c.start(0, 1)
	}
	check(<-done)
	equal(t, stored(table, "a"), sequence(0, 90_000))
	equal(t, len(must(table.Streams(background))[0].Gaps), 0)
}

func TestADurableFlushOutlivesBothSides(t *testing.T) {
	c := startCluster(t, 1)
	table := c.filled(&TableOptions{})
	writer := must(table.NewWriter(background, "a", WriterOptions{}))
	check(writer.Append(background, steps(7)))
	check(writer.FlushDurably(background))
	writer.Abandon()
	c.stop(0, syscall.SIGKILL)
	c.start(0, 1)
	equal(t, stored(table, "a"), []int64{7})
}

func TestRecordsAreSentWithoutAFlushAndANewWriterFencesOrResumes(t *testing.T) {
	table := startCluster(t, 1).filled(&TableOptions{}, 2)
	old := must(table.NewWriter(background, names[0], WriterOptions{Resume: true}))
	check(old.Append(background, steps(2)))
	eventually(t, func() bool { return len(stored(table, names[0])) == 3 })
	newer := must(table.NewWriter(background, names[0], WriterOptions{Resume: true}))
	check(newer.Append(background, steps(3)))
	check(newer.Close(background))
	fails(t, cmp.Or(old.Append(background, steps(9)), old.Flush(background)), ErrFenced, names[0])
	fails(t, newer.Append(background, steps(9)), ErrInvalidArgument, "closed")
	equal(t, must(table.Streams(background))[0].Gaps, []int64{3})
}

func TestAFullBufferBlocksAndLosesNothing(t *testing.T) {
	c := startCluster(t, 1)
	table := c.filled(&TableOptions{}, 1)
	writer := must(table.NewWriter(background, "a", WriterOptions{MaxBytes: 900}))
	c.freeze(0)
	fails(t, writer.Extend(briefly(t), steps(0, 1000), 1000), context.DeadlineExceeded, "room")
	equal(t, writer.RecordsTaken(), 100)
	check(c.daemons[0].Process.Signal(syscall.SIGCONT))
	check(writer.Close(background))
	equal(t, stored(table, "a"), sequence(0, 100))
}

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

func TestAWrongTokenIsDeniedAtOnce(t *testing.T) {
	c := startCluster(t, 1)
	table := c.filled(&TableOptions{})
	check(os.WriteFile(c.folder+"/tokens", []byte("actor secret"), 0o600))
	c.start(0, 1, "--token-file", c.folder+"/tokens")
	fails(t, errorOf(table.NewWriter(background, "a", WriterOptions{})), ErrPermissionDenied, "token")
	actor := must(NewClient(Options{Token: "secret\r\n"}, c.address(0)))
	defer actor.Close()
	fails(t, errorOf(must(actor.Table(background, "t")).Sample(background, 1, SampleOptions{})), ErrPermissionDenied, "learner")
}
