package add_test

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"tensorfs/store"
	. "tensorfs/store/internal/testutil/modeltest"
	. "tensorfs/store/internal/testutil/storetest"
)

// stateOf describes all under dir, which need not exist.
func stateOf(dir string) (state string) {
	_ = filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err == nil {
			info := Must(entry.Info())
			state += fmt.Sprintln(path, info.Size(), info.ModTime())
		}
		return err
	})
	return state
}

func figures(all ...store.Added) (text string) {
	for _, a := range all {
		text += fmt.Sprintln(a.Ref(), a.Layout, a.Size, a.Held, a.Stored, a.Healed, a.Unchanged)
	}
	return text
}

func TestADryRunSaysWhatAddDoesAndWritesNothing(t *testing.T) {
	base, other := Weights("w", 1, 300_000), Weights("v", 2, 50_000)
	s := OpenStore(t)
	for _, step := range []struct {
		what   string
		dir    string
		damage bool
	}{
		{what: "into no store", dir: Model(base).Write(t)},
		{what: "a delta", dir: Model(base.Tuned(1), other).Write(t)},
		{what: "the same again", dir: Model(base.Tuned(1), other).Write(t)},
		{what: "over damage", dir: Model(base, other).Write(t), damage: true},
	} {
		if step.damage {
			for _, pack := range Must(filepath.Glob(s.Dir() + "/packs/*")) {
				data := Must(os.ReadFile(pack))
				data[len(data)/2]++
				Check(t, os.WriteFile(pack, data, 0))
			}
		}
		before := stateOf(s.Dir())
		dry := Must(s.Add(t.Context(), step.dir, store.AddOptions{Name: "m", DryRun: true}))
		if after := stateOf(s.Dir()); after != before {
			t.Fatalf("%s: the store was\n%s and is\n%s", step.what, before, after)
		}
		wet := Must(s.Add(t.Context(), step.dir, store.AddOptions{Name: "m"}))
		if step.damage {
			dry.Healed = min(dry.Healed, wet.Healed) // one mend may cure several objects
		}
		if figures(dry) != figures(wet) {
			t.Errorf("%s: a dry run says %s, and add %s", step.what, figures(dry), figures(wet))
		}
	}
}

func TestADryRunOfACacheCountsWhatItsModelsShare(t *testing.T) {
	base, files := Weights("w", 1, 300_000), Files{}
	for name, weights := range map[string]Tensor{"a": base, "b": base.Tuned(1), "c": base, "d": base.Tuned(1).Tuned(2)} {
		dir := "models--" + name + "/snapshots/" + strings.Repeat("a", 40)
		files[dir+"/config.json"], files[dir+"/model.safetensors"] = []byte(name), Safetensors(weights)
	}
	s, cache := OpenStore(t), files.Write(t)
	before := stateOf(cache)
	dry := Must(s.MoveHubCache(t.Context(), cache, store.AddOptions{DryRun: true})).Added
	if stateOf(s.Dir()) != "" || stateOf(cache) != before {
		t.Fatal("the dry run has written")
	}
	wet := Must(s.AddHubCache(t.Context(), cache, store.AddOptions{})).Added
	if figures(dry...) != figures(wet...) || dry[1].Stored > dry[0].Stored/2 {
		t.Errorf("a dry run says\n%s, and add\n%s", figures(dry...), figures(wet...))
	}
}
