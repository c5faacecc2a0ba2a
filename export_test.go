package ginlimit

import (
	"testing"
	"time"
)

// PretendSystemClockWasSet acts as if the system clock had been set forward since
// start-up, which a test cannot really do.
func PretendSystemClockWasSet(t *testing.T, forward time.Duration) {
	startupUnix -= int64(forward)
	t.Cleanup(func() { startupUnix += int64(forward) })
}
