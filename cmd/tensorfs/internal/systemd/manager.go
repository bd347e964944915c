package systemd

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"strings"

	"tensorfs/store/atomicfile"
)

// ErrAbsent occurs when no systemd answers for this user.
var ErrAbsent = errors.New("systemd is not running for this user")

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

// Path returns where the unit called name is installed.
func (m Manager) Path(name string) string { return filepath.Join(m.dir, name) }

// Install writes, enables and starts a unit, and reports whether it differs from what was there.
func (m Manager) Install(ctx context.Context, unit Unit) (changed bool, err error) {
	if !m.answers(ctx) {
		return false, ErrAbsent
	}
	text := []byte(unit.text(m.system))
	old, _ := os.ReadFile(m.Path(unit.Name))
	start := "start"
	if changed = !bytes.Equal(old, text); changed {
		if err := writeWhole(m.Path(unit.Name), text); err != nil {
			return false, err
		}
		start = "restart"
	}
	// Enabling also has systemd read the file.
	if _, err := m.control(ctx, "enable", unit.Name); err != nil {
		return changed, err
	}
	_, err = m.control(ctx, start, unit.Name)
	return changed, err
}

// Uninstall stops and removes the unit called name, and reports whether there was one.
func (m Manager) Uninstall(ctx context.Context, name string) (found bool, err error) {
	if _, err := os.Lstat(m.Path(name)); errors.Is(err, fs.ErrNotExist) {
		return false, nil
	}
	if !m.answers(ctx) {
		return true, ErrAbsent
	}
	if _, err := m.control(ctx, "disable", "--now", name); err != nil {
		return true, err
	}
	if err := os.Remove(m.Path(name)); err != nil {
		return true, err
	}
	_, err = m.control(ctx, "daemon-reload")
	return true, err
}

// StartsAtBoot is false for a user's manager that runs only while the user is logged in.
func (m Manager) StartsAtBoot() bool {
	if m.system {
		return true
	}
	me, err := user.Current()
	if err == nil {
		_, err = os.Stat(filepath.Join("/var/lib/systemd/linger", me.Username))
	}
	return err == nil
}

// answers needs output, since in a chroot or with SYSTEMD_OFFLINE=1 systemctl does nothing and succeeds.
func (m Manager) answers(ctx context.Context) bool {
	version, err := m.control(ctx, "show", "--property=Version")
	return err == nil && strings.HasPrefix(version, "Version=")
}

func (m Manager) control(ctx context.Context, args ...string) (string, error) {
	if !m.system {
		args = append([]string{"--user"}, args...)
	}
	output, err := exec.CommandContext(ctx, "systemctl", args...).Output()
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		complaint := strings.Join(strings.Fields(string(exit.Stderr)), " ")
		err = fmt.Errorf("`systemctl %s` failed (%w): %s", strings.Join(args, " "), err, complaint)
	}
	return string(output), err
}

// writeWhole leaves the old file or the new one, also after a power cut.
func writeWhole(path string, text []byte) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	temp := filepath.Join(filepath.Dir(path), ".tensorfs"+rand.Text())
	return atomicfile.Write(atomicfile.OS{Mode: 0o600}, path, temp, func(file *os.File) error {
		_, err := file.Write(text)
		return errors.Join(err, file.Chmod(0o644))
	})
}

// Notifier returns the function that tells systemd that this service is ready.
// Without systemd that does nothing. The processes that this one starts cannot do it.
func Notifier() (ready func() error) {
	const variable = "NOTIFY_SOCKET"
	address := os.Getenv(variable)
	_ = os.Unsetenv(variable) // it cannot fail
	return func() error {
		if address == "" {
			return nil
		}
		socket, err := net.Dial("unixgram", address)
		if err != nil {
			return err
		}
		_, err = socket.Write([]byte("READY=1"))
		return errors.Join(err, socket.Close())
	}
}
