package sample

import (
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestSample(t *testing.T) {
	assert.Positive(t, os.Getpid())
	// afterwards
}
