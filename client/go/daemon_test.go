package replayring

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"reflect"
	"strings"
	"syscall"
	"testing"
	"time"
)

// cluster is real daemons with data folders. One of them is a daemon without shards.
type cluster struct {
	t       *testing.T
	folder  string
	daemons map[int]*exec.Cmd
	client  *Client
}

func startCluster(t *testing.T, shards int) *cluster {
	c := &cluster{t: t, folder: must(os.MkdirTemp("", "go")), daemons: map[int]*exec.Cmd{}}
	t.Cleanup(func() {
		c.client.Close()
		for shard := range c.daemons {
			c.stop(shard, syscall.SIGKILL)
		}
		check(os.RemoveAll(c.folder))
	})
	c.client = must(NewClient(Options{Timeout: 20 * time.Second}, c.address(shards-1)))
	for shard := range shards {
		c.start(shard, shards)
	}
	return c
}

func (c *cluster) address(shard int) string { return fmt.Sprintf("unix:%s/socket-%d", c.folder, shard) }

func (c *cluster) start(shard, shards int, flags ...string) {
	c.stop(shard, syscall.SIGTERM)
	flags = append(flags, "--stop-with-stdin", "--listen", c.address(shard), "--data-dir", fmt.Sprint(c.folder, "/", shard), "--shard-index", fmt.Sprint(shard))
	for i := range shards {
		flags = append(flags, "--shards", c.address(i))
	}
	daemon := exec.Command(cmp.Or(os.Getenv("REPLAYRING_DAEMON"), "../../build/bin/replayring"), append([]string{"serve"}, flags...)...)
	must(daemon.StdinPipe())
	output := bufio.NewReader(must(daemon.StdoutPipe()))
	check(daemon.Start())
	c.daemons[shard] = daemon
	must(output.ReadString('\n'))
}

func (c *cluster) stop(shard int, signal syscall.Signal) {
	if daemon := c.daemons[shard]; daemon != nil {
		check(daemon.Process.Signal(signal))
		_ = daemon.Wait()
		delete(c.daemons, shard)
	}
}

// The stream that each of three shards gets, as the other clients find too.
var names = []string{"env-2", "env-6", "env-0"}

// filled has so many records in each of the named streams.
func (c *cluster) filled(options *TableOptions, counts ...int) *Table {
	options.StreamCapacity = cmp.Or(options.StreamCapacity, 100_000)
	table := must(c.client.CreateTable(background, "t", options, nil))
	for i, n := range counts {
		writer := must(table.NewWriter(background, names[i], WriterOptions{}))
		check(writer.Extend(background, steps(0, int64(n)), n))
		check(writer.Close(background))
	}
	return table
}

var background = context.Background()

func briefly(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(background, 100*time.Millisecond)
	t.Cleanup(cancel)
	return ctx
}

func sequence(first, n int64) []int64 {
	values := make([]int64, n)
	for i := range values {
		values[i] = first + int64(i)
	}
	return values
}

func steps(first int64, shape ...int64) TensorDict {
	shape = append([]int64{}, shape...)
	return TensorDict{"value": Of(sequence(first, count(shape)), shape...), "next": TensorDict{"done": Of(make([]bool, count(shape)), shape...)}}
}

func valuesOf(records TensorDict) []int64 { return must(Values[int64](records.At("value"))) }

func streamsIn(batch *Batch) map[string]int {
	counts := map[string]int{}
	for _, slice := range batch.Slices {
		counts[slice.Stream]++
	}
	return counts
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func errorOf[T any](_ T, err error) error { return err }

func equal[T any](t *testing.T, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Fatalf("got %v, want %v", got, want)
	}
}

func fails(t *testing.T, err, kind error, words string) {
	t.Helper()
	if !errors.Is(err, kind) || !strings.Contains(err.Error(), words) {
		t.Fatalf("got %v, want %v with %q", err, kind, words)
	}
}

func eventually(t *testing.T, condition func() bool) {
	t.Helper()
	for deadline := time.Now().Add(20 * time.Second); !condition(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("it never happened")
		}
	}
}
