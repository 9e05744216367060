package profile

import (
	"fmt"
	"os"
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

func TestNoJobCanSwapWhatAnotherWritesInTheTemporaryDirectory(t *testing.T) {
	w := newWorld(t)
	base := realPath(t.TempDir())
	w.space = filepath.Dir(filepath.Dir(w.write(base+"/deep/space/theirs/file", "")))
	w.write(base+"/deep/space/mine/file", "")
	w.write(base+"/user/tmp/file", "")
	t.Setenv("TMPDIR", base+"/user/tmp")
	inside, checkout := w.request(schema.WorkspaceWrite), w.request(schema.WorkspaceWrite)
	inside.Cwd = filepath.Join(w.space, "mine")
	checkout.Repo, checkout.Root = "app", filepath.Dir(w.write(filepath.Join(w.config.StateDir, Shelf("mine"), "mine", "file"), ""))
	checkout.Cwd = checkout.Root
	script := fmt.Sprintf(`for d in deep deep/space deep/space/theirs user user/tmp; do mv %s/$d %[1]s/$d.old && echo moved; done 2>/dev/null;`, base) +
		tryWrites("here", base+"/user/tmp/new", base+"/beside", w.space+"/new")
	for _, req := range []Request{inside, checkout} {
		expect(t, w.run(w.start(req), model.Exec(script)), "!moved\n", "wrote here.", "/user/tmp/new.", "/beside.", "!/space/new.")
	}

	// Other jobs could swap the directories above a path that only this one hides.
	inside.DenyRead = []string{w.write(base+"/notes/private/key", secret)}
	if writable := w.spec(inside).Writable(); nearest(writable, base+"/notes/private") != base {
		t.Errorf("the writable paths are %q", writable)
	}
	thread := w.start(inside)
	w.run(thread, model.Exec(fmt.Sprintf("cd %s; mv notes/private notes/open; mv notes open", base)))
	expect(t, w.run(thread, model.Exec("grep -rs planted "+base+"; echo searched")), "searched\n", "!"+secret)
}

func TestAGrantOfWhatAnyJobCouldSwapIsRefused(t *testing.T) {
	w := newWorld(t)
	w.link("space", "shortcut")
	writing, reading := w.spec(w.request(schema.WorkspaceWrite)), w.spec(w.request(schema.ReadOnly))
	req := w.request(schema.WorkspaceWrite)
	req.Cwd = filepath.Dir(w.write("space/a/file", ""))
	private := filepath.Dir(w.write(realPath(t.TempDir())+"/private/key", ""))
	req.DenyRead = []string{private + "/key"}
	inner := w.spec(req)
	for _, c := range []struct {
		spec    Spec
		path    string
		refused bool
	}{
		{writing, w.space + "/build", true}, {writing, w.dir + "/shortcut/build", true}, {writing, "/tmp/cache", true},
		{writing, w.space, false}, {writing, w.space + "/.git/objects", false}, {writing, w.dir + "/elsewhere", false},
		{reading, w.space + "/build", true}, {reading, "/tmp/cache", true}, {reading, w.space, false}, {reading, "/tmp", false},
		{inner, w.space + "/b/out", true}, {inner, w.space + "/a/.git/objects", false}, {inner, w.space + "/a", false}, {inner, private + "/out", true},
	} {
		if objection := c.spec.Objection(fmt.Appendf(nil, `{"fileSystem":{"write":[%q]}}`, c.path)); (objection != "") != c.refused {
			t.Errorf("%s: the objection is %q", c.path, objection)
		}
	}
}

func TestAJobCannotRedirectALinkedTMPDIR(t *testing.T) {
	link := filepath.Join(realPath(t.TempDir()), "scratch")
	w := newWorld(t)
	outside := filepath.Dir(w.write("outside/file", ""))
	w.check(os.Symlink(filepath.Dir(w.write("scratch/file", "")), link))
	t.Setenv("TMPDIR", link)
	thread := w.start(w.request(schema.WorkspaceWrite))
	w.run(thread, model.Exec(fmt.Sprintf("ln -sfn %s %s", outside, link)))
	expect(t, w.run(thread, model.Exec(tryWrites("$TMPDIR/mine", outside+"/new"))), "/scratch/mine.", "!/new.")
}

// So `make run` has them.
func TestAJobCannotReplaceProgramsThatLieInTheWorkspace(t *testing.T) {
	w := newWorld(t)
	pkg := filepath.Dir(filepath.Dir(realPath(w.config.Bin)))
	w.host(fmt.Sprintf("mkdir space/tools space/links; cp -rL %s space/tools/codex; ln -s ../tools/codex/bin/codex space/links", pkg))
	w.config.Bin, w.config.Programs = w.space+"/links/codex", []string{w.write("space/bin/worker", "")}
	thread := w.start(w.request(schema.WorkspaceWrite))
	script := `for p in tools/codex/bin/codex tools/codex/bin tools/codex tools links/codex links bin/worker bin; do mv $p $p.old && echo moved; done 2>/dev/null;`
	expect(t, w.run(thread, model.Exec(script+tryWrites("bin/worker", "bin/other", "tools/codex/bin/new"))), "!moved\n", "!/worker.", "!/new.", "bin/other.")
	if path := w.profile.Command().Path; path != w.config.Bin {
		t.Errorf("a shim, which goes by its name, would be started as %s", path)
	}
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
