// Package systemd writes, reads and controls the unit of a store's service.
package systemd

import (
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// Unit runs `Program --store Store service run`. Its paths are absolute.
type Unit struct {
	// Name ends in ".service".
	Name           string
	Program, Store string
	// StateHome is the service's XDG_STATE_HOME.
	StateHome string
	// After has the result of MountUnits.
	After []string
}

// Installed is a unit as its file has it.
type Installed struct {
	Unit
	text string
}

// IsLegacy reports whether release dcdaf24 wrote the unit. Its Program may be one without a keeper.
func (i Installed) IsLegacy() bool { return strings.Contains(i.text, "\nRestart=on-failure\n") }

// No option here may give the unit a mount namespace of its own, which would hide its mounts.
const layout = `# Written by ` + "`tensorfs service install`" + `, which overwrites changes: make them with ` + "`systemctl edit`" + `.
[Unit]
Description=tensorfs mounts and adopted folders
StartLimitIntervalSec=0
# These would find stubs in the place of their models.
Before=atd.service containerd.service cron.service crond.service docker.service kubelet.service
Before=ollama.service podman-restart.service slurmd.service
# Any of these may be a disk. Without Requires=, one that is absent costs only its own folders.
%s
[Service]
Type=notify
ExecStart=%s
Environment=%s
%sSyslogIdentifier=tensorfs
TimeoutStartSec=5min
Restart=always
RestartSec=2
# The mounts outlive a restart of the service, which ends them itself at shutdown.
KillMode=process
OOMPolicy=continue

[Install]
WantedBy=%s
`

const stateVariable = "XDG_STATE_HOME="

func (u Unit) text(system bool) string {
	command := []string{u.Program, "--store", u.Store, "service", "run"}
	// systemd refuses some characters in a program's path, however they are quoted.
	if strings.ContainsAny(u.Program, `'$`) || strings.Contains(quote(u.Program), `\`) {
		command = append([]string{"/bin/sh", "-c", `exec "$0" "$@"`}, command...)
	}
	for i, word := range command {
		command[i] = strings.ReplaceAll(quote(word), "$", "$$")
	}
	var after strings.Builder
	for _, name := range u.After {
		after.WriteString("After=" + name + "\n")
	}
	user, target := "", "default.target"
	if system {
		// Without User= the service would have no HOME.
		user, target = "User=root\n", "multi-user.target"
	}
	return fmt.Sprintf(layout, after.String(), strings.Join(command, " "), quote(stateVariable+u.StateHome), user, target)
}

// parse undoes text, also that of earlier releases.
func parse(name, text string) (installed Installed, ok bool) {
	u := Unit{Name: name}
	for line := range strings.SplitSeq(text, "\n") {
		switch key, value, _ := strings.Cut(line, "="); key {
		case "After":
			u.After = append(u.After, value)
		case "ExecStart":
			if words := unquote(strings.ReplaceAll(value, "$$", "$")); len(words) >= 5 {
				u.Program, u.Store = words[len(words)-5], words[len(words)-3]
			}
		case "Environment":
			for _, word := range unquote(value) {
				if dir, found := strings.CutPrefix(word, stateVariable); found {
					u.StateHome = dir
				}
			}
		}
	}
	return Installed{u, text}, filepath.IsAbs(u.Program) && filepath.IsAbs(u.Store) && filepath.IsAbs(u.StateHome)
}

// quote makes one word of any bytes, by the rules of systemd.syntax(7), and keeps % from starting a specifier.
func quote(word string) string {
	var quoted strings.Builder
	for _, b := range []byte(word) {
		switch {
		case b == '%':
			quoted.WriteString("%%")
		case b < ' ' || b == '"' || b == '\\' || b > '~':
			fmt.Fprintf(&quoted, `\x%02x`, b)
		default:
			quoted.WriteByte(b)
		}
	}
	return `"` + quoted.String() + `"`
}

var quotedWord = regexp.MustCompile(`"[^"]*"`)

func unquote(line string) []string {
	words := quotedWord.FindAllString(strings.ReplaceAll(line, "%%", "%"), -1)
	for i, word := range words {
		words[i], _ = strconv.Unquote(word) // what quote did not write becomes "", which is no path
	}
	return words
}

// MountUnits names the mount units that could hold any of these clean, absolute paths, in order.
// It does not look at what is mounted now, since a disk may be absent or be added later.
func MountUnits(paths ...string) (names []string) {
	const longestName = 255
	for _, path := range paths {
		for ; len(path) > 1; path = filepath.Dir(path) {
			if name := escapePath(path) + ".mount"; len(name) <= longestName {
				names = append(names, name)
			}
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// escapePath is `systemd-escape --path`.
func escapePath(path string) string {
	var name strings.Builder
	for i, b := range []byte(path[1:]) {
		switch {
		case b == '/':
			name.WriteByte('-')
		case 'a' <= b && b <= 'z', 'A' <= b && b <= 'Z', '0' <= b && b <= '9', b == ':', b == '_', b == '.' && i > 0:
			name.WriteByte(b)
		default:
			fmt.Fprintf(&name, `\x%02x`, b)
		}
	}
	return name.String()
}
