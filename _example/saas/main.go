// This example is a SaaS API with plans, costs, failed logins, a dry run and
// metrics. Its policy is in limits.go. Copies started with the same -redis
// address share their limits.
package main

import (
	"flag"
	"fmt"
	"log"
	"net"
	"net/http"
	"time"

	"github.com/gin-gonic/gin"
	"github.com/redis/go-redis/v9"

	"github.com/ginlimit/ginlimit"
	"github.com/ginlimit/ginlimit/redisstore"
)

func main() {
	addr := flag.String("addr", "127.0.0.1:8080", "address to listen on")
	redisAddr := flag.String("redis", "", "host:port of a Redis server that keeps the limits")
	flag.Parse()
	gin.SetMode(gin.ReleaseMode)

	app, err := newApp(storeOptions(*redisAddr)...)
	if err != nil {
		log.Fatal(err)
	}
	listener, err := net.Listen("tcp", *addr)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Printf("Try:\n  curl -i -X POST -H 'Authorization: Bearer free-token' http://%[1]s/api/export\n"+
		"  curl -H 'Authorization: Bearer free-token' http://%[1]s/quota\n", listener.Addr())
	server := &http.Server{Handler: app, ReadHeaderTimeout: 5 * time.Second}
	log.Fatal(server.Serve(listener))
}

func storeOptions(redisAddr string) []ginlimit.Option {
	if redisAddr == "" {
		return nil
	}
	return []ginlimit.Option{ginlimit.WithStore(redisstore.New(redis.NewClient(&redis.Options{Addr: redisAddr})))}
}
