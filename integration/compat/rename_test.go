package compat

import (
	"os"
	"path/filepath"
	"testing"

	"tensorfs/integration/internal/harness"
)

func TestARenameLeavesTheStoreToTheRelease(t *testing.T) {
	forEachRelease(t, func(t *testing.T, commit string) {
		s := harness.NewStore(t)
		release, files := s.Using(harness.ReleaseBinary(t, commit)), llama(2)
		release.Run("add", harness.Files{"f": []byte("first")}.Write(t, t.TempDir()), "run/a")
		release.Run("add", files.Write(t, t.TempDir()), "run/a")
		s.Run("mv", "run/", "kept/")

		must(t, os.Remove(filepath.Join(s.Dir, "index.db"))) // so that the release reads the record itself
		release.Run("gc")
		release.Run("verify")
		var listed []struct {
			Name     string
			Versions int
		}
		if release.JSON(&listed, "ls"); len(listed) != 1 || listed[0].Name != "kept/a" || listed[0].Versions != 2 {
			t.Errorf("the release lists %+v", listed)
		}
		exported := filepath.Join(t.TempDir(), "out")
		release.Run("export", "kept/a", exported)
		files.Check(t, exported)
	})
}
