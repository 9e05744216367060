// Turnbridge puts Codex on a NATS bus. `turnbridge serve` is the worker, and the
// other commands are its clients.
package main

import (
	"context"
	"os"
	"os/signal"
	"syscall"

	"github.com/turnbridge/turnbridge/codex"
)

// watchdogArgument makes this program the watchdog of a worker's Codex.
const watchdogArgument = "__watchdog"

func main() {
	if len(os.Args) > 1 && os.Args[1] == watchdogArgument {
		codex.RunWatchdog(os.Args[2:])
	}
	first, second := interrupts()
	a := &app{stdin: os.Stdin, stdout: os.Stdout, stderr: os.Stderr, urgent: second}
	os.Exit(a.execute(first, os.Args[1:]))
}

// interrupts returns contexts that end at the first signal and at the second.
// A third ends the process.
func interrupts() (first, second context.Context) {
	second, endSecond := context.WithCancel(context.Background())
	first, endFirst := context.WithCancel(second)
	signals := make(chan os.Signal, 2)
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM)
	if !signal.Ignored(syscall.SIGHUP) { // as it is under nohup
		signal.Notify(signals, syscall.SIGHUP)
	}
	go func() { // ends with the process
		<-signals
		endFirst()
		<-signals
		endSecond()
		signal.Stop(signals)
	}()
	return first, second
}
