package format

import (
	"fmt"

	"github.com/dustin/go-humanize"
)

// The limits bound the time and memory that one file can cost.
const (
	// MaxHeader is the largest header, manifest or pickle, in bytes.
	MaxHeader = 100_000_000
	// MaxTensors is the most tensors in a file, and in a model.
	MaxTensors = 1_000_000
	// MaxRank is the most dimensions of a tensor.
	MaxRank = 64
	// MaxNesting is the deepest nesting of graphs, trees and arrays in a file.
	MaxNesting = 100
)

// Damage reports a file that its own readers would refuse or misread, or one
// past a limit.
type Damage struct {
	Path string
	// Cause follows the path in a sentence: "is truncated (...)".
	Cause string
	Cure  string

	// Missing is set if a file is absent. Those that are present may all be sound.
	Missing bool
	// Mild damage is worth a notice, but is no reason to refuse the model.
	Mild bool
	// Doubtful is set where the fault may lie with an index rather than the weights.
	Doubtful bool
	// Set lists the files that are present of an incomplete set.
	Set []string
}

// Finding is the message without its cure.
func (d *Damage) Finding() string { return d.Path + " " + d.Cause }

func (d *Damage) Error() string {
	return fmt.Sprintf("%s %s: %s", d.Path, d.Cause, d.Cure)
}

// Refetch is the cure for most damage.
const Refetch = "download or save it again"

// Damaged reports a malformed file. Text from the file belongs behind %q.
func Damaged(path, cause string, args ...any) *Damage {
	return &Damage{Path: path, Cause: fmt.Sprintf(cause, args...), Cure: Refetch}
}

// Truncated reports a file of have bytes of which its header or manifest expects want.
func Truncated(path string, have, want int64) *Damage {
	return Damaged(path, "is truncated (%s bytes; %s expected)", humanize.Comma(have), humanize.Comma(want))
}

// Missing reports a file that manifest names but the model lacks.
func Missing(path, manifest string) *Damage {
	return Lacking(path, manifest+" lists it")
}

// Lacking reports a missing file, and how we know of it.
func Lacking(path, evidence string) *Damage {
	return &Damage{Path: path, Cause: "is missing (" + evidence + ")", Cure: "download it, or copy it here", Missing: true}
}

// PastLimit reports a file that claims more of something, such as "tensors", than limit.
func PastLimit(path, what string, claimed uint64, limit int64) *Damage {
	damage := Damaged(path, "claims %d %s (the limit is %s)", claimed, what, humanize.Comma(limit))
	damage.Cure = "if it loads, store it with --force; if not, " + Refetch
	return damage
}
