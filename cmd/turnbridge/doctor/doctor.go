// Package doctor checks what a worker depends on, by trying it.
package doctor

import (
	"fmt"
	"strings"
)

// Status is how a check came out.
type Status string

// The statuses. Only Failed stops a worker from doing its work.
const (
	OK      Status = "ok"
	Warning Status = "warn"
	Failed  Status = "fail"
)

// Check is one finding.
type Check struct {
	Name   string `json:"check"`
	Status Status `json:"status"`
	Detail string `json:"detail"`
	Mend   string `json:"mend,omitempty"`
}

// Pass is a check that found all well.
func Pass(name, format string, args ...any) Check {
	return Check{Name: name, Status: OK, Detail: fmt.Sprintf(format, args...)}
}

// Fail is a check that failed, and what to do about it.
func Fail(name string, err error, mend string) Check {
	return Check{Name: name, Status: Failed, Detail: strings.Join(strings.Fields(err.Error()), " "), Mend: mend}
}

func warn(name string, err error, mend string) Check {
	check := Fail(name, err, mend)
	check.Status = Warning
	return check
}
