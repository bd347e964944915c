package neuron

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strconv"
	"strings"
	"syscall"

	"github.com/zeebo/blake3"
)

// owner is the process that made one of the runtime's locks. A compile can
// take hours, so a lock is stale only when that process is known to be gone.
type owner struct {
	Boot string `json:"boot"`
	// Namespaces are those in which PID and Start mean anything.
	Namespaces string `json:"namespaces"`
	PID        int    `json:"pid"`
	Start      string `json:"start"`
}

type life int

const (
	unknown life = iota
	alive
	gone
)

func procText(name string) string {
	text, _ := os.ReadFile("/proc/" + name) // what cannot be read is unknown
	return strings.TrimSpace(string(text))
}

// here has no namespaces if /proc shows other process IDs than we use.
func here() owner {
	o := owner{Boot: procText("sys/kernel/random/boot_id")}
	if self, _ := os.Readlink("/proc/self"); self == strconv.Itoa(os.Getpid()) {
		pids, _ := os.Readlink("/proc/self/ns/pid")
		clocks, _ := os.Readlink("/proc/self/ns/time")
		o.Namespaces = pids + clocks
	}
	return o
}

// process returns when a process started, and whether it only awaits its parent.
func process(pid int) (start string, ended bool) {
	const state, threads, startTime = 0, 17, 19 // after the name, which may hold anything
	text := procText(strconv.Itoa(pid) + "/stat")
	fields := strings.Fields(text[strings.LastIndexByte(text, ')')+1:])
	if len(fields) <= startTime {
		return "", false
	}
	return fields[startTime], fields[state] == "Z" && fields[threads] == "1"
}

// ownerOf resolves the thread that FUSE reports, which may end long before its
// process does. Of a thread that we cannot see, only the boot is known.
func ownerOf(thread int) owner {
	o := here()
	if _, rest, found := strings.Cut(procText(strconv.Itoa(thread)+"/status"), "\nTgid:"); found && o.Namespaces != "" {
		_, _ = fmt.Sscan(rest, &o.PID)
		o.Start, _ = process(o.PID)
	}
	return o
}

func (o owner) life() life {
	now := here()
	switch {
	case o.Boot != "" && now.Boot != "" && o.Boot != now.Boot:
		return gone
	case o.Start == "" || o.Namespaces != now.Namespaces:
		return unknown
	}
	start, ended := process(o.PID)
	if start == "" { // /proc may hide the processes of others
		if errors.Is(syscall.Kill(o.PID, 0), syscall.ESRCH) {
			return gone
		}
		return unknown
	} else if ended || start != o.Start {
		return gone
	}
	return alive
}

// isRuntimeLock reports whether name is a lock within an entry, at any depth.
func isRuntimeLock(name string) bool {
	return isLock(name) && strings.Contains("/"+name, "/"+modulePrefix)
}

func ownerFile(lock string) string {
	return fmt.Sprintf("%s/%x", ownersDir, blake3.Sum256([]byte(lock)))
}

// nobody takes the place of a thread to forget a lock's owner.
const nobody = -1

// setOwner does nothing unless name is a lock.
func (c *Cache) setOwner(name string, thread int) error {
	if !isRuntimeLock(name) {
		return nil
	}
	if thread == nobody {
		return c.scratch.disk.Remove(ownerFile(name))
	}
	text, err := json.Marshal(ownerOf(thread))
	if err = errors.Join(err, c.scratch.disk.Remove(nextFile)); err != nil {
		return err
	}
	// It is synced, or a power cut could leave a lock that nobody may remove.
	return c.scratch.disk.WriteFile(ownerFile(name), nextFile, text)
}

func (c *Cache) owner(lock string) (o owner) {
	if text, err := c.scratch.disk.ReadFile(ownerFile(lock)); err == nil {
		_ = json.Unmarshal(text, &o) // or it is unknown
	}
	return o
}

func (c *Cache) isStale(name string) bool { return isRuntimeLock(name) && c.owner(name).life() == gone }

// removeIfStale is for a caller that holds changeSlot.
func (c *Cache) removeIfStale(name string) error {
	if !c.isStale(name) {
		return nil
	}
	if _, err := c.scratch.stat(name); errors.Is(err, fs.ErrNotExist) {
		return c.setOwner(name, nobody)
	}
	return c.erase(name)
}
