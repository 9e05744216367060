package dashboard

import (
	"context"
	"fmt"
	"io"
	"net/http"

	"github.com/turnbridge/turnbridge/bridge/client"
	"github.com/turnbridge/turnbridge/schema"
)

// action sends a request's body to the session in its path.
func action[In, Out any](send func(context.Context, string, In) (Out, error)) http.HandlerFunc {
	return answer(func(r *http.Request) (receipt Out, err error) {
		body, err := io.ReadAll(io.LimitReader(r.Body, schema.MaxBody+1))
		if len(body) > schema.MaxBody {
			return receipt, fmt.Errorf("%w: the limit is %d bytes", client.ErrTooLarge, schema.MaxBody)
		}
		var input In
		if err == nil {
			err = schema.DecodeStrict(body, &input)
		}
		if err != nil {
			return receipt, fmt.Errorf("%w: %w", client.ErrInvalid, err)
		}
		return send(r.Context(), r.PathValue("session"), input)
	})
}

func (s *Server) steer(ctx context.Context, session string, message schema.Message) (client.Receipt, error) {
	message.From = s.User
	return s.Client.Steer(ctx, session, message)
}

func (s *Server) decide(ctx context.Context, session string, reply schema.Reply) (client.Receipt, error) {
	reply.By = s.User
	return s.Client.Decide(ctx, session, reply)
}
