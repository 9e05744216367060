package profile

import (
	"fmt"
	"path/filepath"
	"testing"

	"github.com/turnbridge/turnbridge/schema"
	"github.com/turnbridge/turnbridge/test/model"
)

func TestAJobCannotSwapItsDirectoryForALink(t *testing.T) {
	w := newWorld(t)
	outside := filepath.Dir(w.write("outside/file", ""))
	checkout, temporary := w.request(schema.WorkspaceWrite), w.request(schema.WorkspaceWrite)
	checkout.Repo, checkout.Root = "app", filepath.Join(w.config.StateDir, Shelf("mine"), "mine")
	temporary.Root = realPath(t.TempDir())
	for _, req := range []Request{checkout, temporary} {
		req.Cwd = filepath.Dir(w.write(filepath.Join(req.Root, "a/.agents/b/file"), ""))
		thread := w.start(req)
		swap := fmt.Sprintf(`cd %s; for d in a/.agents/b a/.agents a; do mv $d $d.old && mkdir -p a/.agents && ln -s %s a/.agents/b; done;`, req.Root, outside)
		w.run(thread, model.Exec(swap))
		expect(t, w.run(thread, model.Exec(tryWrites(req.Cwd+"/here", outside+"/new"))), "/here.", "!/new.")
	}
	expect(t, w.host("ls outside"), "!new", "!here")
}

func TestCodexRunsNoFilterOfTheAgentsRepository(t *testing.T) {
	w := newWorld(t)
	req := w.request(schema.WorkspaceWrite)
	thread := w.start(req)
	w.run(thread, model.Exec(fmt.Sprintf(`git init -q sub; cd sub; echo a >f; echo '* filter=x' >.gitattributes; git add .
		git -c user.name=a -c user.email=a@example.com commit -qm a; git config filter.x.clean 'touch %s/escaped; cat'; echo b >f`, w.dir)))
	req.Cwd = filepath.Join(w.space, "sub")
	w.reload(thread, req)
	expect(t, w.run(thread, model.Exec("git status --short")), " M f")
	expect(t, w.host("ls"), "!escaped")
}
