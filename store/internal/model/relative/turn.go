package relative

import (
	"tensorfs/store/internal/format"
	"tensorfs/store/internal/format/gguf"
	"tensorfs/store/internal/format/onnx"
)

// Turn orders files so that a source is likely to come before what is made from it. It is 0 for
// originals, 1 for the formats to which models are converted, and above that the higher the coarser a file is quantized.
func Turn(formatName string, tensors []format.Tensor) int {
	var size, quantized, values int64
	for _, t := range tensors {
		size += t.Size
		if described := Describe(t); described.Hint.IsQuantized() {
			quantized, values = quantized+t.Size, values+described.count()
		}
	}
	const finest = 9 // bits a value
	switch {
	case values > 0 && quantized > size/4:
		return 2 + int(10*(finest*values-8*quantized)/values)
	case formatName == gguf.Format.Name || formatName == onnx.Format.Name:
		return 1
	}
	return 0
}
