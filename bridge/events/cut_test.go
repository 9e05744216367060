package events

import (
	"encoding/json"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/turnbridge/turnbridge/schema"
)

func TestACutEventFitsAndKeepsItsShape(t *testing.T) {
	text := rapid.Custom(func(t *rapid.T) string {
		return strings.Repeat(rapid.SampledFrom([]string{"x", "é", "\x00", "<", "😀"}).Draw(t, "unit"), rapid.IntRange(0, 4000).Draw(t, "length"))
	})
	rapid.Check(t, func(t *rapid.T) {
		whole := &schema.ApprovalRequested{Approval: "ID", Kind: schema.KindFileChange, Command: text.Draw(t, "command")}
		whole.Metadata, _ = json.Marshal(struct{ Note string }{text.Draw(t, "metadata")})
		diff := text.Draw(t, "diff")
		for range rapid.SampledFrom([]int{0, 1, 3, 500}).Draw(t, "changes") {
			whole.Changes = append(whole.Changes, schema.Change{Path: "/a/path", Kind: "add", Diff: diff})
			diff, _ = schema.CutText(diff, len(diff)/4)
		}
		size := rapid.IntRange(8<<10, 16<<10).Draw(t, "size")
		data, _ := schema.EncodeData(whole)
		data = cut(data, size)

		var got schema.ApprovalRequested
		if err := json.Unmarshal(data, &got); err != nil || len(data) > size {
			t.Fatalf("%d bytes for a limit of %d (%v)", len(data), size, err)
		}
		if !got.Truncated || got.Approval != "ID" || got.Kind != whole.Kind || !strings.HasPrefix(whole.Command, got.Command) {
			t.Fatalf("the cut request is %.200v", got)
		}
		if got.Metadata != nil && string(got.Metadata) != string(whole.Metadata) {
			t.Fatal("part of the metadata was kept")
		}
		for i, change := range got.Changes {
			if change.Path != "/a/path" || !strings.HasPrefix(whole.Changes[i].Diff, change.Diff) {
				t.Fatalf("change %d is %.200v", i, change)
			}
		}
	})
}
