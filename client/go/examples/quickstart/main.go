// Writes six steps to the daemon at the given address, and samples them as two windows.
package main

import (
	"context"
	"fmt"
	"log"
	"os"

	"replayring"
)

func run(ctx context.Context, address string) error {
	client, err := replayring.NewClient(replayring.Options{}, address)
	if err != nil {
		return err
	}
	defer client.Close()
	options := &replayring.TableOptions{StreamCapacity: 1000, SliceLen: new(int64(3))}
	table, err := client.CreateTable(ctx, "quickstart", options, nil)
	if err != nil {
		return err
	}

	writer, err := table.NewWriter(ctx, "env-0", replayring.WriterOptions{})
	if err != nil {
		return err
	}
	for step := range 6 {
		record := replayring.TensorDict{
			"observation": replayring.Of([]float32{float32(step), 0.5}),
			"next":        replayring.TensorDict{"done": replayring.Scalar(step == 5)},
		}
		if err := writer.Append(ctx, record); err != nil {
			return err
		}
	}
	if err := writer.Close(ctx); err != nil {
		return err
	}

	batch, err := table.Sample(ctx, 2, replayring.SampleOptions{})
	if err != nil {
		return err
	}
	observations, err := replayring.Values[float32](batch.Data.At("observation"))
	fmt.Println(observations)
	return err
}

func main() {
	if len(os.Args) != 2 {
		log.Fatal("usage: quickstart ADDRESS")
	}
	if err := run(context.Background(), os.Args[1]); err != nil {
		log.Fatal(err)
	}
}
