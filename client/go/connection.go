package replayring

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/encoding/protowire"
)

const service = "/replayring.v1.ReplayService/"

type request struct {
	method  string
	message message
	// The number of its timeout_seconds, if it has one.
	timeoutField protowire.Number
	// NO_ROOM is its error at once.
	needsRoomNow bool
}

func (r request) retries(err error) bool {
	return isTransient(err) && !(r.needsRoomNow && reasonOf(err) == "NO_ROOM")
}

// pauses are those between retries.
type pauses struct{ last time.Duration }

// wait returns early if the context ends.
func (p *pauses) wait(ctx context.Context) {
	p.last = min(max(2*p.last, 10*time.Millisecond), 250*time.Millisecond)
	select {
	case <-ctx.Done():
	case <-time.After(p.last):
	}
}

func isCancelled(ctx context.Context) bool { return errors.Is(ctx.Err(), context.Canceled) }

// connection is the channel to one daemon.
type connection struct {
	address string
	tls     *tls.Config
	token   *token

	mutex   sync.Mutex
	channel *grpc.ClientConn
	// The value of the header replayring-shard.
	position  string
	isRetired bool

	hasAnswered  atomic.Bool
	largestReply atomic.Int64
	// The last fan-out's call failed to reach this shard, or was left unanswered.
	away atomic.Bool
	// Calls that their fan-outs gave up waiting for. Until they end, later ones skip this shard.
	overdue atomic.Int32
}

// place tells the daemon, with each call, which of how many shards we take it for.
func (c *connection) place(index, count int) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	c.position = fmt.Sprintf("%d/%d", index, count)
}

func (c *connection) dial() (*grpc.ClientConn, error) {
	target, security := c.address, insecure.NewCredentials()
	// gRPC's own resolver would look for a daemon that has moved only every 30 s.
	if !strings.HasPrefix(target, "unix:") && !strings.Contains(target, "://") {
		target = "passthrough:///" + target
	}
	if c.tls != nil {
		security = credentials.NewTLS(c.tls)
	}
	retry := backoff.Config{BaseDelay: 100 * time.Millisecond, Multiplier: 1.6, Jitter: 0.2, MaxDelay: time.Second}
	return grpc.NewClient(target,
		grpc.WithTransportCredentials(security),
		grpc.WithNoProxy(),
		grpc.WithDisableRetry(),
		// The old address of a daemon that has moved may never answer.
		grpc.WithConnectParams(grpc.ConnectParams{Backoff: retry, MinConnectTimeout: 5 * time.Second}),
		// A daemon that froze, or vanished without closing the connection, is noticed after 35 s.
		grpc.WithKeepaliveParams(keepalive.ClientParameters{Time: 20 * time.Second, Timeout: 15 * time.Second}),
		grpc.WithWriteBufferSize(512<<10),
		grpc.WithReadBufferSize(512<<10),
		grpc.WithDefaultCallOptions(grpc.ForceCodecV2(rawCodec{}), grpc.MaxCallRecvMsgSize(math.MaxInt32)))
}

// open returns the channel, and the context with our headers.
func (c *connection) open(ctx context.Context, token string) (*grpc.ClientConn, context.Context, error) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	if c.isRetired {
		return nil, nil, newError(ErrUnavailable, "", "the daemon at %s is not a listed shard", c.address)
	}
	if c.channel == nil {
		channel, err := c.dial()
		if err != nil {
			return nil, nil, invalid("the address %q: %v", c.address, err)
		}
		c.channel = channel
	}
	headers := metadata.Pairs("replayring-shard", c.position)
	if token != "" {
		headers.Set("authorization", "Bearer "+token)
	}
	return c.channel, metadata.NewOutgoingContext(ctx, headers), nil
}

// close ends the calls in progress. The next one connects again.
func (c *connection) close() {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	if c.channel != nil {
		_ = c.channel.Close()
		c.channel = nil
	}
}

// retire closes it for good, since nobody would close the channel of a call that came late.
func (c *connection) retire() {
	c.mutex.Lock()
	c.isRetired = true
	c.mutex.Unlock()
	c.close()
}

// hasNewToken says whether a call was refused for a token that has been replaced since.
func (c *connection) hasNewToken(err error, token string) bool {
	return reasonOf(err) == "UNAUTHENTICATED" && c.token.get() != token
}

func (c *connection) diagnose(cause error, trailers metadata.MD) error {
	err := fromGRPC(cause, trailers, c.address)
	if reasonOf(err) != "WRONG_SHARD" {
		return err
	}
	kind := ErrInvalidArgument
	if c.hasAnswered.Load() {
		// The name has moved, and another shard has its old IP address.
		c.close()
		kind = ErrUnavailable
	}
	return newError(kind, "WRONG_SHARD", "the daemon at %s: %s", c.address, messageOf(err))
}

// grace is the time to allow for a call's bytes, beyond the daemon's work.
func (c *connection) grace(r request) time.Duration {
	const slowestByte = 50 * time.Nanosecond
	return time.Second + time.Duration(int64(r.message.size())+c.largestReply.Load())*slowestByte
}

// attempt does not wait for a daemon that is away.
func (c *connection) attempt(ctx context.Context, r request) ([]byte, error) {
	token := c.token.get()
	reply, err := c.invoke(ctx, r, token)
	if c.hasNewToken(err, token) {
		return c.invoke(ctx, r, c.token.get())
	}
	return reply, err
}

// invoke leaves it to the daemon to keep the context's deadline, so that a reply that is on its
// way is not cut off and a timeout says what it waited for. Cancelling ends the call at once.
func (c *connection) invoke(ctx context.Context, r request, token string) ([]byte, error) {
	channel, lenient, err := c.open(context.WithoutCancel(ctx), token)
	if err != nil {
		return nil, err
	}
	lenient, cancel := context.WithCancel(lenient)
	defer cancel()
	if deadline, ok := ctx.Deadline(); ok {
		left := max(time.Until(deadline), 0)
		if r.timeoutField != 0 {
			tag := protowire.AppendTag(nil, r.timeoutField, protowire.Fixed64Type)
			r.message = append(slices.Clip(r.message), protowire.AppendFixed64(tag, math.Float64bits(left.Seconds())))
		}
		var release context.CancelFunc
		lenient, release = context.WithDeadline(lenient, time.Now().Add(left).Add(c.grace(r)))
		defer release()
	}
	defer context.AfterFunc(ctx, func() {
		if isCancelled(ctx) {
			cancel()
		}
	})()

	var reply []byte
	var trailers metadata.MD
	if err := channel.Invoke(lenient, service+r.method, r.message, &reply, grpc.Trailer(&trailers)); err != nil {
		if isCancelled(ctx) {
			return nil, context.Canceled
		}
		return nil, c.diagnose(err, trailers)
	}
	c.hasAnswered.Store(true)
	c.largestReply.Store(max(c.largestReply.Load(), int64(len(reply))))
	return reply, nil
}

// call retries while the daemon is away or out of room.
func (c *connection) call(ctx context.Context, r request) ([]byte, error) {
	for pause := (pauses{}); ; pause.wait(ctx) {
		if isCancelled(ctx) {
			return nil, context.Canceled
		}
		if reply, err := c.attempt(ctx, r); !r.retries(err) || ctx.Err() != nil {
			return reply, err
		}
	}
}
