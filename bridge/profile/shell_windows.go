package profile

import (
	"context"
	"os/exec"
	"syscall"
)

// shell returns a command that runs script, and is killed when ctx ends.
func shell(ctx context.Context, script string, env []string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, "cmd.exe")
	cmd.Env = env
	// cmd.exe does not read the quoting that Go would add.
	cmd.SysProcAttr = &syscall.SysProcAttr{CmdLine: `cmd.exe /d /s /c "` + script + `"`}
	return cmd
}
