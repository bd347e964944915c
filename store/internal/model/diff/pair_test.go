package diff_test

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"

	"tensorfs/store"
	"tensorfs/store/internal/storage/codec"
	. "tensorfs/store/internal/testutil/modeltest"
	. "tensorfs/store/internal/testutil/storetest"
)

func asGGUF(tensors ...Tensor) Files { return Files{"model.gguf": GGUF(tensors...)} }

func diffOf(t *testing.T, a, b Files) []store.TensorChange {
	s := OpenStore(t)
	Add(t, s, "a", a)
	Add(t, s, "b", b)
	return Must(s.Diff(t.Context(), "a", "b")).Tensors
}

// edited returns a float32 tensor with other values.
func edited(t Tensor, edit func(i int, x float32) float32) Tensor {
	values := codec.F32.Values(t.Data)
	for i, x := range values {
		values[i] = edit(i, x)
	}
	t.Data = Floats("", values...).Data
	return t
}

// noisy adds other weights, times share, to a float32 tensor.
func noisy(t Tensor, seed uint64, share float32) Tensor {
	noise := codec.F32.Values(Weights("", seed, len(t.Data)/4).Data)
	return edited(t, func(i int, x float32) float32 { return x + share*noise[i] })
}

func norm(name string, seed uint64) Tensor {
	return edited(Weights(name, seed, 256), func(_ int, x float32) float32 { return 1 + 10*x }).Cast(codec.RoundToBF16).Cast(codec.WidenBF16)
}

func TestDiffPairsCopies(t *testing.T) {
	w := Matrix("q_proj", 1, 256, 512)
	s := OpenStore(t)
	Add(t, s, "source", Copies(w)["source"])
	Add(t, s, "tuned", Model(noisy(w, 2, 0.2)))
	for _, name := range []string{"bf16", "f16", "q8", "q4"} {
		Add(t, s, name, Copies(w.Named("attn_q"))[name])
	}
	Add(t, s, "same-name", Copies(w)["q8"])
	Add(t, s, "same-type", Copies(w)["bf16"])
	for _, c := range []struct {
		a, b, want  string
		least, most float64
	}{
		{"source", "bf16", "q_proj attn_q   interleaved", 0, 0},
		{"source", "f16", "q_proj attn_q bfloat16 float16 interleaved", 1e-12, 1e-6},
		{"source", "q8", "q_proj attn_q bfloat16 Q8_0 interleaved", 0.004, 0.007},
		{"q4", "source", "attn_q q_proj Q4_0 bfloat16 deinterleaved", 0.07, 0.1},
		{"tuned", "q4", "q_proj attn_q float32 Q4_0 interleaved", 0.19, 0.23},
		{"q8", "q4", " attn_q Q8_0 Q4_0 ", 0.07, 0.1},
		{"source", "same-name", " q_proj bfloat16 Q8_0 interleaved", 0.004, 0.007},
		{"source", "same-type", " q_proj   ", 1.3, 1.5},
	} {
		changes := Must(s.Diff(t.Context(), c.a, c.b)).Tensors
		got := changes[0]
		text := strings.Join([]string{got.From, got.Name, got.FromDType, got.DType, got.Rows}, " ")
		if len(changes) != 1 || got.Change != store.ChangeChanged || text != c.want || got.Floats.Relative < c.least || got.Floats.Relative > c.most {
			t.Errorf("%s to %s: %+v, %+v", c.a, c.b, changes, got.Floats)
		}
	}
}

func TestDiffFindsEachSizeOfHead(t *testing.T) {
	w := Matrix("a", 1, 768, 64)
	for _, head := range []int{16, 32, 48, 64, 96, 128, 192, 256} {
		moved := asGGUF(w.Named("b").Interleaved(head))
		for _, got := range [][]store.TensorChange{diffOf(t, Model(w), moved), diffOf(t, moved, Model(w))} {
			if len(got) != 1 || got[0].Rows == "" || got[0].Floats.Share != 0 {
				t.Errorf("heads of %d: %+v", head, got)
			}
		}
	}
}

func TestDiffCountsOneChangedValue(t *testing.T) {
	w := Matrix("a", 1, 256, 512)
	other := edited(w.Named("b"), func(i int, x float32) float32 {
		if i == 100_000 {
			return x + 0.5
		}
		return x
	})
	got := diffOf(t, Model(w.Cast(codec.RoundToBF16)), asGGUF(other.Interleaved(64)))[0].Floats
	if got == nil || got.Share != 1.0/(256*512) || math.Abs(got.Largest-0.5) > 1e-6 {
		t.Errorf("got %+v", got)
	}
}

