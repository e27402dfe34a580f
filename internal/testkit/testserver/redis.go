//go:build unix

package testserver

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"strconv"
	"strings"
	"syscall"

	"github.com/redis/rueidis"
)

// Redis is one redis-server, or the program that GRPCGUARD_TEST_REDIS names, such as valkey-server.
type Redis struct{ *Process }

// StartRedis starts a server that keeps an append-only file and evicts nothing.
func StartRedis() (*Redis, error) { return StartRedisWith() }

// StartRedisWith is StartRedis with more arguments, which override the defaults.
func StartRedisWith(args ...string) (*Redis, error) {
	program, err := find(cmp.Or(os.Getenv("GRPCGUARD_TEST_REDIS"), "redis-server"))
	if err != nil {
		return nil, err
	}
	p, err := newProcess(false)
	if err != nil {
		return nil, err
	}
	r := &Redis{p}
	p.ready = r.ping
	return r, p.launch(append([]string{
		program, "--bind", "127.0.0.1", "--port", strconv.Itoa(p.Port), "--save", "", "--appendonly", "yes",
	}, args...)...)
}

// ping counts a demand for a password as an answer.
func (r *Redis) ping(ctx context.Context) error {
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", r.Addr())
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close() }()
	deadline, _ := ctx.Deadline()
	_ = conn.SetDeadline(deadline)
	fmt.Fprint(conn, "PING\r\n")
	line, err := bufio.NewReader(conn).ReadString('\n')
	if err == nil && !strings.HasPrefix(line, "+PONG") && !strings.HasPrefix(line, "-NOAUTH") {
		err = errors.New(line)
	}
	return err
}

// Crash kills the server with no chance to save anything.
func (r *Redis) Crash() { r.end(syscall.SIGKILL) }

// URL returns the server's address as a redis:// URL.
func (r *Redis) URL() string { return "redis://" + r.Addr() }

// Client returns a new client, which the caller closes.
func (r *Redis) Client() (rueidis.Client, error) {
	return rueidis.NewClient(rueidis.ClientOption{InitAddress: []string{r.Addr()}, DisableCache: true})
}

// Command sends one command to this server alone, and returns its reply.
func (r *Redis) Command(ctx context.Context, words ...string) (rueidis.RedisMessage, error) {
	client, err := rueidis.NewClient(rueidis.ClientOption{InitAddress: []string{r.Addr()}, DisableCache: true, ForceSingleClient: true})
	if err != nil {
		return rueidis.RedisMessage{}, err
	}
	defer client.Close()
	return client.Do(ctx, client.B().Arbitrary(words...).Build()).ToMessage()
}

// Cluster is a Redis Cluster of three primaries.
type Cluster struct{ Nodes []*Redis }

// StartCluster starts three servers as StartRedis does, and shares the slots among them.
func StartCluster() (_ *Cluster, err error) {
	const primaries, slots = 3, 16384
	c := &Cluster{}
	defer func() {
		if err != nil {
			err = errors.Join(err, c.Close())
		}
	}()
	ctx, cancel := context.WithTimeout(context.Background(), startTimeout)
	defer cancel()
	for i := range primaries {
		bus, err := freePort()
		if err != nil {
			return nil, err
		}
		node, err := StartRedisWith("--cluster-enabled", "yes", "--cluster-port", strconv.Itoa(bus))
		if err != nil {
			return nil, err
		}
		c.Nodes = append(c.Nodes, node)
		if _, err := node.Command(ctx, "CLUSTER", "ADDSLOTSRANGE", strconv.Itoa(i*slots/primaries), strconv.Itoa((i+1)*slots/primaries-1)); err != nil {
			return nil, err
		}
		for _, earlier := range c.Nodes[:i] {
			if _, err := earlier.Command(ctx, "CLUSTER", "MEET", "127.0.0.1", strconv.Itoa(node.Port), strconv.Itoa(bus)); err != nil {
				return nil, err
			}
		}
	}
	return c, await(c.formed, nil)
}

func (c *Cluster) formed(ctx context.Context) error {
	for _, node := range c.Nodes {
		reply, err := node.Command(ctx, "CLUSTER", "INFO")
		if err != nil {
			return err
		}
		if info, _ := reply.ToString(); !strings.Contains(info, "cluster_state:ok") {
			return fmt.Errorf("the cluster has not formed: %s", info)
		}
	}
	return nil
}

// Client returns a new client of the whole cluster, which the caller closes.
func (c *Cluster) Client() (rueidis.Client, error) { return c.Nodes[0].Client() }

// Close stops every node.
func (c *Cluster) Close() (err error) {
	for _, node := range c.Nodes {
		err = errors.Join(err, node.Close())
	}
	return err
}
