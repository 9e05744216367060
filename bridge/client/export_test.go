package client

import "time"

// WithAttempt sets how long one request is waited for.
func WithAttempt(d time.Duration) Option { return func(c *Client) { c.limits.attempt = d } }

// WithRetry sets how long a message is sent again.
func WithRetry(d time.Duration) Option { return func(c *Client) { c.limits.retry = d } }

// WithSilence sets how long a subscription may be quiet.
func WithSilence(d time.Duration) Option { return func(c *Client) { c.limits.silence = d } }

// WithBacklog sets how many bytes wait for a slow reader.
func WithBacklog(bytes int) Option { return func(c *Client) { c.limits.backlog = bytes } }
