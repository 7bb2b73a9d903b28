package main

import (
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
	add := func(tensor replayring.Tensor) { of[strings.Split(tensor.String(), "[")[0]] = tensor }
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

func leaves(tree replayring.TensorDict, visit func(name string, leaf replayring.Tensor)) {
	for name, entry := range tree {
		if leaf, ok := entry.(replayring.Tensor); ok {
			visit(name, leaf)
		} else {
			leaves(entry.(replayring.TensorDict), visit)
		}
	}
}
