package transfer

import (
	"context"
	"slices"
	"time"

	"tensorfs/store/internal/folder/holdings"
	"tensorfs/store/internal/model/names"
	"tensorfs/store/internal/remote/wire"
	"tensorfs/store/internal/storage/journal"
	"tensorfs/store/internal/storage/object"
	"tensorfs/store/internal/storage/pack"
	"tensorfs/store/internal/storage/tables"
)

// isNamed reports whether the user has spelled out a name, which brings back what was removed from the remote.
func (p *pusher) isNamed(name string) bool { return slices.Contains(p.options.Names, name) }

// leaveOutUnwanted drops what no record will refer to, as gc would only delete it again.
// Unless thorough, it also drops the items that the remote has, and brings none back.
func (p *pusher) leaveOutUnwanted(thorough bool) error {
	for i, ours := range p.chosen.models {
		if p.isNamed(ours.Name) {
			continue
		}
		kept, err := p.wantedVersions(ours)
		if err != nil {
			return err
		}
		p.chosen.models[i].Versions = kept
	}
	var items []tables.Item
	for _, item := range p.chosen.items {
		held, err := p.Tables.Item(item.Kind, item.Key)
		if err != nil {
			return err
		}
		earliest, err := p.Tables.EarliestItem(item.Kind, item.Key)
		if err != nil {
			return err
		}
		if held.Kind == "" && item.Time.Unix() < earliest {
			if !thorough || !p.isNamed(item.Catalogue()) && !holdings.IsOfFolder(item) {
				p.noteRemoved(item.Catalogue())
				continue
			}
			item.Time = time.Unix(earliest, 0)
		}
		if tables.Supersedes(item, held) || thorough && slices.Equal(item.Layouts, held.Layouts) {
			items = append(items, item)
		}
	}
	p.chosen.items = items
	return nil
}

func (p *pusher) noteRemoved(catalogue string) {
	if !slices.Contains(p.result.Removed, catalogue) {
		p.result.Removed = append(p.result.Removed, catalogue)
	}
}

// wantedVersions leaves out those that the remote has removed.
func (p *pusher) wantedVersions(ours tables.History) (wanted []journal.Version, err error) {
	for _, version := range ours.Versions {
		turn, err := p.Tables.Turn(ours.Name, version)
		if err != nil {
			return nil, err
		}
		if turn.IsRemoval() {
			p.result.Removed = append(p.result.Removed, names.NewVersion(ours.Name, version).Ref())
		} else {
			wanted = append(wanted, version)
		}
	}
	return wanted, nil
}

// publish writes the records of what the remote lacks. A push that only repairs writes one too, so that mounts learn of the new packs.
func (p *pusher) publish(ctx context.Context) error {
	var names []wire.Name
	for _, ours := range p.chosen.models {
		news, err := p.newsOf(ours)
		if err != nil {
			return err
		}
		names = append(names, news...)
	}
	wanted, err := wantedBy(p.Tables, p.chosen.items)
	if err != nil {
		return err
	}
	items := toJournalItems(wanted)
	p.result.Items = len(items)
	if len(names)+len(items)+p.uploaded == 0 {
		return nil
	}
	given := map[object.ID]bool{}
	for now, isLast := time.Now().UnixNano(), false; !isLast; now++ {
		record := &wire.Record{Time: now, Names: names[:min(len(names), wire.MaxChanges)]}
		record.Items = items[:min(len(items), wire.MaxChanges-len(record.Names))]
		names, items = names[len(record.Names):], items[len(record.Items):]
		isRepeat, err := p.repeatsATree(record, given)
		if err != nil {
			return err
		}
		if isLast = len(names)+len(items) == 0; isLast {
			if record.Discarded, err = p.unrecordedLayouts(given); err != nil {
				return err
			}
			if record.Claimed, err = p.unclaimedPacks(); err != nil {
				return err
			}
		}
		name, size, err := p.Publish(ctx, record)
		if err != nil {
			return err
		}
		p.records = append(p.records, name)
		p.result.Bytes += size
		if isRepeat {
			bundle, err := p.KeepCopy(ctx, record)
			if err != nil {
				return err
			}
			p.records = append(p.records, bundle)
		}
	}
	return nil
}

// repeatsATree reports whether another record gives one of record's trees too, as after a tag. The
// loss of record would then leave no unnamed tree behind, and gc could free that with the other name.
// It adds record's trees to given, which has those of this push.
func (p *pusher) repeatsATree(record *wire.Record, given map[object.ID]bool) (repeats bool, err error) {
	trees := record.Trees()
	for _, id := range trees {
		if repeats = given[id]; !repeats {
			repeats, err = p.Tables.IsRecorded(id)
		}
		if repeats || err != nil {
			break
		}
	}
	for _, id := range trees {
		given[id] = true
	}
	return repeats, err
}

// unrecordedLayouts returns those that would otherwise pass for the trees of a lost record, once nothing keeps them.
func (p *pusher) unrecordedLayouts(given map[object.ID]bool) (layouts []object.ID, err error) {
	for layout := range p.layouts {
		if isRecorded, err := p.Tables.IsRecorded(layout); err != nil {
			return nil, err
		} else if !isRecorded && !given[layout] {
			layouts = append(layouts, layout)
		}
	}
	return layouts, nil
}

func (p *pusher) unclaimedPacks() (names []pack.Name, err error) {
	for name := range p.needed {
		known, err := p.Tables.RemotePack(name)
		if err != nil {
			return nil, err
		}
		if !known.Claimed {
			names = append(names, name)
		}
	}
	return names, nil
}

// newsOf returns the versions of a name that the remote lacks, or has without
// some of their refs. It notes if the remote is ahead.
func (p *pusher) newsOf(ours tables.History) (news []wire.Name, err error) {
	theirs, err := p.Tables.History(ours.Name)
	if err != nil {
		return nil, err
	}
	for _, version := range ours.Versions {
		turn, err := p.Tables.Turn(ours.Name, version)
		if err != nil {
			return nil, err
		}
		if turn.IsRemoval() && p.isNamed(ours.Name) {
			turn++
		}
		isNews := !turn.IsRemoval()
		if held, found := theirs.Find(version); found {
			version, isNews = tables.WithRefsOf(held, version)
		} else if !p.sendsTree(ours.Name, version) {
			continue
		} else if isNews {
			p.result.Versions++
		}
		if isNews {
			news = wire.AppendVersion(news, ours.Name, version, turn)
		}
	}
	here, there := ours.Current(), theirs.Current()
	if here.Counter > 0 && tables.CompareVersions(there, here) > 0 && there.Snapshot != here.Snapshot {
		p.result.Behind = append(p.result.Behind, Superseded{ours.Name, &here.Snapshot, there.Snapshot})
	}
	return news, nil
}
