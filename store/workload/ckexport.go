package workload

import (
	"encoding/json"
	"errors"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/zeebo/blake3"
)

// ckDatasetUID identifies CK's dataset module in every repository.
const ckDatasetUID = "8a7141c59cd335f5"

var ckUnsafe = regexp.MustCompile(`[^a-z0-9._-]+`)

// ckEntry is an entry that is being written. CK finds entries only in a repository, so it comes in one.
type ckEntry struct {
	files map[string][]byte
	dir   string
	meta  ckMeta
}

func newCKEntry(files map[string][]byte, model string) *ckEntry {
	repository := strings.TrimSuffix(fmt.Sprintf("tensorfs-%.100s", ckUnsafe.ReplaceAllString(strings.ToLower(model), "_")), "-")
	name := ckConvTag + "-" + repository
	e := &ckEntry{files, "ck/dataset/" + name, ckMeta{
		[]string{}, map[string]ckDescription{}, []string{"dataset", "nntest", ckConvTag, "conv", "convolution"},
	}}
	uid := func(alias string) string { return fmt.Sprintf("%.8x", blake3.Sum256([]byte(alias))) }
	for dir, uid := range map[string]string{"ck/dataset": ckDatasetUID, e.dir: uid(name)} {
		parent, alias := path.Split(dir)
		files[parent+".cm/alias-a-"+alias], files[parent+".cm/alias-u-"+uid] = []byte(uid+"\n"), []byte(alias+"\n")
	}
	files["ck/.ckr.json"] = indented(map[string]any{
		"data_uid": uid(repository), "data_alias": repository, "data_uoa": repository, "data_name": repository, "dict": struct{}{},
	})
	files[e.dir+"/.cm/info.json"] = indented(map[string]string{
		"backup_data_uid": uid(name), "backup_module_uid": ckDatasetUID, "backup_module_uoa": "dataset", "data_name": name,
	})
	return e
}

// addWorkload adds a shape for each declared padding that CK can express, or else one without padding.
func (e *ckEntry) addWorkload(g Geometry, occurrences []Occurrence) error {
	if err := checkCK(g); err != nil {
		return err
	}
	var paddings []int
	for _, o := range occurrences {
		if padding, ok := evenPadding(o); ok && !slices.Contains(paddings, padding) {
			paddings = append(paddings, padding)
		}
	}
	if paddings == nil {
		paddings = []int{0}
	}
	for _, padding := range paddings {
		shape := ckShape{g.Channels, g.Size[0] - 2*padding, g.Size[1] - 2*padding, g.Kernel[0], g.Filters, g.Stride[0], padding}
		e.add(shape, describeCK(shape, occurrences))
	}
	return nil
}

func checkCK(g Geometry) error {
	switch {
	case g.Operator != opConv2D:
		return errors.New("it is dense, and the entry holds convolutions")
	case g.Batch != 1:
		return fmt.Errorf("its batch is %d, and the notation has none", g.Batch)
	case g.Kernel[0] != g.Kernel[1]:
		return fmt.Errorf("its %dx%d kernel is not square", g.Kernel[0], g.Kernel[1])
	case g.Stride[0] != g.Stride[1]:
		return fmt.Errorf("its %dx%d stride is not square", g.Stride[0], g.Stride[1])
	}
	return g.checkPlain()
}

func evenPadding(o Occurrence) (padding int, ok bool) {
	if p := o.Padding; p != nil && *p == [4]int{p[0], p[0], p[0], p[0]} {
		return p[0], true
	}
	return 0, false
}

// describeCK describes the most detailed occurrence that fits the shape, as CK has room for only one.
func describeCK(shape ckShape, occurrences []Occurrence) string {
	chosen, best := Occurrence{}, -1
	for _, o := range occurrences {
		rank := min(1, len(o.Model))*2 + min(1, len(o.Layer))*4
		if padding, declared := evenPadding(o); declared && padding != shape.Padding {
			continue
		} else if declared {
			rank++
		}
		if rank > best {
			chosen, best = o, rank
		}
	}
	if chosen.Model == "" && chosen.Layer != "" {
		return chosen.Layer
	}
	return strings.TrimSpace(strings.Join(strings.Fields(chosen.Model), "_")+" "+chosen.Layer) + fmt.Sprintf(
		" input %dx%dx%d filter %dx%[4]dx%d stride %d pad %d",
		shape.Height, shape.Width, shape.Channels, shape.Kernel, shape.Filters, shape.Stride, shape.Padding)
}

func (e *ckEntry) add(shape ckShape, description string) {
	name := shape.String()
	e.meta.Files, e.meta.Descriptions[name] = append(e.meta.Files, name), ckDescription{strings.TrimSpace(description)}
	e.files[e.dir+"/"+name], e.files[e.dir+"/"+name+".json"] = nil, indented(shape)
}

func (e *ckEntry) finish() { e.files[e.dir+"/"+ckMetaPath] = indented(e.meta) }

func indented(value any) []byte {
	text, _ := json.MarshalIndent(value, "", "  ") // these hold only text and whole numbers
	return append(text, '\n')
}
