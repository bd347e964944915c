package usage

import (
	"context"

	"tensorfs/store/internal/model/names"
	"tensorfs/store/internal/sys/pipeline"
)

// model is the versions of a name, with the number of the last change that gave it one.
type model struct {
	versions []names.Version
	record   uint64
}

// listModels returns them in the order of names.
func (m *meter) listModels() (models []model, _ error) {
	if m.only != nil && m.only.Name == "" { // it has been removed, and sorts first
		models = append(models, model{versions: []names.Version{*m.only}})
	}
	shown := names.Local(m.repo).WithFolders(m.repo, m.scope)
	for h, err := range shown.Histories("") {
		if err != nil {
			return nil, err
		}
		versions := shown.Versions(h)
		if m.only != nil && m.only.Name == h.Name {
			versions = []names.Version{*m.only}
		}
		models = append(models, model{versions, h.Record})
	}
	return models, nil
}

// walkDiscount is how much less a model weighs in the queue than its size, as a walk reads no chunk.
const walkDiscount = 16

// measureModels walks the models on all cores, and makes holders of them in their order.
func (m *meter) measureModels(ctx context.Context, models []model) error {
	queue := pipeline.New(ctx)
	for _, model := range models {
		versions := model.versions
		var size int64
		for _, version := range versions {
			size += version.Size
		}
		var findings []finding
		errs := make([]error, len(versions))
		walk := func() error {
			finder := m.follow(m.newWalk())
			for i, version := range versions {
				errs[i] = finder.visit(version.Layout)
			}
			findings = finder.found
			return ctx.Err()
		}
		if queue.Add(size/walkDiscount, walk, func() error { return m.noteModel(model, findings, errs) }) != nil {
			break
		}
	}
	return queue.Wait()
}

// noteModel takes what a model's walk has found, and the error that each version gave it.
func (m *meter) noteModel(model model, findings []finding, errs []error) error {
	versions := model.versions
	m.note(findings)
	for i, version := range versions {
		if err := m.tolerate(version.Ref(), errs[i]); err != nil {
			return err
		}
		if version.Folder == "" {
			m.result.Logical += version.Size
		} else { // it counts with its folder
			m.inFolder[modelKey{version.Folder, version.Layout}] = true
		}
	}
	current := versions[len(versions)-1]
	m.result.Names = append(m.result.Names, ModelUsage{
		Name: current.Name, Folder: current.Folder, Versions: len(versions), Size: current.Size, Time: current.Time,
		since: versions[0].Time, record: model.record,
	})
	return nil
}
