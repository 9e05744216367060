package client_test

import (
	"context"
	"fmt"
	"log"

	"github.com/turnbridge/turnbridge/bridge/client"
	"github.com/turnbridge/turnbridge/schema"
)

func ExampleClient_Run() {
	nc, stop := exampleFleet()
	defer stop()
	ctx := context.Background()

	c, err := client.New(nc)
	if err != nil {
		log.Fatal(err)
	}
	run, err := c.Run(ctx, "demo", schema.Job{Prompt: "Say hello"})
	if err != nil {
		log.Fatal(err)
	}
	defer run.Close()
	for event, err := range run.Events(ctx) {
		if err != nil {
			log.Fatal(err)
		}
		switch data := event.Data.(type) {
		case *schema.TokenMessage:
			fmt.Print(data.Text)
		case *schema.TurnFinished:
			fmt.Printf(" [%s]\n", data.Status)
		}
	}
	// Output: Hello, world. [completed]
}

// A job with an id of its own is safe to submit again, and any program can
// collect its result.
func ExampleClient_Wait() {
	nc, stop := exampleFleet()
	defer stop()
	ctx := context.Background()

	c, err := client.New(nc)
	if err != nil {
		log.Fatal(err)
	}
	if _, err := c.Submit(ctx, "demo", schema.Job{ID: "greeting", Prompt: "Say hello"}); err != nil {
		log.Fatal(err)
	}
	result, err := c.Wait(ctx, client.Ref{Session: "demo", ID: "greeting"})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(result.Status, result.Text)
	// Output: completed Hello, world.
}

func ExampleClient_ServeApprovals() {
	nc, stop := exampleFleet()
	defer stop()
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()

	c, err := client.New(nc)
	if err != nil {
		log.Fatal(err)
	}
	go c.ServeApprovals(ctx, client.ApprovalOptions{By: "policy"}, //nolint:errcheck // it ends with ctx
		func(_ context.Context, request schema.PendingApproval) (schema.Reply, error) {
			if request.Unsandboxed {
				return schema.Reply{Decision: schema.Deny, Reason: "stay in the sandbox"}, nil
			}
			return schema.Reply{}, nil // left to other approvers
		})

	decisions := c.Watch(ctx, client.WatchOptions{Session: "demo", Type: schema.TypeApprovalResolved})
	if _, err := c.Submit(ctx, "demo", schema.Job{Prompt: "Leave the sandbox"}); err != nil {
		log.Fatal(err)
	}
	for event, err := range decisions {
		if err != nil {
			log.Fatal(err)
		}
		resolved := event.Data.(*schema.ApprovalResolved)
		fmt.Println(resolved.Decision, "by", resolved.By+":", resolved.Reason)
		break
	}
	// Output: deny by policy: stay in the sandbox
}
