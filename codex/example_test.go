package codex_test

import (
	"context"
	"fmt"
	"os"

	"github.com/turnbridge/turnbridge/codex"
	"github.com/turnbridge/turnbridge/test/model"
	"github.com/turnbridge/turnbridge/test/rig"
)

// One turn, with a command that needs approval.
func Example() {
	ctx := context.Background()
	command, cleanup := scriptedCodex() // For your own Codex and login: codex.Command{}.
	defer cleanup()

	client := must(codex.Spawn(ctx, command, codex.Options{}))
	defer client.Close()
	thread := must(client.StartThread(ctx, codex.ThreadOptions{Sandbox: codex.SandboxReadOnly}))
	sub := must(client.Subscribe(thread.ID))
	defer sub.Close()
	turn := must(client.StartTurn(ctx, thread.ID, codex.TurnOptions{Input: []codex.Input{codex.Text("tidy up")}}))

	for range sub.Ready() {
		for _, event := range must(sub.Take(nil)) {
			switch {
			case event.Kind == codex.MessageDelta:
				fmt.Print(event.Text)
			case event.Kind == codex.Requested:
				fmt.Println("denied:", event.Request.Reason)
				event.Request.Deny()
			case event.Kind == codex.TurnCompleted && event.TurnID == turn:
				fmt.Printf("\n%s\n", event.Turn.Status)
				return
			}
		}
	}
	// Output:
	// denied: to make a note
	// I left it as it was.
	// completed
}

// scriptedCodex is the real Codex with a scripted model, which needs no account.
func scriptedCodex() (codex.Command, func()) {
	m, home := must(model.Start()), must(rig.MakeDir())
	m.On("tidy up", model.Escalate("touch note", "to make a note"), model.Say("I left it ", "as it was."))
	must(home, rig.WriteHome(home, m))
	return codex.Command{Path: must(rig.FindCodex()).Wrapper, Home: home, Dir: home}, func() {
		m.Close()
		_ = os.RemoveAll(home)
	}
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}
