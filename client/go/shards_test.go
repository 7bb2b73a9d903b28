package replayring

import (
	"cmp"
	"encoding/json"
	"fmt"
	"os"
	"syscall"
	"testing"

	pb "replayring/v1"
)

func TestTheSplitFollowsTheSharedVectors(t *testing.T) {
	var cases []struct {
		Name     string
		Offers   []*pb.Offer
		Slices   int64
		Fresh    bool
		Uniforms []float64
		Shares   [][2]int64
	}
	check(json.Unmarshal(must(os.ReadFile("../../tests/vectors/split.json")), &cases))
	equal(t, len(cases) > 0, true)
	for _, c := range cases {
		var shares [][2]int64
		drawn := 0
		for _, own := range split(c.Offers, c.Slices, c.Fresh, func() float64 { drawn++; return c.Uniforms[drawn-1] }) {
			shares = append(shares, [2]int64{own.slices, own.maxFresh})
		}
		equal(t, []any{c.Name, shares}, []any{c.Name, c.Shares})
	}
}

func TestLearnersGoOnWithoutAFrozenOrKilledShardAndItsWriterResends(t *testing.T) {
	c := startCluster(t, 3)
	table := c.filled(&TableOptions{SliceLen: new(int64(2))}, 4, 4, 4)
	writer := must(table.NewWriter(background, names[2], WriterOptions{Resume: true}))
	must(table.Sample(background, 6, SampleOptions{}))
	c.freeze(2)
	check(writer.Extend(background, steps(4, 2), 2))
	for round := range 20 {
		if round == 10 {
			c.stop(2, syscall.SIGKILL)
		}
		batch := must(table.Sample(background, 30, SampleOptions{}))
		equal(t, []any{len(batch.Slices), batch.MissingShards}, []any{30, []int{2}})
	}
	fails(t, errorOf(table.NewWriter(briefly(t), "new", WriterOptions{})), ErrUnavailable, "socket-2")
	c.start(2, 3)
	check(writer.Close(background))
	equal(t, stored(table, names[2]), sequence(0, 6))
	eventually(t, func() bool { return len(streamsIn(must(table.Sample(background, 30, SampleOptions{})))) == 3 })
}

func TestGrowingAndDrainingMoveNoStream(t *testing.T) {
	c := startCluster(t, 3)
	table := c.filled(&TableOptions{}, 1, 1, 1)
	old := must(table.NewWriter(background, names[0], WriterOptions{}))
	for _, shard := range []int{3, 0, 1, 2} {
		c.start(shard, 4)
	}
	check(c.client.Drain(background, 0, true))
	all := append([]string{}, names...)
	for i := range 20 {
		all = append(all, fmt.Sprint("new-", i))
	}
	writer := must(table.NewVectorWriter(background, all, WriterOptions{}))
	check(writer.Append(background, steps(0, 23), nil))
	check(writer.Close(background))
	places := map[uint64][]string{}
	for _, stream := range must(table.Streams(background)) {
		places[stream.Id>>shardShift] = append(places[stream.Id>>shardShift], stream.Name)
	}
	equal(t, []any{places[0], len(places)}, []any{names[:1], 4})
	equal(t, must(c.client.Shards(background))[0], Shard{c.address(0), true, true})
	fails(t, cmp.Or(old.Append(background, steps(0)), old.Flush(background)), ErrFenced, names[0])
}

func TestAnEmptiedShardGetsTheTableAndOneThatDisagreesIsAnError(t *testing.T) {
	c := startCluster(t, 3)
	table := c.filled(&TableOptions{}, 1, 1, 1)
	writer := must(table.NewWriter(background, names[2], WriterOptions{}))
	empty := func(flags ...string) {
		c.stop(2, syscall.SIGTERM)
		check(os.RemoveAll(c.folder + "/2"))
		c.start(2, 3, flags...)
	}
	empty()
	check(writer.Append(background, steps(7)))
	check(writer.Close(background))
	equal(t, stored(table, names[2]), []int64{7})
	check(os.WriteFile(c.folder+"/config", []byte("tables: {t: {stream_capacity: 5}}"), 0o600))
	empty("--config", c.folder+"/config")
	var err error
	eventually(t, func() bool { _, err = table.Sample(background, 1, SampleOptions{}); return err != nil })
	fails(t, err, ErrAlreadyExists, "shards 0 and 2 disagree")
}
