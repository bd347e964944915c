package main

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"unicode"

	"tensorfs/cmd/tensorfs/internal/daemon"
	"tensorfs/store/atomicfile"
)

// backupVariables returns those with which any process of this user reaches a backup as this one does.
// Keys that only the environment has go into a private file, apart from the store, which people copy and share.
func backupVariables(url string) (variables []string, err error) {
	if !strings.HasPrefix(url, "s3://") {
		return nil, nil
	}
	variables = daemon.WithoutSecrets(daemon.RemoteEnvironment())
	// A daemon may have been started with the keys of another account.
	variables = append(variables, "AWS_ACCESS_KEY_ID=", "AWS_SECRET_ACCESS_KEY=", "AWS_SESSION_TOKEN=")
	if os.Getenv("AWS_ACCESS_KEY_ID") == "" {
		return variables, nil
	}
	path, err := saveKeys(url)
	if err != nil {
		return nil, fmt.Errorf("the keys cannot be kept for the daemon: %w", err)
	}
	warn("the keys of the environment are kept in " + path + ", for mounts and later commands")
	if os.Getenv("AWS_SESSION_TOKEN") != "" {
		warn("they will expire: use a profile that renews itself, or run `tensorfs backup URL` with new ones in time")
	}
	return append(variables, "AWS_SHARED_CREDENTIALS_FILE="+path), nil
}

func saveKeys(url string) (path string, err error) {
	text := "[" + cmp.Or(os.Getenv("AWS_PROFILE"), os.Getenv("AWS_DEFAULT_PROFILE"), "default") + "]\n"
	for _, name := range []string{"AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"} {
		if value := strings.TrimSpace(os.Getenv(name)); strings.ContainsFunc(value, unicode.IsSpace) {
			return "", fmt.Errorf("%s has a space or a line break in it", name)
		} else if value != "" {
			text += strings.ToLower(name) + " = " + value + "\n"
		}
	}
	dir, err := stateDir()
	if err != nil {
		return "", err
	}
	// Keys that turn out to be wrong must not replace those that work.
	path = filepath.Join(dir, "keys", fmt.Sprintf("%.8x", sha256.Sum256([]byte(url+"\n"+text))), "credentials")
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return "", err
	}
	return path, atomicfile.Write(atomicfile.OS{Mode: 0o600}, path, fmt.Sprint(path, ".", os.Getpid()), func(file *os.File) error {
		_, err := file.WriteString(text)
		return err
	})
}
