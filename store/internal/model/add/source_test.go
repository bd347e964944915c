package add_test

import (
	"errors"
	"os"
	"sync"
	"testing"

	"golang.org/x/sys/unix"

	"tensorfs/store"
	. "tensorfs/store/internal/testutil/modeltest"
	. "tensorfs/store/internal/testutil/storetest"
	"tensorfs/store/internal/testutil/testenv"
)

// A write to a mapped page that is dirty already moves neither mtime nor ctime.
func TestAFileWithAWriterIsReadTwice(t *testing.T) {
	testenv.NeedProofs(t)
	for name, c := range map[string]struct{ writes, leaves bool }{
		"idle": {}, "writing": {writes: true}, "gone before the end": {writes: true, leaves: true},
	} {
		t.Run(name, func(t *testing.T) {
			s, dir := OpenStore(t), Text("data").Write(t)
			file := Must(os.OpenFile(dir+"/f", os.O_RDWR, 0))
			data := Must(unix.Mmap(int(file.Fd()), 0, 4, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED))
			Check(t, file.Close())
			leave := sync.OnceValue(func() error { return unix.Munmap(data) })
			defer func() { Check(t, leave()) }()
			data[0] = 'D'
			_, err := s.Add(t.Context(), dir, store.AddOptions{Name: "m", Progress: func(done, total int64) {
				if done == total && c.writes {
					data[1] = 'A'
				}
				if done == total && c.leaves {
					_ = leave()
				}
			}})
			if !c.writes {
				Check(t, err)
				WantFiles(t, s, "m", Files{"f": []byte("Data")})
			} else if !errors.Is(err, store.ErrRefused) {
				t.Errorf("a torn file gave: %v", err)
			}
		})
	}
}