func TestDiffPairsOnlyWhatIsSure(t *testing.T) {
	w, n, other := Matrix("a.0.w", 1, 64, 256), norm("a.0.n", 2), Matrix("b.0.w", 3, 64, 256)
	q8 := func(t Tensor) Tensor { return t.Named("b.0.w").Quantized("Q8_0", 32) }
	bf16 := func(t Tensor) Tensor { return t.Cast(codec.RoundToBF16) }
	ones := edited(n, func(int, float32) float32 { return 1 })
	isInner := func(i int) bool { return i >= 256 && i < 63*256 }
	inner := codec.F32.Values(other.Data)
	sameEnds := edited(w, func(i int, x float32) float32 { return map[bool]float32{true: inner[i], false: x}[isInner(i)] })
	padded := edited(w, func(i int, x float32) float32 { return map[bool]float32{true: x}[isInner(i)] })
	for name, c := range map[string]struct {
		a, b []Tensor
		want string
	}{
		"unrelated":             {[]Tensor{w}, []Tensor{q8(other)}, ""},
		"alike only at ends":    {[]Tensor{w}, []Tensor{q8(sameEnds)}, ""},
		"padded at both ends":   {[]Tensor{padded}, []Tensor{q8(padded)}, "a.0.w b.0.w"},
		"two near sources":      {[]Tensor{w, w.Stepped(4).Named("a.1.w")}, []Tensor{w.Named("b.0.w").Quantized("Q4_0", 32)}, ""},
		"two near copies":       {[]Tensor{w}, []Tensor{q8(w), q8(w).Named("b.1.w")}, ""},
		"a far rival":           {[]Tensor{w, noisy(w, 4, 0.2).Named("a.1.w")}, []Tensor{q8(w)}, "a.0.w b.0.w"},
		"widened norms":         {[]Tensor{bf16(n), bf16(norm("a.1.n", 5))}, []Tensor{norm("x", 5), norm("y", 2)}, "a.1.n x, a.0.n y"},
		"constants":             {[]Tensor{bf16(ones)}, []Tensor{ones.Named("b.0.n")}, ""},
		"tuned norm":            {[]Tensor{w, n}, []Tensor{q8(w), noisy(n, 6, 1).Named("b.0.n")}, "a.0.n b.0.n, a.0.w b.0.w"},
		"norm of another layer": {[]Tensor{w, n}, []Tensor{q8(w), noisy(n, 6, 1).Named("b.1.n")}, "a.0.w b.0.w"},
		"unrelated norm":        {[]Tensor{w, n}, []Tensor{q8(w), norm("b.0.n", 7)}, "a.0.w b.0.w"},
		"tiny and the same":     {[]Tensor{bf16(Floats("a", 1, 2, 4))}, []Tensor{Floats("b", 1, 2, 4)}, "a b"},
		"tiny and alike":        {[]Tensor{w, Floats("a.0", 1, 2, 4)}, []Tensor{q8(w), Floats("b.0", 1, 2, 5)}, "a.0.w b.0.w"},
		"not finite":            {[]Tensor{Floats("a", 1, float32(math.Inf(1)))}, []Tensor{Floats("b", 2, float32(math.NaN()))}, ""},
	} {
		changes := diffOf(t, Model(c.a...), asGGUF(c.b...))
		var got []string
		for _, change := range changes {
			if change.From != "" {
				got = append(got, change.From+" "+change.Name)
			}
		}
		if strings.Join(got, ", ") != c.want || len(changes)+len(got) != len(c.a)+len(c.b) {
			t.Errorf("%s: got %+v, want %q", name, changes, c.want)
		}
	}
}

func TestDiffPairsTooManyToCompareAll(t *testing.T) {
	var a, b []Tensor
	for i := range uint64(520) {
		w, n := Matrix(fmt.Sprint("a.w", i), i, 128, 256), norm(fmt.Sprint("a.n", i), i)
		a = append(a, w.Cast(codec.RoundToBF16), n.Cast(codec.RoundToBF16))
		b = append(b, w.Named(fmt.Sprint("b.w", i)).Interleaved(64).Quantized("Q8_0", 32), n.Named(fmt.Sprint("b.n", i)))
	}
	changes := diffOf(t, Model(a...), asGGUF(b...))
	if i := slices.IndexFunc(changes, func(c store.TensorChange) bool { return c.From != "a"+c.Name[1:] || c.Floats == nil }); i >= 0 || len(changes) != len(b) {
		t.Errorf("%d changes, with %+v", len(changes), changes[max(i, 0)])
	}
}

func TestProofTakesNoCounterpartForTheOriginal(t *testing.T) {
	s, n := OpenStore(t), norm("a", 1)
	Add(t, s, "model", asGGUF(n.Cast(codec.RoundToBF16)))
	proof := Must(s.DiffPath(t.Context(), "model", asGGUF(n.Named("b")).Write(t), store.DiffOptions{}))
	if proof.Held || len(proof.Tensors) != 1 || proof.Tensors[0].Change != store.ChangeChanged || proof.Tensors[0].Floats.Share != 0 {
		t.Errorf("%+v", proof)
	}
}
