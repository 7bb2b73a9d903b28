// The Go side of the cross-language test and of the benchmarks.
//
//	go_peer ADDRESS TOKEN CA write STREAM SALT | read SLICES | prefetch BATCHES    see tests/interop/test_languages.py
//	go_peer ADDRESS "" "" extend                                see tests/bench/peer.cc
package main

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"fmt"
	"log"
	"os"
	"reflect"
	"strconv"
	"strings"
	"time"

	"replayring"
	pb "replayring/v1"
)

var ctx = context.Background()

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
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

func write(table *replayring.Table, stream string, salt int) {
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
	texts := replayring.OfStrings([]string{strconv.Itoa(salt), `"x"`, "[]", "null", "1.5", "{}"}, 2, 3)
	for ; texts.DType <= pb.DType_D_TYPE_JSON; texts.DType++ {
		add(texts)
	}
	writer := must(table.NewWriter(ctx, stream, replayring.WriterOptions{}))
	check(writer.Extend(ctx, replayring.TensorDict{"large": pattern[uint8](salt, 5<<20), "of": of}, 2))
	check(writer.Close(ctx))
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

func read(table *replayring.Table, slices int) {
	batch := must(table.Sample(ctx, slices, replayring.SampleOptions{Peek: true}))
	for _, slice := range batch.Slices {
		fmt.Print(slice.Stream, " ")
	}
	leaves(batch.Data, func(name string, leaf replayring.Tensor) {
		fmt.Print("\n", name, " ", base64.StdEncoding.EncodeToString(leaf.Data))
	})
}

// extend writes one episode again and again, and prints the seconds for a byte in each round.
func extend(table *replayring.Table) {
	const episodes, steps = 40, 1000
	lastEpisode := func() replayring.TensorDict {
		stream := must(table.Streams(ctx))[0]
		return must(table.Read(ctx, stream.Name, replayring.ReadOptions{Start: new(stream.End - steps)}))
	}
	episode, bytes := lastEpisode(), 0
	leaves(episode, func(_ string, leaf replayring.Tensor) { bytes += len(leaf.Data) })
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

func prefetch(table *replayring.Table, count int) {
	for batch, err := range table.Batches(ctx, 1, 8, replayring.SampleOptions{}) {
		fmt.Println(must(batch, err).Slices[0].First.Position)
		if count--; count == 0 {
			return
		}
	}
}

func main() {
	options := replayring.Options{Token: os.Args[2]}
	if os.Args[3] != "" {
		options.TLS = &tls.Config{RootCAs: x509.NewCertPool()}
		options.TLS.RootCAs.AppendCertsFromPEM(must(os.ReadFile(os.Args[3])))
	}
	table := must(must(replayring.NewClient(options, os.Args[1])).Table(ctx, "t"))
	switch os.Args[4] {
	case "write":
		write(table, os.Args[5], must(strconv.Atoi(os.Args[6])))
	case "read":
		read(table, must(strconv.Atoi(os.Args[5])))
	case "prefetch":
		prefetch(table, must(strconv.Atoi(os.Args[5])))
	default:
		extend(table)
	}
}
