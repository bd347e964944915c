// Package torch finds the tensors of PyTorch's files: zip archives, the legacy
// format, distributed checkpoints and plain pickles. It reads their pickles and never executes them.
package torch

import (
	"errors"
	"path"
	"strings"

	"tensorfs/store/internal/format"
	"tensorfs/store/internal/format/torch/pickle"
	"tensorfs/store/internal/format/zipdir"
)

// Format is what torch.save, torch.jit.save, torch.export.save and torch.distributed.checkpoint write.
var Format = format.Format{
	Name: "pytorch",
	Match: func(_ string, head []byte) bool {
		return zipdir.Match(head) || isLegacy(head) || isDCPMetadata(head)
	},
	Parse:   parse,
	Surplus: surplus,
}

func parse(dir format.Dir, file string, f format.File) ([]format.Part, error) {
	head, err := format.ReadHead(f, format.HeadSize)
	switch {
	case err != nil:
		return nil, err
	case zipdir.Match(head):
		return parseZip(file, f)
	case isLegacy(head):
		return parseLegacy(file, f)
	}
	return parseDCP(dir, file, f)
}

func surplus(f format.File, _ int64) (bool, error) {
	head, err := format.ReadHead(f, format.HeadSize)
	switch {
	case err != nil:
		return false, err
	case zipdir.Match(head):
		return surplusInZip(f)
	case isLegacy(head):
		return surplusInLegacy(f)
	}
	return false, nil
}

// addViews adds the tensors of p to part. storageOf gives nil for a storage that was not found.
func addViews(part *format.Part, p *pickle.Pickle, prefix string, bigEndian bool, storageOf func(key string) *storage) error {
	for _, view := range findViews(p, prefix) {
		if view.name == "" { // a tensor that was saved by itself
			view.name = strings.TrimSuffix(path.Base(part.Path), path.Ext(part.Path))
		}
		var in *storage
		if view.storage != nil {
			in = storageOf(view.storage.key)
		}
		tensor, err := view.place(part.Path, in, bigEndian)
		if err != nil {
			return err
		}
		part.Tensors = append(part.Tensors, tensor)
	}
	if len(part.Tensors) > format.MaxTensors {
		return format.PastLimit(part.Path, "tensors", uint64(len(part.Tensors)), format.MaxTensors)
	}
	return nil
}

// pickleError turns an error of pickle.Load into the damage of a file that is
// certainly PyTorch's. It is nil for a pickle that is too large or too new.
func pickleError(file string, err error) error {
	switch {
	case errors.Is(err, pickle.ErrBeyond):
		return nil
	case errors.Is(err, pickle.ErrMalformed):
		return format.Damaged(file, "has a %v", err)
	case zipdir.Malformed(err):
		return format.Damaged(file, "is truncated (within a pickle)")
	}
	return err
}
