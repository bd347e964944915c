package main

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"tensorfs/store"
	"tensorfs/store/hub"
)

const hubTokenVariable = "HF_TOKEN"

func isHubAddress(path string) bool { return strings.HasPrefix(path, hub.Scheme) }

// addFromHub is `add hf://...`. It finds the Hub and the token as huggingface_hub does.
func (a *app) addFromHub(ctx context.Context, s *store.Store, address string, options store.AddOptions) error {
	if _, _, err := hub.ParseAddress(address); err != nil {
		return usageError{err}
	}
	token, err := hubToken()
	if err != nil {
		return err
	}
	from := hub.Upstream{URL: cmp.Or(os.Getenv("HF_ENDPOINT"), "https://huggingface.co"), Token: token}
	var finish func()
	options.Progress, finish = progress("fetching")
	added, err := from.Add(ctx, s, address, options)
	if finish(); err != nil {
		return err
	}
	return a.report(added, func() { printAdded(added, false) })
}

// hubToken returns $HF_TOKEN, or else what `hf auth login` has saved, or "".
func hubToken() (string, error) {
	if token := strings.TrimSpace(os.Getenv(hubTokenVariable)); token != "" {
		return token, nil
	}
	home, _ := os.UserHomeDir() // without one, no file is found
	cache := cmp.Or(os.Getenv("XDG_CACHE_HOME"), filepath.Join("/", home, ".cache"))
	path := cmp.Or(os.Getenv("HF_TOKEN_PATH"), filepath.Join(cmp.Or(os.Getenv("HF_HOME"), filepath.Join(cache, "huggingface")), "token"))
	token, err := readTokenFile(path, path)
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, errNoToken) {
		return "", nil
	}
	return token, err
}
