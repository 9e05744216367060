//go:build unix

package profile

import (
	"context"
	"os/exec"
	"syscall"
)

// shell returns a command that runs script, and is killed with its children when ctx ends.
func shell(ctx context.Context, script string, env []string) *exec.Cmd {
	// Every user can read a command line, and the script may hold a secret.
	cmd := exec.CommandContext(ctx, "/bin/sh", "-c", `eval "$TURNBRIDGE_TOKEN_COMMAND"`)
	cmd.Env = append(env, "TURNBRIDGE_TOKEN_COMMAND="+script)
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	return cmd
}
