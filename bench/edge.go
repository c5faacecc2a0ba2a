package main

import (
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"sort"
	"strings"
	"time"

	"github.com/gin-gonic/gin"
)

// A client sends one request, waits until just before that is a window old, and
// then sends as fast as it is let.
const (
	edgeLimit  = 100
	edgeWindow = time.Minute
	edgeResume = 58500 * time.Millisecond
	edgeEnd    = 130 * time.Second
	edgeTick   = 2 * time.Millisecond
)

// admission is when a request was sent and answered. The limiter read its clock
// in between.
type admission struct{ sent, answered time.Duration }

// edge runs every limiter in real time, and draws what each admitted.
func edge(file string) {
	if file == "" {
		log.Fatal("usage: edge FILE.svg")
	}
	var engines []*gin.Engine
	for _, limiter := range limiters {
		engines = append(engines, newEngine(false, limiter.mount(job{limit: edgeLimit, window: edgeWindow})))
	}
	admitted := make([][]admission, len(engines))
	start := time.Now()
	for wait := edgeResume; time.Since(start) < edgeEnd; wait = edgeTick {
		for i, engine := range engines {
			response, sent := httptest.NewRecorder(), time.Since(start)
			if engine.ServeHTTP(response, httptest.NewRequest(http.MethodGet, "/", nil)); response.Code == http.StatusOK {
				admitted[i] = append(admitted[i], admission{sent, time.Since(start)})
			}
		}
		time.Sleep(wait)
	}
	check(os.WriteFile(file, []byte(drawEdge(admitted)), 0o644))
}

// inWindow counts the admissions that surely lie in the window that ends at end.
func inWindow(admitted []admission, end, window time.Duration) int {
	first := sort.Search(len(admitted), func(i int) bool { return admitted[i].sent > end-window })
	return max(0, sort.Search(len(admitted), func(i int) bool { return admitted[i].answered > end })-first)
}

func drawEdge(admitted [][]admission) string {
	const width, left, right, top, row, rowHeight, from = 760, 250, 720, 70, 72, 60, 50 * time.Second
	x := func(t time.Duration) float64 { return left + (right-left)*float64(t-from)/float64(edgeEnd-from) }
	height := top + row*len(admitted) + 24

	var svg strings.Builder
	draw := func(format string, args ...any) { must(fmt.Fprintf(&svg, format+"\n", args...)) }
	draw(`<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" viewBox="0 0 %[1]d %[2]d" font-family="sans-serif" font-size="13" fill="#24292f">`, width, height)
	draw(`<rect width="100%%" height="100%%" fill="#fff"/>`)
	draw(`<text x="16" y="26" font-size="16" font-weight="bold">Requests admitted in the last 60 s, at a limit of %d a minute</text>`, edgeLimit)
	draw(`<text x="16" y="46" fill="#57606a">One client sends a request at 0 s, and a steady flood from %v s on. Red is over the limit.</text>`, edgeResume.Seconds())
	for i, log := range admitted {
		floor := float64(top + i*row + rowHeight)
		y := func(count int) float64 { return floor - float64(count*rowHeight)/(2*edgeLimit) }
		area := func(colour string, ceiling int) {
			points, shown := fmt.Sprintf("%d,%v", left, floor), 0
			for t := from; t <= edgeEnd; t += 100 * time.Millisecond {
				if count := min(inWindow(log, t, edgeWindow), ceiling); count != shown || t == edgeEnd {
					points += fmt.Sprintf(" %.1f,%.1f %.1[1]f,%.1[3]f", x(t), y(shown), y(count))
					shown = count
				}
			}
			draw(`<polygon fill="%s" points="%s %d,%v"/>`, colour, points, right, floor)
		}
		most := 0
		for _, a := range log {
			most = max(most, inWindow(log, a.answered, edgeWindow))
		}
		if most > edgeLimit {
			area("#e5534b", most)
		}
		area("#9cc3e6", edgeLimit)
		draw(`<path d="M%d %vH%d" stroke="#24292f" stroke-dasharray="4 3"/>`, left, y(edgeLimit), right)
		draw(`<text x="%d" y="%v" font-size="11" fill="#57606a">%d</text>`, right+5, y(edgeLimit)+4, edgeLimit)
		draw(`<text x="16" y="%v" font-weight="bold" font-size="12">%s</text>`, floor-28, limiters[i].name)
		draw(`<text x="16" y="%v" fill="#57606a">at most %d in 60 s</text>`, floor-10, most)
		fmt.Printf("%s: at most %d in 60 s\n", limiters[i].name, most)
	}
	for t := from + 10*time.Second; t < edgeEnd; t += 20 * time.Second {
		draw(`<text x="%.1f" y="%d" text-anchor="middle" font-size="11" fill="#57606a">%v s</text>`, x(t), height-16, t.Seconds())
	}
	draw(`</svg>`)
	return svg.String()
}
