//go:build linux

package main

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"time"

	gofs "github.com/hanwen/go-fuse/v2/fs"
	"github.com/hanwen/go-fuse/v2/fuse"
)

// slowRate is in bytes a second.
const slowRate = 200 * megabyte

// measureSlowDisk reads from a disk on which fewer bytes win.
func measureSlowDisk(b *bench) []*table {
	base, tuned := b.smolLM()
	onDisk := *b
	var unmount func()
	onDisk.scratch, unmount = b.slowDisk()
	defer unmount()
	plain := b.plainFiles()
	subjects := []subject{{label: plain.name, keeper: plain, repository: onDisk.fill(plain, base), model: base, as: root}}
	for _, as := range []account{root, nobody} {
		store, label := onDisk.fillFor(as, b.ours(), base, tuned), as.label(b.ours().name)
		subjects = append(subjects,
			subject{label: label, keeper: b.ours(), repository: store, model: base, as: as},
			subject{label: label + asDeltas, keeper: b.ours(), repository: store, model: tuned, as: as})
	}
	r := &reading{bench: b, sums: map[string]uint32{}}
	loaders, stop := b.startLoaders(filepath.Join(base, weightsFile))
	defer stop()
	t, size := newTable("from a disk of 200 MB/s, MB/s"), sizeOf(base)/megabyte
	for range b.runs {
		for _, s := range subjects {
			b.cold(s, func(path string, _ *mount) { t.add(s.label, coldRead, size/r.time(s, "read", path)) })
			b.cold(s, func(path string, _ *mount) { t.add(s.label, safetensorsLoad, size/loaders[s.as].load(path)) })
		}
	}
	return []*table{t}
}

// slowDisk mounts ext4 on a loop device that reads at slowRate.
func (b *bench) slowDisk() (dir string, unmount func()) {
	image := filepath.Join(b.scratch, "disk.img")
	run(b.command("mkfs.ext4", "-q", "-E", "lazy_itable_init=0", image, "2G"))
	slowed := b.mount(root, func(dir string) *exec.Cmd { return b.child("slow", image, dir) })
	defer func() {
		if unmount == nil {
			slowed.stop()
		}
	}()
	device := strings.TrimSpace(run(b.command("losetup", "--find", "--show", "--direct-io=on", filepath.Join(slowed.dir, "disk"))).output)
	defer func() { _ = exec.Command("losetup", "--detach", device).Run() }() // which takes effect once it is unmounted
	// A loop device starts with more readahead than a disk.
	check(os.WriteFile(fmt.Sprintf("/sys/block/%s/queue/read_ahead_kb", filepath.Base(device)), []byte("128"), 0))
	dir = b.newDir()
	check(syscall.Mount(device, dir, "ext4", 0, ""))
	return dir, func() {
		_ = syscall.Unmount(dir, syscall.MNT_DETACH)
		slowed.stop()
	}
}

// slowFile is a disk's image whose reads take their turns, each for as long as slowRate says.
type slowFile struct {
	gofs.Inode
	image *os.File
	mu    sync.Mutex
	busy  time.Time
}

// serveSlowly takes an image and a mount point.
func serveSlowly(args []string) {
	file, top := &slowFile{image: must(os.OpenFile(args[0], os.O_RDWR, 0))}, &gofs.Inode{}
	must(gofs.Mount(args[1], top, &gofs.Options{
		OnAdd: func(ctx context.Context) {
			top.AddChild("disk", top.NewPersistentInode(ctx, file, gofs.StableAttr{}), false)
		},
		MountOptions: fuse.MountOptions{DirectMount: true, MaxWrite: mebibyte, MaxBackground: 32, ExtraCapabilities: fuse.CAP_ASYNC_DIO},
	})).Wait()
}

func (f *slowFile) Getattr(_ context.Context, _ gofs.FileHandle, out *fuse.AttrOut) syscall.Errno {
	out.Mode, out.Size = 0o600, uint64(must(f.image.Stat()).Size())
	return 0
}

func (f *slowFile) Open(context.Context, uint32) (gofs.FileHandle, uint32, syscall.Errno) {
	return nil, fuse.FOPEN_DIRECT_IO, 0
}

func (f *slowFile) Read(_ context.Context, _ gofs.FileHandle, dest []byte, offset int64) (fuse.ReadResult, syscall.Errno) {
	f.mu.Lock()
	// What a sleep overshoots is made up for, or small reads would fall far short of the rate.
	if earliest := time.Now().Add(-time.Millisecond); f.busy.Before(earliest) {
		f.busy = earliest
	}
	f.busy = f.busy.Add(time.Duration(float64(len(dest)) / slowRate * float64(time.Second)))
	done := f.busy
	f.mu.Unlock()
	time.Sleep(time.Until(done))
	return fuse.ReadResultFd(f.image.Fd(), offset, len(dest)), 0
}

func (f *slowFile) Write(_ context.Context, _ gofs.FileHandle, data []byte, offset int64) (uint32, syscall.Errno) {
	n, err := f.image.WriteAt(data, offset)
	return uint32(n), gofs.ToErrno(err)
}

func (f *slowFile) Fsync(context.Context, gofs.FileHandle, uint32) syscall.Errno { return 0 }
