package neuron

import (
	"errors"
	"io/fs"
	"os"
	"path"
	"syscall"

	"golang.org/x/sys/unix"

	"tensorfs/store"
	"tensorfs/store/internal/sys/disk"
	"tensorfs/store/internal/sys/lock"
)

// The scratch layer's part of the store.
const (
	homeDir   = "neuron"
	layerDir  = homeDir + "/cache"
	ownersDir = homeDir + "/owners" // who made each of the runtime's locks
	nextFile  = homeDir + "/next"   // a file on its way into the layer
	stageDir  = homeDir + "/stage"  // an entry on its way into the store
	lockFile  = homeDir + "/lock"
)

// The slots of the lock file.
const (
	// changeSlot is held to change a name in the layer, or to open a file for writing.
	changeSlot = iota
	// stageSlot is held to use stageDir.
	stageSlot
)

// scratch is the writable layer on disk. Whoever may use the mount can put
// links in it, so readers stay within an os.Root, and writers, who exclude one
// another, go through makeDirs.
type scratch struct {
	store *store.Store
	disk  *disk.Disk
}

func newScratch(s *store.Store) scratch { return scratch{s, &disk.Disk{Root: s.Dir()}} }

func (s scratch) path(name string) string { return s.disk.Path(layerDir + "/" + name) }

// lock creates whatever is missing, the store too.
func (s scratch) lock(slot int64) (unlock func(), err error) {
	defer func() {
		if disk.IsReadOnly(err) {
			err = syscall.EROFS
		}
	}()
	if exists, err := s.disk.Exists(lockFile); err != nil {
		return nil, err
	} else if !exists {
		if err := s.create(); err != nil {
			return nil, err
		}
	}
	if err := errors.Join(s.disk.Mkdir(layerDir), s.disk.Mkdir(ownersDir)); err != nil {
		return nil, err
	}
	return lock.Acquire(s.disk.Path(lockFile), slot, lock.Exclusive)
}

func (s scratch) create() error {
	batch, err := s.store.Begin()
	if err != nil {
		return err
	}
	batch.Close()
	if err := s.disk.Mkdir(homeDir); err != nil {
		return err
	}
	return s.disk.Touch(lockFile)
}

// inRoot opens the layer for each use, since it may come and go.
func inRoot[T any](s scratch, use func(*os.Root) (T, error)) (result T, err error) {
	root, err := os.OpenRoot(s.path("."))
	if err != nil {
		return result, err
	}
	defer root.Close()
	return use(root)
}

func (s scratch) stat(name string) (*info, error) {
	return inRoot(s, func(root *os.Root) (*info, error) {
		file, err := root.Lstat(name)
		if err != nil {
			return nil, err
		}
		found := scratchInfo(file)
		if found.mode == linkMode {
			found.target, err = root.Readlink(name)
		}
		return found, err
	})
}

