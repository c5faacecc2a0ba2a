package clientip

import "strings"

// Hop returns the hops-th item from the right of a list that may take several
// lines, or "" if there are too few. It reads nothing further left, where the
// client writes. In a Forwarded header an item is the for parameter of an element.
func Hop(lines []string, hops int, forwarded bool) string {
	for i := len(lines) - 1; i >= 0; i-- {
		for rest, more := lines[i], true; more; {
			var item string
			rest, item, more = cutLast(rest, ',', forwarded)
			if hops--; hops == 0 && forwarded {
				return forParameter(item)
			} else if hops == 0 {
				return item
			}
		}
	}
	return ""
}

// cutLast cuts text at its last separator, outside quotes if there may be any.
func cutLast(text string, separator byte, quotes bool) (before, after string, found bool) {
	quoted := false
	for i, first := len(text)-1, strings.IndexByte(text, separator); first >= 0 && i >= first; i-- {
		if text[i] == separator && !quoted {
			return text[:i], text[i+1:], true
		}
		// Seen from the right, the quote that opens a value is the one with no backslash.
		if quotes && text[i] == '"' && (!quoted || i == 0 || text[i-1] != '\\') {
			quoted = !quoted
		}
	}
	return "", text, false
}

// forParameter returns the client in one element of RFC 7239's Forwarded.
func forParameter(element string) string {
	for more := true; more; {
		var pair string
		element, pair, more = cutLast(element, ';', true)
		name, value, _ := strings.Cut(pair, "=")
		if strings.EqualFold(strings.TrimSpace(name), "for") && !strings.Contains(value, ",") {
			return strings.Trim(value, "\" \t")
		}
	}
	return ""
}
