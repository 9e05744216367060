package schema

import (
	"cmp"
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"
)

// SeqID is the id of a job or message that names none: its receipt's seq.
func SeqID(seq uint64) string { return "seq-" + strconv.FormatUint(seq, 10) }

// WakeID is the id of the job that the mail with this seq starts.
func WakeID(seq uint64) string { return "wake-" + strconv.FormatUint(seq, 10) }

// TerminalID stands for the job in the events of a turn that an attached
// thread's owner started.
func TerminalID(turn string) string { return "terminal-" + turn }

// ParseSeqID is the reverse of [SeqID].
func ParseSeqID(id string) (seq uint64, ok bool) {
	seq, err := strconv.ParseUint(strings.TrimPrefix(id, "seq-"), 10, 64)
	return seq, err == nil && id == SeqID(seq)
}

var givenID = regexp.MustCompile(`^(seq|wake)-[0-9]+$`)

func checkID(id string) error {
	if givenID.MatchString(id) {
		return fmt.Errorf("id: %q has the form of the ids that turnbridge gives; choose another", id)
	}
	return checkName("id", id)
}

func checkName(field, name string) error {
	if strings.ContainsFunc(name, unicode.IsControl) {
		return fmt.Errorf("%s: holds a control character", field)
	}
	return atMost(field, len(name), MaxName, "bytes")
}

// checkObject also turns null into absence.
func checkObject(field string, raw *json.RawMessage, limit int) error {
	if string(*raw) == "null" {
		*raw = nil
	}
	if len(*raw) > 0 && (*raw)[0] != '{' {
		return fmt.Errorf("%s: must be a JSON object", field)
	}
	return atMost(field, len(*raw), limit, "bytes")
}

func atMost(field string, n, limit int, unit string) error {
	if n > limit {
		return fmt.Errorf("%s: has %d %s; the limit is %d", field, n, unit, limit)
	}
	return nil
}

func keyword[T ~string](s T) T { return T(strings.ToLower(strings.TrimSpace(string(s)))) }

func oneOf[T ~string](field string, value *T, allowed []T) error {
	if *value = keyword(*value); !slices.Contains(allowed, *value) {
		return fmt.Errorf("%s: %.40q is not one of %q", field, *value, allowed)
	}
	return nil
}

func optional[T ~string](field string, value *T, allowed []T) error {
	if *value == "" {
		return nil
	}
	return oneOf(field, value, allowed)
}

func firstError(errs ...error) error { return cmp.Or(errs...) }
