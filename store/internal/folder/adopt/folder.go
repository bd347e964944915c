//go:build linux

package adopt

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"tensorfs/store/handover"
	"tensorfs/store/internal/folder/backing"
	"tensorfs/store/internal/folder/capture"
	"tensorfs/store/internal/folder/stub"
	"tensorfs/store/internal/folder/trash"
	"tensorfs/store/internal/model/read"
	"tensorfs/store/internal/storage/repo"
	"tensorfs/store/internal/sys/disk"
	"tensorfs/store/internal/userfiles/volume"
	"tensorfs/store/internal/userfiles/walk"
	"tensorfs/store/realpath"
)

// ErrNotAdopted occurs when the store knows no folder at a path.
var ErrNotAdopted = errors.New("is not an adopted folder of this store")

// Options adjusts Adopt.
type Options struct {
	Settings
	// RestoreMissing gives each Missing file a stub again, if its path is free.
	RestoreMissing bool
	// Worker is the command line of a program that calls Work. The files of each
	// round are then stored by a process of their own, which for Run has a low priority.
	Worker []string
	// Log defaults to slog.Default().
	Log *slog.Logger
	// State, if set, is given all that Resume needs.
	State *handover.State
}

// Folder is an adopted directory, which only this process changes until Close.
// Its methods, and those of its nodes, may be called concurrently.
type Folder struct {
	// id is empty until the folder has been claimed and recorded. origin is the one that its marker had then.
	id, origin string
	path       string
	repo       *repo.Repo
	reader     *read.Reader
	dir        *backing.Dir
	worker     []string
	log        *slog.Logger
	state      *handover.State
	// root describes the directory as it was opened.
	root backing.Info
	// since is when the folder was adopted: see number.
	since int64
	// sameDisk is set if the store lies on the folder's file system.
	sameDisk bool
	// isUnmounted is set if it has been opened only to make a version.
	isUnmounted bool
	// isResumed is set until Run has cleared what the last worker has left.
	isResumed bool
	// noneBeneath is set once no process is left beneath the mount.
	noneBeneath atomic.Bool

	versions *capture.Capturer
	trash    *trash.Trash
	// finderForVersion is replaced after each version. Only one is made at a time.
	finderForVersion atomic.Pointer[finder]
	// requests are the commits that others have asked for, which end with closing.
	requests   sync.WaitGroup
	closing    context.Context
	startClose func()

	// The locks, in the order in which they are taken. A node's own comes first.
	//
	// rounding is held for a round of absorbing.
	rounding sync.Mutex
	// scanning is held for a scan and what follows from it.
	scanning sync.Mutex
	// swapping is held for a swap, as only one can be written down.
	swapping sync.Mutex
	// renaming keeps renames out of a scan that has had to start again too often.
	renaming sync.RWMutex
	// names is exclusive while a name comes to mean another inode, and shared
	// while paths are used.
	names sync.RWMutex
	// mu guards the rest, and the fields of all nodes.
	mu sync.Mutex

	byID     map[backing.ID]*Node
	byNumber map[uint64]*Node
	// lastNumber is that of the newest node.
	lastNumber uint64
	// keptInos has the inode numbers of files that were brought back.
	keptInos map[backing.ID]uint64
	// reading has the stubs whose content is open.
	reading map[backing.ID]int
	// preparing has the staged names that are being worked on.
	preparing map[string]bool
	// moves counts the renames that could take a stub past a scan.
	moves uint64
	// touched has the paths that the next round looks at, with true for all under them.
	touched map[string]bool
	// lastScan is when a round last looked at the whole folder.
	lastScan time.Time
	// absorbing is the attempt under way, if any, and failures has those that failed.
	absorbing *attempt
	failures  map[backing.ID]failure
	// unreadable has the causes of failed reads, by item.
	unreadable map[string]string

	// withoutTensors has the ctimes of the files in which none were found.
	withoutTensors map[backing.ID]stub.Time
	// accessed has the reads whose atimes are yet to be committed, by item.
	accessed map[string][]access
	// grace is how long content outlasts its removal, and the time at which placeholderGone: see mayComeBack.
	grace           time.Duration
	placeholderGone time.Time

	// settings are those that the version under way goes by.
	settings Settings

	// These each hold a signal that Run has work.
	written, removed, trashed, read chan struct{}
}

