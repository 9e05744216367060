package main

import (
	"runtime"
	"runtime/debug"

	"github.com/spf13/cobra"

	"github.com/turnbridge/turnbridge/codex"
)

// version is set by the linker.
var version string

func versionName() string {
	if version != "" {
		return version
	}
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" && info.Main.Version != "(devel)" {
		return info.Main.Version
	}
	return "devel"
}

func (a *app) versionCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "version",
		Short:   "Print the version",
		Example: "  turnbridge version --json",
		Args:    cobra.NoArgs,
		// It needs no settings, so a bad one does not stop it.
		PreRunE: func(*cobra.Command, []string) error { a.started = true; return nil },
		RunE: func(*cobra.Command, []string) error {
			v := struct {
				Version  string `json:"version"`
				Go       string `json:"go"`
				Platform string `json:"platform"`
				MinCodex string `json:"min_codex"`
			}{versionName(), runtime.Version(), runtime.GOOS + "/" + runtime.GOARCH, codex.MinVersion}
			return a.report(v, "turnbridge %s (%s, %s; needs Codex %s or later)", v.Version, v.Go, v.Platform, v.MinCodex)
		},
	}
}
