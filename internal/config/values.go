package config

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"net"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"

	"github.com/dustin/go-humanize"
)

const (
	defaultPort = "11434"
	day         = 24 * time.Hour
	// noLimit is long enough to be for ever, and short enough to add to a time.
	noLimit = 100 * 365 * day
)

var hostName = regexp.MustCompile(`^[\w.-]*$`)

// setHost reads every form that OLLAMA_HOST takes: a host, a port or both,
// with or without a scheme and a path. A scheme brings its own default port.
func setHost(s *Settings, text string) error {
	bad := fmt.Errorf("%q is not an address: write one such as 127.0.0.1:11434 or 0.0.0.0", text)
	port := defaultPort
	if scheme, rest, ok := strings.Cut(text, "://"); ok {
		text = rest
		switch strings.ToLower(scheme) {
		case "http":
			port = "80"
		case "https":
			port = "443"
			s.Scheme = "https"
		default:
			return bad
		}
	}
	address, path, _ := strings.Cut(text, "/")
	path = strings.Trim(path, "/")
	if path != "" {
		s.BasePath = "/" + path
	}
	host, givenPort := splitAddress(address)
	port = cmp.Or(givenPort, port)
	if _, err := strconv.ParseUint(port, 10, 16); err != nil {
		return bad
	}
	if _, err := netip.ParseAddr(host); err != nil && !hostName.MatchString(host) {
		return bad
	}
	s.Host = net.JoinHostPort(host, port)
	return nil
}

// splitAddress reads a host, a port or both. The port is empty if none is given.
func splitAddress(address string) (host, port string) {
	if host, port, err := net.SplitHostPort(address); err == nil {
		return host, port
	}
	if _, err := strconv.Atoi(address); err == nil {
		return "127.0.0.1", address
	}
	return cmp.Or(strings.Trim(address, "[]"), "127.0.0.1"), ""
}

func parseText(text string) (string, error) { return text, nil }

func splitList(text string) []string {
	var items []string
	for item := range strings.SplitSeq(text, ",") {
		item = strings.TrimSpace(item)
		if item != "" {
			items = append(items, item)
		}
	}
	return items
}

// parseAPIKeys never repeats the text in its errors.
func parseAPIKeys(text string) ([]string, error) {
	keys := splitList(text)
	if strings.ContainsFunc(strings.Join(keys, ""), unicode.IsSpace) {
		return nil, errors.New("a key cannot hold a space: put commas between keys")
	}
	if len(keys) == 0 && text != "" {
		return nil, errors.New("no key is given: leave the setting out to run without one")
	}
	return keys, nil
}

func parseOrigins(text string) ([]string, error) {
	origins := splitList(text)
	for i, origin := range origins {
		if !strings.Contains(origin, "://") && !strings.Contains(origin, "*") || strings.Contains(origin, " ") {
			return nil, fmt.Errorf("%q is not an origin: write one such as https://chat.example.com or chrome-extension://*", origin)
		}
		if !strings.HasSuffix(origin, "://") {
			origins[i] = strings.TrimSuffix(origin, "/")
		}
	}
	return origins, nil
}

// parseChoice reads one of the choices, or "auto" as the empty string.
func parseChoice(choices ...string) func(string) (string, error) {
	return func(text string) (string, error) {
		switch choice := strings.ToLower(text); {
		case choice == "auto":
			return "", nil
		case slices.Contains(choices, choice):
			return choice, nil
		}
		return "", fmt.Errorf("%q is not one of %s or auto", text, strings.Join(choices, ", "))
	}
}

func parseCount(least, most int) func(string) (int, error) {
	return func(text string) (int, error) {
		if least == 0 && strings.EqualFold(text, "auto") {
			return 0, nil
		}
		n, err := strconv.Atoi(text)
		switch {
		case err != nil:
			return 0, fmt.Errorf("%q is not a whole number", text)
		case n < least:
			return 0, fmt.Errorf("%d is too small: the least is %d", n, least)
		case n > most:
			return 0, fmt.Errorf("%d is too large: the most is %d", n, most)
		}
		return n, nil
	}
}

func parseBool(text string) (bool, error) {
	switch strings.ToLower(text) {
	case "1", "t", "true", "yes", "on":
		return true, nil
	case "0", "f", "false", "no", "off":
		return false, nil
	}
	return false, fmt.Errorf("%q is not true or false", text)
}

// parseDebug also takes Ollama's log levels, such as 2 for trace.
func parseDebug(text string) (bool, error) {
	if level, err := strconv.Atoi(text); err == nil {
		return level > 0, nil
	}
	return parseBool(text)
}

func parseSwitch(text string) (string, error) {
	switch on, err := parseBool(text); {
	case err != nil:
		return parseChoice("on", "off")(text)
	case on:
		return "on", nil
	}
	return "off", nil
}

// parseDuration reads a Go duration, a number of seconds, or days such as "7d".
// Every negative value, and "forever", comes back as -1.
func parseDuration(text string) (time.Duration, error) {
	if strings.EqualFold(text, "forever") {
		return -1, nil
	}
	d, err := time.ParseDuration(text)
	if err != nil {
		unit := time.Second
		number, inDays := strings.CutSuffix(text, "d")
		if inDays {
			unit = day
		}
		n, err := strconv.ParseFloat(number, 64)
		if err != nil || math.IsNaN(n) {
			return 0, fmt.Errorf("%q is not a duration: write one such as 90s, 30m, 2h or 7d", text)
		}
		d = time.Duration(max(-1, min(n*float64(unit), float64(noLimit))))
	}
	return max(-1, min(d, noLimit)), nil
}

func parseTimeLimit(text string) (time.Duration, error) {
	d, err := parseDuration(text)
	if d <= 0 {
		d = noLimit
	}
	return d, err
}

var errNoUnit = errors.New("give a unit, such as MiB or GiB")

func parseSize(text string) (int64, error) {
	if strings.EqualFold(text, "auto") {
		return 0, nil
	}
	// The library drops commas, and would read 1,5GB as 15 GB.
	n, err := humanize.ParseBytes(text)
	if err != nil || n > math.MaxInt64 || strings.Contains(text, ",") {
		return 0, fmt.Errorf("%q is not a size: write one such as 512MiB or 1.5GB", text)
	}
	if n > 0 && n < 1e6 {
		return 0, fmt.Errorf("%q is only %d bytes: %w", text, n, errNoUnit)
	}
	return int64(n), nil
}

func parseBudget(text string) (int64, error) {
	n, err := parseSize(text)
	if err == nil && n == 0 {
		err = errors.New("give a size such as 10GiB; to save nothing, set save_conversations to false")
	}
	return n, err
}
