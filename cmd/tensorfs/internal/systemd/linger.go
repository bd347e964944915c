package systemd

import (
	"context"
	"os/exec"
	"time"
)

// Linger has a user's manager run from boot to shutdown, and reports whether it had to turn that on.
// It also starts the manager for a user who has no login session.
func (m Manager) Linger(ctx context.Context) (turnedOn bool, err error) {
	if m.system {
		return false, nil
	}
	if !(Manager{system: true}).Answers(ctx) {
		return false, ErrAbsent
	}
	// This fails for a user who neither lingers nor is logged in.
	if lingers, _ := loginctl(ctx, "show-user", "--property=Linger"); lingers == "Linger=yes" {
		return false, nil
	}
	if _, err := loginctl(ctx, "enable-linger"); err != nil {
		return false, err
	}
	for end := time.Now().Add(10 * time.Second); !m.Answers(ctx) && ctx.Err() == nil && time.Now().Before(end); {
		time.Sleep(50 * time.Millisecond)
	}
	return true, nil
}

// StopLingering undoes Linger.
func (Manager) StopLingering(ctx context.Context) error {
	_, err := loginctl(ctx, "disable-linger")
	return err
}

func loginctl(ctx context.Context, args ...string) (string, error) {
	return output(exec.CommandContext(ctx, "loginctl", append(args, "--no-ask-password", userID())...))
}
