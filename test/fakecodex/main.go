// Fakecodex is a scripted `codex app-server`, for what the real one will not do
// on demand: floods, silence, garbage, and thousands of turns a second. Its
// messages have the shapes, field order and sequence of Codex 0.177.4's.
//
//	fakecodex [-c KEY=VALUE]... app-server [...]
//	fakecodex --version
//
// It speaks over stdio and needs CODEX_HOME, where it keeps an append-only rollout
// for each thread. A line is written there before the client hears of it. It
// runs no real command and does not lock a rollout against other processes.
//
// # Directives
//
// Each line of a turn's text that starts with "!" is a directive. They run in
// order, and a steer's run after those that already wait. A steer is taken between
// directives, and an interrupt loses one that has not been taken. A turn that gave
// no final answer ends with "ok"; one with a bad directive fails and names it.
// Arguments are words or Go strings. Package script builds all of these.
//
//	!say TEXT              a final answer, in one delta
//	!comment TEXT          a commentary message
//	!flood N               an answer of N distinct deltas, as fast as the pipe allows
//	!paced N RATE          an answer of N deltas, RATE a second, each its send time in Unix nanoseconds
//	!chatter               a message that never ends; takes steers meanwhile
//	!sleep D               silence for a duration; takes steers meanwhile
//	!hang                  silence until an interrupt; takes no steer
//	!command D             a command that is silent for a duration
//	!output BYTES          a command that prints that much; its item keeps the first MiB
//	!effect FILE TAG [D]   a command that appends a JSON line to FILE at its start and at its end
//	!approve FILE TAG [D]  the same, only if the client accepts it; "cancel" interrupts the turn
//	!ask METHOD [OPTION]   a server request of any method; the answer is a JSON list of the replies
//	                       and their times. Options: at-once N, rounds N, foreign-thread, foreign-turn
//	!retry [MESSAGE]       a message cut short by an error with willRetry
//	!fail INFO [MESSAGE]   fails the turn; INFO is a codexErrorInfo name or JSON object
//	!exit CODE [TEXT]      prints TEXT on stderr and exits
//	!freeze                the process answers nothing more, and ignores end of input and SIGTERM
//	!garbage               lines that are not JSON, or not JSON-RPC
//	!line MIB              a completed command item on a line of that size
//	!unknown KIND          a method, item, field or enum from a newer Codex
//
// These apply to the whole turn, wherever they stand:
//
//	!start-after D              delays turn/started; an interrupt by id fails until then
//	!completed-before-reply     answers turn/start only after turn/completed
//	!no-completion [quiet]      never sends turn/completed, though reads show the turn complete;
//	                            quiet drops the idle status too
//	!ignore-interrupts [quiet]  answers turn/interrupt and goes on; quiet does not even answer
//
// As in Codex, an interrupt leaves a running command (!command, !effect, !approve)
// going as a background terminal, until it ends, is cleaned, or its thread unloads.
// Each message and command counts as a model call of 10 input and 5 output tokens.
//
// # Settings
//
// CODEX_HOME/fakecodex.toml holds script.Settings; `-c fakecodex.KEY=VALUE` sets
// the same keys. Of Codex's own settings, model and thread_unload_delay_secs count.
package main

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/pelletier/go-toml/v2"

	"github.com/turnbridge/turnbridge/test/fakecodex/script"
)

type config struct {
	Model       string          `toml:"model"`
	UnloadDelay int             `toml:"thread_unload_delay_secs"`
	Fake        script.Settings `toml:"fakecodex"`
}

func main() {
	if err := run(os.Args[1:]); err != nil {
		fatal(err)
	}
}

func fatal(err error) {
	fmt.Fprintln(os.Stderr, "fakecodex:", err)
	os.Exit(2)
}

func run(args []string) error {
	home := os.Getenv("CODEX_HOME")
	cfg, err := loadConfig(home, args)
	switch {
	case err != nil:
		return err
	case slices.Contains(args, "--version"):
		fmt.Println("codex-cli", cfg.Fake.Version)
		return nil
	case !slices.Contains(args, "app-server"):
		return errors.New("usage: fakecodex [-c KEY=VALUE]... app-server, or fakecodex --version")
	case !filepath.IsAbs(home):
		return errors.New("set CODEX_HOME to the absolute path of a scratch directory")
	}
	if cfg.Fake.Stderr != "" {
		fmt.Fprintln(os.Stderr, cfg.Fake.Stderr)
	}
	if cfg.Fake.ExitAtStart != 0 {
		os.Exit(cfg.Fake.ExitAtStart)
	}
	newServer(home, cfg).serve()
	return nil
}

func loadConfig(home string, args []string) (config, error) {
	cfg := config{Model: "mock-model", UnloadDelay: 60, Fake: script.Settings{Version: "0.177.4"}}
	if home != "" {
		err := errors.Join(
			readTOML(filepath.Join(home, "config.toml"), &cfg),
			readTOML(filepath.Join(home, script.SettingsFile), &cfg.Fake))
		if err != nil {
			return cfg, err
		}
	}
	for i := 1; i < len(args); i++ {
		if args[i-1] != "-c" && args[i-1] != "--config" {
			continue
		}
		if toml.Unmarshal([]byte(args[i]), &cfg) == nil {
			continue
		}
		// Codex takes a value that is not TOML as a string.
		key, value, _ := strings.Cut(args[i], "=")
		if err := toml.Unmarshal([]byte(key+"="+quote(value)), &cfg); err != nil {
			return cfg, fmt.Errorf("-c %s: %w", args[i], err)
		}
	}
	return cfg, nil
}

func readTOML(path string, into any) error {
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err == nil {
		err = toml.Unmarshal(data, into)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	return nil
}
