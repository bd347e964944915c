package remote

import (
	"os"
	"strings"
	"sync"
)

var environmentLock sync.Mutex

// environment has NAME=VALUE for the variables that are to differ from the process's.
type environment []string

// apply sets them until restore, as the AWS SDK takes them from nowhere else.
func (e environment) apply() (restore func()) {
	environmentLock.Lock()
	before := map[string]string{}
	for _, setting := range e {
		name, value, _ := strings.Cut(setting, "=")
		if _, isSaved := before[name]; !isSaved {
			before[name] = os.Getenv(name)
		}
		setVariable(name, value)
	}
	return func() {
		for name, value := range before {
			setVariable(name, value)
		}
		environmentLock.Unlock()
	}
}

// setVariable removes an empty one, which the SDK would not always take for absent. It passes over a name that is invalid.
func setVariable(name, value string) {
	if value == "" {
		_ = os.Unsetenv(name)
	} else {
		_ = os.Setenv(name, value)
	}
}