// list finds nothing in a directory that is missing.
func (s scratch) list(name string) (map[string]fs.FileMode, error) {
	var entries []fs.DirEntry
	dir, err := inRoot(s, func(root *os.Root) (*os.File, error) { return root.OpenFile(name, os.O_RDONLY|syscall.O_DIRECTORY, 0) })
	if err == nil {
		defer dir.Close()
		entries, err = dir.ReadDir(-1)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	children := map[string]fs.FileMode{}
	for _, entry := range entries {
		children[entry.Name()] = entry.Type()
	}
	return children, nil
}

// open opens a regular file. One that is open for writing holds a shared flock,
// which tells every mount to leave its entry where it is.
func (s scratch) open(name string, flag int) (*os.File, error) {
	file, err := inRoot(s, func(root *os.Root) (*os.File, error) { return root.OpenFile(name, flag|syscall.O_NONBLOCK, 0) })
	if err != nil {
		return nil, err
	}
	stat, err := file.Stat()
	if err == nil && !stat.Mode().IsRegular() {
		err = syscall.ESTALE // something else has taken its place
	} else if err == nil && flag != os.O_RDONLY {
		for err = unix.EINTR; errors.Is(err, unix.EINTR); {
			err = unix.Flock(int(file.Fd()), unix.LOCK_SH)
		}
	}
	if err != nil {
		_ = file.Close()
		return nil, err
	}
	return file, nil
}

// hasWriter also says yes when it cannot tell.
func (s scratch) hasWriter(name string) bool {
	file, err := s.open(name, os.O_RDONLY)
	if err != nil {
		return true
	}
	defer file.Close()
	return unix.Flock(int(file.Fd()), unix.LOCK_EX|unix.LOCK_NB) != nil
}

// makeDirs makes sure that dir and those above it are real directories of the layer.
func (s scratch) makeDirs(dir string) error {
	if dir == "." {
		return nil
	}
	if err := s.makeDirs(path.Dir(dir)); err != nil {
		return err
	}
	found, err := os.Lstat(s.path(dir))
	if errors.Is(err, fs.ErrNotExist) {
		return s.place(dir, func() error { return s.disk.Mkdir(nextFile) })
	} else if err == nil && !found.IsDir() {
		return syscall.ENOENT
	}
	return err
}

// place puts what prepare makes of nextFile at name, so that it appears whole and with its owner.
func (s scratch) place(name string, prepare func() error) error {
	if err := s.makeDirs(path.Dir(name)); err != nil {
		return err
	}
	err := s.disk.Remove(nextFile)
	if err == nil {
		err = prepare()
	}
	if err == nil {
		err = s.replace(s.disk.Path(nextFile), name)
	}
	if err != nil {
		_ = s.disk.Remove(nextFile) // the disk may be full
	}
	return err
}

// replace renames what is at the full path from to name. A directory and a whiteout can replace each other.
func (s scratch) replace(from, name string) error {
	err := syscall.Rename(from, s.path(name))
	if !errors.Is(err, syscall.ENOTDIR) && !errors.Is(err, syscall.EISDIR) || !isWhiteoutAt(from) && !isWhiteoutAt(s.path(name)) {
		return err
	}
	// With a gap between the two, a reader or a crash would find what is stored there.
	if exchange(from, s.path(name)) == nil {
		return os.RemoveAll(from)
	}
	if err := os.RemoveAll(s.path(name)); err != nil {
		return err
	}
	return syscall.Rename(from, s.path(name))
}

func isWhiteoutAt(path string) bool {
	file, err := os.Lstat(path)
	return err == nil && scratchInfo(file).isWhiteout()
}

// placeFile has fill write a new file.
func (s scratch) placeFile(name string, fill func(*scratchFile) error) error {
	return s.place(name, func() error { return s.writeFile(nextFile, fill) })
}

// writeFile takes a path in the store.
func (s scratch) writeFile(name string, fill func(*scratchFile) error) error {
	created, err := s.disk.Create(name)
	if err != nil {
		return err
	}
	defer created.Close()
	file, err := os.OpenFile(s.disk.Path(name), os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	return errors.Join(fill(&scratchFile{File: file}), file.Close())
}

func (s scratch) placeWhiteout(name string) error {
	return s.place(name, func() error { return s.makeWhiteout(nextFile) })
}

// makeWhiteout takes a path in the store.
func (s scratch) makeWhiteout(name string) error {
	var home unix.Stat_t
	err := errors.Join(unix.Mkfifo(s.disk.Path(name), 0o600), unix.Stat(s.disk.Path(homeDir), &home))
	if err != nil || os.Geteuid() != 0 {
		return err
	}
	return os.Lchown(s.disk.Path(name), int(home.Uid), int(home.Gid))
}

// remove takes a directory away in one step, so that nobody sees a part of it.
func (s scratch) remove(name string) error {
	if err := errors.Join(s.makeDirs(path.Dir(name)), s.disk.Remove(nextFile)); err != nil {
		return err
	}
	if err := syscall.Rename(s.path(name), s.disk.Path(nextFile)); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return s.disk.Remove(nextFile)
}
