package ginlimit

import (
	"fmt"
	"net/http"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"github.com/gin-gonic/gin"
)

const maxClientIDLength = 40

// KeyFunc says who a request's client is. An error, an empty key or one over
// 8 KiB is a 400. The functions that return a KeyFunc panic on a bad argument.
type KeyFunc func(*gin.Context) (string, error)

// ByClientID uses the X-Client-ID header, unchanged, if it passes
// [ValidateClientID]. Clients choose their ID, so it suits only those you trust.
func ByClientID() KeyFunc {
	return func(c *gin.Context) (string, error) {
		id := firstValue(c.Request.Header, "X-Client-Id")
		if err := ValidateClientID(id); err != nil {
			return "", err
		}
		return id, nil
	}
}

// ValidateClientID returns an error that matches [ErrInvalidKey] unless id is 1
// to 40 ASCII letters, digits or hyphens.
func ValidateClientID(id string) error {
	illegal := func(r rune) bool {
		return (r < 'a' || r > 'z') && (r < 'A' || r > 'Z') && (r < '0' || r > '9') && r != '-'
	}
	if id == "" || len(id) > maxClientIDLength || strings.ContainsFunc(id, illegal) {
		return errClientID
	}
	return nil
}

// ByHeader uses a header's value, unchanged, such as an API key. Each new value
// gets a new quota, so mount it after the check that rejects unknown ones.
func ByHeader(name string) KeyFunc {
	illegal := func(r rune) bool { return r <= ' ' || r > '~' || r == ':' }
	must(name != "" && !strings.ContainsFunc(name, illegal), "ByHeader: %q is not a header name", name)
	name = http.CanonicalHeaderKey(name)
	errMissing := fmt.Errorf("%w: no %s header", ErrInvalidKey, name)
	return func(c *gin.Context) (string, error) {
		value := firstValue(c.Request.Header, name)
		if name == "Host" { // net/http moves this one out of the map
			value = strings.ToLower(c.Request.Host)
		}
		if value == "" {
			return "", errMissing
		}
		return value, nil
	}
}

// ByContext uses what authentication stored under key with c.Set: a string as
// it is, an integer in decimal, or the text of a [fmt.Stringer].
func ByContext(key any) KeyFunc {
	must(key != nil && reflect.ValueOf(key).Comparable(), "ByContext: %v cannot be a context key", key)
	errMissing := fmt.Errorf("%w: no string, integer or fmt.Stringer under %v in the context", ErrInvalidKey, key)
	return func(c *gin.Context) (string, error) {
		value, _ := c.Get(key)
		if text := identityText(value); text != "" {
			return text, nil
		}
		return "", errMissing
	}
}

// identityText returns "" if value is not of a kind that can name a client.
func identityText(value any) string {
	if stringer, ok := value.(fmt.Stringer); ok && !isNil(value) {
		return stringer.String()
	}
	switch v := reflect.ValueOf(value); {
	case v.Kind() == reflect.String:
		return v.String()
	case v.CanInt():
		return strconv.FormatInt(v.Int(), 10)
	case v.CanUint():
		return strconv.FormatUint(v.Uint(), 10)
	}
	return ""
}

// ByRoute uses the method and route pattern, as in "GET /items/:id". Requests
// that match no route share the key "unmatched".
func ByRoute() KeyFunc {
	return func(c *gin.Context) (string, error) {
		if c.FullPath() == "" {
			return "unmatched", nil
		}
		return c.Request.Method + " " + c.FullPath(), nil
	}
}

// Join uses all of its parts, and fails if any does. The key is their [JoinKey].
func Join(parts ...KeyFunc) KeyFunc {
	parts = checkedKeyFuncs("Join", parts)
	return func(c *gin.Context) (string, error) {
		keys := make([]string, 0, 4)
		for _, part := range parts {
			key, err := part.nonEmpty(c)
			if err != nil {
				return "", err
			}
			keys = append(keys, key)
		}
		return JoinKey(keys...), nil
	}
}

// JoinKey returns the key that [Join] makes of these parts: each with a
// backslash before any | or backslash, and a | between them.
func JoinKey(parts ...string) string {
	escaped := make([]string, 0, 4)
	for _, part := range parts {
		escaped = append(escaped, strings.ReplaceAll(strings.ReplaceAll(part, `\`, `\\`), `|`, `\|`))
	}
	return strings.Join(escaped, "|")
}

// FirstOf uses the first source that gives a key. The first source's key is
// left as it is, except that a leading ~ is doubled. The second's follows "~2:",
// the third's "~3:", and so on.
func FirstOf(sources ...KeyFunc) KeyFunc {
	sources = checkedKeyFuncs("FirstOf", sources)
	return func(c *gin.Context) (key string, err error) {
		for i, source := range sources {
			switch key, err = source.nonEmpty(c); {
			case err != nil:
				continue
			case i > 0:
				key = "~" + strconv.Itoa(i+1) + ":" + key
			case key[0] == '~':
				key = "~" + key
			}
			return key, nil
		}
		return "", err
	}
}

func (f KeyFunc) nonEmpty(c *gin.Context) (string, error) {
	key, err := f(c)
	if err == nil && key == "" {
		return "", errEmptyKey
	}
	return key, err
}

func checkedKeyFuncs(caller string, funcs []KeyFunc) []KeyFunc {
	must(len(funcs) > 0, "%s: no key functions", caller)
	must(!slices.ContainsFunc(funcs, func(f KeyFunc) bool { return f == nil }), "%s: nil key function", caller)
	return slices.Clone(funcs)
}

// firstValue is Header.Get for a name that is already canonical.
func firstValue(header http.Header, name string) string {
	if values := header[name]; len(values) > 0 {
		return values[0]
	}
	return ""
}
