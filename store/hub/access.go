package hub

import (
	"crypto/sha256"
	"crypto/subtle"
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"

	"tensorfs/store/hub/internal/page"
)

// access decides who may read.
type access struct {
	// token is a hash, so that comparing it does not reveal the length either.
	token   []byte
	anyHost bool
	origins []string
	// store is the directory whose users may read without a token.
	store string
}

func newAccess(options Options, store string) (access, error) {
	a := access{anyHost: options.AnyHost, store: store}
	if !isVisibleASCII(options.Token) {
		return a, errors.New("the token has a space or a character that a header cannot carry: use one word of printable ASCII")
	} else if options.Token != "" {
		a.token = digest(options.Token)
	}
	for _, text := range options.Origins {
		origin, err := parseOrigin(text)
		if err != nil {
			return a, err
		}
		a.origins = append(a.origins, origin)
	}
	return a, nil
}

func isVisibleASCII(text string) bool {
	return !strings.ContainsFunc(text, func(r rune) bool { return r <= ' ' || r > '~' })
}

func digest(token string) []byte {
	sum := sha256.Sum256([]byte(token))
	return sum[:]
}

// parseOrigin returns an origin as browsers send it.
func parseOrigin(text string) (string, error) {
	if text == "*" {
		return text, nil
	}
	origin := strings.TrimSuffix(strings.ToLower(text), "/")
	u, err := url.Parse(origin)
	if err != nil || u.Host == "" || origin != u.Scheme+"://"+u.Host || strings.Contains(origin, "*") || !isVisibleASCII(origin) {
		return "", fmt.Errorf("%q is not an origin: write a scheme, a host and any port, as in http://localhost:3000, or * for all", text)
	}
	return strings.TrimSuffix(origin, map[string]string{"http": ":80", "https": ":443"}[u.Scheme]), nil
}

// admit sets the headers that every response has, and refuses a request that may not be answered.
func (a access) admit(header http.Header, r *http.Request) error {
	// A model can hold HTML or scripts, which must neither run here nor be embedded elsewhere.
	header.Set("X-Content-Type-Options", "nosniff")
	header.Set("Content-Security-Policy", "sandbox; default-src 'none'")
	header.Set("Cross-Origin-Resource-Policy", "same-origin")
	header.Set("Cache-Control", "no-cache")
	a.shareWithOrigin(header, r)
	if a.token == nil && !a.anyHost {
		if !isLoopback(r.Host) {
			return refuse(http.StatusForbidden, "", "the host %+q is not loopback: use 127.0.0.1, or serve with a token or --allow-anyone", r.Host)
		}
		if err := checkPeer(r, a.store); err != nil {
			return err
		}
	}
	switch {
	case r.Method == http.MethodOptions: // a preflight never has a token
		return nil
	case a.token != nil && !a.hasToken(r):
		if strings.HasPrefix(r.UserAgent(), "ollama/") { // after a 401 it would show an error of its own
			return refuse(http.StatusForbidden, "", "this server needs a token, which Ollama cannot send: run one with --allow-anyone")
		}
		header.Set("WWW-Authenticate", "Bearer")
		if page.Owns(r.URL.Path) || wantsHTML(r) {
			header.Add("WWW-Authenticate", `Basic realm="tensorfs"`)
			return refuse(http.StatusUnauthorized, "", "this server needs its token: give it as the password, with any user name")
		}
		return refuse(http.StatusUnauthorized, "", "the token is missing or wrong: send the server's as a bearer token, or set HF_TOKEN to it")
	case r.Method != http.MethodGet && r.Method != http.MethodHead && !asksForPaths(r):
		header.Set("Allow", "GET, HEAD, OPTIONS")
		return refuse(http.StatusMethodNotAllowed, "", "this server is read-only: use `tensorfs add`")
	}
	return nil
}

// isTrusted reports whether a request that has been admitted may have gated and private models.
func (a access) isTrusted(r *http.Request) bool {
	if a.token != nil {
		return true
	}
	// A web page or a proxy may run as the owner, but asks for others.
	for _, name := range []string{"Origin", "Forwarded", "Via", "X-Forwarded-For", "X-Forwarded-Host", "X-Real-Ip"} {
		if r.Header.Get(name) != "" {
			return false
		}
	}
	uid, err := userOf(r)
	return err == nil && isLoopback(r.Host) && isOwner(uid, a.store)
}

// hasToken also takes it from a browser's sign-in. A cookie would reach every other port of the host too.
func (a access) hasToken(r *http.Request) bool {
	if user, password, ok := r.BasicAuth(); ok {
		return a.isToken(password) || a.isToken(user)
	}
	scheme, token, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	return strings.EqualFold(scheme, "Bearer") && a.isToken(token)
}

func (a access) isToken(text string) bool {
	return subtle.ConstantTimeCompare(digest(strings.TrimSpace(text)), a.token) == 1
}

func wantsHTML(r *http.Request) bool { return strings.HasPrefix(r.Header.Get("Accept"), "text/html") }

func isLoopback(hostPort string) bool {
	host := (&url.URL{Host: hostPort}).Hostname()
	address, err := netip.ParseAddr(host)
	return strings.EqualFold(host, "localhost") || err == nil && address.IsLoopback()
}

func (a access) shareWithOrigin(header http.Header, r *http.Request) {
	header.Set("Vary", "Origin")
	origin := r.Header.Get("Origin")
	if slices.Contains(a.origins, "*") {
		origin = "*"
	} else if !slices.Contains(a.origins, origin) {
		return
	}
	header.Set("Access-Control-Allow-Origin", origin)
	header.Set("Access-Control-Expose-Headers", "Accept-Ranges, Content-Range, ETag, X-Error-Code, X-Error-Message, X-Repo-Commit")
	if r.Method == http.MethodOptions {
		header.Set("Access-Control-Allow-Methods", "GET, HEAD, POST")
		header.Set("Access-Control-Allow-Headers", "Authorization, *") // the wildcard leaves that one out
		header.Set("Access-Control-Allow-Private-Network", "true")
		header.Set("Access-Control-Max-Age", "600")
	}
}
