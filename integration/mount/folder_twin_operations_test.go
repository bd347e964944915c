//go:build linux

package mount

import (
	"cmp"
	"errors"
	"io"
	"maps"
	"os"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"tensorfs/integration/internal/harness"
)

// arguments are drawn once for both twins. Each operation takes those that it needs.
type arguments struct {
	// name is mostly that of a file, dir that of a directory, and fresh mostly free.
	name, dir, fresh string
	offset, size     int64
	seed             uint64
	slot, flags      int
	mode, dirMode    uint32
	user, group      int
}

func (a arguments) data() []byte { return harness.Weights(a.seed, int(a.size)) }

func (w *twins) drawArguments() arguments {
	r := w.random
	pick := func(choices ...int) int { return choices[r.IntN(len(choices))] }
	var files, dirs []string
	for _, name := range slices.Sorted(maps.Keys(w.now)) {
		if w.now[name].Mode&unix.S_IFMT == unix.S_IFDIR {
			dirs = append(dirs, name)
		} else {
			files = append(files, name)
		}
	}
	shallow := slices.DeleteFunc(slices.Clone(dirs), func(dir string) bool { return strings.Count(dir, "/") > 1 })
	a := arguments{
		dir: dirs[r.IntN(len(dirs))], fresh: path.Join(shallow[r.IntN(len(shallow))], string(rune('a'+r.IntN(5)))),
		offset: int64(r.IntN(30_000)), size: int64(pick(0, 10, 5000, 20_000, 20_000, 40_000)), seed: uint64(r.IntN(8)),
		slot: r.IntN(3), flags: pick(os.O_RDONLY, os.O_RDONLY, os.O_WRONLY, os.O_RDWR, os.O_WRONLY|os.O_SYNC),
		mode: uint32(pick(0o644, 0o644, 0o600, 0o444, 0o755, 0o200)), dirMode: uint32(pick(0o755, 0o755, 0o700, 0o555)),
		user: -1, group: int(w.credential.Gid),
	}
	if len(w.actors) > 1 {
		a.mode = uint32(pick(0o666, 0o666, 0o644, 0o660, 0o600, 0o604, 0o622, 0o4777, 0o2777))
		a.dirMode = uint32(pick(0o777, 0o777, 0o1777, 0o2777, 0o770, 0o755, 0o711))
		a.user, a.group = pick(-1, nobody, stranger), pick(-1, team, nobody)
	}
	if a.name = a.fresh; len(files) > 0 && r.IntN(8) > 0 {
		a.name = files[r.IntN(len(files))]
	}
	if a.dir == "." {
		a.dir = a.fresh
	}
	return a
}

func (s *side) path(name string) string { return s.dir + "/" + name }

func (s *side) setTime(name string, seconds int64) error {
	return unix.UtimesNanoAt(unix.AT_FDCWD, s.path(name), []unix.Timespec{{Sec: seconds}, {Sec: seconds, Nsec: 5}}, unix.AT_SYMLINK_NOFOLLOW)
}

func (s *side) withFile(name string, flags int, use func(*os.File) error) error {
	file, err := os.OpenFile(s.path(name), flags, 0o666)
	if err != nil {
		return err
	}
	return errors.Join(use(file), file.Close())
}

func (s *side) save(name string, flags int, data []byte) error {
	return s.withFile(name, flags, func(file *os.File) error { return second(file.Write(data)) })
}

func second[T any](_ T, err error) error { return err }

// operation returns what it has read, if anything.
type operation struct {
	name string
	do   func(*side, arguments) (string, error)
}

func silent(name string, do func(*side, arguments) error) operation {
	return operation{name, func(s *side, a arguments) (string, error) { return "", do(s, a) }}
}

func create(s *side, a arguments) error {
	return s.save(a.fresh, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, harness.Weights(a.seed, int(a.size)+minSize))
}

