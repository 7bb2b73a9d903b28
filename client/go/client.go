// Package replayring is the Go client of replayring, a replay-buffer daemon for distributed
// reinforcement learning.
//
// Every call takes a context. If that has no deadline, the client's timeout applies. Until then a
// call keeps trying while the daemon is away or out of room.
package replayring

import (
	"cmp"
	"context"
	"crypto/tls"
	"slices"
	"sync"
	"time"

	"google.golang.org/protobuf/proto"

	pb "replayring/v1"
)

// Options configure a Client. The zero value is for a daemon without tokens or TLS.
type Options struct {
	Token string
	TLS   *tls.Config
	// Timeout is for a context without a deadline. The default is a minute.
	Timeout time.Duration
	// TokenFile holds the token, in place of Token. Calls and open writers follow its changes.
	TokenFile string
}

// TableOptions are described in table.proto.
type TableOptions = pb.TableOptions

// NextOf has a table store a next value once: Key holds what Of will hold in the stream's next record.
// Without Of, each leaf below Key is paired with the one of that name at the root.
type NextOf = pb.TableOptions_NextOf

// FrameStack has a table store stacked frames once: Key holds Count of them along Axis, oldest first.
type FrameStack = pb.TableOptions_FrameStack

// Client connects on first use, and reconnects by itself. It is safe for concurrent use.
type Client struct {
	shards  *shards
	timeout time.Duration
	leases  *leases
	// For each view that has been sampled from shards.
	gatherers sync.Map
}

// NewClient takes HOST:PORT or unix:PATH: a daemon, any one of several shards, or all in order.
func NewClient(options Options, addresses ...string) (*Client, error) {
	if len(addresses) == 0 || slices.Contains(addresses, "") {
		return nil, invalid("a client needs the address of a daemon")
	}
	token, err := newToken(options)
	if err != nil {
		return nil, err
	}
	all := &shards{given: slices.Clone(addresses), tls: options.TLS, token: token}
	all.adopt(addresses)
	return &Client{shards: all, timeout: cmp.Or(options.Timeout, time.Minute), leases: &leases{shards: all, held: map[lessor]*holding{}}}, nil
}

// Close releases the batches that have not been acknowledged, and disconnects. Close the writers first.
func (c *Client) Close() {
	c.leases.discardAll()
	for _, connection := range c.shards.connections() {
		connection.close()
	}
	// They may hold slices that were sampled for a call that failed.
	c.gatherers.Clear()
}

func (c *Client) limit(ctx context.Context) (context.Context, context.CancelFunc) {
	if _, ok := ctx.Deadline(); ok {
		return ctx, func() {}
	}
	return context.WithTimeout(ctx, c.timeout)
}

func (c *Client) call(ctx context.Context, shard int, r request, header proto.Message, data payload, response proto.Message) (_ []byte, err error) {
	ctx, cancel := c.limit(ctx)
	defer cancel()
	if r.message, err = seal(header, data); err != nil {
		return nil, err
	}
	return c.shards.call(ctx, shard, r, response)
}

func (c *Client) command(ctx context.Context, r request, header proto.Message) error {
	ctx, cancel := c.limit(ctx)
	defer cancel()
	return c.shards.command(ctx, r, header)
}

// CreateTable returns the table that exists, if it has these options or was created with them. An
// example record gives the schema, and if that is nil the first write does.
func (c *Client) CreateTable(ctx context.Context, name string, options *TableOptions, example TensorDict) (*Table, error) {
	ctx, cancel := c.limit(ctx)
	defer cancel()
	create := &pb.CreateTableRequest{Table: name, Options: options}
	if example != nil {
		leaves, err := example.leaves(nil)
		if err == nil {
			err = packPlainLeaves(leaves, nil, options)
		}
		if err != nil {
			return nil, err
		}
		create.Schema = schemaOf(leaves, 0)
	}
	info, err := c.shards.createTable(ctx, create)
	if err != nil {
		return nil, err
	}
	return newTable(c, name, info)
}

// Table returns a table that exists.
func (c *Client) Table(ctx context.Context, name string) (*Table, error) {
	ctx, cancel := c.limit(ctx)
	defer cancel()
	info, err := c.shards.describeTable(ctx, name)
	if err != nil {
		return nil, err
	}
	return newTable(c, name, info)
}

// ListTables returns their names in order.
func (c *Client) ListTables(ctx context.Context) (names []string, err error) {
	ctx, cancel := c.limit(ctx)
	defer cancel()
	lists, _, err := askAll[pb.ListTablesResponse](ctx, c.shards, "ListTables", &pb.ListTablesRequest{}, needOne)
	for _, list := range lists {
		names = append(names, list.Tables...)
	}
	slices.Sort(names)
	return slices.Compact(names), err
}

// DropTable removes a table and its records.
func (c *Client) DropTable(ctx context.Context, name string) error {
	defer c.forgetGatherers(name)
	return c.command(ctx, request{method: "DropTable"}, &pb.DropTableRequest{Table: name})
}

// Checkpoint returns once all state is on disk. It needs daemons with data folders.
func (c *Client) Checkpoint(ctx context.Context) error {
	return c.command(ctx, request{method: "Checkpoint", timeoutField: 1}, &pb.CheckpointRequest{})
}

// Publish replaces a named TensorDict, and returns its new, higher version.
func (c *Client) Publish(ctx context.Context, name string, parameters TensorDict) (int64, error) {
	var data payload
	layout, err := data.addDict(parameters)
	response := &pb.PublishResponse{}
	if err == nil {
		_, err = c.call(ctx, 0, request{method: "Publish"}, &pb.PublishRequest{Name: name, Parameters: layout}, data, response)
	}
	return response.Version, err
}

// Fetch returns the newest version, and waits while that is not above newerThan. 0 takes any.
func (c *Client) Fetch(ctx context.Context, name string, newerThan int64) (int64, TensorDict, error) {
	response := &pb.FetchResponse{}
	data, err := c.call(ctx, 0, request{method: "Fetch", timeoutField: 3}, &pb.FetchRequest{Name: name, NewerThan: &newerThan}, nil, response)
	if err != nil {
		return 0, nil, err
	}
	parameters, _, err := decodeDict(response.Parameters, data)
	return response.Version, parameters, err
}

// Shard describes one daemon. It is not Up while it is away, starts or recovers.
type Shard struct {
	Address      string
	Up, Draining bool
}

// Shards returns them in order. One daemon is a list of one.
func (c *Client) Shards(ctx context.Context) ([]Shard, error) {
	ctx, cancel := c.limit(ctx)
	defer cancel()
	for {
		asked := c.shards.connections()
		described, err := c.shards.refresh(ctx)
		if err != nil {
			return nil, err
		}
		if slices.Equal(asked, c.shards.connections()) {
			all := make([]Shard, len(asked))
			for i, connection := range asked {
				all[i] = Shard{connection.address, described[i].GetReady(), described[i].GetDraining()}
			}
			return all, nil
		}
	}
}

// Drain has a shard take no new streams, or take them again. Those that it has stay.
func (c *Client) Drain(ctx context.Context, shard int, draining bool) error {
	_, err := c.Shards(ctx)
	if err == nil {
		_, err = c.call(ctx, shard, request{method: "DrainShard", timeoutField: 2}, &pb.DrainShardRequest{Draining: draining}, nil, &pb.DrainShardResponse{})
	}
	return err
}
