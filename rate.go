package ginlimit

import (
	"errors"
	"fmt"
	"time"
)

const (
	// maxLimit is the largest integer of an HTTP structured field. It is also
	// exact in Redis's floating-point Lua.
	maxLimit int64 = 999_999_999_999_999
	// minWindow catches WithWindow(60), which means 60 ns and limits nothing.
	minWindow = time.Millisecond
	// maxWindow keeps a time plus a window from overflowing in any store.
	maxWindow = 100 * 365 * 24 * time.Hour
)

// Rate admits at most Limit units in any interval of length Window. Limit is 1
// to 999,999,999,999,999, and Window 1 ms to 100 years.
type Rate struct {
	Limit  int
	Window time.Duration
}

func checkLimit(limit int) error {
	if limit < 1 || int64(limit) > maxLimit {
		return fmt.Errorf("limit %d is not between 1 and %d", limit, maxLimit)
	}
	return nil
}

func checkWindow(window time.Duration) error {
	if window < minWindow || window > maxWindow {
		return fmt.Errorf("window %v is not between %v and 100 years", window, minWindow)
	}
	return nil
}

func checkRates(rates []Rate) error {
	if len(rates) == 0 {
		return errors.New("no rates")
	}
	for _, rate := range rates {
		if err := checkLimit(rate.Limit); err != nil {
			return err
		}
		if err := checkWindow(rate.Window); err != nil {
			return err
		}
	}
	return nil
}

// envelope returns the largest limit and the longest window among rates.
func envelope(rates []Rate) (limit int, window int64) {
	for _, rate := range rates {
		limit, window = max(limit, rate.Limit), max(window, int64(rate.Window))
	}
	return limit, window
}
