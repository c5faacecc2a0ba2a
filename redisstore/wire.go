package redisstore

import (
	"encoding/binary"
	"math"
	"time"

	"github.com/ginlimit/ginlimit"
)

// An operation goes to log.lua, and a decision comes back, as a string of
// little-endian doubles, which is the cheapest thing for Lua to read. Times are
// microseconds. The clock is rounded down, and stamps and windows up, so that an
// entry never leaves its window early.
const (
	opCharge = iota + 1
	opPeek
	opCorrect
	opHistory
	opReset
)

const (
	numberSize = 8
	entrySize  = 14 // a 7-byte stamp and a 7-byte running total
)

// encode returns what every operation begins with.
func encode(op int64, req *ginlimit.Request) []byte {
	var injected, now, longest int64
	if req.Injected {
		injected, now = 1, req.Now
	}
	for _, rate := range req.Rates {
		longest = max(longest, microsUp(int64(rate.Window)))
	}
	args := make([]byte, 0, numberSize*(9+2*len(req.Rates)))
	return appendNumbers(args, op, injected, -microsUp(-now), microsUp(now), int64(req.Cost), longest)
}

func encodeDecide(req *ginlimit.Request) []byte {
	op := int64(opCharge)
	if req.Mode == ginlimit.ModePeek {
		op = opPeek
	}
	args := encode(op, req)
	for _, rate := range req.Rates {
		args = appendNumbers(args, int64(rate.Limit), microsUp(int64(rate.Window)))
	}
	return args
}

func encodeCorrect(req *ginlimit.Request, receipt ginlimit.Receipt, final int) []byte {
	return appendNumbers(encode(opCorrect, req), int64(receipt.Log), receipt.Stamp, int64(final))
}

func decodeDecision(reply string, req *ginlimit.Request) ginlimit.Decision {
	next := func() float64 {
		bits := binary.LittleEndian.Uint64([]byte(reply[:numberSize]))
		reply = reply[numberSize:]
		return math.Float64frombits(bits)
	}
	decision := ginlimit.Decision{Usage: make([]ginlimit.Usage, len(req.Rates))}
	decision.Fits = next() == 1
	decision.Receipt = ginlimit.Receipt{Log: uint64(next()), Stamp: int64(next())}
	now := int64(next()) * int64(time.Microsecond)
	if req.Injected {
		now = max(now, req.Now)
	}
	until := func(micros float64) time.Duration {
		if math.IsInf(micros, -1) {
			return 0
		}
		return time.Duration(micros)*time.Microsecond - time.Duration(now)
	}
	for i := range decision.Usage {
		decision.Usage[i] = ginlimit.Usage{Remaining: int(next()), ResetAfter: until(next()), RetryAfter: until(next())}
	}
	return decision
}

// decodeStamps reads entries as they are stored.
func decodeStamps(reply string) []int64 {
	stamps := make([]int64, len(reply)/entrySize)
	for i := range stamps {
		word := binary.LittleEndian.Uint64([]byte(reply[i*entrySize:][:numberSize]))
		stamps[i] = int64(word<<8) >> 8 * int64(time.Microsecond) // the low 7 bytes, signed
	}
	return stamps
}

func appendNumbers(args []byte, numbers ...int64) []byte {
	for _, n := range numbers {
		args = binary.LittleEndian.AppendUint64(args, math.Float64bits(float64(n)))
	}
	return args
}

func microsUp(nanos int64) int64 {
	micros := nanos / int64(time.Microsecond)
	if nanos%int64(time.Microsecond) > 0 {
		micros++
	}
	return micros
}
