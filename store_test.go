package ginlimit_test

import (
	"testing"

	"github.com/ginlimit/ginlimit"
	"github.com/ginlimit/ginlimit/storetest"
)

func TestMemoryStoreContract(t *testing.T) {
	storetest.Run(t, func(*testing.T) ginlimit.Store { return ginlimit.NewMemoryStore() })
}
