package profile

import (
	"cmp"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"
)

// Credential stores, by the directory that they are relative to.
var (
	homeStores = strings.Fields(`
		.ssh .gnupg .password-store .aws .azure .oci .kube .docker .gsutil .boto .s3cfg .vault-token
		.netrc _netrc .git-credentials .git-credential-cache .npmrc .pypirc .gem/credentials
		.cargo/credentials .cargo/credentials.toml .terraformrc .terraform.d/credentials.tfrc.json
		.pgpass .my.cnf .nsc .nkeys .codex .claude/.credentials.json .claude.json .bash_history .zsh_history`)
	configStores = strings.Fields(`
		gcloud gh hub glab-cli github-copilot git/credentials nats doctl rclone op sops
		containers/auth.json helm/registry turnbridge`)
	dataStores    = strings.Fields(`nats keyrings`)
	runtimeStores = strings.Fields(`bus keyring gnupg gcr docker.sock podman containers/auth.json`)
	systemStores  = strings.Fields(`/run/secrets /var/run/secrets /var/run/docker.sock`)
	// storeVariables are those with which tools are told of a store elsewhere.
	storeVariables = strings.Fields(`
		SSH_AUTH_SOCK GNUPGHOME AWS_SHARED_CREDENTIALS_FILE AWS_CONFIG_FILE AWS_WEB_IDENTITY_TOKEN_FILE
		GOOGLE_APPLICATION_CREDENTIALS CLOUDSDK_CONFIG AZURE_CONFIG_DIR AZURE_FEDERATED_TOKEN_FILE KUBECONFIG
		DOCKER_CONFIG GH_CONFIG_DIR NETRC NPM_CONFIG_USERCONFIG NATS_CREDS NATS_NKEY NATS_KEY NKEYS_PATH NSC_HOME
		CREDENTIALS_DIRECTORY CODEX_HOME`)
)

// In the Codex home everything is hidden but what commands need, or what holds
// nothing private. The patterns also catch the files that Codex makes later.
var (
	openInCodexHome = strings.Fields(`
		skills plugins vendor_imports prompts packages bin tmp AGENTS.md AGENTS.override.md
		installation_id thread-writer-locks .sandbox_migration .personality_migration`)
	codexHomePatterns = []string{"*.sqlite*", "*.json*", "*.toml*"}
)

// privatePaths knows what no job may read. A denial of a missing path would have
// Codex put a placeholder there, and one through a link would stop approved
// commands, so it lists only real paths that exist.
type privatePaths struct {
	candidates []string
	codexHome  string
	// open stays readable even where it lies in something hidden.
	open []string
	// patterns are the denials that Codex expands before each command.
	patterns []string

	mu sync.Mutex
	// linked holds every target seen, so that removing a link uncovers nothing.
	linked  map[string]bool
	found   []string
	stamps  map[string]time.Time // of the directories on which found depends
	expires time.Time
}

func (p *Profile) newPrivatePaths() *privatePaths {
	home := p.config.Home
	s := &privatePaths{codexHome: home, open: []string{home}, linked: map[string]bool{}}
	if filepath.IsAbs(p.config.Bin) {
		// The sandbox runs Codex's own binary, and the tools in the package around it.
		bin := realPath(p.config.Bin)
		dir := filepath.Dir(bin)
		if _, err := os.Stat(filepath.Join(dir, "..", "codex-package.json")); err == nil {
			s.open = append(s.open, filepath.Dir(dir))
		}
		s.open = append(s.open, bin)
	}
	for _, pattern := range codexHomePatterns {
		s.patterns = append(s.patterns, filepath.Join(home, pattern))
	}
	if dir := cmp.Or(p.user.SQLiteHome, os.Getenv("CODEX_SQLITE_HOME")); dir != "" {
		s.patterns = append(s.patterns, filepath.Join(realPath(p.resolve(home, dir)), codexHomePatterns[0]))
	}
	if p.user.LogDir != "" {
		s.patterns = append(s.patterns, filepath.Join(realPath(p.resolve(home, p.user.LogDir)), "codex*.log"))
	}

	paths := slices.Concat([]string{p.config.StateDir}, p.config.Secrets, systemStores)
	add := func(dir string, names ...string) {
		for _, name := range names {
			if filepath.IsAbs(dir) {
				paths = append(paths, filepath.Join(dir, name))
			}
		}
	}
	add(p.userHome, homeStores...)
	add(filepath.Join(p.userHome, ".config"), configStores...)
	add(os.Getenv("XDG_CONFIG_HOME"), configStores...)
	add(filepath.Join(p.userHome, ".local", "share"), dataStores...)
	add(os.Getenv("XDG_DATA_HOME"), dataStores...)
	add(filepath.Join(p.userHome, ".local", "state"), "turnbridge")
	add(os.Getenv("XDG_RUNTIME_DIR"), runtimeStores...)
	for _, name := range storeVariables {
		paths = append(paths, filepath.SplitList(os.Getenv(name))...)
	}
	for _, path := range trimmed(paths) {
		if abs, err := filepath.Abs(p.expand(path)); err == nil {
			s.candidates = append(s.candidates, abs)
		}
	}
	return s
}

