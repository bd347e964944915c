package main

import (
	"context"
	"fmt"
	"strconv"
	"strings"

	"tensorfs/store"
)

func (a *app) verifyBackup(ctx context.Context, s *store.Store, sample string, repair bool) error {
	options := store.VerifyBackupOptions{Repair: repair}
	if sample != "" {
		percent, err := strconv.ParseFloat(strings.TrimSuffix(sample, "%"), 64)
		if err != nil || !(0 < percent && percent <= 100) {
			return usagef("--sample takes a percentage such as 5%%, not %q", sample)
		}
		options.Sample = percent / 100
	}
	var finish func()
	options.Progress, finish = progress("verifying")
	result, err := s.VerifyBackup(ctx, options)
	if finish(); err != nil {
		return err
	}
	if err := a.report(result, func() {
		if repair {
			say("mended %s", count(result.Mended, "fault"))
		}
		for _, damage := range result.Damage {
			say("damaged: %s", damage)
		}
		if len(result.Damage) == 0 {
			say("ok: %s, %s of %s", count(result.Packs, "pack"), size(result.Bytes), size(result.Total))
		}
	}); err != nil || len(result.Damage) == 0 {
		return err
	}
	cure := "`tensorfs verify --backup --repair` writes again what the store or parity still has"
	if repair {
		cure = "add a good copy of the files that fail to read"
	}
	return fmt.Errorf("found damage in %s: %s", count(len(result.Damage), "place"), cure)
}
