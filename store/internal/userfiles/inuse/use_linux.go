package inuse

import (
	"os"
	"regexp"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sync/singleflight"
	"golang.org/x/sys/unix"

	"tensorfs/store/internal/userfiles/volume"
)

// useBy says what keeps p in the real directory, or returns "".
func (d *directory) useBy(p process) string {
	if _, ok := d.nameOf(p, "cwd"); ok {
		return "has its working directory in it"
	}
	if _, ok := d.nameOf(p, "root"); ok {
		return "has its root directory in it"
	}
	if reason := d.useOfFiles(p); reason != "" {
		return reason
	}
	return d.useOfMappings(p)
}

// nameOf returns the path within the real directory of what one of p's links leads to.
func (d *directory) nameOf(p process, link string) (name string, ok bool) {
	target := p.link(link)
	if len(d.namesFor(target)) == 0 {
		return "", false
	}
	// The path is the same through the mount and beneath it. O_PATH asks no file system.
	file, err := os.OpenFile(p.path(link), unix.O_PATH, 0)
	if err != nil {
		return "", false
	}
	defer file.Close()
	id, _ := volume.MountID(file)
	v, ok := d.views[id]
	var stat unix.Stat_t
	if !ok || unix.Fstat(int(file.Fd()), &stat) != nil || stat.Nlink == 0 {
		return "", false
	}
	return v.nameOf(target)
}

// namesFor lists what a path from /proc may mean within the directory.
func (d *directory) namesFor(target string) (names []string) {
	for _, v := range d.views {
		if name, ok := v.nameOf(target); ok {
			names = append(names, name)
		}
	}
	return names
}

// These match lines of /proc/PID/fdinfo/N. The flags are octal, and end in the access mode.
var (
	forWriting = regexp.MustCompile(`(?m)^flags:\s+\d*[1256]$`)
	withLock   = regexp.MustCompile(`(?m)^lock:\s+\d+: (FLOCK|POSIX|OFDLCK) `)
)

func (d *directory) useOfFiles(p process) string {
	descriptors, _ := os.ReadDir(p.path("fd"))
	for _, descriptor := range descriptors {
		name, ok := d.nameOf(p, "fd/"+descriptor.Name())
		if !ok {
			continue
		}
		info := p.read("fdinfo/" + descriptor.Name())
		switch isLocked := withLock.MatchString(info); {
		case isLocked && name == ".":
			return "holds a lock on it"
		case isLocked:
			return "holds a lock on " + name
		case forWriting.MatchString(info):
			return "is writing " + name
		}
	}
	return ""
}

// sharedForWriting matches a line of /proc/PID/maps, and takes its device, inode and path.
var sharedForWriting = regexp.MustCompile(`^\S+ .w.s \S+ (\w+):(\w+) (\d+) +(/.*)`)

func (d *directory) useOfMappings(p process) string {
	for line := range strings.Lines(mappingsOf(p)) {
		if !strings.Contains(line, "s ") { // far cheaper than the pattern
			continue
		}
		match := sharedForWriting.FindStringSubmatch(line)
		if match == nil {
			continue
		}
		major, _ := strconv.ParseInt(match[1], 16, 32)
		minor, _ := strconv.ParseInt(match[2], 16, 32)
		if int(major) != d.home.Major || int(minor) != d.home.Minor {
			continue
		}
		for _, name := range d.namesFor(strings.ReplaceAll(match[4], `\012`, "\n")) {
			if d.inodeOf(name) == match[3] {
				return "has " + name + " mapped for writing"
			}
		}
	}
	return ""
}

func (d *directory) inodeOf(name string) string {
	how := unix.OpenHow{Flags: unix.O_PATH | unix.O_CLOEXEC, Resolve: unix.RESOLVE_NO_XDEV | unix.RESOLVE_NO_SYMLINKS}
	fd, err := unix.Openat2(int(d.root.Fd()), name, &how)
	if err != nil {
		return ""
	}
	defer unix.Close(fd)
	var stat unix.Stat_t
	_ = unix.Fstat(fd, &stat) // no file has the inode 0
	return strconv.FormatUint(stat.Ino, 10)
}

// readings has one at a time out for each process, as each may block a thread.
var readings singleflight.Group

// mappingsOf gives up on a process that waits for a stopped mount with its address space locked.
func mappingsOf(p process) string {
	select {
	case answer := <-readings.DoChan(p.path("maps"), func() (any, error) { return p.read("maps"), nil }):
		return answer.Val.(string)
	case <-time.After(2 * time.Second):
		return ""
	}
}
