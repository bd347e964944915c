package format

import (
	"bytes"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// Report is what the formats found in a model.
type Report struct {
	// Parts holds the files that a format understood, by path.
	Parts map[string]Part
	// Damage refuses the model and Mild does not. Together they hold at most one entry a file.
	Damage, Mild []*Damage
}

var (
	lfsPointer = []byte("version https://git-lfs.github.com/spec/")
	// macOS leaves a "._NAME" that starts like this beside each file that it copies.
	appleDouble = []byte("\x00\x05\x16\x07")
)

// Examine offers each file of dir to the formats. An earlier format sees all
// files before a later one sees any, so a manifest claims its shards first.
func Examine(dir Dir, formats []Format) (*Report, error) {
	report := &Report{Parts: map[string]Part{}}
	paths := dir.Paths()
	heads := make([][]byte, len(paths))
	for i, path := range paths {
		head, size, err := headOf(dir, path)
		if err != nil {
			return nil, err
		}
		if size < 1024 && bytes.HasPrefix(head, lfsPointer) {
			report.note(&Damage{Path: path, Cause: fmt.Sprintf("is a Git LFS pointer (%d bytes)", size), Cure: "run `git lfs pull`"})
			continue
		}
		if !bytes.HasPrefix(head, appleDouble) {
			heads[i] = head
		}
	}
	tensors := 0
	for _, format := range formats {
		for i, path := range paths {
			if _, claimed := report.Parts[path]; claimed || heads[i] == nil || !format.Match(path, heads[i]) {
				continue
			}
			parts, err := parse(format, dir, path)
			found := countTensors(parts)
			if tensors+found > MaxTensors && format.Optional {
				continue
			} else if tensors+found > MaxTensors {
				err = PastLimit(path, "tensors with the files before it", uint64(tensors+found), MaxTensors)
			}
			if damage, ok := errors.AsType[*Damage](err); ok {
				if !isFirstPiece(path, paths) {
					report.note(damage)
				}
				heads[i] = nil
				continue
			} else if err != nil {
				return nil, fmt.Errorf("read %s: %w", path, err)
			}
			tensors += found
			report.claim(format.Name, parts)
		}
	}
	if err := report.review(dir, formats); err != nil {
		return nil, err
	}
	return report, nil
}

func (r *Report) review(dir Dir, formats []Format) error {
	for _, format := range formats {
		if format.Review == nil {
			continue
		}
		found, err := format.Review(dir, r.Parts)
		if err != nil {
			return err
		}
		for _, damage := range found {
			r.note(damage)
		}
	}
	return nil
}

// pieceName ends the name of the first piece of a file that was cut up, as by split(1), to fit an upload limit.
var pieceName = regexp.MustCompile(`(?:\.part0*1of\d+|[-_.](?:split|part)[-_.]?(?:a+|0*[01])|\.(?:aa|00+[01]?))$`)

// isFirstPiece reports whether a file ends early only because the next piece goes on.
func isFirstPiece(path string, paths []string) bool {
	at := pieceName.FindStringIndex(path)
	i, _ := slices.BinarySearch(paths, path)
	return at != nil && i+1 < len(paths) && strings.HasPrefix(paths[i+1], path[:at[0]+1])
}

func headOf(dir Dir, path string) (head []byte, size int64, err error) {
	f, err := dir.Open(path)
	if err != nil {
		return nil, 0, err
	}
	defer f.Close()
	head, err = ReadHead(f, HeadSize)
	return head, f.Size(), err
}

func parse(format Format, dir Dir, path string) ([]Part, error) {
	f, err := dir.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	parts, err := format.Parse(dir, path, f)
	if errors.Is(err, ErrBeyond) {
		return nil, nil
	}
	return parts, err
}

func countTensors(parts []Part) int {
	n := 0
	for _, part := range parts {
		n += len(part.Tensors)
	}
	return n
}

func (r *Report) claim(format string, parts []Part) {
	for _, part := range parts {
		if known, claimed := r.Parts[part.Path]; !claimed {
			part.Format = format
			r.Parts[part.Path] = part
		} else if known.Format == format {
			known.Tensors = union(known.Tensors, part.Tensors)
			r.Parts[part.Path] = known
		}
	}
}

// union joins what two manifests say of one file.
func union(known, more []Tensor) []Tensor {
	type identity struct {
		name         string
		offset, size int64
	}
	seen := map[identity]bool{}
	for _, t := range known {
		seen[identity{t.Name, t.Offset, t.Size}] = true
	}
	return append(known, slices.DeleteFunc(more, func(t Tensor) bool { return seen[identity{t.Name, t.Offset, t.Size}] })...)
}

// note keeps the first damage of each file, which is the most specific: an LFS
// pointer also looks truncated to its manifest.
func (r *Report) note(damage *Damage) {
	const mostNoted = 100
	list := &r.Damage
	if damage.Mild {
		list = &r.Mild
	}
	same := func(d *Damage) bool { return d.Path == damage.Path }
	if !slices.ContainsFunc(r.Damage, same) && !slices.ContainsFunc(*list, same) && len(*list) < mostNoted {
		*list = append(*list, damage)
	}
}
