package failover_test

import (
	"bytes"
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/ginlimit/ginlimit/internal/failover"
	"github.com/ginlimit/ginlimit/internal/quota"
)

func TestHowAnOutageEnds(t *testing.T) {
	for name, test := range map[string]struct {
		silent, back bool
		err          error
		probes       int
	}{
		"an answer":        {false, true, nil, 1},
		"an error":         {false, false, errAway, 1},
		"nobody is asking": {true, false, errAway, 40},
	} {
		synctest.Test(t, func(t *testing.T) {
			var health failover.Health
			var log bytes.Buffer
			owner, probes := quota.NewOwner("api", false), 0
			owner.Logger = slog.New(slog.NewTextHandler(&log, nil))
			health.Trip(owner, errAway, func() (bool, error) {
				probes++
				assert.True(t, health.Down(), name)
				return test.silent, test.err
			})
			pass(time.Minute)
			assert.False(t, health.Down(), name)
			assert.Equal(t, test.probes, probes, name)
			assert.Equal(t, test.back, strings.Contains(log.String(), "the store is back"), name)
		})
	}
}
