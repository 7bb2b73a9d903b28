package replayring

import (
	"context"
	"fmt"
	"math"
	"slices"
	"sync"
	"testing"
	"time"

	pb "replayring/v1"
)

// These tests are the same for one daemon and for shards.
func onOneAndThree(t *testing.T, test func(*testing.T, *cluster)) {
	for _, shards := range []int{1, 3} {
		t.Run(fmt.Sprint(shards), func(t *testing.T) { test(t, startCluster(t, shards)) })
	}
}

func TestFreshWindowsComeFirstAndTheRestByEachStreamsStarts(t *testing.T) {
	onOneAndThree(t, func(t *testing.T, c *cluster) {
		table := c.filled(&TableOptions{SliceLen: new(int64(2))}, 2, 4, 7)
		batch := must(table.Sample(background, 10_006, SampleOptions{}))
		equal(t, batch.Size, []int64{10_006, 2})
		equal(t, math.Abs(float64(streamsIn(batch)[names[1]]-3002)) < 250, true)
		values := valuesOf(batch.Data)
		for i, handle := range batch.Handles() {
			equal(t, []any{values[i], batch.Slices[i/2].Fresh}, []any{handle.Position, i < 12})
		}
		stats, _, err := table.Stats(background)
		equal(t, []any{stats.Size, stats.Sampled, err}, []any{int64(13), int64(20_012), nil})
	})
}

func TestShortSlicesTextsAndUpdatesKeepTheirRows(t *testing.T) {
	onOneAndThree(t, func(t *testing.T, c *cluster) {
		table := c.filled(&TableOptions{SliceLen: new(int64(3)), StrictLength: new(false)})
		writer, records := must(table.NewVectorWriter(background, names, WriterOptions{})), steps(0, 3, 2)
		records["text"] = OfStrings([]string{"0", "1", "2", "3", "4", "5"}, 3, 2)
		check(writer.Extend(background, records, 2, []bool{true, true, true, false, true, true}))
		check(writer.Close(background))
		batch := must(table.Sample(background, 50, SampleOptions{}))
		texts, isEven := must(batch.Data.At("text").Strings()), []bool{}
		for i, value := range valuesOf(batch.Data) {
			equal(t, texts[i], fmt.Sprint(value))
			texts[i], isEven = texts[i]+"!", append(isEven, value%2 == 0)
		}
		outcomes := must(table.Update(background, batch.Handles(), TensorDict{"text": OfStrings(texts)}, UpdateOptions{Mask: new(Of(isEven))}))
		for i, outcome := range outcomes {
			equal(t, outcome == Applied, isEven[i])
		}
		equal(t, must(must(table.Read(background, names[2], ReadOptions{})).At("text").Strings()), []string{"4!", "5"})
	})
}

func TestPrioritiesAndWeights(t *testing.T) {
	onOneAndThree(t, func(t *testing.T, c *cluster) {
		table := c.filled(&TableOptions{Fallback: pb.Fallback_FALLBACK_PRIORITY, PriorityAlpha: new(1.0)}, 1, 1, 1)
		wanted, first := map[string]float64{names[0]: 1, names[1]: 2, names[2]: 5}, must(table.Sample(background, 100, SampleOptions{}))
		var priorities []float64
		for _, slice := range first.Slices {
			priorities = append(priorities, wanted[slice.Stream])
		}
		equal(t, slices.Contains(must(table.UpdatePriorities(background, first.Handles(), priorities)), Skipped), false)
		batch := must(table.Sample(background, 8000, SampleOptions{Beta: new(1.0)}))
		equal(t, math.Abs(float64(streamsIn(batch)[names[2]]-5000)) < 230, true)
		for _, slice := range batch.Slices {
			equal(t, math.Abs(float64(slice.Weight)-1/wanted[slice.Stream]) < 1e-6, true)
		}
	})
}

func TestWaitsEndWithTheirContextsAndTakeNothing(t *testing.T) {
	onOneAndThree(t, func(t *testing.T, c *cluster) {
		table := c.filled(&TableOptions{SliceLen: new(int64(2)), Fallback: pb.Fallback_FALLBACK_NONE}, 2, 2)
		equal(t, must(table.CanSample(background, 3, SampleOptions{})), false)
		fails(t, errorOf(table.Sample(briefly(t), 3, SampleOptions{})), context.DeadlineExceeded, "3 fresh windows")
		ctx, cancel := context.WithCancel(background)
		time.AfterFunc(50*time.Millisecond, cancel)
		fails(t, errorOf(table.Sample(ctx, 3, SampleOptions{})), context.Canceled, "")
		fails(t, errorOf(table.Sample(background, 0, SampleOptions{})), ErrInvalidArgument, "from 1")
		for batch, err := range table.Batches(background, 2, 2, SampleOptions{}) {
			if batch == nil {
				fails(t, err, ErrNotFound, `"t"`)
				return
			}
			equal(t, len(streamsIn(batch)), 2)
			check(c.client.DropTable(background, "t"))
		}
		t.Fatal("the loop ended without an error")
	})
}

func TestNoFreshWindowGoesToTwoGoroutines(t *testing.T) {
	onOneAndThree(t, func(t *testing.T, c *cluster) {
		table := c.filled(&TableOptions{SliceLen: new(int64(2)), Fallback: pb.Fallback_FALLBACK_NONE}, 100, 300, 400)
		var learners sync.WaitGroup
		var served sync.Map
		for range 4 {
			learners.Go(func() {
				for range 20 {
					for _, slice := range must(table.Sample(background, 4, SampleOptions{})).Slices {
						if _, isTwice := served.LoadOrStore(slice.First, true); isTwice {
							t.Error("served twice:", slice)
						}
					}
				}
			})
		}
		learners.Wait()
	})
}

func TestParametersAndAdministration(t *testing.T) {
	onOneAndThree(t, func(t *testing.T, c *cluster) {
		weights := TensorDict{"layer": TensorDict{"w": Of([]float32{1, 2})}, "empty": TensorDict{}, "step": NonTensor("3")}
		version := must(c.client.Publish(background, "policy", weights))
		fetched, parameters, err := c.client.Fetch(background, "policy", 0)
		equal(t, []any{fetched, parameters, err}, []any{version, weights, nil})
		_, _, err = c.client.Fetch(briefly(t), "policy", version)
		fails(t, err, context.DeadlineExceeded, "policy")

		table := c.filled(&TableOptions{}, 1, 2, 3)
		fails(t, errorOf(c.client.CreateTable(background, "t", &TableOptions{StreamCapacity: 1}, nil)), ErrAlreadyExists, "not 1")
		equal(t, must(c.client.ListTables(background)), []string{"t"})
		check(table.EndStreams(background))
		check(table.DropStream(background, names[2]))
		equal(t, len(streamsIn(must(table.Sample(background, 200, SampleOptions{})))), 2)
		check(table.Clear(background))
		check(c.client.Checkpoint(background))
		equal(t, must(table.CanSample(background, 1, SampleOptions{})), false)
	})
}
