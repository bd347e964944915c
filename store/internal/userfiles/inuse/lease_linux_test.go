package inuse

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newFile(t *testing.T) string {
	path := filepath.Join(t.TempDir(), "f")
	check(t, os.WriteFile(path, []byte("data"), 0o600))
	lease, err := TakeLease(path)
	if _, unknown := errors.AsType[WritersUnknown](err); unknown && os.Getenv("CI") == "" {
		t.Skip(err)
	}
	check(t, err)
	lease.Close()
	return path
}

func TestOnlyWritersCount(t *testing.T) {
	for name, c := range map[string]struct {
		flag, mapping int
		writes        bool
	}{
		"reader":          {os.O_RDONLY, 0, false},
		"mapped reader":   {os.O_RDONLY, unix.MAP_SHARED, false},
		"appender":        {os.O_WRONLY | os.O_APPEND, 0, true},
		"mapping, closed": {os.O_RDWR, unix.MAP_SHARED, true},
	} {
		t.Run(name, func(t *testing.T) {
			path := newFile(t)
			file, err := os.OpenFile(path, c.flag, 0)
			check(t, err)
			end := file.Close
			if c.mapping != 0 {
				data, err := unix.Mmap(int(file.Fd()), 0, 4, unix.PROT_READ, c.mapping)
				check(t, errors.Join(err, file.Close()))
				end = func() error { return unix.Munmap(data) }
			}
			if HasWriter(path) != c.writes {
				t.Errorf("want a writer: %t", c.writes)
			}
			if check(t, end()); HasWriter(path) {
				t.Error("the writer has gone, and still counts")
			}
		})
	}
}

func TestAWriterBreaksTheLeaseAndGetsIn(t *testing.T) {
	for name, write := range map[string]func(string) error{
		"open":     func(path string) error { return os.WriteFile(path, nil, 0) },
		"truncate": func(path string) error { return os.Truncate(path, 0) },
	} {
		path := newFile(t)
		lease, err := TakeLease(path)
		check(t, err)
		if _, err := os.ReadFile(path); err != nil || !lease.Intact() {
			t.Errorf("a reader broke the lease (error: %v)", err)
		}
		if check(t, write(path)); lease.Intact() {
			t.Errorf("%s left the lease intact", name)
		}
		lease.Close()
	}
}
