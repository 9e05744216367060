package main

import (
	"log/slog"
	"time"

	"github.com/lmittmann/tint"

	"github.com/turnbridge/turnbridge/cmd/turnbridge/view"
)

// logger writes to standard error, with secrets removed and control characters escaped.
func (a *app) logger(level slog.Level) *slog.Logger {
	clean := func(_ []string, attr slog.Attr) slog.Attr {
		switch value := attr.Value.Any().(type) {
		case string:
			attr.Value = slog.StringValue(view.Line(a.settings.Redact(value)))
		case error:
			attr.Value = slog.StringValue(view.Line(a.settings.Redact(value.Error())))
		}
		return attr
	}
	if format := a.settings.LogFormat; format == "json" || format == "auto" && (a.json || !view.IsTerminal(a.stderr)) {
		return slog.New(slog.NewJSONHandler(a.stderr, &slog.HandlerOptions{Level: level, ReplaceAttr: clean}))
	}
	return slog.New(tint.NewTextHandler(a.stderr, &tint.Options{
		Level: level, ReplaceAttr: clean, TimeFormat: time.TimeOnly, NoColor: !view.Colored(a.stderr),
	}))
}
