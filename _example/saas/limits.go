package main

import (
	"context"
	"slices"
	"time"

	"github.com/gin-gonic/gin"

	"github.com/ginlimit/ginlimit"
)

// limits is the API's whole policy.
type limits struct{ public, plan, login, tokens, trial *ginlimit.Limiter }

var plans = map[string][]ginlimit.Rate{
	"free": {{Limit: 10, Window: time.Second}, {Limit: 1000, Window: 24 * time.Hour}},
	"pro":  {{Limit: 100, Window: time.Second}},
}

var routeCosts = map[string]int{"/api/export": 10}

// newLimits builds the limiters, each with the shared options.
func newLimits(shared ...ginlimit.Option) limits {
	named := func(name string, opts ...ginlimit.Option) *ginlimit.Limiter {
		limiter, err := ginlimit.NewLimiter(slices.Concat(shared, opts, []ginlimit.Option{ginlimit.WithName(name)})...)
		if err != nil {
			panic(err)
		}
		return limiter
	}
	byUser := ginlimit.WithKeyFunc(ginlimit.ByContext("user"))
	return limits{
		public: named("public", ginlimit.WithLimit(100),
			ginlimit.WithSkip(func(c *gin.Context) bool { return c.FullPath() == "/healthz" })),
		plan: named("plan", byUser,
			ginlimit.WithRatesFunc(func(_ context.Context, user string) ([]ginlimit.Rate, error) { return plans[accounts[user].plan], nil }),
			ginlimit.WithCost(func(c *gin.Context) int { return max(routeCosts[c.FullPath()], 1) })),
		login: named("login", ginlimit.WithLimit(5), ginlimit.WithWindow(15*time.Minute),
			ginlimit.WithKeyFunc(func(c *gin.Context) (string, error) { return loginEmail(c), nil })),
		tokens: named("tokens", byUser, ginlimit.WithLimit(10_000), ginlimit.WithCost(estimateTokens),
			ginlimit.WithFinalCost(func(c *gin.Context, _ int) int { return c.GetInt("tokens") })),
		trial: named("search-trial", byUser, ginlimit.WithLimit(3), ginlimit.WithDryRun()),
	}
}
