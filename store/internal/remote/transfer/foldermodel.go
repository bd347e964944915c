package transfer

import (
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"

	"tensorfs/store/internal/model/names"
	"tensorfs/store/internal/model/read"
	"tensorfs/store/internal/storage/chunks"
	"tensorfs/store/internal/storage/journal"
	"tensorfs/store/internal/storage/object"
	"tensorfs/store/internal/storage/tables"
)

// A model in an adopted folder has a Private layout, and no history. It travels with an ordinary
// layout that is made in memory, so that nothing in the store comes to hold its files.

// splitFolderModels returns the models in folders that all spells out, and the other names. No prefix covers such a model.
func (p *pusher) splitFolderModels(all []string) (models []tables.History, others []string, err error) {
	shown := names.Shown(p.local)
	for _, name := range slices.Compact(slices.Sorted(slices.Values(all))) {
		if strings.HasSuffix(name, "/") && !strings.HasPrefix(name, "@") {
			if err := checkPrefix(shown, name); err != nil {
				return nil, nil, err
			}
		}
		if strings.HasPrefix(name, "@") || strings.HasSuffix(name, "/") || name == "" {
			others = append(others, name)
			continue
		}
		h, err := shown.History(name)
		if err != nil {
			return nil, nil, err
		}
		if versions := shown.Versions(h); len(versions) > 0 && versions[0].Folder != "" {
			models = append(models, h)
		} else {
			others = append(others, name)
		}
	}
	return models, others, nil
}

// checkPrefix tells the user of the models that a prefix leaves out, and fails if it has no others.
func checkPrefix(shown names.Source, prefix string) error {
	var leftOut error
	hasAdded := false
	for h, err := range shown.Histories(prefix) {
		if err != nil {
			return err
		}
		if folder := shown.Versions(h)[0].Folder; folder == "" {
			hasAdded = true
		} else if leftOut == nil {
			leftOut = fmt.Errorf("%s leaves out the models in adopted folders, such as %s: push each by its name, or back up %s", prefix, h.Name, folder)
		}
	}
	if leftOut == nil || !hasAdded {
		return leftOut
	}
	slog.Info(leftOut.Error())
	return nil
}

// addFolderModel chooses a model, with the versions that it will have at the remote.
func (p *pusher) addFolderModel(ours tables.History) error {
	theirs, err := p.Tables.HistoryToChange(ours.Name)
	if err != nil && !errors.Is(err, tables.ErrNested) { // a remote keeps both
		return err
	}
	chosen := tables.History{Name: ours.Name}
	for i, version := range ours.Versions {
		listing, err := read.LoadListing(p.local.Reader().Load, version.Layout)
		if errors.Is(err, chunks.ErrDamaged) {
			p.noteDamaged(names.NewVersion(ours.Name, version).Ref(), err)
			continue
		} else if err != nil {
			return err
		}
		layout := listing.Ordinary()
		version.Layout = object.KeyOf(object.KindLayout, layout.Encode()).ID
		version.Counter = counterIn(theirs, version, i == len(ours.Versions)-1)
		p.made[object.LayoutKey(version.Layout)] = layout
		change := journal.NameChange{Add: []journal.Version{version}}
		theirs, chosen = theirs.After(change), chosen.After(change)
	}
	p.chosen.models = append(p.chosen.models, chosen)
	return nil
}

// counterIn returns the counter that h has for a version, or else the next. One that is current here must be the last there.
func counterIn(h tables.History, version journal.Version, isCurrent bool) uint64 {
	for _, held := range slices.Backward(h.Versions) {
		if held.Snapshot == version.Snapshot && (held.Commit == version.Commit || held.Commit == "" || version.Commit == "") {
			return held.Counter
		}
		if isCurrent {
			break
		}
	}
	return h.NextCounter()
}
