package systemd

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"

	"tensorfs/store/atomicfile"
)

var (
	// ErrAbsent occurs when no systemd answers for this user.
	ErrAbsent = errors.New("systemd is not running for this user")
	// ErrForeign occurs when a unit's file is not one that Write wrote.
	ErrForeign = errors.New("is masked, or was not written by tensorfs")
)

// Manager is the systemd of the system for root, and the user's own for anyone else.
type Manager struct {
	system bool
	dir    string
}

// Find returns the caller's manager, whether it is running or not.
func Find() (Manager, error) {
	if os.Geteuid() == 0 {
		return Manager{system: true, dir: "/etc/systemd/system"}, nil
	}
	config, err := os.UserConfigDir()
	return Manager{dir: filepath.Join(config, "systemd/user")}, err
}

// IsSystem reports whether the manager runs its units as root.
func (m Manager) IsSystem() bool { return m.system }

// Path returns where the unit called name is installed.
func (m Manager) Path(name string) string { return filepath.Join(m.dir, name) }

// Names lists the installed units that match a pattern of filepath.Match.
func (m Manager) Names(pattern string) ([]string, error) { return fs.Glob(os.DirFS(m.dir), pattern) }

// Read returns the unit called name, or fails with fs.ErrNotExist or ErrForeign. It does not ask systemd.
func (m Manager) Read(name string) (Installed, error) {
	text, err := os.ReadFile(m.Path(name))
	if err != nil {
		return Installed{}, err
	}
	installed, ok := parse(name, string(text))
	if !ok {
		return Installed{}, fmt.Errorf("%s %w", m.Path(name), ErrForeign)
	}
	return installed, nil
}

// IsCurrent reports whether writing unit would leave what is installed as it is.
func (m Manager) IsCurrent(installed Installed, unit Unit) bool {
	return installed.text == unit.text(m.system)
}

// Write puts a unit in place and has systemd read it. A power cut leaves the old file or the new one.
func (m Manager) Write(ctx context.Context, unit Unit) error {
	if err := os.MkdirAll(m.dir, 0o755); err != nil {
		return err
	}
	err := atomicfile.Write(atomicfile.OS{Mode: 0o600}, m.Path(unit.Name), m.Path(".tensorfs"+rand.Text()), func(file *os.File) error {
		_, err := file.WriteString(unit.text(m.system))
		return errors.Join(err, file.Chmod(0o644))
	})
	if err != nil {
		return err
	}
	return m.Control(ctx, "daemon-reload")
}

// Remove stops and removes the unit called name. Its file goes even if systemd complains.
func (m Manager) Remove(ctx context.Context, name string) error {
	return errors.Join(m.Control(ctx, "disable", "--now", "--no-reload", name), os.Remove(m.Path(name)), m.Control(ctx, "daemon-reload"))
}

// Answers reports whether the manager is running.
func (m Manager) Answers(ctx context.Context) bool {
	// In a chroot or with SYSTEMD_OFFLINE=1, systemctl does nothing and succeeds.
	version, err := m.ask(ctx, "show", "--property=Version")
	return err == nil && strings.HasPrefix(version, "Version=")
}

// Control runs systemctl.
func (m Manager) Control(ctx context.Context, args ...string) error {
	_, err := m.ask(ctx, args...)
	return err
}

// LogCommand returns the command that shows the log of the unit called name.
func (m Manager) LogCommand(name string) string {
	if m.system {
		return "journalctl --unit " + name
	}
	return "journalctl --user-unit " + name
}

func (m Manager) ask(ctx context.Context, args ...string) (string, error) {
	if m.system {
		return output(exec.CommandContext(ctx, "systemctl", args...))
	}
	command := exec.CommandContext(ctx, "systemctl", append([]string{"--user"}, args...)...)
	// cron and sudo set no runtime directory, and su leaves that of the user before.
	command.Env = append(os.Environ(), "XDG_RUNTIME_DIR=/run/user/"+userID())
	return output(command)
}

func userID() string { return strconv.Itoa(os.Geteuid()) }

func output(command *exec.Cmd) (string, error) {
	said, err := command.Output()
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		complaint := strings.Join(strings.Fields(string(exit.Stderr)), " ")
		err = fmt.Errorf("`%s` failed (%w): %s", strings.Join(command.Args, " "), err, complaint)
	}
	return strings.TrimSpace(string(said)), err
}
