package replayring

// What a writer asks of its sender to one shard.

import (
	"context"
	"errors"
	"time"

	pb "replayring/v1"
)

func (s *sender) awaitOpening(ctx context.Context) (*pb.TableInfo, error) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	err := s.await(ctx, "the streams", func() bool { return s.info != nil })
	if errors.Is(err, context.DeadlineExceeded) && errors.Is(s.obstacle, ErrUnavailable) {
		err = s.obstacle
	}
	return s.info, err
}

// setSchema is for the records that follow. Required is its keys that have no default.
func (s *sender) setSchema(schema, required *pb.Layout) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	s.hurry(false)
	s.schema, s.required = schema, required
}

// hurry sends what has gathered, and needs the lock. If durably, the daemon is to sync it at once.
func (s *sender) hurry(durably bool) {
	if s.seal(); durably {
		s.hurried = s.sealed
	}
	s.notify()
}

func (s *sender) awaitRoom(ctx context.Context, bytes, records int64) error {
	if s.hasRoom(bytes, records) {
		return nil
	}
	s.hurry(!s.hasRoom(bytes, 0))
	return s.await(ctx, "room in the writer's buffer", func() bool { return s.hasRoom(bytes, records) })
}

// reserve waits until put would take this much at once, unless it never could.
func (s *sender) reserve(ctx context.Context, bytes, records int64) error {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	switch {
	case s.failure != nil:
		return s.failure
	case s.closing:
		return invalid("the writer is closed")
	case bytes > s.maxBytes || records > s.maxUnaccepted:
		return nil
	}
	return s.awaitRoom(ctx, bytes, records)
}

// putRun returns how many records it took, which is all of them unless it fails.
func (s *sender) putRun(ctx context.Context, records columns, whole run) (taken int64, err error) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	most := min(chunkBytes, s.maxBytes)
	for taken < whole.n {
		piece := run{whole.stream, whole.first + taken, 0}
		piece.n = min(whole.n-taken, chunkRecords, s.maxUnaccepted, max(most/max(records.measure(piece.first, 1), 1), 1))
		// Later records may have longer texts than the first.
		for piece.n > 1 && records.measure(piece.first, piece.n) > most {
			piece.n /= 2
		}
		bytes := records.measure(piece.first, piece.n)
		if err := s.awaitRoom(ctx, bytes, piece.n); err != nil {
			return taken, err
		}
		before := s.filling
		if s.put(records, piece, bytes); before == nil || s.filling != before {
			s.due = time.Now().Add(s.linger)
			s.notify()
		}
		taken += piece.n
	}
	return taken, nil
}

// beginFlush returns the function that waits for it.
func (s *sender) beginFlush(durably bool) func(context.Context) error {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	s.hurry(durably)
	last := s.sealed
	return func(ctx context.Context) error {
		s.mutex.Lock()
		defer s.mutex.Unlock()
		return s.await(ctx, "records to be stored", func() bool {
			return s.failure == nil && (s.durable >= last || (!durably && s.accepted >= last))
		})
	}
}

func (s *sender) beginClose() func(context.Context) error {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	s.closing = true
	s.hurry(true)
	return func(ctx context.Context) error {
		s.mutex.Lock()
		defer s.mutex.Unlock()
		// With every record confirmed, all that is lost is the chance to resume.
		if err := s.await(ctx, "the writer to close", func() bool { return s.closed }); !s.isEmpty() {
			return err
		}
		s.stop()
		return nil
	}
}
