//go:build linux

package main

import (
	"strings"

	"tensorfs/integration/internal/harness"
)

const (
	lastRelease = harness.SecondRelease
	releaseName = "tensorfs " + lastRelease
)

// comparedSections are those in which the release can take part. Most others use stores that it cannot open.
var comparedSections = []string{"size", "add", "read", "small"}

func (b *bench) releaseProgram() string { return b.tensorfs + "-" + lastRelease }

func (b *bench) buildRelease() {
	// At a lasting path, so that Go's build cache serves the next run.
	source := b.cached("source-"+lastRelease, func(dir string) {
		run(b.command("sh", "-c", `mkdir "$1" && git archive "$0" | tar -x -C "$1"`, lastRelease, dir))
	})
	run(within(source, b.build(b.releaseProgram(), "tensorfs/cmd/tensorfs")))
}

// versions returns this tensorfs, and in a comparison the release too.
func (b *bench) versions() []keeper {
	if b.comparing {
		return []keeper{b.ours(), b.tensorfsAt(releaseName, b.releaseProgram())}
	}
	return []keeper{b.ours()}
}

// unlessComparing leaves the peers out of a comparison, as they take most of the time.
func (b *bench) unlessComparing(peers ...keeper) []keeper {
	if b.comparing {
		return nil
	}
	return peers
}

// againstRelease divides each figure of this tensorfs by the release's.
func againstRelease(t *table) *table {
	ratios := newTable(t.title + ", divided by the release's")
	for _, row := range t.rows {
		variant, found := strings.CutPrefix(row, releaseName)
		if !found {
			continue
		}
		ours := "tensorfs" + variant
		for _, column := range t.columns {
			ratios.add(ours, column, t.at(ours, column)/t.at(row, column))
		}
	}
	return ratios
}
