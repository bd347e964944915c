package diff

// Change is how a tensor or a file differs between two models.
type Change string

// The changes. A Renamed tensor has the same bytes under another name.
const (
	ChangeAdded   Change = "added"
	ChangeRemoved Change = "removed"
	ChangeRenamed Change = "renamed"
	ChangeChanged Change = "changed"
	ChangeShared  Change = "shared"
)

// Difference is how a second model differs from a first.
type Difference struct {
	Tensors []TensorChange `json:"tensors"`
	// Files lists the paths that are not the same on both sides.
	Files []FileChange `json:"files"`
}

// TensorChange is what became of one tensor.
type TensorChange struct {
	Change Change `json:"change"`
	// Name starts with the tensor's directory, if that is not the root, and
	// with its file, if on either side others in the directory have that name too.
	// Repeats within a file end in #2, #3 and so on.
	Name string `json:"name"`
	// File holds it in the second model, or in the first if it was removed.
	File string `json:"file"`
	// From is the old name of a renamed tensor, or of a changed one that was paired by its values.
	From  string `json:"from,omitempty"`
	Bytes int64  `json:"bytes"`
	// FromDType and DType are the old and the new type, if they differ.
	FromDType string `json:"from_dtype,omitempty"`
	DType     string `json:"dtype,omitempty"`
	// Rows is "interleaved" or "deinterleaved" if the rows of each head have moved. Floats leaves that out.
	Rows string `json:"rows,omitempty"`
	// Floats is set for changed floats of one shape, which may be quantized in ggml's blocks.
	Floats *FloatChange `json:"floats,omitempty"`
}

// Remarks says what has changed besides its values.
func (t TensorChange) Remarks() (remarks []string) {
	if t.From != "" {
		remarks = append(remarks, "was "+t.From)
	}
	if t.DType != "" {
		remarks = append(remarks, t.FromDType+" -> "+t.DType)
	}
	if t.Rows != "" {
		remarks = append(remarks, "rows "+t.Rows)
	}
	return remarks
}

// FloatChange measures a change of values.
type FloatChange struct {
	// Share is the fraction of elements that differ.
	Share float64 `json:"share"`
	// Largest is the largest absolute difference, and Relative the L2 norm of
	// the difference over the larger of the two tensors' norms.
	Largest  float64 `json:"largest"`
	Relative float64 `json:"relative"`
	// NotFinite counts the differing elements that are NaN or infinite on a
	// side. Largest and Relative leave them out.
	NotFinite int64 `json:"not_finite,omitempty"`
}

// FileChange is what became of one path.
type FileChange struct {
	Change Change `json:"change"`
	Path   string `json:"path"`
	// Note says what differs, where it is not the content.
	Note string `json:"note,omitempty"`
}
