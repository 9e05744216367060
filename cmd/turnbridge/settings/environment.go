package settings

import (
	"errors"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"
	"github.com/kelseyhightower/envconfig"
)

const (
	program = "TURNBRIDGE"
	prefix  = program + "_"
	// jobVariable is no setting, but the worker gives it to the token command.
	jobVariable = prefix + "JOB"
)

func invalid(name string, err error) error { return fmt.Errorf("%s%s: %w", prefix, name, err) }

// Names lists the variables, with their prefix.
func Names() []string {
	var list strings.Builder
	_ = envconfig.Usagef(program, &Settings{}, &list, "{{range .}}{{usage_key .}} {{end}}") // the template is fixed
	return strings.Fields(list.String())
}

// Kubernetes sets these for each Service whose name starts with turnbridge.
var serviceLink = regexp.MustCompile(`^\w+_(SERVICE_HOST=|SERVICE_PORT(_\w+)?=|PORT=(tcp|udp)://|PORT_\d+_(TCP|UDP)\w*=)`)

func process(s *Settings) error {
	known := Names()
	var errs []error
	for _, entry := range os.Environ() {
		name, value, _ := strings.Cut(entry, "=")
		// A file of variables that was saved with a BOM puts it before the first name.
		folded := strings.ToUpper(strings.TrimPrefix(name, "\ufeff"))
		switch value = strings.TrimSpace(value); {
		case !strings.HasPrefix(folded, prefix), name == jobVariable, serviceLink.MatchString(entry):
		case !slices.Contains(known, name):
			errs = append(errs, unknown(name, folded, known))
		case value == "": // to envconfig, an empty variable is set, and beats the default
			errs = append(errs, os.Unsetenv(name))
		default:
			errs = append(errs, os.Setenv(name, value))
		}
	}
	if err := errors.Join(errs...); err != nil {
		return err
	}
	err := envconfig.Process(program, s)
	// Its own message would quote the value, which may be a secret.
	if parse, ok := errors.AsType[*envconfig.ParseError](err); ok {
		return fmt.Errorf("%s: %w", parse.KeyName, parse.Err)
	}
	return err
}

func unknown(name, folded string, known []string) error {
	distance := func(candidate string) int {
		if strings.Contains(candidate[len(prefix):], folded[len(prefix):]) && candidate != folded {
			return 2
		}
		return levenshtein.ComputeDistance(folded, candidate)
	}
	nearest := slices.MinFunc(known, func(a, b string) int { return distance(a) - distance(b) })
	if distance(nearest) > 4 {
		return fmt.Errorf("%+q is not a setting; docs/settings.md lists them", name)
	}
	return fmt.Errorf("%+q is not a setting; did you mean %s?", name, nearest)
}
