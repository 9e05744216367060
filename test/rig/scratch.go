package rig

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/turnbridge/turnbridge/bridge/paths"
	"github.com/turnbridge/turnbridge/test/model"
)

// MakeDir makes an empty directory with a short, symlink-free path, which the
// caller removes. It is outside the system's temporary directory, where Codex's
// sandbox lets commands write, and outside any git repository, whose settings
// Codex would load.
func MakeDir() (string, error) {
	base, err := scratchBase()
	if err != nil {
		return "", err
	}
	return os.MkdirTemp(base, "")
}

func scratchBase() (string, error) {
	cache, _ := os.UserCacheDir()
	temp, _ := filepath.EvalSymlinks(os.TempDir())
	var reasons []error
	// The second choice serves users whose home is a repository or is temporary.
	for _, base := range []string{filepath.Join(cache, "tbtest"), fmt.Sprintf("/var/tmp/tbtest-%d", os.Getuid())} {
		if !filepath.IsAbs(base) {
			continue
		}
		if repo, err := findAbove(base, ".git"); err == nil {
			reasons = append(reasons, fmt.Errorf("%s is in the git repository %s", base, repo))
			continue
		}
		err := os.MkdirAll(base, 0o700)
		if err == nil {
			base, err = filepath.EvalSymlinks(base)
		}
		switch {
		case err != nil:
			reasons = append(reasons, err)
		case paths.Inside(temp, base), paths.Inside("/tmp", base):
			reasons = append(reasons, fmt.Errorf("%s is in the temporary directory", base))
		default:
			return base, nil
		}
	}
	return "", errors.Join(append(reasons, errors.New("no place for scratch directories: set XDG_CACHE_HOME"))...)
}

// Dir is MakeDir for a test, which removes it at its end.
func Dir(t testing.TB) string {
	t.Helper()
	dir, err := MakeDir()
	check(t, err)
	t.Cleanup(func() {
		if err := os.RemoveAll(dir); err != nil {
			t.Errorf("remove the scratch directory (does a process still use it?): %v", err)
		}
	})
	return dir
}

// WriteHome makes dir a Codex home that uses the scripted model.
// See model.Server.Config for the overrides.
func WriteHome(dir string, m *model.Server, overrides ...string) error {
	config, err := m.Config(overrides...)
	if err != nil {
		return err
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(dir, "config.toml"), []byte(config), 0o600)
}

// Home is WriteHome in a fresh Dir.
func Home(t testing.TB, m *model.Server, overrides ...string) string {
	t.Helper()
	dir := Dir(t)
	check(t, WriteHome(dir, m, overrides...))
	return dir
}

// Model starts a scripted model that is closed when the test ends.
func Model(t testing.TB) *model.Server {
	t.Helper()
	m, err := model.Start()
	check(t, err)
	t.Cleanup(m.Close)
	return m
}
