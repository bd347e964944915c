package systemd

import (
	"context"
	"errors"
	"net"
	"os"
	"time"
)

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

// IsStopping reports whether the manager that runs this process is shutting down.
// It also answers if ctx has ended, since the signal that ended it is the reason to ask.
func IsStopping(ctx context.Context) bool {
	if os.Getenv("INVOCATION_ID") == "" {
		return false
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 10*time.Second)
	defer cancel()
	// Only a user's manager sets MANAGERPID. The command fails in every state but "running".
	state, _ := Manager{system: os.Getenv("MANAGERPID") == ""}.ask(ctx, "is-system-running")
	return state == "stopping"
}
