package convert

import (
	"errors"
	"path"
	"slices"
	"strings"

	"tensorfs/store/internal/format"
	"tensorfs/store/internal/format/onnx"
	"tensorfs/store/internal/format/tvm"
)

// manifestKind is a format whose manifests place the tensors of other files.
type manifestKind struct {
	format.Format
	isManifest func(file string) bool
}

var manifestKinds = []manifestKind{
	{tvm.Format, func(file string) bool { return tvm.Format.Match(file, nil) }},
	{onnx.Format, func(file string) bool { return path.Ext(file) == onnx.Extension }},
}

// unlisted reports the sets of which the tree lists only some tensors. An adopted
// folder stores its files one by one, and looks for no manifest for a small one.
func (s *stored) unlisted(kind manifestKind) (flaws []*format.Damage, err error) {
	described := slices.DeleteFunc(slices.Clone(s.paths), func(file string) bool { return s.parts[file].Format != kind.Name })
	if !slices.ContainsFunc(described, func(file string) bool { return !kind.isManifest(file) }) {
		return nil, nil
	}
	sound := map[string]bool{}
	for _, manifest := range s.paths {
		if !kind.isManifest(manifest) {
			continue
		}
		parts, err := s.parse(kind.Format, manifest)
		if damage, ok := errors.AsType[*format.Damage](err); ok {
			flaws = append(flaws, &format.Damage{Path: damage.Path, Cause: damage.Cause, Set: under(path.Dir(manifest), described)})
			continue
		} else if err != nil && !errors.Is(err, format.ErrBeyond) {
			return nil, err
		}
		if i := slices.IndexFunc(parts, func(p format.Part) bool { return len(p.Tensors) > len(s.parts[p.Path].Tensors) }); i >= 0 {
			flaws = append(flaws, &format.Damage{Path: parts[i].Path, Cause: "was stored without the list of its tensors", Set: pathsOf(parts)})
			continue
		}
		for _, part := range parts {
			sound[part.Path] = true
		}
	}
	for _, flaw := range flaws {
		flaw.Set = slices.DeleteFunc(flaw.Set, func(file string) bool { return sound[file] })
	}
	return flaws, nil
}

func (s *stored) parse(kind format.Format, manifest string) ([]format.Part, error) {
	f, err := s.Open(manifest)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	return kind.Parse(s, manifest, f)
}

func under(dir string, files []string) []string {
	return slices.DeleteFunc(slices.Clone(files), func(file string) bool { return dir != "." && !strings.HasPrefix(file, dir+"/") })
}

func pathsOf(parts []format.Part) (paths []string) {
	for _, part := range parts {
		paths = append(paths, part.Path)
	}
	return paths
}
