// Package systemd writes, installs and removes the unit of a service.
package systemd

import (
	"fmt"
	"strings"
)

// Unit is a service that starts mounts, and tells systemd when they answer.
type Unit struct {
	// Name ends in ".service".
	Name string
	// Command starts with an absolute path.
	Command []string
	// Environment holds NAME=VALUE.
	Environment []string
}

// No option here may give the unit a mount namespace of its own, which would hide its mounts.
const layout = `# Written by ` + "`tensorfs service install`" + `, which overwrites changes: make them with ` + "`systemctl edit`" + `.
[Unit]
Description=tensorfs mounts and adopted folders
# These would find stubs in the place of their models.
Before=docker.service ollama.service

[Service]
Type=notify
ExecStart=%s
Environment=%s
%sSyslogIdentifier=tensorfs
TimeoutStartSec=5min
Restart=on-failure
RestartSec=5
# The mounts outlive the service, and it outlives each of them.
KillMode=process
OOMPolicy=continue

[Install]
WantedBy=%s
`

func (u Unit) text(system bool) string {
	command := u.Command
	// systemd refuses some characters in a program's path, however they are quoted.
	if path := command[0]; strings.ContainsAny(path, `'$`) || strings.Contains(quote(path), `\`) {
		command = append([]string{"/bin/sh", "-c", `exec "$0" "$@"`}, command...)
	}
	start := strings.ReplaceAll(quoteAll(command), "$", "$$")
	if system {
		// Without User= the service would have no HOME.
		return fmt.Sprintf(layout, start, quoteAll(u.Environment), "User=root\n", "multi-user.target")
	}
	return fmt.Sprintf(layout, start, quoteAll(u.Environment), "", "default.target")
}

func quoteAll(words []string) string {
	quoted := make([]string, len(words))
	for i, word := range words {
		quoted[i] = quote(word)
	}
	return strings.Join(quoted, " ")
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
