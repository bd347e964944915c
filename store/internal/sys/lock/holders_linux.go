package lock

import (
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// holdersOf describes the processes that have locks in regions, as far as this
// user may see them. fcntl would not tell: these locks belong to no process.
func holdersOf(regions []region) (holders []string) {
	byInode := map[string][]region{}
	for _, r := range regions {
		var stat unix.Stat_t
		if unix.Stat(r.path, &stat) == nil {
			inode := strconv.FormatUint(stat.Ino, 10)
			byInode[inode] = append(byInode[inode], r)
		}
	}
	processes, _ := filepath.Glob("/proc/[0-9]*") // it fails only for a bad pattern
	for _, process := range processes {
		files, _ := filepath.Glob(process + "/fdinfo/*")
		if slices.ContainsFunc(files, func(file string) bool { return locksAny(file, byInode) }) {
			holders = append(holders, describeProcess(process))
		}
	}
	return holders
}

// locksAny reads lines such as "lock: 1: OFDLCK ADVISORY WRITE -1 fe:00:9978502 1 1".
// It ignores the device, which on btrfs and overlayfs is not the one that stat gives.
func locksAny(fdinfo string, byInode map[string][]region) bool {
	text, _ := os.ReadFile(fdinfo) // the file may have been closed
	for line := range strings.Lines(string(text)) {
		fields := strings.Fields(line)
		if len(fields) != 9 || fields[0] != "lock:" {
			continue
		}
		exclusive, inode := fields[4] == "WRITE", fields[6][strings.LastIndex(fields[6], ":")+1:]
		first, _ := strconv.ParseInt(fields[7], 10, 64)
		last, err := strconv.ParseInt(fields[8], 10, 64)
		if err != nil { // "EOF"
			last = math.MaxInt64
		}
		for _, r := range byInode[inode] {
			if first < r.to && last >= r.from && (exclusive || !r.onlyExclusive) {
				return true
			}
		}
	}
	return false
}

func describeProcess(dir string) string {
	commandLine, _ := os.ReadFile(dir + "/cmdline") // the process may have ended
	words := strings.Split(strings.TrimSuffix(string(commandLine), "\x00"), "\x00")
	words[0] = filepath.Base(words[0])
	description := fmt.Sprintf("process %s (%.100s)", filepath.Base(dir), strings.Join(words, " "))
	if status, _ := os.ReadFile(dir + "/status"); strings.Contains(string(status), "\nState:\tT") {
		description += ", which is stopped"
	}
	return description
}
