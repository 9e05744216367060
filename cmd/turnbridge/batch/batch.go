// Package batch reads jobs from JSON Lines.
package batch

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"iter"
	"slices"
	"strings"

	"github.com/turnbridge/turnbridge/bridge/client"
	"github.com/turnbridge/turnbridge/schema"
	"github.com/turnbridge/turnbridge/subjects"
)

// The limits on a batch.
const (
	MaxJobs  = 100_000
	MaxBytes = 256 << 20

	maxProblems = 10
)

// Job is one line of a batch.
type Job struct {
	Session string `json:"session"`
	schema.Job
}

// Batch holds jobs in the form that the client takes: a copy of many would be large.
type Batch struct {
	Jobs  []client.Submission
	Lines []int // of each job, from 1
}

// Parse checks every line. A line's fields replace those of the defaults.
//
// A job with no id gets one from its content, and from how often that content
// has occurred in its session. So a batch that is sent again, even reordered or
// with lines added, runs only the jobs that are new.
func Parse(text string, defaults Job) (*Batch, error) {
	if start := strings.TrimSpace(text); strings.HasPrefix(start, "[") || strings.HasPrefix(start, "{\n") {
		return nil, errors.New("this is JSON, not JSON Lines: put each job on one line of its own, as `jq -c` does")
	}
	count := 0
	for number := range lines(text) {
		if count++; count > MaxJobs {
			return nil, fmt.Errorf("line %d: a batch may have %d jobs; split the file", number, MaxJobs)
		}
	}
	base, err := json.Marshal(defaults)
	if err != nil {
		return nil, err
	}
	p := parser{base: base, occurrences: map[key]int{}, lineOf: map[key]int{}}
	b := &Batch{make([]client.Submission, 0, count), make([]int, 0, count)}
	var problems []error
	for number, line := range lines(text) {
		job, err := p.parse(number, line)
		if err == nil {
			b.Jobs, b.Lines = append(b.Jobs, client.Submission{Session: job.Session, Job: job.Job}), append(b.Lines, number)
		} else if problems = append(problems, fmt.Errorf("line %d: %w", number, err)); len(problems) == maxProblems {
			problems = append(problems, errors.New("later lines were not checked"))
			break
		}
	}
	if len(problems) > 0 {
		return nil, errors.Join(problems...)
	}
	if len(b.Jobs) == 0 {
		return nil, errors.New("it has no jobs")
	}
	return b, nil
}

// lines yields the lines that are not blank, with their numbers.
func lines(text string) iter.Seq2[int, string] {
	return func(yield func(int, string) bool) {
		number := 0
		for line := range strings.Lines(text) {
			number++
			// Files joined by cat keep each one's BOM.
			if line = strings.TrimSpace(strings.TrimPrefix(line, "\ufeff")); line != "" && !yield(number, line) {
				return
			}
		}
	}
}

type key struct{ session, name string }

type parser struct {
	base        []byte      // the defaults, decoded anew for each line so that no two jobs share memory
	occurrences map[key]int // by digest
	lineOf      map[key]int // by id
}

func (p parser) parse(number int, line string) (Job, error) {
	var job Job
	if !strings.HasPrefix(line, "{") {
		return job, errors.New(`is not a JSON object such as {"prompt":"..."}`)
	}
	if len(line) > schema.MaxBody {
		return job, fmt.Errorf("has %d bytes; the limit is %d", len(line), schema.MaxBody)
	}
	if err := json.Unmarshal(p.base, &job); err != nil {
		return job, err
	}
	hidden := slices.Clone(job.DenyRead)
	if err := schema.DecodeStrict([]byte(line), &job); err != nil {
		return job, errors.New(strings.TrimPrefix(err.Error(), "body: "))
	}
	// A line adds to the paths that the command line hides; it cannot uncover one.
	if !slices.Equal(hidden, job.DenyRead) {
		job.DenyRead = append(hidden, job.DenyRead...)
	}
	if err := job.Normalize(); err != nil {
		return job, err
	}
	job.Metadata = sorted(job.Metadata)
	if job.Session == "" {
		return job, errors.New(`has no "session", and --session is not given`)
	}
	if err := subjects.CheckSession(job.Session); err != nil {
		return job, err
	}
	if job.ID == "" {
		content, err := json.Marshal(job.Job)
		if err != nil {
			return job, err
		}
		digest := key{job.Session, schema.Digest(content)}
		p.occurrences[digest]++
		job.ID = fmt.Sprintf("batch-%.20s-%d", digest.name, p.occurrences[digest])
	}
	id := key{job.Session, job.ID}
	if first, taken := p.lineOf[id]; taken {
		return job, fmt.Errorf("id: %q is also that of line %d", job.ID, first)
	}
	p.lineOf[id] = number
	return job, nil
}

// sorted puts an object's keys in order, since programs that write a batch may
// not keep one. A schema's order is left alone: the model answers in it.
func sorted(object json.RawMessage) json.RawMessage {
	dec := json.NewDecoder(bytes.NewReader(object))
	dec.UseNumber()
	var value any
	if dec.Decode(&value) != nil {
		return object
	}
	var out bytes.Buffer
	enc := json.NewEncoder(&out)
	enc.SetEscapeHTML(false)
	_ = enc.Encode(value) // it was just decoded
	return bytes.TrimSpace(out.Bytes())
}

// Resembles reports whether text starts as a batch does.
func Resembles(text string) bool {
	first, _, _ := strings.Cut(strings.TrimSpace(text), "\n")
	var job Job
	return json.Unmarshal([]byte(first), &job) == nil && job.Prompt+job.PromptFile != ""
}
