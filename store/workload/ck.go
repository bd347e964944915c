package workload

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"regexp"
	"slices"
	"strings"

	"tensorfs/store/internal/format/pyjson"
)

const (
	ckMetaPath = ".cm/meta.json"
	ckConvTag  = "tensor-conv"
)

type ckMeta struct {
	Files        []string                 `json:"dataset_files"`
	Descriptions map[string]ckDescription `json:"desc_dataset_files"`
	Tags         []string                 `json:"tags"`
}

type ckDescription struct {
	Name string `json:"name"`
}

// ckShape is in the order of a shape's file name.
type ckShape struct {
	Channels int `json:"CK_IN_SHAPE_C"`
	Height   int `json:"CK_IN_SHAPE_H"`
	Width    int `json:"CK_IN_SHAPE_W"`
	Kernel   int `json:"CK_CONV_KERNEL"`
	Filters  int `json:"CK_OUT_SHAPE_C"`
	Stride   int `json:"CK_CONV_STRIDE"`
	Padding  int `json:"CK_CONV_PAD"`
}

func (s ckShape) String() string {
	return fmt.Sprintf("shape-%d-%d-%d-%d-%d-%d-%d", s.Channels, s.Height, s.Width, s.Kernel, s.Filters, s.Stride, s.Padding)
}

// readJSON starts its errors with name and, where it can, the line.
func readJSON(name string, content io.Reader, value any) error {
	text, err := io.ReadAll(io.LimitReader(content, maxJSON+1))
	if err != nil {
		return fmt.Errorf("%s: %w", name, err)
	} else if len(text) > maxJSON {
		return fmt.Errorf("%s is larger than 64 MiB: split the entry", name)
	}
	text = pyjson.Standard(text)
	var offset int64
	if err = json.Unmarshal(text, value); err == nil {
		return nil
	} else if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		offset = syntax.Offset - 1
	} else if mistyped, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		offset, err = mistyped.Offset, fmt.Errorf("%s cannot be this %s", cmp.Or(mistyped.Field, "the file"), mistyped.Value)
	}
	line := 1 + bytes.Count(text[:max(0, min(offset, int64(len(text))))], []byte("\n"))
	return fmt.Errorf("%s:%d: it is not the JSON of a CK entry (%w): correct the line", name, line, err)
}

// sidecarReader decodes the JSON file beside a shape's, or fails with fs.ErrNotExist.
type sidecarReader func(name string, value any) error

// ckEntry reads a meta.json. Without sidecars, the names of its files give the shapes.
func (r *reader) ckEntry(name string, content io.Reader, sidecars sidecarReader) error {
	var meta ckMeta
	if err := readJSON(name, content, &meta); err != nil {
		return err
	} else if len(meta.Files) == 0 {
		return foreignEntry{fmt.Errorf("%s lists no dataset_files: name a CK dataset entry, or its %s", name, ckMetaPath)}
	}
	r.format = formatCK
	for _, file := range meta.Files {
		shape, err := readCKShape(file, meta.Tags, sidecars)
		found := record{geometry: Geometry{
			Operator: opConv2D, Batch: 1, Channels: shape.Channels, Filters: shape.Filters, Groups: 1,
			Size:   [2]int{shape.Height + 2*shape.Padding, shape.Width + 2*shape.Padding},
			Kernel: [2]int{shape.Kernel, shape.Kernel}, Stride: [2]int{shape.Stride, shape.Stride}, Dilation: undilated,
		}}
		if err == nil {
			found.occurrence, err = readCKDescription(meta.Descriptions[file].Name)
		}
		if err == nil {
			found.occurrence.Padding = &[4]int{shape.Padding, shape.Padding, shape.Padding, shape.Padding}
			err = r.add(found)
		}
		if err != nil {
			return fmt.Errorf("%s: %.80q: %w", name, file, err)
		}
	}
	return nil
}

func readCKShape(file string, tags []string, sidecars sidecarReader) (named ckShape, err error) {
	sizes, _ := parseSizes(strings.TrimPrefix(file, "shape-"), "-")
	if len(sizes) == 7 {
		named = ckShape{sizes[0], sizes[1], sizes[2], sizes[3], sizes[4], sizes[5], sizes[6]}
	}
	sidecar, err := ckShape{-1, -1, -1, -1, -1, -1, -1}, fs.ErrNotExist
	if sidecars != nil {
		err = sidecars(file+".json", &sidecar)
	}
	// Other operators have names of the same kind, so only tags or keys tell a convolution.
	tagged, alone := slices.Contains(tags, ckConvTag), errors.Is(err, fs.ErrNotExist)
	values := []int{sidecar.Channels, sidecar.Height, sidecar.Width, sidecar.Kernel, sidecar.Filters, sidecar.Stride, sidecar.Padding}
	switch incomplete := slices.Min(values) < 0 || slices.Max(values) > maxDimension; {
	case err != nil && !alone:
		return named, err
	case incomplete && !tagged:
		return named, foreignEntry{fmt.Errorf("the entry's tags %.200s lack %s, and only convolutions are read", fmt.Sprintf("%q", tags), ckConvTag)}
	case alone && len(sizes) != 7:
		return named, errors.New("the name is not shape-C-H-W-K-F-S-P: import the entry's directory, with its JSON files")
	case alone:
		return named, nil
	case incomplete:
		return named, errors.New("its JSON file lacks one of the seven CK_* sizes of a convolution: correct the file")
	case len(sizes) == 7 && sidecar != named:
		return named, fmt.Errorf("its JSON file describes %s: correct one of the two", sidecar)
	}
	return sidecar, nil
}

var ckSizes = regexp.MustCompile(`(^| )input \d+x\d+x\d+( .*)?$`)

// readCKDescription splits "MODEL LAYER input 5x5x384 filter …". Other text is all a layer's name.
func readCKDescription(text string) (o Occurrence, err error) {
	text = strings.Join(strings.Fields(text), " ")
	at := ckSizes.FindStringIndex(text)
	if at == nil {
		return Occurrence{Layer: text}, nil
	}
	model, layer, _ := strings.Cut(text[:at[0]], " ")
	if o.Layer = layer; model != "" {
		o.Model, err = modelName(strings.NewReplacer("/", "_", `\`, "_").Replace(model))
	}
	return o, err
}
