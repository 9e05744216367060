// Watchdog is codex.RunWatchdog alone, for workers that run inside a test.
package main

import (
	"os"

	"github.com/turnbridge/turnbridge/codex"
)

func main() { codex.RunWatchdog(os.Args[1:]) }
