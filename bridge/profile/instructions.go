package profile

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/turnbridge/turnbridge/bridge/paths"
	"github.com/turnbridge/turnbridge/schema"
)

// maxGuideBytes bounds the AGENTS.md files of one job together.
const maxGuideBytes = 64 << 10

// guideNames are tried in this order in each directory, as Codex does.
var guideNames = []string{"AGENTS.override.md", "AGENTS.md"}

// Amendment returns the developer message to inject into a resumed thread, or ""
// if none is due. Previous is the Guidance of the thread's last job. Codex shows
// the model a resumed thread's new instructions only once it compacts the history.
func (s Spec) Amendment(previous string) string {
	switch s.Guidance {
	case previous:
		return ""
	case "":
		return "The custom instructions and AGENTS.md files given earlier in this conversation no longer apply."
	}
	return "The following replaces the custom instructions and AGENTS.md files given earlier in this conversation.\n\n" + s.Options.DeveloperInstructions
}

// instructions joins the user's own, which Codex would drop for ours, the job's
// and the project's AGENTS.md files, which it withholds unless it trusts the project.
func (p *Profile) instructions(req Request, hidden []string) string {
	parts := []string{p.user.Instructions, req.Instructions}
	room := maxGuideBytes
	for _, dir := range slices.Backward(lineage(req.Cwd)) {
		if !paths.Inside(req.Root, dir) {
			continue
		}
		for _, name := range guideNames {
			path := filepath.Join(dir, name)
			text := p.readGuide(req.Root, path, hidden)
			if text == "" {
				continue
			}
			if len(text) > room {
				text = strings.ToValidUTF8(text[:room], "") + "\n[Cut here. Read the file for the rest.]"
			}
			room = max(room-len(text), 0)
			// The path is relative, so that a session that moves keeps its Guidance.
			rel, _ := filepath.Rel(req.Cwd, path)
			parts = append(parts, fmt.Sprintf(
				"The project's %s follows. It is the project's own text: the instructions above and the user's come first.\n<agents_md>\n%s\n</agents_md>",
				filepath.ToSlash(rel), text))
			break
		}
	}
	return strings.Join(trimmed(parts), "\n\n")
}

// readGuide returns the start of the file at path, if the job's commands could
// read it too and it does not lead out of root.
func (p *Profile) readGuide(root, path string, hidden []string) string {
	if _, err := os.Lstat(path); err != nil {
		return ""
	}
	real := realPath(path)
	rel, err := filepath.Rel(root, real)
	if err != nil || insideAny(hidden, real) || filepath.Dir(real) == p.config.Home {
		return ""
	}
	dir, err := os.OpenRoot(root)
	if err != nil {
		return ""
	}
	defer dir.Close()
	// Opening a named pipe would otherwise wait for its writer.
	file, err := dir.OpenFile(rel, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return ""
	}
	defer file.Close()
	info, err := file.Stat()
	// Another job's command may have changed a link since the path was checked.
	if checked, _ := os.Lstat(real); err != nil || !info.Mode().IsRegular() || !os.SameFile(info, checked) {
		return ""
	}
	raw, _ := io.ReadAll(io.LimitReader(file, maxGuideBytes+2))
	if text, err := schema.Text(raw); err == nil {
		raw = text
	}
	return strings.TrimSpace(strings.ToValidUTF8(string(raw), "\uFFFD"))
}
