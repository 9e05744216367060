package codex

import (
	"cmp"
	"context"
)

// Defaults are the model and effort that a new thread gets when it names none.
type Defaults struct {
	Model  string `json:"model"`
	Effort string `json:"model_reasoning_effort"` // Empty for a model that Codex does not know.
}

type configResult struct {
	Config Defaults `json:"config"`
}

type catalogModel struct {
	Model     string `json:"model"`
	Effort    string `json:"defaultReasoningEffort"`
	IsDefault bool   `json:"isDefault"`
}

// Defaults reads them from Codex's configuration, and what that leaves open from its list of models.
func (c *Client) Defaults(ctx context.Context) (Defaults, error) {
	var result configResult
	err := c.Call(ctx, "config/read", struct{}{}, &result)
	d := result.Config
	if err != nil || d.Model != "" && d.Effort != "" {
		return d, err
	}
	models, err := list[catalogModel](ctx, c, "model/list", listParams{}, 0)
	for _, m := range models {
		if m.Model == d.Model || d.Model == "" && m.IsDefault {
			return Defaults{m.Model, cmp.Or(d.Effort, m.Effort)}, nil
		}
	}
	return d, err
}

// RateLimits says how much of an account's allowance is used.
type RateLimits struct {
	Primary   *RateWindow `json:"primary"`
	Secondary *RateWindow `json:"secondary"`
	Reached   string      `json:"rateLimitReachedType"` // Empty while no limit is reached.
}

// RateWindow is one period of an allowance.
type RateWindow struct {
	UsedPercent int   `json:"usedPercent"`
	ResetsAt    int64 `json:"resetsAt"` // Unix seconds, or 0.
	Minutes     int64 `json:"windowDurationMins"`
}

type rateLimitsResult struct {
	RateLimits RateLimits `json:"rateLimits"`
}

// RateLimits asks for the account's limits. Codex refuses unless it is logged in with ChatGPT.
func (c *Client) RateLimits(ctx context.Context) (RateLimits, error) {
	var result rateLimitsResult
	err := c.Call(ctx, "account/rateLimits/read", nil, &result)
	return result.RateLimits, err
}
