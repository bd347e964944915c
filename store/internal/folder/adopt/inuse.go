//go:build linux

package adopt

import (
	"fmt"
	"strings"

	"tensorfs/store/internal/folder/backing"
	"tensorfs/store/internal/userfiles/inuse"
)

// Process is one that a mount would not reach, or has not.
type Process struct {
	PID    int    `json:"pid"`
	Name   string `json:"name"`
	Reason string `json:"reason"`
}

func (p Process) String() string { return fmt.Sprintf("process %d (%s) %s", p.PID, p.Name, p.Reason) }

func processesIn(dir *backing.Dir) ([]Process, error) {
	found, err := inuse.Beneath(dir.Root)
	processes := []Process{}
	for _, p := range found {
		processes = append(processes, Process(p))
	}
	return processes, err
}

// checkUnused refuses a folder whose programs would stay beneath the mount. There they
// would find stubs in the place of their files, and their locks would keep nobody out.
func checkUnused(dir *backing.Dir) error {
	processes, err := processesIn(dir)
	if err != nil || len(processes) == 0 {
		return err
	}
	var lines []string
	for _, p := range processes {
		lines = append(lines, p.String())
	}
	return fmt.Errorf("it is in use: %s: end those programs, or `cd` out of it, and run this again", strings.Join(lines, "; "))
}

// processesBeneath returns the processes that are still beneath the mount. Once there are none, no other can get there.
func (f *Folder) processesBeneath() ([]Process, error) {
	if f.noneBeneath.Load() {
		return []Process{}, nil
	}
	processes, err := processesIn(f.dir)
	f.noneBeneath.Store(err == nil && len(processes) == 0)
	return processes, err
}
