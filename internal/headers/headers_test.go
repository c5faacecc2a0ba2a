package headers

import (
	"math"
	"net/http"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ginlimit/ginlimit/internal/quota"
)

func TestNumbersStayAsTheyWereWrittenAndHoldOnToOneBlock(t *testing.T) {
	var w Writer
	texts := map[int64]string{}
	assert.Equal(t, "0", w.format(&w.reset, 0))
	assert.Zero(t, w.text.Cap(), "a small number is ready made")
	for n := int64(-3); n < 3000; n++ {
		texts[n], texts[math.MinInt64+3+n] = w.format(&w.remaining, n), w.format(&w.limit, math.MinInt64+3+n)
		require.LessOrEqual(t, w.text.Cap(), textPerBlock)
	}
	for n, text := range texts {
		require.Equal(t, strconv.FormatInt(n, 10), text)
	}
}

func TestDraft10NamesEachLimiterAndRateHoweverMany(t *testing.T) {
	var w Writer
	for i := range 200 {
		name, limit := []string{"a", "b"}[i%2], 1+i/2%20
		call := quota.NewCall(name, "key", []quota.Rate{{Limit: limit, Window: time.Minute}}, 1, 0, false, false)
		header := http.Header{}
		w.Draft10(header, call, 0)
		text := strconv.Itoa(limit)
		require.Equal(t, `"`+name+":"+text+`/60s";q=`+text+";w=60", header.Get("RateLimit-Policy"))
	}
}

func TestAClockThatIsBehindLengthensOnlyAWaitThatThereIs(t *testing.T) {
	call := quota.NewCall("a", "key", []quota.Rate{{Limit: 1, Window: time.Second}, {Limit: 2, Window: time.Minute}}, 1, 0, false, false)
	call.Usage = []quota.Usage{{Remaining: 1}, {Remaining: 1, ResetAfter: 30 * time.Second}}
	header := http.Header{}
	new(Writer).Draft10(header, call, 5*time.Second)
	assert.Equal(t, `"a:1/1s";r=1;t=0, "a:2/60s";r=1;t=35`, header.Get("RateLimit"))
}