var operations = []operation{
	silent("create", create), silent("create", create), silent("create", create),
	silent("overwrite", func(s *side, a arguments) error { return s.save(a.name, os.O_WRONLY|os.O_TRUNC, a.data()) }),
	silent("append", func(s *side, a arguments) error { return s.save(a.name, os.O_WRONLY|os.O_APPEND, a.data()) }),
	silent("pwrite", func(s *side, a arguments) error {
		return s.withFile(a.name, a.flags, func(file *os.File) error { return second(file.WriteAt(a.data(), a.offset)) })
	}),
	silent("truncate", func(s *side, a arguments) error { return unix.Truncate(s.path(a.name), a.offset) }),
	silent("punch", func(s *side, a arguments) error {
		return s.withFile(a.name, os.O_WRONLY, func(file *os.File) error {
			return unix.Fallocate(int(file.Fd()), unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE, 0, 1+a.offset)
		})
	}),
	{"mmap", mapAndWrite},
	{"read", func(s *side, a arguments) (string, error) {
		data, err := os.ReadFile(s.path(a.name))
		return hash(data)[:8], err
	}},
	{"list", func(s *side, a arguments) (names string, err error) {
		entries, err := os.ReadDir(s.path(a.dir))
		for _, entry := range entries {
			names += entry.Name()
		}
		return names, err
	}},

	silent("rename", func(s *side, a arguments) error { return unix.Rename(s.path(a.name), s.path(a.fresh)) }),
	silent("rename onto", func(s *side, a arguments) error { return unix.Rename(s.path(a.fresh), s.path(a.name)) }),
	silent("rename a directory", func(s *side, a arguments) error { return unix.Rename(s.path(a.dir), s.path(a.fresh)) }),
	silent("exchange", func(s *side, a arguments) error {
		return unix.Renameat2(unix.AT_FDCWD, s.path(a.name), unix.AT_FDCWD, s.path(a.fresh), unix.RENAME_EXCHANGE)
	}),
	silent("link", func(s *side, a arguments) error { return unix.Link(s.path(a.name), s.path(a.fresh)) }),
	silent("symlink", func(s *side, a arguments) error { return unix.Symlink(path.Base(a.name), s.path(a.fresh)) }),
	silent("unlink", func(s *side, a arguments) error { return unix.Unlink(s.path(a.name)) }),
	silent("mkdir", func(s *side, a arguments) error { return unix.Mkdir(s.path(a.fresh), 0o777) }),
	silent("rmdir", func(s *side, a arguments) error { return unix.Rmdir(s.path(a.dir)) }),

	silent("chmod", func(s *side, a arguments) error {
		return s.unlessDirectory(a.name, func(path string) error { return unix.Chmod(path, a.mode) })
	}),
	silent("chmod a directory", func(s *side, a arguments) error { return unix.Chmod(s.path(a.dir)+"/.", a.dirMode) }),
	silent("chown", func(s *side, a arguments) error { return unix.Lchown(s.path(a.name), a.user, a.group) }),
	silent("utimes", func(s *side, a arguments) error { return s.setTime(a.name, a.offset) }),
	silent("touch", func(s *side, a arguments) error {
		return s.withFile(a.name, os.O_WRONLY, func(*os.File) error { return unix.UtimesNano(s.path(a.name), nil) })
	}),
	silent("setxattr", func(s *side, a arguments) error { return unix.Setxattr(s.path(a.name), "user.a", []byte(a.fresh), 0) }),
	silent("removexattr", func(s *side, a arguments) error { return unix.Removexattr(s.path(a.name), "user.a") }),
	silent("setfacl", func(s *side, a arguments) error {
		return unix.Setxattr(s.path(a.name), "system.posix_acl_access", acl(stranger, byte(a.seed)), 0)
	}),
	silent("setfacl -d", func(s *side, a arguments) error {
		return unix.Setxattr(s.path(a.dir), "system.posix_acl_default", acl(stranger, byte(a.seed)), 0)
	}),

	silent("keep open", func(s *side, a arguments) (err error) {
		_ = s.files[a.slot].Close() // a nil one gives an error
		s.files[a.slot], err = os.OpenFile(s.path(a.name), a.flags, 0)
		return err
	}),
	silent("write what is open", func(s *side, a arguments) error { return second(s.files[a.slot].WriteAt(a.data(), a.offset)) }),
	silent("truncate what is open", func(s *side, a arguments) error { return s.files[a.slot].Truncate(a.offset) }),
	{"read what is open", func(s *side, a arguments) (string, error) {
		data, err := io.ReadAll(io.NewSectionReader(s.files[a.slot], 0, 1<<20))
		return hash(data)[:8], err
	}},
}

// unlessDirectory keeps a directory from being closed to the daemon, which is a case of its own.
func (s *side) unlessDirectory(name string, do func(path string) error) error {
	if info, err := os.Stat(s.path(name)); err != nil || info.IsDir() {
		return err
	}
	return do(s.path(name))
}

// mapAndWrite changes a file through a mapping that has outlived its descriptor.
func mapAndWrite(s *side, a arguments) (before string, err error) {
	var mapping []byte
	if err := s.withFile(a.name, os.O_RDWR, func(file *os.File) error {
		info, err := file.Stat()
		if err == nil {
			mapping, err = unix.Mmap(int(file.Fd()), 0, int(info.Size()), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
		}
		return err
	}); err != nil {
		return "", err
	}
	before = hash(mapping)[:8]
	mapping[int(a.offset)%len(mapping)]++
	err = unix.Msync(mapping, unix.MS_SYNC)
	return before, cmp.Or(err, unix.Munmap(mapping))
}
