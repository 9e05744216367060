package profile

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"strings"
	"time"

	"github.com/turnbridge/turnbridge/schema"
)

const (
	tokenTimeout  = 30 * time.Second
	maxTokenBytes = 16 << 10
)

// token returns the bearer token for one job. What the command prints, on either
// stream, may be secret, so none of it goes into an error.
func (p *Profile) token(ctx context.Context, req Request) (string, *schema.Error) {
	if p.config.TokenCommand == "" {
		return p.config.ProviderKey, nil
	}
	limited, cancel := context.WithTimeout(ctx, p.tokenTimeout)
	defer cancel()
	out := tokenBuffer{overflow: cancel}
	cmd := shell(limited, p.config.TokenCommand, append(os.Environ(), sessionVariable+"="+req.Session, "TURNBRIDGE_JOB="+req.Job))
	cmd.Stdout, cmd.WaitDelay = &out, time.Second
	err := cmd.Run()
	text, _ := schema.Text(out.data)
	token := strings.TrimSpace(string(text))
	switch {
	case ctx.Err() != nil:
		return "", schema.Errorf(schema.CodeCancelled, "the job was stopped while TOKEN_COMMAND ran")
	case len(out.data) > maxTokenBytes:
		return "", schema.Errorf(schema.CodeAuthFailed, "TOKEN_COMMAND printed more than %d bytes", maxTokenBytes)
	case err != nil && limited.Err() != nil:
		return "", schema.Errorf(schema.CodeAuthFailed, "TOKEN_COMMAND did not finish in %s", p.tokenTimeout)
	// An agent that the command left running may hold its output open.
	case err != nil && !errors.Is(err, exec.ErrWaitDelay):
		return "", schema.Errorf(schema.CodeAuthFailed, "TOKEN_COMMAND failed: %v", err)
	case !isToken(token):
		return "", schema.Errorf(schema.CodeAuthFailed, "TOKEN_COMMAND must print a token alone: one word of printable ASCII")
	}
	return token, nil
}

func isToken(s string) bool {
	return s != "" && !strings.ContainsFunc(s, func(r rune) bool { return r <= ' ' || r > '~' })
}

// tokenBuffer stops the command once that has printed too much.
type tokenBuffer struct {
	data     []byte
	overflow func()
}

func (b *tokenBuffer) Write(p []byte) (int, error) {
	if b.data = append(b.data, p...); len(b.data) > maxTokenBytes {
		b.overflow()
		return 0, errors.New("too much output")
	}
	return len(p), nil
}
