package replayring

import (
	"context"
	"errors"
	"iter"
	"sync"
	"time"

	pb "replayring/v1"
)

const maxRequests = 64

// Batches samples without end, up to prefetch batches ahead of the loop that ranges over it. It
// waits for data for as long as the context lasts, and an error is its last value. Leased batches that
// the loop has not taken when it ends are released.
func (v *view) Batches(ctx context.Context, slices, prefetch int, options SampleOptions) iter.Seq2[*Batch, error] {
	prefetch = max(prefetch, 1)
	return func(yield func(*Batch, error) bool) {
		ctx, cancel := context.WithCancel(ctx)
		room, ready := make(chan struct{}, prefetch), make(chan *Batch, prefetch)
		failures := make(chan error, maxRequests)
		fetchOne := func() bool {
			var batch *Batch
			var err error
			select {
			case room <- struct{}{}:
				batch, err = v.samplePatiently(ctx, slices, options)
			case <-ctx.Done():
				err = ctx.Err()
			}
			if err != nil {
				failures <- err
				cancel()
				return false
			}
			ready <- batch
			return true
		}
		go func() {
			defer close(ready)
			if !fetchOne() {
				return
			}
			requests := min(prefetch, maxRequests)
			// Requests that overlap may be served in any order. A seed promises one, and so do epochs.
			own := v.options.Load()
			if requests > 1 && (own.Seed != nil || own.Fallback == pb.Fallback_FALLBACK_EPOCH || !v.client.isFar(ctx)) {
				requests = 1
			}
			var fetchers sync.WaitGroup
			for range requests {
				fetchers.Go(func() {
					for fetchOne() {
					}
				})
			}
			fetchers.Wait()
		}()
		defer func() {
			cancel()
			var unused Receipt
			for batch := range ready {
				unused = append(unused, batch.Receipt...)
			}
			v.client.leases.discard(v.key(), unused, false)
		}()
		for batch := range ready {
			<-room
			if !yield(batch, nil) {
				return
			}
		}
		yield(nil, <-failures)
	}
}

func (v *view) samplePatiently(ctx context.Context, slices int, options SampleOptions) (*Batch, error) {
	for {
		// A deadline that came would cut off replies on their way, and lose their fresh windows.
		attempt, release := context.WithTimeout(ctx, 24*time.Hour)
		batch, err := v.Sample(attempt, slices, options)
		release()
		if err == nil || ctx.Err() != nil || !(isTransient(err) || errors.Is(err, context.DeadlineExceeded)) {
			return batch, err
		}
	}
}

// isFar says whether there is one daemon, and round trips to it are slow enough to be worth
// overlapping. A busy machine is slow now and then, but a far one always.
func (c *Client) isFar(ctx context.Context) bool {
	ctx, release := context.WithTimeout(ctx, 5*time.Second)
	defer release()
	for range 5 {
		started := time.Now()
		_, err := c.shards.connections()[0].attempt(ctx, request{method: "DescribeShard"})
		if err != nil || time.Since(started) < 4*time.Millisecond {
			return false
		}
	}
	return len(c.shards.connections()) == 1
}
