package main

// A command's JSON to and from the client's types.

import (
	"encoding/json"
	"strings"

	"google.golang.org/protobuf/encoding/protojson"

	"replayring"
	pb "replayring/v1"
)

func (c command) records(streams ...int64) replayring.TensorDict {
	records := steps(c.First, c.Count, streams...)
	if c.Extra {
		records["extra"] = records["value"]
	}
	return records
}

func (c command) handles() (handles []replayring.Handle) {
	for _, pair := range c.Handles {
		handles = append(handles, replayring.Handle{Stream: uint64(pair[0]), Position: pair[1]})
	}
	return handles
}

func (c command) options() *replayring.TableOptions {
	if name, isGiven := c.Options["fallback"].(string); isGiven {
		c.Options["fallback"] = "FALLBACK_" + strings.ToUpper(name)
	}
	if c.Options["when_full"] == "block" {
		c.Options["when_full"] = "WHEN_FULL_BLOCK"
	}
	if name := c.Options["version_key"]; name != nil {
		c.Options["version_key"] = map[string]any{"path": []any{name}}
	}
	ragged, _ := c.Options["ragged"].([]any)
	for i, name := range ragged {
		ragged[i] = map[string]any{"path": []any{name}}
	}
	options := &replayring.TableOptions{}
	check(protojson.Unmarshal(must(json.Marshal(c.Options)), options))
	for _, entry := range c.NextOf {
		options.NextOf = append(options.NextOf, &replayring.NextOf{Key: keyOf(entry.Key), Of: keyOf(entry.Of)})
	}
	for _, entry := range c.FrameStack {
		options.FrameStack = append(options.FrameStack, &replayring.FrameStack{Key: keyOf(entry.Key), Count: entry.Count, Axis: entry.Axis})
	}
	return options
}

func (c command) sampleOptions() replayring.SampleOptions {
	options := replayring.SampleOptions{Peek: c.Peek, PadValue: c.PadValue, AtLeast: c.AtLeast, MinVersion: c.MinVersion}
	for _, path := range c.Keys {
		options.Keys = append(options.Keys, keyOf(path))
	}
	if c.NStep != nil {
		options.NStep = &replayring.NStep{N: *c.NStep, Gamma: c.Gamma, RewardKey: keyOf(c.RewardKey)}
	}
	return options
}

func keyOf(path []string) *pb.Key {
	if len(path) == 0 {
		return nil
	}
	return replayring.Key(path...)
}

func pairsOf(handles []replayring.Handle) [][2]int64 {
	pairs := [][2]int64{}
	for _, handle := range handles {
		pairs = append(pairs, [2]int64{int64(handle.Stream), handle.Position})
	}
	return pairs
}

func applied(outcomes []replayring.Outcome, err error) (any, error) {
	var flags []bool
	for _, outcome := range outcomes {
		flags = append(flags, outcome == replayring.Applied)
	}
	return flags, err
}

func streamsOf(batch *replayring.Batch) (streams []string) {
	for _, slice := range batch.Slices {
		streams = append(streams, slice.Stream)
	}
	return streams
}

// listOf is empty if there is no such key.
func listOf[T replayring.Element](records replayring.TensorDict, key ...string) []T {
	if tensor := records.At(key...); tensor.Shape != nil {
		return must(replayring.Values[T](tensor))
	}
	return []T{}
}

func describe(batch *replayring.Batch, err error) (any, error) {
	if err != nil {
		return nil, err
	}
	var starts, lengths, deliveries []int64
	var fresh []bool
	for _, slice := range batch.Slices {
		starts, lengths, fresh = append(starts, slice.First.Position), append(lengths, slice.Length), append(fresh, slice.Fresh)
		deliveries = append(deliveries, slice.Deliveries)
	}
	leaves := []leaf{}
	if batch.Data["obs"] != nil {
		leaves = leavesOf(batch.Data)
	}
	return map[string]any{
		"streams": streamsOf(batch), "starts": starts, "lengths": lengths, "fresh": fresh, "handles": pairsOf(batch.Handles()),
		"values": listOf[int64](batch.Data, "value"), "extras": listOf[int64](batch.Data, "extra"), "mask": listOf[bool](batch.Data, "collector", "mask"),
		"shape": batch.Data.At("value").Shape, "missing": append([]int{}, batch.MissingShards...), "epoch": batch.Epoch, "ends_epoch": batch.EndsEpoch,
		"leaves": leaves, "receipt": append([]byte{}, batch.Receipt...), "deliveries": deliveries,
	}, nil
}
