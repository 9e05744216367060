package codex

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

func deltaLine(thread, text string, stamp int) string {
	return fmt.Sprintf(`{"method":"item/agentMessage/delta","params":{"threadId":"%s","turnId":"01a2d70c-a6db-7301-ae08-95b44f975390","itemId":"msg_0123456789","delta":"%s"},"emittedAtMs":%d}`,
		thread, text, 1798904260134+stamp)
}

// queued returns what a way of handling lines queues for the thread "t".
func queued(t testing.TB, lines string, handle func(*reader, []byte)) (events []Event) {
	c := newClient(nil, nil, Options{Shared: true, QueueBytes: 1 << 30})
	f, r := subscribe(t, c, "t"), newReader(c)
	for line := range strings.SplitSeq(lines, "\n") {
		handle(r, []byte(line))
	}
	r.flush()
	events, _ = f.Take(nil)
	for i := range events {
		events[i].Request = nil
	}
	return events
}

func FuzzFastPathEqualsFullDecoding(f *testing.F) {
	plain := deltaLine("t", "hi", 0)
	for _, text := range []string{
		"", "é😀", `a\nb\t\"\\\/\b\f\r`, `\u001b\u00e9\u0000`, `\ud83d\ude00`, `\ud83d`, `\u12`, `\u+123`, `\x`, `\`, "\xff", "\t",
		`","itemId":"other`, `","delta":"again`, `"},"id":1,"x":{"y":"`, `\"delta\":\"`,
	} {
		f.Add(plain + "\n" + deltaLine("t", text, 1) + "\n" + plain)
		f.Add(deltaLine("t", text, 1))
	}
	for _, line := range []string{
		plain + "\r", plain[:len(plain)-1], plain[:len(plain)-14], plain[:len(plain)-14] + "}", plain[:len(plain)-14] + "01}", deltaLine("other", "x", 0),
		`{"params":{"delta":"x","itemId":"i","summaryIndex":1,"threadId":"t"},"method":"item/reasoning/summaryTextDelta"}`,
		`{"method":"item/plan/delta","params":{"x":{"delta":"decoy"},"threadId":"t","delta":"real"}}`,
		`{"method":"item/plan/delta","params":{"delta":"decoy","threadId":"t","delta":"real"}}`,
		`{"method":"warning","params":{"threadId":"t","delta":"x","message":"m"}}`,
		`{"id":1,"method":"item/plan/delta","params":{"threadId":"t","delta":"x"}}`,
		`{"method":"item/completed","params":{"item":{"id":"i","arguments":{"delta":"x"},"changes":[{"kind":{}}]},"threadId":"t"}}`,
	} {
		f.Add(plain + "\n" + line + "\n" + line + "\n" + plain)
	}
	f.Fuzz(func(t *testing.T, lines string) {
		if len(lines) < maxJoined/4 { // Longer texts may be split at other places.
			wantEqual(t, queued(t, lines, (*reader).line), queued(t, lines, (*reader).message))
		}
	})
}

func TestDeltaTextArrivesWhole(t *testing.T) {
	rapid.Check(t, func(rt *rapid.T) {
		texts := rapid.SliceOfN(rapid.String(), 1, 10).Draw(rt, "texts")
		var lines []string
		for i, text := range texts {
			quoted, _ := json.Marshal(text)
			lines = append(lines, deltaLine("t", string(quoted[1:len(quoted)-1]), i))
		}
		if got := queued(t, strings.Join(lines, "\n"), (*reader).line); len(got) != 1 || got[0].Text != strings.Join(texts, "") {
			rt.Fatalf("got %+v", got)
		}
	})
}

func TestOutlineIsJSONOfTheSameForm(t *testing.T) {
	rapid.Check(t, func(rt *rapid.T) {
		type item struct {
			Text string
			List []string
			ID   string
		}
		var in, out struct {
			Params struct {
				Item   item
				Thread string
			}
		}
		text := rapid.StringOf(rapid.RuneFrom([]rune("a\"\\{}[],\né"))).Draw(rt, "text")
		in.Params.Item.Text = strings.Repeat(text, rapid.IntRange(0, 500).Draw(rt, "repeats"))
		for range rapid.IntRange(0, 1000).Draw(rt, "entries") {
			in.Params.Item.List = append(in.Params.Item.List, text)
		}
		in.Params.Item.ID, in.Params.Thread = "i", "t"
		line, _ := json.Marshal(in)
		var o outline
		cut := rapid.IntRange(0, len(line)).Draw(rt, "cut")
		o.write(line[:cut])
		o.write(line[cut:])
		if err := json.Unmarshal(o.out, &out); err != nil || out.Params.Item.ID+out.Params.Thread != "it" || len(o.out) > 8<<10 {
			rt.Fatalf("%v in %s", err, o.out)
		}
	})
}

// deltaStream holds deltas of a few words, for some threads in turn.
func deltaStream(threads, lines int) []byte {
	var stream []byte
	for i := range lines {
		word := []string{" the", " quick", " brown", " fox", " jumps", " over", " café", `.\n`}[i/threads%8]
		stream = append(append(stream, deltaLine(fmt.Sprintf("%036d", i%threads), word, i/100)...), '\n')
	}
	return stream
}

func TestDeltaLinesAreNotAllocatedFor(t *testing.T) {
	c := newClient(nil, nil, Options{})
	subscribe(t, c, fmt.Sprintf("%036d", 0))
	subscribe(t, c, fmt.Sprintf("%036d", 1))
	r, stream := newReader(c), deltaStream(2, 1000)
	allocations := testing.AllocsPerRun(10, func() {
		for line := range bytes.Lines(stream) {
			r.line(line[:len(line)-1])
		}
	})
	if allocations > 5 { // Only the joined text grows.
		t.Fatalf("%v allocations for 1000 lines", allocations)
	}
}

type replay struct {
	io.WriteCloser
	read func([]byte) (int, error)
}

func (r replay) Read(p []byte) (int, error) { return r.read(p) }

// BenchmarkDeltaLine measures one line from the transport's buffer to the consumer's hands.
func BenchmarkDeltaLine(b *testing.B) {
	for _, threads := range []int{1, 200} {
		b.Run(fmt.Sprint(threads, "-threads"), func(b *testing.B) {
			const lines = 4000
			stream, left := deltaStream(threads, lines), b.N
			var feeds []*feed
			var events []Event
			var source bytes.Reader
			c := newClient(replay{read: func(p []byte) (int, error) {
				if source.Len() == 0 && left > 0 {
					for _, f := range feeds {
						events, _ = f.Take(events[:0])
					}
					source.Reset(stream)
					left -= lines
				}
				return source.Read(p)
			}}, nil, Options{})
			for i := range threads {
				feeds = append(feeds, subscribe(b, c, fmt.Sprintf("%036d", i)))
			}
			b.ReportAllocs()
			b.ResetTimer()
			wantErr(b, newReader(c).run(), io.EOF)
		})
	}
}
