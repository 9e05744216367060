package agentproto

import (
	"encoding/json"
	"errors"
	"strconv"
	"strings"
	"sync"
	"unicode"
	"unicode/utf8"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/micro"

	"github.com/turnbridge/turnbridge/bridge/client"
	"github.com/turnbridge/turnbridge/schema"
)

// The status chunks. All but the first are turnbridge's own.
const (
	statusAck        = "ack"
	statusJob        = "job:"       // and the job's id
	statusCommentary = "commentary" // the message just sent was not the answer
	statusDiscarded  = "discarded"  // the message just sent was cut off and withdrawn
	statusApproval   = "approval:"  // and the id of an approval that waits for the approvers
	statusResolved   = "resolved:"  // and the id of an approval that no longer waits
)

// stream is the reply to one prompt. Nothing follows its terminator.
type stream struct {
	nc      *nats.Conn
	subject string

	mu    sync.Mutex
	ended bool
}

func chunk(kind string, data any) []byte {
	body, _ := json.Marshal(struct {
		Type string `json:"type"`
		Data any    `json:"data"`
	}{kind, data})
	return body
}

func (s *stream) send(body []byte) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ended {
		return nil
	}
	return s.nc.Publish(s.subject, body)
}

// status is best effort: the answer does not depend on it.
func (s *stream) status(text string) { _ = s.send(chunk("status", text)) }

// respond sends text in as many chunks as the server's limit makes necessary.
func (s *stream) respond(text string) error {
	// Escapes make a chunk's size hard to foresee, so it is halved until it fits.
	if len(text) < int(s.nc.MaxPayload()) {
		if err := s.send(chunk("response", text)); !errors.Is(err, nats.ErrMaxPayload) {
			return err
		}
	}
	half := len(text) / 2
	for half > 0 && !utf8.RuneStart(text[half]) {
		half--
	}
	if half == 0 {
		return nats.ErrMaxPayload
	}
	if err := s.respond(text[:half]); err != nil {
		return err
	}
	return s.respond(text[half:])
}

// failure is the body of an error.
type failure struct {
	Code      schema.Code `json:"error"`
	Message   string      `json:"message"`
	Retryable bool        `json:"retryable"`
	Session   string      `json:"session"`
	Job       string      `json:"job,omitempty"`
}

// end sends the error, if there is one, and the terminator.
func (s *stream) end(ref client.Ref, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.ended = true
	if err != nil {
		status, cause := classify(err)
		message, _ := schema.CutText(cause.Message, 2000)
		line, _ := schema.CutText(message, 200)
		body, _ := json.Marshal(failure{cause.Code, message, cause.Retryable, ref.Session, ref.ID})
		// Without its error, a terminator would pass a broken answer off as whole.
		if s.nc.PublishMsg(&nats.Msg{Subject: s.subject, Data: body, Header: nats.Header{
			micro.ErrorCodeHeader: {strconv.Itoa(status)},
			micro.ErrorHeader:     {string(cause.Code) + ": " + strings.Map(oneLine, line)},
		}}) != nil {
			return
		}
	}
	_ = s.nc.Publish(s.subject, nil)
}

func oneLine(r rune) rune {
	if unicode.IsPrint(r) {
		return r
	}
	return ' '
}

// The codes of errors that are the adapter's, not a job's.
const (
	codeQueueFull   schema.Code = "queue_full"
	codeInterrupted schema.Code = "stream_interrupted"
)

func classify(err error) (status int, cause *schema.Error) {
	switch {
	case errors.As(err, &cause):
	case errors.Is(err, client.ErrInvalid), errors.Is(err, client.ErrTooLarge):
		cause = schema.Errorf(schema.CodeInvalidJob, "%v", err)
	case errors.Is(err, client.ErrQueueFull):
		cause = &schema.Error{Code: codeQueueFull, Message: err.Error(), Retryable: true}
	default:
		cause = schema.Errorf(schema.CodeUnavailable, "%v", err)
		cause.Retryable = !errors.Is(err, client.ErrUnconfirmed)
	}
	switch cause.Code {
	case schema.CodeInvalidJob:
		return 400, cause
	case schema.CodeForbidden:
		return 403, cause
	case schema.CodeCancelled:
		return 409, cause
	case codeQueueFull, schema.CodeUsageLimit:
		return 429, cause
	}
	return 500, cause
}
