package torch

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"path"
	"slices"
	"strings"

	"tensorfs/store/internal/format"
	"tensorfs/store/internal/format/zipdir"
)

// Where torch.export.save puts the storages of its programs, each with a PROGRAM_KIND_config.json that describes them.
const (
	exportedWeights   = "data/weights/"
	exportedConstants = "data/constants/"
)

// mostConfigBytes is enough for 50,000 tensors.
const mostConfigBytes = 16 << 20

// exportedTypes are numbered as in the schema of torch.export, which is not as in the rest of PyTorch.
var exportedTypes = map[int]format.DType{
	1: format.Uint8, 2: format.Int8, 3: format.Int16, 4: format.Int32, 5: format.Int64, 6: format.Float16, 7: format.Float32,
	8: format.Float64, 9: "complex32", 10: format.Complex64, 11: format.Complex128, 12: format.Bool, 13: format.BFloat16,
	28: format.Uint16, 29: format.Float8E4M3, 30: format.Float8E5M2, 31: format.Float8E4M3FNUZ, 32: format.Float8E5M2FNUZ,
	33: format.Float8E8M0, 34: format.Uint32, 35: format.Uint64,
}

// payload is a config's description of one weight or constant.
type payload struct {
	Member  string `json:"path_name"`
	Pickled bool   `json:"use_pickle"`
	Tensor  struct {
		DType   int        `json:"dtype"`
		Sizes   []symbolic `json:"sizes"`
		Strides []symbolic `json:"strides"`
		Offset  symbolic   `json:"storage_offset"`
		Layout  int        `json:"layout"`
		Device  struct {
			Type  string `json:"type"`
			Index *int   `json:"index"`
		} `json:"device"`
	} `json:"tensor_meta"`
}

// symbolic is a number, or else an expression.
type symbolic struct {
	Value *int64 `json:"as_int"`
}

func literals(list ...symbolic) (numbers []int64, ok bool) {
	numbers = []int64{}
	for _, s := range list {
		if s.Value == nil || *s.Value < 0 {
			return nil, false
		}
		numbers = append(numbers, *s.Value)
	}
	return numbers, len(numbers) <= format.MaxRank
}

func (p payload) view(name string) (v view, ok bool) {
	const strided = 7
	meta := p.Tensor
	shape, hasShape := literals(meta.Sizes...)
	strides, hasStrides := literals(meta.Strides...)
	offset, hasOffset := literals(meta.Offset)
	dtype, hasType := exportedTypes[meta.DType]
	if p.Pickled || meta.Layout != strided || !hasType || !hasShape || !hasStrides || !hasOffset || len(shape) != len(strides) {
		return v, false
	}
	ref := &reference{device: meta.Device.Type}
	if meta.Device.Index != nil {
		ref.device += fmt.Sprintf(":%d", *meta.Device.Index)
	}
	return view{name: name, storage: ref, dtype: dtype, offset: offset[0], shape: shape, strides: strides}, true
}

// addExported adds the tensors of a .pt2 archive. The storages of a config that cannot be read stay unnamed.
func (a *archive) addExported(prefix string) error {
	const longestName = 255
	type config struct{ member, program, kind string }
	var configs []config
	programs := map[string]bool{}
	for _, member := range slices.Sorted(maps.Keys(a.members)) {
		dir, base := path.Split(member)
		kind := path.Base(dir)
		program, ok := strings.CutSuffix(base, "_"+kind+"_config.json")
		if ok && len(program) <= longestName && (dir == exportedWeights || dir == exportedConstants) {
			configs, programs[program] = append(configs, config{member, program, kind}), true
		}
	}
	budget := int64(mostConfigBytes)
	for _, c := range configs {
		under := prefix
		if len(programs) > 1 {
			under = dotted(under, c.program)
		}
		if c.kind != path.Base(exportedWeights) {
			under = dotted(under, c.kind)
		}
		payloads, err := a.readConfig(a.members[c.member], &budget)
		if err != nil {
			return err
		}
		for _, name := range slices.Sorted(maps.Keys(payloads)) {
			a.addPayload(dotted(under, name), payloads[name], path.Dir(c.member))
		}
	}
	return nil
}

// readConfig takes the bytes that it reads from budget.
func (a *archive) readConfig(member zipdir.Member, budget *int64) (map[string]payload, error) {
	if !member.Readable() {
		return nil, nil
	}
	text, err := io.ReadAll(io.LimitReader(member.Open(a.file), *budget))
	if *budget -= int64(len(text)); err != nil && !zipdir.Malformed(err) {
		return nil, err
	}
	var config struct {
		Payloads map[string]payload `json:"config"`
	}
	if json.Unmarshal(text, &config) != nil {
		return nil, nil
	}
	maps.DeleteFunc(config.Payloads, func(_ string, p payload) bool { return p.Member == "" })
	return config.Payloads, nil
}

// addPayload lists even a tensor that it cannot place, so that no view leaves it out unnoticed.
func (a *archive) addPayload(name string, p payload, dir string) {
	in := a.storages[dir+"/"+p.Member]
	if p.Pickled && in != nil {
		in.name = name // it stays a storage without tensors
		return
	}
	tensor := format.Tensor{Name: name, DType: cmp.Or(exportedTypes[p.Tensor.DType], "unknown")}
	err := errors.ErrUnsupported
	if v, ok := p.view(name); ok && in != nil {
		tensor, err = v.place(a.part.Path, in, a.bigEndian)
	}
	if err != nil {
		tensor = absent(tensor, "cannot be placed by its config")
	}
	a.part.Tensors = append(a.part.Tensors, tensor)
}
