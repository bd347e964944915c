//go:build linux

package adopt

import (
	"os"
	"path"
	"strings"
	"testing"

	"tensorfs/store/internal/folder/backing"
	"tensorfs/store/internal/maintain/gc"
	"tensorfs/store/internal/sys/disk"
	"tensorfs/store/internal/testutil/storetest"
)

// lyingDisk alters the first staged file that is synced.
func (x fixture) lyingDisk() hooks {
	lied := false
	return hooks{inFolder: func(op disk.Op) error {
		name := x.path(path.Join(Reserved, op.Path))
		if info, err := os.Lstat(name); err != nil || info.Size() < 4096 || lied || op.Verb != disk.Sync || !strings.HasPrefix(op.Path, backing.New) {
			return nil
		}
		lied = true
		data := storetest.Must(os.ReadFile(name))
		data[len(data)/2] ^= 1
		return os.WriteFile(name, data, 0)
	}}
}

func TestAReleaseKeepsWhatTheDiskHasAltered(t *testing.T) {
	x := newAbsorbed(t)
	if _, err := x.release(x.lyingDisk(), ReleaseOptions{}); err == nil || !strings.Contains(err.Error(), "other bytes than were written") {
		t.Fatalf("the release gives %v", err)
	}
	x.GC(gc.Options{})
	storetest.Must(x.release(hooks{}, ReleaseOptions{}))
	for name, want := range originals {
		x.wantPlain(name, want)
	}
}

func TestAWriteKeepsWhatTheDiskHasAltered(t *testing.T) {
	for how, write := range map[string]func(*Handle) error{
		"whole": func(h *Handle) error { _, err := h.FileToWrite(); return err },
		"cut":   func(h *Handle) error { return h.Truncate(5000) },
		"grown": func(h *Handle) error { return h.Truncate(1 << 30) },
	} {
		t.Run(how, func(t *testing.T) {
			x := newAbsorbed(t)
			storetest.Check(t, x.try(x.lyingDisk(), func(f *Folder) error {
				if err := useOpen(f, base, os.O_WRONLY, write); err == nil || !x.isStub(base) {
					t.Fatalf("the altered file has come back (error: %v)", err)
				}
				x.wantContent(f, base, originals[base])
				return useOpen(f, base, os.O_WRONLY, write)
			}))
		})
	}
}
