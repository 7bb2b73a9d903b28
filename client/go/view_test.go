package replayring

// What only the Go client's views do. The scenarios cover what all clients share.

import (
	"context"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	pb "replayring/v1"
)

func TestOptionsChangeWithTheirOwnValueAndSamplesAtOnce(t *testing.T) {
	table := startCluster(t, 1).filled(&TableOptions{SliceLen: new(int64(2))}, 9)
	other := must(table.View(background, "default"))
	change := Change{Fields: []string{"slice_len"}, Options: &TableOptions{SliceLen: new(int64(3)), MinSize: 1}}
	fails(t, table.Alter(background, change), ErrInvalidArgument, "min_size is set, but not named")
	change.Options.MinSize = 0
	check(table.Alter(background, change))
	equal(t, []int64{table.Options().GetSliceLen(), other.Options().GetSliceLen()}, []int64{3, 2})
	equal(t, must(other.Sample(background, 1, SampleOptions{})).Size, []int64{1, 3})
	check(other.Refresh(background))
	equal(t, other.Options().GetSliceLen(), 3)
	check(table.Alter(background, Change{Fields: []string{"slice_len"}}))
	equal(t, must(other.Sample(background, 1, SampleOptions{})).Size, []int64{1})
}

func TestALoopThatLeavesAnEpochEarlyLosesNothing(t *testing.T) {
	table := startCluster(t, 3).filled(&TableOptions{}, 3, 4, 5)
	ppo := must(table.CreateView(background, "ppo", &TableOptions{Fallback: pb.Fallback_FALLBACK_EPOCH}))
	seen := map[Handle]bool{}
	for range 3 {
		for batch, err := range ppo.Epoch(background, 5, 1, SampleOptions{}) {
			for _, handle := range must(batch, err).Handles() {
				seen[handle] = true
			}
			break
		}
	}
	stats, _, err := ppo.Stats(background)
	equal(t, []any{len(seen), must(stats, err).Sampled, stats.GetEpoch()}, []any{12, int64(12), uint64(1)})
}

func TestDefaultsOfTextAndNestedKeysReachTheSchemaAndTheRecords(t *testing.T) {
	table := startCluster(t, 1).filled(&TableOptions{}, 2)
	check(table.AddKeys(background, TensorDict{"next": TensorDict{"note": OfStrings([]string{"none", ""})}}))
	equal(t, must(table.Schema(background))[1], Field{[]string{"next", "note"}, pb.DType_D_TYPE_STRING, []int64{2}, nil})
	equal(t, must(must(table.Read(background, names[0], ReadOptions{})).At("next", "note").Strings()), []string{"none", "", "none", ""})
	fails(t, table.AddKeys(background, nil), ErrInvalidArgument, "no key")
}

func TestAChangeThatDoesNotFitFailsWithoutWaitingForRoom(t *testing.T) {
	c := startCluster(t, 2)
	c.start(1, 2, "--memory-limit", "256MiB")
	table := c.filled(&TableOptions{}, 1, 9999)
	ctx, cancel := context.WithTimeout(background, time.Hour)
	defer cancel()
	equal(t, reasonOf(table.AddKeys(ctx, TensorDict{"image": Of(make([]uint8, 500_000))})), "NO_ROOM")
	equal(t, len(must(table.Schema(background))), 2)
}

func TestAPriorityThatAViewWouldRefuseLeavesTheWriterUsable(t *testing.T) {
	table := startCluster(t, 1).filled(&TableOptions{})
	must(table.CreateView(background, "ranked", &TableOptions{Fallback: pb.Fallback_FALLBACK_PRIORITY, PriorityKey: Key("value")}))
	writer := must(table.NewWriter(background, "a", WriterOptions{}))
	fails(t, writer.Extend(background, steps(-1, 2), 2), ErrInvalidArgument, "a priority must be")
	check(writer.Extend(background, steps(0, 2), 2))
	check(writer.Close(background))
	equal(t, valuesOf(must(table.Read(background, "a", ReadOptions{}))), []int64{0, 1})
}

func TestEpisodesAreListedThroughAllPages(t *testing.T) {
	const n = 300_000
	table := startCluster(t, 1).filled(&TableOptions{StreamCapacity: n})
	records, writer := steps(0, n), must(table.NewWriter(background, "a", WriterOptions{}))
	records["next"] = TensorDict{"done": Of(slices.Repeat([]bool{true}, n))}
	check(writer.Extend(background, records, n))
	check(writer.Close(background))
	var starts []int64
	for _, episode := range must(table.ListEpisodes(background, nil)) {
		starts = append(starts, episode.Start)
	}
	equal(t, slices.Equal(starts, sequence(0, n)), true)
}

func TestAGammaThatKeepsChangingDoesNotPileUpParts(t *testing.T) {
	table := startCluster(t, 2).filled(&TableOptions{})
	g := table.gatherer()
	for i := range 100 {
		a, _, err := g.begin(table.sampleRequest(1, SampleOptions{NStep: &NStep{N: 3, Gamma: new(float64(i) / 100)}}))
		check(err)
		if i%2 == 0 {
			a.parts = []*part{{Batch: &Batch{Slices: []Slice{{Length: int64(i)}}}}}
		}
		a.end()
	}
	equal(t, len(g.kept), maxKeptKinds)
	equal(t, g.takeKept(g.kept[maxKeptKinds-1].kind)[0].Slices[0].Length, 98)
}

func TestJoinRepeatsTheSpareColumnOfTextToReachTheLongestEpisode(t *testing.T) {
	partOf := func(texts ...string) *part {
		width := int64(len(texts))
		return &part{hasSparePadding: true, Batch: &Batch{Data: TensorDict{"text": OfStrings(texts, 1, width)}, Size: []int64{1, width}, Slices: []Slice{{Length: width - 1, Fresh: true}}}}
	}
	batch := must(join([]*part{partOf("a", "pad"), partOf("b", "cc", "", "spare")}, joinOptions{2, 1, 1}, rand.New(rand.NewPCG(1, 1))))
	equal(t, batch.Data.At("text"), OfStrings([]string{"a", "pad", "pad", "b", "cc", ""}, 2, 3))
}

func TestANewSeedDrawsLikeAViewThatBeganWithIt(t *testing.T) {
	table, seeded := startCluster(t, 3).filled(&TableOptions{}, 50, 50, 50), &TableOptions{Seed: new(uint64(9))}
	must(table.Sample(background, 5, SampleOptions{}))
	check(table.Alter(background, Change{Fields: []string{"seed"}, Options: seeded}))
	twin := must(table.CreateView(background, "twin", seeded))
	equal(t, must(table.Sample(background, 20, SampleOptions{})).Handles(), must(twin.Sample(background, 20, SampleOptions{})).Handles())
}
