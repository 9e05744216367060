package codex

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"os"
	"path/filepath"
	"strings"

	"github.com/coder/websocket"
)

// Endpoint is where a running app-server listens. [ParseEndpoint] makes one.
type Endpoint struct {
	// Token is the capability token, if the server asks for one.
	Token string

	network   string
	addresses []string // Tried in order.
	name      string
}

// ParseEndpoint reads unix:///path, ws://HOST:PORT on loopback, or a bare
// unix://, which is the control socket under home. An empty home means [DefaultHome].
func ParseEndpoint(text, home string) (Endpoint, error) {
	scheme, rest, found := strings.Cut(strings.TrimSpace(text), "://")
	switch scheme = strings.ToLower(scheme); {
	case found && scheme == "unix":
		return unixEndpoint(rest, home)
	case found && scheme == "ws":
		return loopbackEndpoint(rest)
	case found && scheme == "desktop":
		return Endpoint{}, errors.New("codex: desktop:// cannot be used: Codex Desktop's socket speaks a private protocol; run `codex app-server --listen unix://` and use unix://")
	}
	return Endpoint{}, errors.New("codex: an endpoint is unix://, unix:///path/to/socket or ws://127.0.0.1:PORT")
}

// DefaultHome is the directory that Codex uses unless told another: CODEX_HOME, or .codex in the user's home.
func DefaultHome() (string, error) {
	if home := os.Getenv("CODEX_HOME"); home != "" {
		return home, nil
	}
	user, err := os.UserHomeDir()
	return filepath.Join(user, ".codex"), err
}

func unixEndpoint(path, home string) (e Endpoint, err error) {
	if path == "" {
		if home == "" {
			if home, err = DefaultHome(); err != nil {
				return e, fmt.Errorf("codex: find the control socket: %w", err)
			}
		}
		path = filepath.Join(home, "app-server-control", "app-server-control.sock")
	} else if !filepath.IsAbs(path) {
		return e, fmt.Errorf("codex: the socket path %q is not absolute; write unix:///path/to/socket", path)
	}
	return Endpoint{network: "unix", addresses: []string{path}, name: "unix://" + path}, nil
}

func loopbackEndpoint(rest string) (Endpoint, error) {
	u, err := url.Parse("ws://" + rest)
	if err != nil || u.Port() == "" || u.User != nil || u.RawQuery != "" {
		return Endpoint{}, errors.New("codex: a WebSocket endpoint is ws://127.0.0.1:PORT, with a port and no credentials or query")
	}
	hosts := []string{u.Hostname()}
	if strings.EqualFold(u.Hostname(), "localhost") {
		hosts = []string{"127.0.0.1", "::1"} // No resolver gets a say.
	}
	e := Endpoint{network: "tcp", name: "ws://" + u.Host}
	for _, host := range hosts {
		if ip, err := netip.ParseAddr(host); err != nil || !ip.IsLoopback() {
			return Endpoint{}, fmt.Errorf("codex: the host %q is not loopback, and ws:// is not encrypted; use a tunnel to reach another machine", host)
		}
		e.addresses = append(e.addresses, net.JoinHostPort(host, u.Port()))
	}
	return e, nil
}

// String returns the address, without the token.
func (e Endpoint) String() string { return e.name }

func (e Endpoint) dial(ctx context.Context, _, _ string) (net.Conn, error) {
	var first error
	for _, address := range e.addresses {
		if e.network == "unix" {
			// Codex's socket is a link, whose own path may be too long to connect to.
			if target, err := filepath.EvalSymlinks(address); err == nil {
				address = target
			}
		}
		conn, err := new(net.Dialer).DialContext(ctx, e.network, address)
		if err == nil {
			return conn, nil
		}
		first = cmp.Or(first, err)
	}
	return nil, cmp.Or(first, errors.New("the endpoint is empty"))
}

// Dial joins a running app-server. It fails with [ErrNoDaemon] if none answers.
// Set [Options.Shared] unless this is the server's only client.
func Dial(ctx context.Context, e Endpoint, opts Options) (*Client, error) {
	header := http.Header{}
	if token := strings.TrimSpace(e.Token); token != "" {
		header.Set("Authorization", "Bearer "+token)
	}
	limited, cancel := context.WithTimeout(ctx, min(handshakeTimeout, opts.withDefaults().CallTimeout))
	defer cancel()
	conn, response, err := websocket.Dial(limited, "ws://localhost/", &websocket.DialOptions{
		HTTPHeader: header,
		HTTPClient: &http.Client{Transport: &http.Transport{DialContext: e.dial, DisableKeepAlives: true}},
	})
	switch {
	case err == nil:
	case ctx.Err() != nil:
		return nil, context.Cause(ctx)
	case response != nil && (response.StatusCode == http.StatusUnauthorized || response.StatusCode == http.StatusForbidden):
		return nil, fmt.Errorf("%w at %s (%s)", ErrUnauthorized, e, response.Status)
	default:
		if failure, ok := errors.AsType[*url.Error](err); ok {
			err = failure.Err // Without the stand-in URL.
		}
		return nil, fmt.Errorf("%w at %s: %w", ErrNoDaemon, e, err)
	}
	conn.SetReadLimit(-1) // The client streams past what is too long.
	c, err := Connect(ctx, &socket{conn: conn}, opts)
	if errors.Is(err, ErrTimeout) || errors.Is(err, ErrClosed) {
		err = fmt.Errorf("%w at %s: %w", ErrNoDaemon, e, err)
	}
	return c, err
}

// socket is the Transport whose lines are WebSocket messages.
type socket struct {
	conn    *websocket.Conn
	message io.Reader // The one being read.
	ended   bool      // A newline is owed.
}

func (s *socket) Read(p []byte) (n int, err error) {
	for n == 0 && !s.ended && len(p) > 0 {
		if s.message == nil {
			if _, s.message, err = s.conn.Reader(context.Background()); err != nil {
				return 0, err
			}
		}
		n, err = s.message.Read(p)
		if s.ended = err == io.EOF; s.ended { //nolint:errorlint // A wrapped EOF is a broken connection.
			s.message = nil
		} else if err != nil {
			return 0, err
		}
	}
	// Within a message a newline can only be white space.
	for i := bytes.IndexByte(p[:n], '\n'); i >= 0 && i < n; i++ {
		if p[i] == '\n' {
			p[i] = ' '
		}
	}
	if s.ended && n < len(p) {
		p[n], s.ended = '\n', false
		n++
	}
	return n, nil
}

func (s *socket) Write(line []byte) (int, error) {
	if err := s.conn.Write(context.Background(), websocket.MessageText, bytes.TrimSuffix(line, []byte("\n"))); err != nil {
		return 0, err
	}
	return len(line), nil
}

func (s *socket) Ping(ctx context.Context) error { return s.conn.Ping(ctx) }

func (s *socket) Close() error { return s.conn.CloseNow() }
