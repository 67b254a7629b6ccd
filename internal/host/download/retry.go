package download

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"regexp"
	"strconv"
	"strings"
	"time"
)

const (
	// attempts is how many times in a row a download may fail without progress.
	attempts = 5
	// longestWait is twice the five minutes over which Hugging Face counts requests.
	longestWait = 10 * time.Minute
)

// transient is a failure of the network or the server, which is worth a retry.
type transient struct {
	error
	wait       time.Duration // what the server asked for
	progressed bool          // the attempt got further than any before it
}

// UnreachableError means that retries did not get past a failure of the network
// or the server.
type UnreachableError struct{ message string }

func (e *UnreachableError) Error() string { return e.message }

func unreachablef(format string, args ...any) error {
	return &UnreachableError{fmt.Sprintf(format, args...)}
}

// retry repeats an attempt while it fails in a transient way.
func (c *Client) retry(ctx context.Context, from Origin, address string, attempt func() error) error {
	host := hostOf(address)
	everProgressed := false
	for failures := 1; ; failures++ {
		err := attempt()
		if err != nil && ctx.Err() != nil {
			return context.Cause(ctx)
		}
		failure, ok := errors.AsType[transient](err)
		if !ok {
			return err
		}
		if failure.progressed {
			failures = 1
			everProgressed = true
		}
		if err := giveUp(host, failure, failures, everProgressed); err != nil {
			return err
		}
		if failure.wait > 0 && from.Say != nil {
			from.Say(fmt.Sprintf("waiting %s, as %s asks (%v)", failure.wait, host, failure.error))
		}
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-time.After(max(c.RetryDelay<<(failures-1), failure.wait)):
		}
	}
}

// giveUp returns the error to end with, or nil if another attempt may help.
func giveUp(host string, failure transient, failures int, everProgressed bool) error {
	operation, network := errors.AsType[*net.OpError](failure.error)
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](failure.error)
	limit := attempts
	if network && operation.Op == "dial" && !everProgressed {
		limit = 2 // Someone without a network should not have to wait to be told.
	}
	switch {
	case untrusted, network && failures >= limit:
		return unreachablef("cannot reach %s (%v): check the network and HTTPS_PROXY, and try again", host, failure.error)
	case failure.wait > longestWait:
		return unreachablef("cannot download from %s (%v): try again in %s", host, failure.error, failure.wait)
	case failures >= limit:
		return unreachablef("cannot download from %s (%v): try again later", host, failure.error)
	}
	return nil
}

// A RateLimit header lists quotas such as `"api";r=0;t=55`: none of this one
// remains, and it is renewed in 55 seconds.
var (
	noneRemains = regexp.MustCompile(`;\s*r\s*=\s*0\b`)
	renewedIn   = regexp.MustCompile(`;\s*t\s*=\s*(\d{1,9})\b`)
)

// requestedWait reads RateLimit and Retry-After, and returns the longest wait
// that they ask for, or 0.
func requestedWait(header http.Header, now time.Time) time.Duration {
	var wait time.Duration
	for quota := range strings.SplitSeq(strings.Join(header.Values("RateLimit"), ","), ",") {
		match := renewedIn.FindStringSubmatch(quota)
		if match != nil && noneRemains.MatchString(quota) {
			seconds, _ := strconv.Atoi(match[1])
			wait = max(wait, time.Duration(seconds+1)*time.Second) // The server may have rounded down.
		}
	}
	retryAfter := header.Get("Retry-After")
	if date, err := http.ParseTime(retryAfter); err == nil {
		return max(wait, date.Sub(now).Round(time.Second))
	}
	seconds, _ := strconv.ParseInt(retryAfter, 10, 32)
	return max(wait, time.Duration(seconds)*time.Second)
}
