package inuse

import (
	"fmt"
	"os"
	"runtime"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sync/errgroup"
)

// Process is one that stays beneath a mount.
type Process struct {
	PID  int
	Name string
	// Reason completes "process 12 (python) ...".
	Reason string
}

// Beneath lists, in order of PID, the processes that would stay or have stayed
// beneath a mount over root, which is the open real directory. It leaves out those
// that only read files, those of tensorfs, and those that this user may not
// look into. For a mount namespace that the mount does not reach, it names one process.
func Beneath(root *os.File) ([]Process, error) {
	processes, err := otherProcesses()
	if err != nil {
		return nil, err
	}
	d, err := locate(root)
	if err != nil {
		return nil, err
	}
	namespaces := d.namespacesOf(processes)

	reasons := make([]string, len(processes))
	var group errgroup.Group
	group.SetLimit(4 * runtime.GOMAXPROCS(0))
	for i, p := range processes {
		group.Go(func() error {
			reasons[i] = d.useBy(p)
			return nil
		})
	}
	_ = group.Wait() // none fails

	named := map[int]bool{} // by mount, as a chroot shows a part of its namespace
	for i, n := range namespaces {
		cutOff := d.cutOff(n)
		isNew := len(cutOff) > 0 && !named[cutOff[0].mount.ID]
		if isNew && reasons[i] == "" {
			reasons[i] = cutOff[0].reason()
		}
		for _, v := range cutOff {
			named[v.mount.ID] = true
		}
	}
	var found []Process
	for i, p := range processes {
		if reasons[i] != "" {
			found = append(found, Process{int(p), strings.TrimSuffix(p.read("comm"), "\n"), reasons[i]})
		}
	}
	return found, nil
}

// process is a PID. It may end at any moment, or be closed to this user, and then reads as empty.
type process int

func (p process) path(name string) string { return fmt.Sprintf("/proc/%d/%s", p, name) }

func (p process) read(name string) string {
	text, _ := os.ReadFile(p.path(name))
	return string(text)
}

func (p process) link(name string) string {
	target, _ := os.Readlink(p.path(name))
	return target
}

// deleted is what the kernel appends to the path of a file that has lost its name.
const deleted = " (deleted)"

// ownNames are those of a command and of a keeper, whose executables may be other copies.
var ownNames = []string{"tensorfs\n", "tensorfs-keeper\n"}

// otherProcesses lists those that have none of these names and do not run this executable, or one that an upgrade has put in its place.
func otherProcesses() ([]process, error) {
	own, err := os.Readlink("/proc/self/exe")
	if err != nil {
		return nil, err
	}
	entries, err := os.ReadDir("/proc")
	var processes []process
	for _, entry := range entries {
		pid, err := strconv.Atoi(entry.Name())
		if err != nil || slices.Contains(ownNames, process(pid).read("comm")) {
			continue
		}
		if strings.TrimSuffix(process(pid).link("exe"), deleted) != strings.TrimSuffix(own, deleted) {
			processes = append(processes, process(pid))
		}
	}
	slices.Sort(processes)
	return processes, err
}
