//go:build linux

package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"tensorfs/store"
	"tensorfs/store/folder"
)

// precheck gives the refusal of a default store a command that works.
func (a *app) precheck(ctx context.Context, s *store.Store, dir string, storeIsChosen bool) error {
	err := folder.Precheck(ctx, s, dir, storeIsChosen)
	worse, isWorse := errors.AsType[folder.WorseStore](err)
	if !isWorse {
		return err
	}
	refusal := fmt.Sprintf("cannot adopt %s: the default store, %s, %s", dir, s.Dir(), worse.Reason)
	if worse.Better != "" {
		return fmt.Errorf("%s. To keep the files beside the folder, run `%s`", refusal, commandWithStore(worse.Better))
	}
	return fmt.Errorf("%s, and there is no place as good beside the folder. Adopt a folder inside it, or to use that store all the same, run `%s`",
		refusal, commandWithStore(s.Dir()))
}

// askToAdopt shows what adopting would do, and fails unless the user agrees.
func askToAdopt(ctx context.Context, s *store.Store, dir string, settings folder.Settings) error {
	estimate, err := estimateFolder(ctx, s, dir, settings)
	if err != nil {
		return err
	}
	printEstimate(estimate)
	say("The originals of those files will be deleted. Their only copy will be in the store, %s.", s.Dir())
	printWhatChanges(s, dir, settings)
	fmt.Fprintf(os.Stderr, "\nAdopt %s? [y/N] ", printable(dir))
	answer := make(chan string, 1)
	go func() {
		line, _ := bufio.NewReader(os.Stdin).ReadString('\n') // the end of the input is a no
		answer <- strings.ToLower(strings.TrimSpace(line))
	}()
	select {
	case <-ctx.Done():
		return ctx.Err()
	case word := <-answer:
		if !slices.Contains([]string{"y", "yes"}, word) {
			return fmt.Errorf("%s was not adopted, and nothing has changed", dir)
		}
		return nil
	}
}

func printWhatChanges(s *store.Store, dir string, settings folder.Settings) {
	say("")
	say("From now on:")
	sizes := size(settings.MinSize) + " or more"
	if settings.MinSizeWithoutTensors > settings.MinSize {
		sizes += " (" + size(settings.MinSizeWithoutTensors) + " without tensors)"
	}
	say("  New files of %s are absorbed once they have not changed for %v.", sizes, settings.Settle)
	say("  The store keeps its versions, small files included: `tensorfs restore` undoes a removal")
	say("  for a week, or for as long as what was removed fits in a tenth of the disk's free space.")
	say("  It is a mount point: renames and hard links cannot cross its edge (mv copies), and it cannot itself be removed.")
	if repository := repositoryAbove(dir); repository != "" {
		say("  git, run inside it, does not find %s above it unless GIT_DISCOVERY_ACROSS_FILESYSTEM=1 is set.", repository)
	}
	say("  Backups that keep to one file system (rsync -x, tar --one-file-system) skip it unless it is named, but a copy of the store has all of it.")
	if !settings.AllowOther {
		say("  Other users, root and containers cannot enter it unless it is mounted with --allow-other.")
	}
	if !folder.SharesDisk(s, dir) {
		say("  Its files take their room on another disk, that of the store %s.", s.Dir())
	}
	say("  `%s` gives plain files back.", shellLine([]string{"tensorfs", "release", dir}))
}

// repositoryAbove returns the git repository that dir is a part of, or "".
func repositoryAbove(dir string) string {
	for above := dir; above != "/"; above = filepath.Dir(above) {
		if _, err := os.Lstat(filepath.Join(above, ".git")); err == nil && above == dir {
			break
		} else if err == nil {
			return above
		}
	}
	return ""
}
