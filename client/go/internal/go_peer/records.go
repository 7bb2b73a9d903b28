package main

import (
	"slices"
	"strings"

	"replayring"
	pb "replayring/v1"
)

// steps gives each stream the values from first on. Without streams, the shape is [count].
func steps(first, count int64, streams ...int64) replayring.TensorDict {
	shape, size := append(streams, count), count
	if len(streams) > 0 {
		size *= streams[0]
	}
	values := make([]int64, size)
	for i := range values {
		values[i] = first + int64(i)%count
	}
	done := replayring.Of(make([]bool, size), shape...)
	return replayring.TensorDict{"value": replayring.Of(values, shape...), "next": replayring.TensorDict{"done": done}}
}

func pattern[T replayring.Element](salt int, width int64) replayring.Tensor {
	tensor, modulus := replayring.Of(make([]T, 2*width), 2, width), 251
	if tensor.DType == pb.DType_D_TYPE_BOOL {
		modulus = 2
	}
	for i := range tensor.Data {
		tensor.Data[i] = byte((i*37 + salt) % modulus)
	}
	return tensor
}

// patterns is two records of every dtype, as in tests/scenarios/peer.py.
func patterns(salt int, texts []string) replayring.TensorDict {
	of := replayring.TensorDict{}
	add := func(tensor replayring.Tensor) { of[dtypeName(tensor)] = tensor }
	for _, make := range []func(int, int64) replayring.Tensor{
		pattern[bool], pattern[int8], pattern[int16], pattern[int32], pattern[int64],
		pattern[uint8], pattern[uint16], pattern[uint32], pattern[uint64],
		pattern[replayring.Float16], pattern[replayring.BFloat16], pattern[float32], pattern[float64],
		pattern[complex64], pattern[complex128],
	} {
		add(make(salt, 3))
	}
	for text := replayring.OfStrings(texts, 2, 3); text.DType <= pb.DType_D_TYPE_JSON; text.DType++ {
		add(text)
	}
	return replayring.TensorDict{"größe": pattern[uint8](salt, 5<<20), "of": of}
}

func dtypeName(tensor replayring.Tensor) string { return strings.Split(tensor.String(), "[")[0] }

// leaf is as tests/scenarios/leaves.py describes.
type leaf struct {
	Key     []string `json:"key"`
	DType   string   `json:"dtype"`
	Shape   []int64  `json:"shape"`
	Data    []byte   `json:"data"`
	Offsets []int64  `json:"offsets,omitempty"`
}

func leavesOf(tree replayring.TensorDict, parent ...string) (leaves []leaf) {
	for name, entry := range tree {
		key := append(slices.Clone(parent), name)
		if tensor, ok := entry.(replayring.Tensor); ok {
			whole := replayring.Ragged{Values: tensor}
			if tensor.Ragged != nil {
				whole = must(replayring.UnpackRagged(tensor))
			}
			leaves = append(leaves, leaf{key, dtypeName(whole.Values), whole.Values.Shape, whole.Values.Data, whole.Offsets})
		} else {
			leaves = append(leaves, leavesOf(entry.(replayring.TensorDict), key...)...)
		}
	}
	return leaves
}

func recordsOf(leaves []leaf) replayring.TensorDict {
	records := replayring.TensorDict{}
	for _, l := range leaves {
		node, last := records, len(l.Key)-1
		for _, name := range l.Key[:last] {
			if node[name] == nil {
				node[name] = replayring.TensorDict{}
			}
			node = node[name].(replayring.TensorDict)
		}
		dtype := pb.DType(pb.DType_value["D_TYPE_"+strings.ToUpper(l.DType)])
		values := replayring.Tensor{DType: dtype, Shape: l.Shape, Data: l.Data}
		if ragged := (replayring.Ragged{Values: values, Offsets: l.Offsets}); l.Offsets != nil {
			var elements []replayring.Tensor
			for i := range ragged.Len() {
				elements = append(elements, ragged.At(i))
			}
			values = must(replayring.PackRagged(elements))
		}
		node[l.Key[last]] = values
	}
	return records
}
