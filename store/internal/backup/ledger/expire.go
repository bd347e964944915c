package ledger

import (
	"context"
	"errors"
	"maps"
	"path"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"tensorfs/store/internal/storage/chunks"
	"tensorfs/store/internal/storage/pack"
)

// packOf returns the pack that an object belongs to.
func packOf(object string) (name pack.Name, found bool) {
	found = name.UnmarshalText([]byte(path.Base(object))) == nil
	return name, found && slices.Contains(objectsOf(name), object)
}

func objectsOf(name pack.Name) []string {
	return []string{name.Path(), name.ParityPath(), name.OutlinePath()}
}

// Strays returns the packs that have been listed, and that no state has. They are left from copying that was interrupted.
func (l *Ledger) Strays() (strays []pack.Name) {
	for object := range l.Objects {
		name, found := packOf(object)
		_, counts := l.Packs[name]
		if _, isFreed := l.Freed[name]; found && !counts && !isFreed {
			strays = append(strays, name)
		}
	}
	return strays
}

// Expire deletes, of what has been listed, the packs that were freed longer than Keep ago,
// the states that could not do without them, and what uploads have left unfinished.
func (l *Ledger) Expire(ctx context.Context, now time.Time) error {
	isOld := func(t time.Time) bool { return now.Sub(t) > Keep }
	oldest, err := l.oldestNeeded(ctx, isOld)
	if err != nil {
		return err
	}
	var expired []string
	for object, listed := range l.Objects {
		name, isOfPack := packOf(object)
		freed, isFreed := l.Freed[name]
		asState := statesDir + strings.TrimPrefix(strings.TrimPrefix(object, journalDir), statesDir)
		if isOfPack && isFreed && isOld(freed) || statePath.MatchString(asState) && asState < oldest ||
			strings.HasSuffix(object, ".tmp") && isOld(listed.Modified) {
			expired = append(expired, object)
		}
	}
	requests, ctx := errgroup.WithContext(ctx)
	requests.SetLimit(Requests / 4)
	for _, object := range expired {
		requests.Go(func() error { return l.place.Delete(ctx, object) })
	}
	if err := requests.Wait(); err != nil {
		return err
	}
	for _, object := range expired {
		delete(l.Objects, object)
	}
	// One that is still there is a stray next time.
	maps.DeleteFunc(l.Freed, func(_ pack.Name, freed time.Time) bool { return isOld(freed) })
	return nil
}

// oldestNeeded returns the full state under the last old one that has a journal, or "".
func (l *Ledger) oldestNeeded(ctx context.Context, isOld func(time.Time) bool) (string, error) {
	const tries = 8
	old := slices.DeleteFunc(l.statePaths(), func(path string) bool { return !isOld(l.Objects[path].Modified) })
	for _, path := range slices.Backward(old[max(0, len(old)-tries):]) {
		s, err := l.read(ctx, path)
		if err == nil && s.Journal != nil && isOld(s.Time) {
			return pathOf(statesDir, s.Claim, s.Full), nil
		} else if err != nil && !errors.Is(err, chunks.ErrDamaged) {
			return "", err
		}
	}
	return "", nil
}
