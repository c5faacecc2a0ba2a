package redisstore_test

import (
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/ginlimit/ginlimit"
	"github.com/ginlimit/ginlimit/internal/redistest"
	"github.com/ginlimit/ginlimit/redisstore"
	"github.com/ginlimit/ginlimit/storetest"
)

func runContract(t *testing.T, client redis.UniversalClient) {
	storetest.Run(t, func(t *testing.T) ginlimit.Store {
		return redisstore.New(client, patient, redisstore.WithPrefix(t.Name()))
	})
}

func TestContractOnOneServer(t *testing.T) {
	runContract(t, redistest.Start(t).Client())
}

func TestContractOnCluster(t *testing.T) {
	client, _ := redistest.StartCluster(t, 3)
	runContract(t, client)
}
