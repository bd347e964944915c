package main

import (
	"context"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"tensorfs/store"
	"tensorfs/store/remote"
)

func (a *app) verify() *cobra.Command {
	var repair, ofBackup bool
	var sample string
	var at remoteFlag
	command := &cobra.Command{
		Use:   "verify [REF] [--repair] [--remote URL] [--backup [--sample PERCENT]]",
		Short: "Read everything back and check it; with --repair, cure what is wrong",
		Long: `Read everything back from the device, and check its hashes and its parity.

With --repair, write again what is damaged, and give parity to packs that have
none. What parity cannot cure comes from the backup, or with --remote from there.

With --backup, check the backup and not the store, and with --repair too, write
again what is damaged there. Only this reads what has been evicted.

With --remote alone, check that remote and not the store. A push then replaces
what is damaged there.`,
		Args:              cobra.MaximumNArgs(2),
		ValidArgsFunction: a.complete(nameArg),
		RunE: a.withStore(func(ctx context.Context, s *store.Store, args []string) error {
			limitMemory()
			if ofBackup && len(args) > 0 {
				return usagef("--backup takes no REF")
			} else if ofBackup {
				return a.verifyBackup(ctx, s, sample, repair)
			} else if sample != "" {
				return usagef("--sample needs --backup")
			}
			url := at.url
			if last := len(args) - 1; repair && url == "" && last >= 0 && strings.Contains(args[last], "://") {
				url, args = args[last], args[:last] // no name has two slashes together
			}
			if len(args) > 1 {
				return usagef("verify takes one REF at most")
			}
			options := store.VerifyOptions{Ref: strings.Join(args, "")}
			if repair {
				return a.repair(ctx, s, url, options)
			}
			if at.isSet() {
				return at.use(ctx, func(bucket *remote.Bucket) error { return a.verifyRemote(ctx, bucket, options) })
			}
			if err := s.MustExist(); err != nil {
				return err
			}
			var finish func()
			options.Progress, finish = progress("verifying")
			result, err := s.Verify(ctx, options)
			if finish(); err != nil {
				return err
			}
			if result.Files+len(result.Damage) == 0 {
				warn("there is nothing to verify in " + s.Dir())
			}
			if result.Unprotected > 0 {
				warn("parity is missing for " + count(result.Unprotected, "pack") + ": run `tensorfs verify --repair`")
			}
			return a.reportVerified(result)
		}),
	}
	command.Flags().BoolVar(&repair, "repair", false, "cure what is damaged, and add missing parity")
	at.addTo(command, "check the remote at `URL`; with --repair, fetch from there what parity cannot cure")
	command.Flags().BoolVar(&ofBackup, "backup", false, "check the backup")
	command.Flags().StringVar(&sample, "sample", "", "read only this `PERCENT` of the backup's packs, chosen at random")
	command.MarkFlagsMutuallyExclusive("backup", "remote")
	return a.withJSON(command)
}

func (a *app) repair(ctx context.Context, s *store.Store, url string, options store.VerifyOptions) error {
	var from store.Remote
	if url != "" {
		bucket, err := openRemote(ctx, url)
		if err != nil {
			return err
		}
		from = bucket
	}
	var finish func()
	options.Progress, finish = progress("repairing")
	result, err := s.Repair(ctx, from, options)
	if finish(); err != nil {
		return err
	}
	warnAll("", result.Notices)
	if result.Unprotected > 0 && len(result.Damage) == 0 {
		warn("parity is still missing for " + count(result.Unprotected, "pack") + " with damage that no file needs: run `tensorfs gc`")
	}
	if err := a.report(result, func() {
		say("mended %s, gave parity to %s, fetched %s", count(result.Mended, "file"), count(result.Protected, "pack"), size(result.Fetched))
		printVerified(result.Verified)
	}); err != nil {
		return err
	}
	return failIfDamaged(result.Verified)
}

func (a *app) reportVerified(result store.Verified) error {
	if err := a.report(result, func() { printVerified(result) }); err != nil {
		return err
	}
	return failIfDamaged(result)
}

func failIfDamaged(result store.Verified) error {
	if len(result.Damage) > 0 {
		return fmt.Errorf("found damage in %s", count(len(result.Damage), "place"))
	}
	return nil
}

func printVerified(result store.Verified) {
	for _, damage := range result.Damage {
		say("damaged: %s: %s: %s", strings.TrimSpace(damage.Model+" "+damage.File), damage.Cause, damage.Cure)
	}
	if len(result.Damage) == 0 {
		say("ok: %s, %s", count(result.Files, "file"), size(result.Bytes))
	}
	if result.Evicted > 0 {
		say("%s evicted in whole or in part: `tensorfs verify --backup` checks the rest", count(result.Evicted, "file"))
	}
}