// Adopt opens the directory at a real path, which must not be mounted over, and records
// it with its settings. It absorbs nothing yet. If it refuses, nothing has changed.
// The Folder takes r over. hook, which may be nil, sees each step that changes the directory.
func Adopt(ctx context.Context, r *repo.Repo, path string, options Options, hook disk.Hook) (*Folder, error) {
	if _, err := walk.ParsePatterns(options.Exclude); err != nil {
		return nil, err
	}
	f, err := open(r, path, options.Log, hook)
	if err != nil {
		return nil, err
	}
	f.worker = options.Worker
	if err := f.register(ctx, options); err != nil {
		f.Close()
		return nil, err
	}
	err = f.recover(ctx)
	if err == nil && options.RestoreMissing {
		err = f.restoreMissing(ctx)
	}
	if err != nil {
		f.Close()
		return nil, err
	}
	f.leaveWith(options.State)
	return f, nil
}

// OpenStore goes by the store's real path, as a link on the way to it may lie in the folder.
func OpenStore(dir string) (*repo.Repo, error) {
	dir, err := realpath.Of(dir)
	if err != nil {
		return nil, err
	}
	return repo.Open(dir, nil)
}

// open takes a real path, and changes nothing.
func open(r *repo.Repo, path string, log *slog.Logger, hook disk.Hook) (*Folder, error) {
	dir, err := backing.Open(path)
	if err != nil {
		return nil, err
	}
	dir.Hook = hook
	// Now, as this process must not ask its own mount.
	return newFolder(r, path, dir, volume.SameFileSystem(path, r.Dir()), log)
}

func newFolder(r *repo.Repo, path string, dir *backing.Dir, sameDisk bool, log *slog.Logger) (f *Folder, err error) {
	f = &Folder{
		path: path, repo: r, reader: read.Local(r), dir: dir, sameDisk: sameDisk, log: cmp.Or(log, slog.Default()),
		byID: map[backing.ID]*Node{}, byNumber: map[uint64]*Node{}, keptInos: map[backing.ID]uint64{},
		reading: map[backing.ID]int{}, preparing: map[string]bool{},
		failures: map[backing.ID]failure{}, unreadable: map[string]string{},
		withoutTensors: map[backing.ID]stub.Time{}, accessed: map[string][]access{},
		touched: map[string]bool{}, trash: trash.New(r),
		written: make(chan struct{}, 1), removed: make(chan struct{}, 1), trashed: make(chan struct{}, 1), read: make(chan struct{}, 1),
	}
	f.closing, f.startClose = context.WithCancel(context.Background())
	if f.root, err = dir.Stat(backing.RefOf(dir.Root), ""); err != nil {
		f.Close()
		return nil, err
	}
	f.addNode(f.root.ID, nil).lookups = 1
	f.finderForVersion.Store(f.newFinder())
	f.versions = capture.New(r, dir, captured{f}, f.root.Encrypted)
	return f, nil
}

// claim gives a process that has just been unmounted the time to end.
func (f *Folder) claim(ctx context.Context) error {
	const patience, pause = 30 * time.Second, 20 * time.Millisecond
	for start := time.Now(); ; time.Sleep(pause) {
		err := f.dir.Claim()
		if errors.Is(err, backing.ErrClaimed) && time.Since(start) > patience {
			return fmt.Errorf("%s %w: end the programs and containers that still use its last mount", f.path, err)
		} else if errors.Is(err, syscall.EROFS) {
			return fmt.Errorf("%s: %w: copy the folder to a writable disk with `cp -a`, and adopt or release the copy", f.path, err)
		} else if err != nil && !errors.Is(err, backing.ErrClaimed) {
			return fmt.Errorf("%s: %w", f.path, err)
		} else if err == nil {
			return nil
		}
		if err := ctx.Err(); err != nil {
			return err
		}
	}
}

