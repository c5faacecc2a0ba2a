package main

import (
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/benbjohnson/clock"
	"github.com/stretchr/testify/assert"
)

func get(app http.Handler, path, client string) *httptest.ResponseRecorder {
	request := httptest.NewRequest(http.MethodGet, path, nil)
	request.Header.Set("X-Client-ID", client)
	response := httptest.NewRecorder()
	app.ServeHTTP(response, request)
	return response
}

func TestWork(t *testing.T) {
	mock := clock.NewMock()
	app := newApp(mock)

	assert.JSONEq(t, `{"ok":true}`, get(app, "/work", "alice").Body.String())
	assert.Equal(t, http.StatusOK, get(app, "/work", "alice").Code)

	mock.Add(3 * time.Second)
	refused := get(app, "/work", "alice")
	assert.Equal(t, http.StatusTooManyRequests, refused.Code)
	assert.Equal(t, "7", refused.Header().Get("Retry-After"))
	assert.Equal(t, http.StatusOK, get(app, "/work", "bob").Code)
	assert.Equal(t, http.StatusBadRequest, get(app, "/work", "not an ID").Code)

	mock.Add(7 * time.Second)
	assert.Equal(t, http.StatusOK, get(app, "/work", "alice").Code)
}

func TestReportsShareALimitOfTheirOwn(t *testing.T) {
	mock := clock.NewMock()
	app := newApp(mock)

	assert.Equal(t, http.StatusOK, get(app, "/reports/daily", "alice").Code)
	assert.Equal(t, http.StatusTooManyRequests, get(app, "/reports/monthly", "alice").Code)
	assert.Equal(t, http.StatusOK, get(app, "/work", "alice").Code)

	mock.Add(time.Minute)
	assert.Equal(t, http.StatusOK, get(app, "/reports/monthly", "alice").Code)
}
