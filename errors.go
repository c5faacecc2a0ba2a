package ginlimit

import (
	"errors"
	"fmt"
)

// The errors that callers can tell apart, with [errors.Is]. A refusal is not
// one of them: it is a [Result].
var (
	// ErrInvalidKey means that the key is missing, empty, malformed or over 8 KiB.
	ErrInvalidKey = errors.New("ginlimit: invalid key")
	// ErrInvalidCost means that the cost is below 1.
	ErrInvalidCost = errors.New("ginlimit: invalid cost")
	// ErrCostExceedsLimit means that the cost is above a rate's limit, so that
	// no wait would make it fit.
	ErrCostExceedsLimit = errors.New("ginlimit: cost exceeds limit")
	// ErrStoreFull means that the key is new and the store is at its MaxKeys.
	ErrStoreFull = errors.New("ginlimit: store is full")
)

var (
	errEmptyKey = fmt.Errorf("%w: it is empty", ErrInvalidKey)
	errLongKey  = fmt.Errorf("%w: it is over %d bytes", ErrInvalidKey, maxKeyLength)
	errClientID = fmt.Errorf("%w: a client ID is 1 to %d ASCII letters, digits or hyphens", ErrInvalidKey, maxClientIDLength)

	errEnforceFinalCost = errors.New("ginlimit: Enforce cannot apply WithFinalCost, which runs after the handlers: mount Handler instead")
)
