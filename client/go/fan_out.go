package replayring

import (
	"context"
	"log/slog"
	"time"
)

const (
	// Beyond the time that the bytes need: how long a shard may be silent before the others go on.
	patience = time.Second
	// The same for a shard that was already away at its last call.
	shortPatience = 50 * time.Millisecond
)

type outcome struct {
	shard int
	reply []byte
	err   error
}

type pendingCall struct {
	connection *connection
	cancel     context.CancelFunc
	overdueAt  time.Time
}

// fanOut is calls to several shards at once, at most one to each. End it with leave or abort.
type fanOut struct {
	pending map[int]pendingCall
	ended   chan outcome
	// Closed to release calls whose outcomes nobody will take.
	aborted chan struct{}
}

func newFanOut() *fanOut {
	return &fanOut{map[int]pendingCall{}, make(chan outcome), make(chan struct{})}
}

func (c *connection) notePresence(err error) {
	if isAway := isAbsence(err); !c.away.Swap(isAway) && isAway {
		slog.Warn("replayring: a shard is away", "cause", messageOf(err))
	}
}

// start makes a call that may outlast its caller. A zero deadline means none.
func (f *fanOut) start(shard int, c *connection, call request, deadline time.Time) {
	ctx, cancel := context.WithCancel(context.Background())
	wait := patience + c.grace(call)
	if c.away.Load() {
		wait = shortPatience
	}
	f.pending[shard] = pendingCall{c, cancel, time.Now().Add(wait)}
	go func() {
		defer cancel()
		if !deadline.IsZero() {
			var release context.CancelFunc
			ctx, release = context.WithDeadline(ctx, deadline)
			defer release()
		}
		reply, err := c.attempt(ctx, call)
		select {
		case f.ended <- outcome{shard, reply, err}:
		case <-f.aborted:
		}
	}()
}

// next is false once none is pending, the rest are overdue, or the context is cancelled.
func (f *fanOut) next(ctx context.Context) (outcome, bool) {
	if len(f.pending) == 0 {
		return outcome{}, false
	}
	until := time.Now().Add(time.Millisecond)
	for _, call := range f.pending {
		if call.overdueAt.After(until) {
			until = call.overdueAt
		}
	}
	overdue := time.After(time.Until(until))
	for done := ctx.Done(); ; done = nil {
		select {
		case ended := <-f.ended:
			f.pending[ended.shard].connection.notePresence(ended.err)
			delete(f.pending, ended.shard)
			return ended, true
		case <-overdue:
			return outcome{}, false
		case <-done:
			if isCancelled(ctx) {
				return outcome{}, false
			}
		}
	}
}

// leave lets the calls that have not ended run on, and gives their replies to takeLate.
func (f *fanOut) leave(takeLate func(shard int, reply []byte)) {
	if len(f.pending) == 0 {
		return
	}
	overdue := map[int]*connection{}
	for shard, call := range f.pending {
		if time.Now().After(call.overdueAt) {
			overdue[shard] = call.connection
			call.connection.notePresence(silence(call.connection.address))
			call.connection.overdue.Add(1)
		}
	}
	go func() {
		for range f.pending {
			ended := <-f.ended
			// A late answer counts as presence, since a distant shard never meets shortPatience.
			if !isAbsence(ended.err) {
				f.pending[ended.shard].connection.away.Store(false)
			}
			if ended.err == nil && takeLate != nil {
				takeLate(ended.shard, ended.reply)
			}
			if c := overdue[ended.shard]; c != nil {
				c.overdue.Add(-1)
			}
		}
	}()
}

func (f *fanOut) abort() {
	close(f.aborted)
	for _, call := range f.pending {
		call.cancel()
	}
}
