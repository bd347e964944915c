package derive

import (
	"context"
	"slices"

	"tensorfs/store/internal/model/relative"
	"tensorfs/store/internal/storage/batch"
	"tensorfs/store/internal/storage/chunks"
	"tensorfs/store/internal/storage/object"
)

// AddSigns writes again, with the keys by which other types find them, those tensors of a layout that
// an earlier format has stored without. It leaves damage to verify.
func AddSigns(ctx context.Context, b *batch.Batch, layout *object.Layout) error {
	for _, cut := range layout.Files {
		for _, t := range withSigns(cut) {
			if err := addSigns(b, t); err != nil && !chunks.IsLost(err) {
				return err
			}
		}
	}
	return ctx.Err()
}

func addSigns(b *batch.Batch, t held) error {
	var encoded []byte
	header, err := b.Reader().Encoded(&encoded, object.SpanKey(t.span))
	if err != nil || slices.ContainsFunc(header.Sketch, t.IsSignKey) {
		return err
	}
	span, err := chunks.Loader(b.Reader().Load).Span(t.span)
	if err != nil {
		return err
	}
	search, err := relative.SearchHeld(b, t.Tensor, span)
	if err != nil || len(search.Keys.Own()) == 0 {
		return err
	}
	header.Sketch = append(header.Sketch, search.Keys.Own()...)
	if err := b.Write(header, encoded); err != nil {
		return err
	}
	return b.Reader().CheckBytes(header.Key)
}
