package workload_test

import (
	"bytes"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"tensorfs/integration/internal/harness"
)

func TestImportingAgainChangesNothing(t *testing.T) {
	older, newer := save(t, "a.log", conv+" 1, 5\n"), save(t, "b.log", conv+" 2, 9\n")
	s := storeWith(t, older, newer, older)
	state := func() string { return s.Run("workload", "sources", "--json") + s.Run("workload", "ls", "--json") }
	before, journal := state(), must(harness.ReadFiles(filepath.Join(s.Dir, "journal")))
	s.Run("workload", "import", older)
	journal.Check(t, filepath.Join(s.Dir, "journal"))
	equal(t, strings.Contains(s.Run("workload", "import", save(t, "renamed.log", read(older))), "already"), true)
	equal(t, state(), before)
	equal(t, ls(s)[0].Variants[0].Results[0].Schedule, 2)
}

func TestRemoveGCAndReindex(t *testing.T) {
	kept := "\ufefftitle\r\n" + conv + "  net\r\n"
	s := storeWith(t, save(t, "a.log", kept), save(t, "b.log", dense), save(t, "b.log", conv+" 1, 1"))
	var sources []struct{ ID string }
	s.JSON(&sources, "workload", "sources")
	refused(t, s.Try("workload", "rm", "b.log"), "2 sources match")
	refused(t, s.Try("workload", "rm", "a.log", "c.log"), `"c.log"`)
	before := ls(s)
	s.Run("gc")
	must(0, os.Remove(filepath.Join(s.Dir, "index.db")))
	s.Run("reindex")
	equal(t, ls(s), before)

	s.Run("workload", "rm", sources[1].ID[:8], sources[2].ID)
	s.Run("gc")
	s.Run("reindex")
	s.Run("verify")
	equal(t, ls(s), ls(storeWith(t, save(t, "a.log", kept))))
	harness.Files{"a.log": []byte(kept)}.Check(t, export(s, "--source", "a.log"))

	s.Run("workload", "rm", "a.log")
	s.Run("gc")
	equal(t, ls(s), []row{})
	equal(t, len(must(harness.ReadFiles(filepath.Join(s.Dir, "packs")))), 0)
}

func TestDamageIsFoundAndHealed(t *testing.T) {
	log := save(t, "a.log", conv+" net\n")
	s := storeWith(t, log)
	s.DropParity()
	before, packs := ls(s), filepath.Join(s.Dir, "packs")
	for name, data := range must(harness.ReadFiles(packs)) {
		must(0, os.Remove(filepath.Join(packs, name)))
		harness.Files{name: bytes.Replace(data, []byte(" net"), []byte(" nut"), 1)}.Write(t, packs)
	}
	verified := s.Try("verify")
	equal(t, []any{verified.Code, strings.Contains(verified.Stdout+verified.Stderr, "a.log")}, []any{1, true})
	refused(t, s.Try("workload", "ls"), "import it again")
	s.Run("workload", "import", log)
	s.Run("verify")
	equal(t, ls(s), before)
}

func TestMount(t *testing.T) {
	s := harness.NewStore(t)
	m := s.Mount()
	equal(t, read(m.Path("workloads/all/shapes.log")), "")
	s.Run("workload", "import", sample(t, "cpu-shapes.log"), sample(t, "cpu-tune.log"), sample(t, "autotvm-llvm.log"), sample(t, mobileNet))
	for dir, flags := range map[string][]string{
		"all": nil, "untuned": {"--untuned"}, "models/resnet18_v1": {"--model", "resnet18_v1"},
	} {
		must(harness.ReadFiles(export(s, flags...))).Check(t, m.Path("workloads", dir))
	}
	equal(t, len(must(os.ReadDir(m.Path("workloads/models")))), 10)
	equal(t, len(sortedLines(read(m.Path("workloads/models/resnet18_v1/shapes.log")))), 12)
	var sources []struct{ ID string }
	s.JSON(&sources, "workload", "sources")
	must(harness.ReadFiles(sample(t, mobileNet))).Check(t, m.Path("workloads/sources", sources[3].ID[:12]))

	s.Run("workload", "rm", "cpu-shapes.log")
	_, err := os.Stat(m.Path("workloads/models/resnet18_v1"))
	equal(t, os.IsNotExist(err), true)
}

// rsync goes by size and whole seconds, and these changes come faster and keep the size.
func TestTimesMoveWithEachChangeAndOnlyThen(t *testing.T) {
	s := storeWith(t, save(t, "1", conv+" 1, 1"))
	m := s.Mount()
	modified := func() time.Time { return must(os.Stat(m.Path("workloads/all/tune.log"))).ModTime() }
	last := modified()
	for _, step := range []struct{ verb, source, want string }{
		{"import", save(t, "2", conv+" 2, 1"), "2"},
		{"import", save(t, "3", conv+" 3, 1"), "3"},
		{"rm", "3", "2"},
		{"rm", "2", "1"},
		{"import", save(t, "3", conv+" 3, 1"), "3"},
	} {
		s.Run("workload", step.verb, step.source)
		equal(t, read(m.Path("workloads/all/tune.log")), conv+" "+step.want+", 1\n")
		if modified().Sub(last) < time.Second {
			t.Fatalf("%+v moved the time from %v to %v", step, last, modified())
		}
		last = modified()
	}
	equal(t, m.Stop(), nil)
	s.Run("add", save(t, "model", "weights"))
	s.Run("gc")
	s.Run("reindex")
	m = s.Mount()
	equal(t, modified(), last)
}