// resolve returns path, which may start with ~ or be relative to dir, as an absolute one.
func (p *Profile) resolve(dir, path string) string {
	if path = p.expand(path); filepath.IsAbs(path) {
		return filepath.Clean(path)
	}
	return filepath.Join(dir, path)
}

// list returns the paths, which the caller must not change. It searches again
// only when one of the directories that could hold them has changed.
func (s *privatePaths) list() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	fresh := time.Now().Before(s.expires)
	for dir, stamp := range s.stamps {
		fresh = fresh && modified(dir).Equal(stamp)
	}
	if !fresh {
		s.search()
	}
	return s.found
}

func modified(path string) time.Time {
	if info, err := os.Stat(path); err == nil {
		return info.ModTime()
	}
	return time.Time{}
}

func (s *privatePaths) search() {
	s.found, s.stamps, s.expires = nil, map[string]time.Time{}, time.Now().Add(10*time.Second)
	s.watch(s.codexHome)
	entries, _ := os.ReadDir(s.codexHome)
	for _, entry := range entries {
		name := entry.Name()
		covered := entry.Type().IsRegular() && slices.ContainsFunc(codexHomePatterns, func(pattern string) bool {
			matched, _ := filepath.Match(pattern, name)
			return matched
		})
		if !covered && !slices.Contains(openInCodexHome, name) && !strings.HasPrefix(name, ".tmp") {
			s.add(filepath.Join(s.codexHome, name))
		}
	}
	for _, path := range s.candidates {
		s.watch(filepath.Dir(path))
		if !s.add(path) {
			continue
		}
		// Dotfile managers leave links in a store, and the files elsewhere.
		entries, _ := os.ReadDir(path)
		for _, entry := range entries {
			if entry.Type()&fs.ModeSymlink != 0 && !slices.Contains(openInCodexHome, entry.Name()) {
				s.add(filepath.Join(path, entry.Name()))
			}
		}
	}
	for _, target := range slices.Collect(maps.Keys(s.linked)) {
		if !s.add(target) {
			delete(s.linked, target)
		}
	}
	slices.Sort(s.found)
	s.found = slices.Compact(s.found)
}

// watch notes the time of dir, or of the nearest directory above it that exists.
func (s *privatePaths) watch(dir string) {
	if _, seen := s.stamps[dir]; seen {
		return
	}
	stamp := modified(dir)
	if parent := filepath.Dir(dir); stamp.IsZero() && parent != dir {
		s.watch(parent)
		return
	}
	s.stamps[dir] = stamp
	// File times are coarse: a change just after a recent one may leave no trace.
	if time.Since(stamp).Abs() < 50*time.Millisecond {
		s.expires = time.Time{}
	}
}

// add notes the real path of what is at path, if there is anything to hide.
func (s *privatePaths) add(path string) bool {
	info, err := os.Stat(path)
	if err != nil || info.Mode()&fs.ModeDevice != 0 {
		return false
	}
	real := realPath(path)
	if real == s.codexHome {
		return false
	}
	// An SSH agent's directory goes when its user logs out. Only what is hidden whole may do that during a job.
	if agent, _ := filepath.Match("ssh-*/agent.*", filepath.Base(filepath.Dir(real))+"/"+filepath.Base(real)); agent {
		real = filepath.Dir(real)
	}
	if real != path {
		s.linked[real] = true
	}
	s.found = append(s.found, real)
	return true
}
