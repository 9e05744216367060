package settings

import (
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
)

// Duration is a positive length of time. It may begin with a number of days.
type Duration time.Duration

var days = regexp.MustCompile(`^([0-9.]+)d(.*)$`)

// Set implements envconfig.Setter and pflag.Value.
func (d *Duration) Set(value string) error {
	text := strings.ToLower(strings.ReplaceAll(value, " ", ""))
	if m := days.FindStringSubmatch(text); m != nil {
		if n, err := strconv.ParseFloat(m[1], 64); err == nil {
			text = fmt.Sprintf("%fh%s", n*24, m[2])
		}
	}
	parsed, err := time.ParseDuration(text)
	if err != nil || parsed <= 0 {
		return fmt.Errorf("%.40q is not a positive duration with a unit, such as 90s, 1h30m or 7d", value)
	}
	*d = Duration(parsed)
	return nil
}

func (d Duration) String() string {
	if d == 0 {
		return ""
	}
	return d.Value().String()
}

// Type implements pflag.Value.
func (Duration) Type() string { return "duration" }

// Value returns the standard type.
func (d Duration) Value() time.Duration { return time.Duration(d) }

// Size is a number of bytes, at least a mebibyte.
type Size int64

// Set implements envconfig.Setter.
func (s *Size) Set(value string) error {
	n, err := humanize.ParseBytes(value)
	// The library drops commas, which would read 1,5GiB as 15GiB.
	if err != nil || strings.Contains(value, ",") || n < humanize.MiByte || n > math.MaxInt64 {
		return fmt.Errorf("%.40q is not a size of 1MiB or more, such as 512MiB or 1.5GB", value)
	}
	*s = Size(n)
	return nil
}

// Count is a positive decimal number.
type Count int

// Set implements envconfig.Setter.
func (c *Count) Set(value string) error {
	n, err := strconv.ParseInt(value, 10, 32)
	if err != nil || n < 1 {
		return fmt.Errorf("%.40q is not a positive whole number", value)
	}
	*c = Count(n)
	return nil
}

// Switch is on or off.
type Switch bool

// Set implements envconfig.Setter.
func (s *Switch) Set(value string) error {
	switch strings.ToLower(value) {
	case "true", "yes", "on", "1":
		*s = true
	case "false", "no", "off", "0":
		*s = false
	default:
		return fmt.Errorf("%.40q is neither true nor false", value)
	}
	return nil
}

// Path is an absolute path. A leading ~ is expanded, since files of variables do not.
type Path string

// Set implements envconfig.Setter.
func (p *Path) Set(value string) error {
	if value == "~" || strings.HasPrefix(value, "~/") {
		home, err := os.UserHomeDir()
		if err != nil {
			return err
		}
		value = home + value[1:]
	}
	abs, err := filepath.Abs(value)
	*p = Path(abs)
	return err
}

// List is distinct items, with commas or line breaks between them.
type List []string

// Set implements envconfig.Setter.
func (l *List) Set(value string) error {
	for item := range strings.FieldsFuncSeq(value, func(r rune) bool { return r == ',' || r == '\n' }) {
		if item = strings.TrimSpace(item); item != "" && !slices.Contains(*l, item) {
			*l = append(*l, item)
		}
	}
	return nil
}

// Repos maps names to git URLs.
type Repos map[string]string

var repoName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._/-]*$`)

// Set implements envconfig.Setter. Its errors quote no URL, which may hold a password.
func (r *Repos) Set(value string) error {
	var items List
	_ = items.Set(value)
	*r = Repos{}
	for i, item := range items {
		name, url, _ := strings.Cut(item, "=")
		name, url = strings.TrimSpace(name), strings.TrimSpace(url)
		switch {
		case url == "" || !repoName.MatchString(name):
			return fmt.Errorf("item %d is not name=url", i+1)
		case (*r)[name] != "":
			return errors.New(name + " is named twice")
		}
		(*r)[name] = url
	}
	return nil
}
