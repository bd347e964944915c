// Package inspect describes the files and tensors of a model, stored or not.
package inspect

import (
	"context"
	"slices"

	"tensorfs/store/internal/format"
	"tensorfs/store/internal/format/tensor"
	"tensorfs/store/internal/model/read"
	"tensorfs/store/internal/storage/object"
	"tensorfs/store/internal/userfiles/walk"
)

// Inspection describes a model.
type Inspection struct {
	Files   []File          `json:"files"`
	Tensors []tensor.Tensor `json:"tensors"`
	// Damage says why an add would refuse the files at a path.
	Damage []string `json:"damage"`
	// Notices name the missing and wrong parts that an add would only warn of.
	Notices []string `json:"notices"`
}

// File is one file of an Inspection.
type File struct {
	Path  string `json:"path"`
	Bytes int64  `json:"bytes"`
	// ID is set for a stored file.
	ID     *object.ID `json:"id"`
	Format string     `json:"format,omitempty"`
	// Absent is set for a shard of which there is only its manifest.
	Absent bool `json:"absent,omitempty"`
}

// empty has lists that are [] and not null in JSON.
func empty() Inspection { return Inspection{[]File{}, []tensor.Tensor{}, []string{}, []string{}} }

// Stored describes a stored tree.
func Stored(l *read.Listing) Inspection {
	inspection := empty()
	inspection.Tensors = l.Tensors()
	for i, entry := range l.Entries {
		if entry.IsFile() {
			inspection.Files = append(inspection.Files, File{Path: entry.Path, Bytes: entry.Size, ID: &entry.ID, Format: l.Cuts[i].Format})
		}
	}
	return inspection
}

// Path describes a directory or file. With ids it reads every tensor, to find the ID that an add would give it.
func Path(ctx context.Context, path string, ids bool) (Inspection, error) {
	files, err := walk.Dir(path, walk.Options{Follow: walk.FollowAll})
	if err != nil {
		return Inspection{}, err
	}
	if parts, err := describeManifest(files); len(parts) > 0 || err != nil {
		return ofManifest(parts), err
	}
	inspection, err := Files(files)
	if err != nil || !ids {
		return inspection, err
	}
	for i, t := range inspection.Tensors {
		if !t.Encoding.InFile() {
			continue
		}
		id, err := tensor.Hash(ctx, files, "", t)
		if err != nil {
			return Inspection{}, err
		}
		inspection.Tensors[i].ID = &id
	}
	return inspection, nil
}

// Examine finds the tensors and the damage in what a walk has found.
func Examine(files *walk.Tree) (*format.Report, error) {
	report, err := format.Examine(files, tensor.Formats)
	if err != nil {
		return nil, err
	}
	for _, link := range files.DeadLinks {
		// To its manifest such a file is missing, which says less.
		same := func(d *format.Damage) bool { return d.Path == link.Path }
		damage := *link
		if slices.ContainsFunc(report.Damage, same) {
			damage.Mild, damage.Cure = false, "bring that file back"
		} else if link.Mild {
			continue
		}
		report.Damage, report.Mild = append(slices.DeleteFunc(report.Damage, same), &damage), slices.DeleteFunc(report.Mild, same)
	}
	return report, nil
}

// Files describes what a walk has found.
func Files(files *walk.Tree) (Inspection, error) {
	report, err := Examine(files)
	if err != nil {
		return Inspection{}, err
	}
	inspection := empty()
	for _, entry := range files.Entries {
		if !entry.IsFile() {
			continue
		}
		part := report.Parts[entry.Path]
		inspection.Files = append(inspection.Files, File{Path: entry.Path, Bytes: entry.Size, Format: part.Format})
		inspection.Tensors = append(inspection.Tensors, tensor.Describe(entry.Path, tensor.WithinFile(part.Tensors, entry.Size), nil)...)
	}
	for _, damage := range report.Damage {
		inspection.Damage = append(inspection.Damage, damage.Error())
	}
	for _, damage := range report.Mild {
		inspection.Notices = append(inspection.Notices, damage.Error())
	}
	return inspection, nil
}

// Flaws reads the headers of a stored tree, and says what is missing, cut or wrong in it.
func Flaws(dir format.Dir) ([]string, error) {
	report, err := format.Examine(dir, tensor.Formats)
	if err != nil {
		return nil, err
	}
	flaws := []string{}
	for _, damage := range slices.Concat(report.Damage, report.Mild) {
		flaws = append(flaws, damage.Finding())
	}
	return flaws, nil
}

// describeManifest returns the files that a lone manifest names, if files is one.
func describeManifest(files *walk.Tree) ([]format.Part, error) {
	if files.IsDir {
		return nil, nil
	}
	path := files.Paths()[0]
	f, err := files.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	for _, candidate := range tensor.Formats {
		if candidate.Describe == nil {
			continue
		}
		parts, err := candidate.Describe(path, f)
		for i := range parts {
			parts[i].Format = candidate.Name
		}
		if len(parts) > 0 || err != nil {
			return parts, err
		}
	}
	return nil, nil
}

func ofManifest(parts []format.Part) Inspection {
	inspection := empty()
	for _, part := range parts {
		file := File{Path: part.Path, Format: part.Format}
		for _, t := range part.Tensors {
			if t.InFile() {
				file.Bytes = max(file.Bytes, t.Offset+t.Size)
				file.Absent = true
			}
		}
		inspection.Files = append(inspection.Files, file)
		inspection.Tensors = append(inspection.Tensors, tensor.Describe(part.Path, part.Tensors, nil)...)
	}
	return inspection
}
