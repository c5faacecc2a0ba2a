package ginlimit

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"reflect"
	"time"

	"github.com/gin-gonic/gin"
)

type config struct {
	rate      Rate // from WithLimit and WithWindow
	rates     []Rate
	ratesFunc func(context.Context, string) ([]Rate, error)

	keyFunc   KeyFunc
	skip      func(*gin.Context) bool
	cost      func(*gin.Context) int
	finalCost func(*gin.Context, int) int
	headers   Headers
	onLimited func(*gin.Context, Result)
	onError   func(*gin.Context, error)
	dryRun    bool

	name        string
	store       Store
	failureMode FailureMode
	source      Clock
	logger      *slog.Logger
	observers   []func(context.Context, Event)

	errs []error
}

// newConfig applies and checks the options, and fills in the defaults.
func newConfig(opts []Option) (config, error) {
	c := config{keyFunc: ByIP(), headers: HeadersXRateLimit}
	for _, opt := range opts {
		if c.present("NewLimiter", opt != nil) {
			opt(&c)
		}
	}
	single, several, plans := c.rate != Rate{}, c.rates != nil, c.ratesFunc != nil
	if single && several || single && plans || several && plans {
		c.check("NewLimiter", errors.New("use only one of WithLimit/WithWindow, WithRates and WithRatesFunc"))
	}
	if c.store != nil && c.name == "" {
		c.check("WithStore", errors.New("a store needs WithName, which says whose quota it is"))
	}
	if !several && !plans {
		c.rates = []Rate{{Limit: cmp.Or(c.rate.Limit, 60), Window: cmp.Or(c.rate.Window, time.Minute)}}
	}
	c.name = cmp.Or(c.name, "default")
	return c, errors.Join(c.errs...)
}

// check notes an option's error, if there is one.
func (c *config) check(option string, err error) {
	if err != nil {
		c.errs = append(c.errs, fmt.Errorf("ginlimit: %s: %w", option, err))
	}
}

// present notes an error unless an option's argument is there.
func (c *config) present(option string, ok bool) bool {
	if !ok {
		c.check(option, errors.New("nil argument"))
	}
	return ok
}

// isNil also sees a nil pointer inside an interface.
func isNil(value any) bool {
	v := reflect.ValueOf(value)
	return value == nil || v.Kind() == reflect.Pointer && v.IsNil()
}

// must panics unless ok. It is for constructors that have no error to return.
func must(ok bool, format string, args ...any) {
	if !ok {
		panic(fmt.Errorf("ginlimit: "+format, args...))
	}
}
