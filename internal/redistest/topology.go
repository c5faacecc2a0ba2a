package redistest

import (
	"context"
	"fmt"
	"net"
	"strings"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"
)

const slots = 16384

// StartCluster runs a cluster of masters, and returns a default client for it.
func StartCluster(t T, masters int) (*redis.ClusterClient, []*Server) {
	ctx := context.Background()
	var nodes []*Server
	var addrs []string
	for i := range masters {
		node := StartClusterNode(t)
		require.NoError(t, node.Admin.ClusterAddSlotsRange(ctx, i*slots/masters, (i+1)*slots/masters-1).Err())
		for _, other := range nodes {
			node.Meet(other)
		}
		nodes, addrs = append(nodes, node), append(addrs, node.Addr)
	}
	for _, node := range nodes {
		Await(t, "the cluster", func() bool { return strings.Contains(node.Admin.ClusterInfo(ctx).Val(), "cluster_state:ok") })
	}
	client := redis.NewClusterClient(&redis.ClusterOptions{Addrs: addrs})
	t.Cleanup(func() { _ = client.Close() })
	return client, nodes
}

// StartClusterNode runs a node that is in no cluster yet.
func StartClusterNode(t T) *Server {
	return Start(t, "cluster-enabled yes", "cluster-node-timeout 2000", "repl-diskless-sync-delay 0")
}

// Meet joins the other node's cluster.
func (s *Server) Meet(other *Server) {
	host, port, _ := net.SplitHostPort(other.Addr)
	require.NoError(s.t, s.Admin.ClusterMeet(context.Background(), host, port).Err())
}

// AwaitSync waits until a replica has caught up with its master.
func (s *Server) AwaitSync() {
	Await(s.t, "replication", func() bool {
		return strings.Contains(s.Admin.Info(context.Background(), "replication").Val(), "master_link_status:up")
	})
}

// StartSentinel runs a master, a replica and a sentinel, and returns a default
// client for them.
func StartSentinel(t T) (client *redis.Client, master, replica *Server) {
	master = Start(t, "repl-diskless-sync-delay 0")
	hostPort := strings.Replace(master.Addr, ":", " ", 1)
	replica = Start(t, "replicaof "+hostPort)
	replica.AwaitSync()
	sentinel := start(t, []string{
		"sentinel monitor main " + hostPort + " 1",
		"sentinel down-after-milliseconds main 1000",
		"sentinel failover-timeout main 2000",
	}, "--sentinel")
	Await(t, "the sentinel to see the replica", func() bool {
		return strings.Contains(fmt.Sprint(sentinel.Admin.Do(context.Background(), "sentinel", "replicas", "main").Val()), "master-link-status:ok")
	})
	client = redis.NewFailoverClient(&redis.FailoverOptions{MasterName: "main", SentinelAddrs: []string{sentinel.Addr}})
	t.Cleanup(func() { _ = client.Close() })
	return client, master, replica
}
