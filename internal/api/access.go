package api

import (
	"crypto/sha256"
	"crypto/subtle"
	"encoding/hex"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"os"
	"regexp"
	"slices"
	"strings"

	"github.com/rs/cors"

	"github.com/evenpace/evenpace/internal/api/httpio"
	"github.com/evenpace/evenpace/internal/config"
)

// ExposureWarning returns what to tell someone who listens on address beyond
// loopback without a key. It is empty when there is nothing to warn of.
func ExposureWarning(address string, keys []string) string {
	if len(keys) > 0 || isLoopback(hostname(address)) {
		return ""
	}
	return fmt.Sprintf("NO API KEY: anyone who can reach %s can run, download and delete models on this machine. "+
		"Set EVENPACE_API_KEY, or listen on 127.0.0.1.", address)
}

// guard decides who may speak to the server.
type guard struct {
	keys      [][sha256.Size]byte // digests, so that comparing hides a key's length too
	origins   []*regexp.Regexp
	checkHost bool
	ownName   string
}

func guarded(settings config.Settings, next http.Handler) http.Handler {
	g := &guard{checkHost: settings.Host == "" || isLoopback(hostname(settings.Host))}
	g.ownName, _ = os.Hostname() // without one, other names still pass
	for _, key := range settings.APIKeys {
		g.keys = append(g.keys, sha256.Sum256([]byte(key)))
	}
	for _, origin := range settings.Origins {
		pattern := strings.ReplaceAll(regexp.QuoteMeta(strings.ToValidUTF8(strings.TrimSuffix(origin, "/"), "")), `\*`, ".*")
		g.origins = append(g.origins, regexp.MustCompile("(?i)^"+pattern+"$"))
	}
	// A browser sends its preflight without the key, so that is answered first.
	sharing := cors.New(cors.Options{
		AllowOriginFunc:     func(string) bool { return true }, // checkSource has refused the others
		AllowedMethods:      methods,
		AllowedHeaders:      []string{"*"},
		ExposedHeaders:      []string{"X-Request-Id", "Request-Id", "Retry-After", httpio.DroppedTurnsHeader},
		AllowPrivateNetwork: true,
		MaxAge:              12 * 60 * 60,
	})
	return g.checkSource(sharing.Handler(g.checkKey(next)))
}

// checkSource keeps web pages out: foreign ones by their Origin, and those
// whose name was pointed at 127.0.0.1 by their Host.
func (g *guard) checkSource(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		origin := r.Header.Get("Origin")
		switch {
		case g.checkHost && !g.allowsHost(hostname(r.Host)):
			dialectOf(r).Fail(w, httpio.Refuse(http.StatusForbidden,
				"Host %q is not a name of this machine; a proxy in front of evenpace should send Host: localhost", r.Host))
		case origin != "" && !g.allowsOrigin(origin, r.Host):
			dialectOf(r).Fail(w, httpio.Refuse(http.StatusForbidden,
				"Origin %q is not allowed; add it to EVENPACE_ORIGINS or OLLAMA_ORIGINS", origin))
		default:
			next.ServeHTTP(w, r)
		}
	})
}

func (g *guard) allowsHost(host string) bool {
	if ip, err := netip.ParseAddr(host); err == nil {
		return ip.IsLoopback() || ip.IsPrivate() || ip.IsUnspecified() || isOwnAddress(ip)
	}
	if host == "" || host == "localhost" || strings.EqualFold(host, g.ownName) {
		return true
	}
	return slices.ContainsFunc([]string{".localhost", ".local", ".internal"}, func(suffix string) bool {
		return strings.HasSuffix(host, suffix)
	})
}

var appSchemes = []string{"app", "file", "tauri", "vscode-webview", "vscode-file"}

func (g *guard) allowsOrigin(origin, host string) bool {
	if slices.ContainsFunc(g.origins, func(allowed *regexp.Regexp) bool { return allowed.MatchString(origin) }) {
		return true
	}
	page, err := url.Parse(origin)
	if err != nil {
		return false
	}
	if page.Scheme != "http" && page.Scheme != "https" {
		return slices.Contains(appSchemes, page.Scheme)
	}
	name := hostname(page.Host)
	return isLoopback(name) || name == "0.0.0.0" || (host != "" && strings.EqualFold(page.Host, host))
}

func (g *guard) checkKey(next http.Handler) http.Handler {
	if len(g.keys) == 0 {
		return next
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		tenant, ok := g.tenant(r)
		if ok || r.URL.Path == "/health" {
			next.ServeHTTP(w, r.WithContext(httpio.WithTenant(r.Context(), tenant)))
			return
		}
		// Basic makes a browser ask for the key. Under a chat page that calls
		// the API, such a dialog would be a nuisance.
		scheme := "Bearer"
		if isAdmin(r.URL.Path) {
			scheme = "Basic"
		}
		w.Header().Set("WWW-Authenticate", scheme+` realm="evenpace"`)
		dialectOf(r).Fail(w, httpio.Refuse(http.StatusUnauthorized,
			"missing or wrong API key: send it as \"Authorization: Bearer KEY\", as \"x-api-key: KEY\", or in a browser as the password"))
	})
}

// tenant finds the request's key. Each header is tried, since some SDKs fill
// one with a placeholder and send the real key in another.
func (g *guard) tenant(r *http.Request) (string, bool) {
	offered := []string{r.Header.Get("X-Api-Key")}
	if scheme, token, _ := strings.Cut(r.Header.Get("Authorization"), " "); strings.EqualFold(scheme, "Bearer") {
		offered = append(offered, strings.TrimSpace(token))
	} else if _, password, ok := r.BasicAuth(); ok {
		offered = append(offered, password)
	}
	for _, key := range offered {
		digest := sha256.Sum256([]byte(key))
		matches := 0
		for _, known := range g.keys {
			matches |= subtle.ConstantTimeCompare(digest[:], known[:])
		}
		if matches == 1 && key != "" {
			tenant := sha256.Sum256([]byte("evenpace tenant\x00" + key))
			return hex.EncodeToString(tenant[:16]), true
		}
	}
	return "", false
}

// hostname returns an address's host in lower case, without port or brackets.
func hostname(address string) string {
	if host, _, err := net.SplitHostPort(address); err == nil {
		address = host
	}
	return strings.ToLower(strings.TrimSuffix(strings.Trim(address, "[]"), "."))
}

func isLoopback(host string) bool {
	ip, err := netip.ParseAddr(host)
	return host == "localhost" || (err == nil && ip.IsLoopback())
}

func isOwnAddress(ip netip.Addr) bool {
	addresses, _ := net.InterfaceAddrs() // without them, no address is ours
	return slices.ContainsFunc(addresses, func(address net.Addr) bool {
		network, ok := address.(*net.IPNet)
		return ok && network.IP.Equal(ip.AsSlice())
	})
}