// Path returns the folder's real path.
func (f *Folder) Path() string { return f.path }

// Anchor returns a path by which this process reaches the real directory, wherever that has been moved.
func (f *Folder) Anchor() string { return backing.RefOf(f.dir.Root).Path() }

// Close lets another process have the folder. No method may be running.
func (f *Folder) Close() {
	f.startClose()
	f.requests.Wait()
	for _, n := range f.byNumber {
		n.held.Close()
		n.closeContent()
	}
	f.dir.Close()
	f.repo.Close()
}

func signal(work chan struct{}) {
	select {
	case work <- struct{}{}:
	default:
	}
}

// fail logs what went wrong in the store, and returns the number that a program should get.
func (f *Folder) fail(what string, err error) error {
	f.log.Error(what+" failed", "error", err)
	for _, errno := range []syscall.Errno{syscall.ENOSPC, syscall.EDQUOT} {
		if errors.Is(err, errno) {
			return errno
		}
	}
	return syscall.EIO
}

// stage returns a name that scans leave alone until done is called.
func (f *Folder) stage(prefix string) (name string, done func()) {
	name = backing.NewName(prefix)
	f.mu.Lock()
	defer f.mu.Unlock()
	f.preparing[name] = true
	return name, func() {
		// A stub in staging marks content to free. Other staged files are temporary.
		if e, err := f.dir.Look(backing.RefOf(f.dir.Staging), name); err == nil {
			if _, isStub := e.Stub(); isStub {
				defer signal(f.removed)
			} else if prefix == backing.New || e.IsLink() {
				_ = f.dir.Remove(name) // or the next mount will
			}
		}
		f.mu.Lock()
		defer f.mu.Unlock()
		delete(f.preparing, name)
	}
}

// swap puts a staged file in the place of the inode leaving. locate says where
// that is. It runs with names locked, as do confirm and, if all goes well, done.
// confirm, which may be nil, is asked before the exchange too, since undoing that sets the file's ctime.
func (f *Folder) swap(staged string, leaving backing.ID, locate func() (string, error), confirm func(exchanged bool) error, done func()) error {
	f.swapping.Lock()
	defer f.swapping.Unlock()
	swap, err := f.lockForSwap(staged, leaving, locate)
	if err != nil {
		return errors.Join(err, f.dir.Retract())
	}
	if confirm == nil {
		confirm = func(bool) error { return nil }
	}
	if err := confirm(false); err != nil {
		defer f.names.Unlock()
		return errors.Join(err, f.dir.Retract())
	}
	settle := f.announceSwap(swap)
	swapped, err := f.dir.Exchange(swap, func() error { return confirm(true) })
	if swapped {
		done()
	}
	settle()
	if retractErr := f.dir.Retract(); err == nil {
		err = retractErr
	}
	f.names.Unlock()
	if err != nil {
		return err
	}
	return f.dir.Settle()
}

// lockForSwap returns with names locked and the swap on the disk. Others go on
// while it waits for that, so the plan may be outdated and need another try.
func (f *Folder) lockForSwap(staged string, leaving backing.ID, locate func() (string, error)) (intended backing.Swap, err error) {
	const triesWithoutBlocking = 8
	for try := 0; ; try++ {
		f.names.Lock()
		var swap backing.Swap
		path, err := locate()
		if err == nil {
			swap, err = f.dir.Plan(path, leaving, staged)
		}
		if err == nil && try == triesWithoutBlocking {
			intended, err = swap, f.dir.Intend(swap)
		}
		if err == nil && swap.Same(intended) {
			return swap, nil
		}
		f.names.Unlock()
		if err != nil {
			return swap, err
		}
		if err := f.dir.Intend(swap); err != nil {
			return swap, err
		}
		intended = swap
	}
}

func isRoot() bool { return os.Geteuid() == 0 }
