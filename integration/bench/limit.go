//go:build linux

package main

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"

	gofs "github.com/hanwen/go-fuse/v2/fs"
	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"
)

const limitName = "FUSE with no work"

// limit serves a plain copy from memory, and so shows what the kernel and go-fuse allow.
func (b *bench) limit() keeper {
	k := b.plainFiles()
	k.name = limitName
	k.serve = func(repository, name, dir string) *exec.Cmd {
		return b.child("limit", filepath.Join(repository, name, weightsFile), dir)
	}
	k.path = func(string) string { return "." }
	return k
}

// serveFromMemory takes a file and a mount point. Its options are those of tensorfs.
func serveFromMemory(args []string) {
	file, top := &gofs.MemRegularFile{Data: must(os.ReadFile(args[0])), Attr: fuse.Attr{Mode: 0o444}}, &gofs.Inode{}
	server := must(gofs.Mount(args[1], top, &gofs.Options{
		OnAdd: func(ctx context.Context) {
			top.AddChild(weightsFile, top.NewPersistentInode(ctx, file, gofs.StableAttr{}), false)
		},
		MountOptions: fuse.MountOptions{
			DirectMount: os.Geteuid() == 0, MaxWrite: mebibyte, MaxBackground: 32, DisableSplice: true, ExplicitDataCacheControl: true,
		},
	}))
	if os.Geteuid() == 0 {
		var stat unix.Stat_t
		check(unix.Stat(args[1], &stat))
		check(os.WriteFile(fmt.Sprintf("/sys/class/bdi/%d:%d/read_ahead_kb", unix.Major(stat.Dev), unix.Minor(stat.Dev)), []byte("4096"), 0))
	}
	server.Wait()
}
