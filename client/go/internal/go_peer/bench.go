package main

import (
	"context"
	"fmt"
	"log"
	"reflect"
	"time"

	"replayring"
)

// benchmarkExtend writes one episode again and again, and prints the seconds for a byte in each
// round, as tests/bench/peer.cc does.
func benchmarkExtend(address string) {
	const episodes, steps = 40, 1000
	ctx := context.Background()
	table := must(must(replayring.NewClient(replayring.Options{}, address)).Table(ctx, "t"))
	lastEpisode := func() replayring.TensorDict {
		stream := must(table.Streams(ctx))[0]
		return must(table.Read(ctx, stream.Name, replayring.ReadOptions{Start: new(stream.End - steps)}))
	}
	episode, bytes := lastEpisode(), 0
	for _, l := range leavesOf(episode) {
		bytes += len(l.Data)
	}
	writer := must(table.NewWriter(ctx, must(table.Streams(ctx))[0].Name, replayring.WriterOptions{}))
	for range 9 {
		started := time.Now()
		for range episodes {
			check(writer.Extend(ctx, episode, steps))
		}
		check(writer.FlushDurably(ctx))
		fmt.Println("ours", time.Since(started).Seconds()/float64(episodes*bytes))
	}
	check(writer.Close(ctx))
	if !reflect.DeepEqual(lastEpisode(), episode) {
		log.Fatal("the table does not have what was written")
	}
}
