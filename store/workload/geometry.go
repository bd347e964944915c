package workload

import (
	"errors"
	"fmt"
	"math"
)

// Operator is a kind of computation: "conv2d" or "dense".
type Operator string

// The operators that a catalogue holds.
const (
	opConv2D Operator = "conv2d"
	opDense  Operator = "dense"
)

// Geometry is what a workload computes, whatever its dtype, layout and target.
// A dense layer multiplies Batch×Channels by Channels×Filters, and has no other sizes.
type Geometry struct {
	Operator Operator `json:"operator"`
	Batch    int      `json:"batch"`
	Channels int      `json:"channels"`
	Filters  int      `json:"filters"`
	Groups   int      `json:"groups,omitzero"`
	// Size includes padding, as some notations cannot tell the two apart.
	// It and the other pairs are height, then width.
	Size     [2]int `json:"size,omitzero"`
	Kernel   [2]int `json:"kernel,omitzero"`
	Stride   [2]int `json:"stride,omitzero"`
	Dilation [2]int `json:"dilation,omitzero"`
}

const maxDimension = math.MaxInt32

var undilated = [2]int{1, 1}

// String returns the canonical form. IDs depend on it, so it never changes.
func (g Geometry) String() string {
	if g.Operator == opDense {
		return fmt.Sprintf("dense n=%d c=%d f=%d", g.Batch, g.Channels, g.Filters)
	}
	text := fmt.Sprintf("conv2d n=%d c=%d f=%d size=%dx%d kernel=%dx%d stride=%dx%d",
		g.Batch, g.Channels, g.Filters, g.Size[0], g.Size[1], g.Kernel[0], g.Kernel[1], g.Stride[0], g.Stride[1])
	if g.Dilation != undilated {
		text += fmt.Sprintf(" dilation=%dx%d", g.Dilation[0], g.Dilation[1])
	}
	if g.Groups != 1 {
		text += fmt.Sprintf(" groups=%d", g.Groups)
	}
	return text
}

// reach is how much of the input one output sees along an axis.
func (g Geometry) reach(axis int) int { return (g.Kernel[axis]-1)*g.Dilation[axis] + 1 }

// macs counts multiply-accumulates, and returns 0 if they overflow.
func (g Geometry) macs() int {
	if g.Operator == opDense {
		return product(g.Batch, g.Channels, g.Filters)
	}
	outputs := func(axis int) int { return (g.Size[axis]-g.reach(axis))/g.Stride[axis] + 1 }
	return product(g.Batch, g.Channels/g.Groups, g.Filters, g.Kernel[0], g.Kernel[1], outputs(0), outputs(1))
}

func product(factors ...int) int {
	result := 1
	for _, factor := range factors {
		if factor > math.MaxInt/result {
			return 0
		}
		result *= factor
	}
	return result
}

func (g *Geometry) sizes() [12]*int {
	return [...]*int{
		&g.Batch, &g.Channels, &g.Filters, &g.Groups,
		&g.Size[0], &g.Size[1], &g.Kernel[0], &g.Kernel[1], &g.Stride[0], &g.Stride[1], &g.Dilation[0], &g.Dilation[1],
	}
}

// check refuses what no kernel could compute.
func (g Geometry) check() error {
	all := g.sizes()
	sizes := all[:]
	if g.Operator == opDense {
		sizes = sizes[:3]
	}
	for _, size := range sizes {
		if *size < 1 || *size > maxDimension {
			return fmt.Errorf("it has a size of %d, and sizes run from 1 to %d", *size, maxDimension)
		}
	}
	switch conv := g.Operator == opConv2D; {
	case conv && (g.Channels%g.Groups != 0 || g.Filters%g.Groups != 0):
		return fmt.Errorf("%d groups do not divide %d channels and %d filters", g.Groups, g.Channels, g.Filters)
	case conv && (g.reach(0) > g.Size[0] || g.reach(1) > g.Size[1]):
		return fmt.Errorf("its %dx%d kernel does not fit its %dx%d input", g.reach(0), g.reach(1), g.Size[0], g.Size[1])
	case g.macs() == 0:
		return errors.New("it takes 2^63 multiply-accumulates or more")
	}
	return nil
}

// checkPlain refuses the convolutions that only AutoTVM's notation has.
func (g Geometry) checkPlain() error {
	if g.Groups != 1 {
		return fmt.Errorf("it has %d groups, and the notation has none", g.Groups)
	} else if g.Dilation != undilated {
		return errors.New("it is dilated, and the notation has no dilation")
	}
	return nil
}
