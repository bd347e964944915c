package daemon

import (
	"context"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"
)

// fenceAll has the kernel fail the files that it would go on writing to after the mounts have died, and their locks with them.
// Another process looks up the names that do it, as this one must not wait for itself.
func (w *worker) fenceAll() {
	var paths []string
	for _, m := range w.serving() {
		names := m.server.Fence()
		for _, dir := range m.places() {
			for _, name := range names {
				paths = append(paths, filepath.Join(dir, name))
			}
		}
	}
	if len(paths) == 0 {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	fence := exec.CommandContext(ctx, thisProgram, FenceCommand)
	fence.Stdin, fence.WaitDelay = strings.NewReader(strings.Join(paths, "\x00")), time.Second
	if err := fence.Run(); err != nil {
		w.log.Error("open files may take writes after their locks are lost", "error", err)
	}
}

// Fence is the body of that process.
func Fence() error {
	paths, err := io.ReadAll(os.Stdin)
	for path := range strings.SplitSeq(string(paths), "\x00") {
		_, _ = os.Lstat(path) // the lookup is all that matters
	}
	return err
}
