// Package lookup answers the read-only look-ups from what is stored, so that
// any worker can answer for any session.
package lookup

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"sync"
	"time"

	"github.com/nats-io/nats.go/micro"

	"github.com/turnbridge/turnbridge/bridge/lease"
	"github.com/turnbridge/turnbridge/bridge/store"
	"github.com/turnbridge/turnbridge/schema"
	"github.com/turnbridge/turnbridge/subjects"
)

const (
	// apiVersion is the look-ups' own, as the micro service reports it.
	apiVersion   = "1.0.0"
	answerWithin = 10 * time.Second
)

// Service is the running micro service.
type Service struct {
	store  *store.Store
	roster *lease.Roster
	micro  micro.Service

	ctx      context.Context
	stop     context.CancelFunc
	stopping sync.RWMutex // read-held by each handler
}

// Serve starts to answer.
func Serve(s *store.Store, roster *lease.Roster) (*Service, error) {
	service, err := micro.AddService(s.Conn, micro.Config{
		Name: subjects.Service, Version: apiVersion, Description: "Look-ups of turnbridge's jobs, sessions and approvals",
		Metadata: map[string]string{"prefix": string(s.Prefix)},
	})
	if err != nil {
		return nil, err
	}
	l := &Service{store: s, roster: roster, micro: service}
	l.ctx, l.stop = context.WithCancel(context.Background())
	err = errors.Join(
		add(l, subjects.LookupJob, l.job), add(l, subjects.LookupSession, l.session), add(l, subjects.LookupSessions, l.sessions),
		add(l, subjects.LookupApprovals, l.approvals), add(l, subjects.LookupWorkers, l.workers),
	)
	if err != nil {
		l.Stop()
		return nil, err
	}
	return l, nil
}

// Stop returns once no look-up is being answered.
func (l *Service) Stop() {
	l.stop()
	_ = l.micro.Stop()
	l.stopping.Lock()
	defer l.stopping.Unlock()
}

func add[Q, R any](l *Service, name string, answer func(context.Context, Q) (R, error)) error {
	return l.micro.AddEndpoint(name, micro.HandlerFunc(func(request micro.Request) {
		// Else anyone who may ask could have a worker publish where they may not.
		if !subjects.IsInbox(request.Reply()) {
			return
		}
		l.stopping.RLock()
		defer l.stopping.RUnlock()
		ctx, cancel := context.WithTimeout(l.ctx, answerWithin)
		defer cancel()
		var query Q
		var reply R
		err := decode(request.Data(), &query)
		if err == nil {
			reply, err = answer(ctx, query)
		}
		if err == nil {
			err = request.Respond(encode(reply))
		}
		if err != nil {
			refuse(request, err)
		}
	}), micro.WithEndpointSubject(l.store.Prefix.API(name)))
}

func decode(body []byte, query any) error {
	text, err := schema.Text(body)
	if err == nil && len(bytes.TrimSpace(text)) > 0 {
		err = schema.DecodeStrict(text, query)
	}
	return invalid(err)
}

func invalid(err error) error {
	if err != nil {
		return schema.Errorf(schema.CodeInvalidInput, "%v", err)
	}
	return nil
}

// encode does not escape HTML, which could grow what fitted in an event past a message.
func encode(value any) []byte {
	var out bytes.Buffer
	encoder := json.NewEncoder(&out)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(value) // of plain structs
	return out.Bytes()
}

func refuse(request micro.Request, err error) {
	failure, ok := errors.AsType[*schema.Error](err)
	if !ok {
		failure = schema.Errorf(schema.CodeUnavailable, "%v", err)
	}
	status := "503"
	switch failure.Code {
	case schema.CodeInvalidInput:
		status = "400"
	case schema.CodeNotFound:
		status = "404"
	}
	_ = request.Error(status, string(failure.Code), encode(failure))
}
