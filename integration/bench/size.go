//go:build linux

package main

import (
	"fmt"
	"log"
	"math"
	"os"
)

const (
	familyColumn = "family"
	bf16Column   = "run, bf16"
)

func measureSize(b *bench) result {
	sets := []struct {
		name   string
		models []string
		goal   float64
	}{
		{familyColumn, []string{b.family("base"), b.family("resharded"), b.family("tvm"), b.family("partial"), b.family("tuned")}, 20},
		{"real pair", b.realPair(), 0},
		{bf16Column, b.checkpoints("bf16"), 30},
		{"run, f32", b.checkpoints("f32"), 65},
		{"run with optimizer", b.checkpoints("adam"), 0},
	}
	shares, originals := newTable("stored, % of plain files"), newTable("MB")
	var targets []target
	var overRelease float64
	for _, set := range sets {
		total := sizeOfAll(set.models)
		originals.add("plain files", set.name, total/megabyte)
		for _, k := range []keeper{b.ours(), b.firstRelease(), b.restic(), b.borg("borg", "lz4"), b.borg("borg, zstd", "zstd"), b.casync()} {
			repository := b.fill(k, set.models...)
			shares.add(k.name, set.name, 100*sizeOf(repository)/total)
			check(os.RemoveAll(repository))
			log.Printf("%s, %s: %s%%", set.name, k.name, figure(shares.at(k.name, set.name)))
		}
		var alone, deltas, chained float64
		must(fmt.Sscan(run(b.python("zipnn_size.py", set.models...)).output, &alone, &deltas, &chained))
		shares.add("ZipNN", set.name, 100*alone/total)
		shares.add("ZipNN, given bases", set.name, 100*deltas/total)
		shares.add("ZipNN, chained", set.name, 100*chained/total)

		ours, best := shares.at("tensorfs", set.name), math.Inf(1)
		for _, peer := range shares.Rows[2:] {
			best = min(best, shares.at(peer, set.name))
		}
		if set.goal > 0 {
			targets = append(targets, atMost(set.name, ours, set.goal, "%"))
		} else {
			targets = append(targets, below(set.name+", against the smallest peer", ours/best, 1, "×"))
		}
		overRelease = max(overRelease, ours/shares.at(releaseName, set.name))
	}
	targets = append(targets, atMost("the most against the release, which has no parity", overRelease, 1.025, "×"))
	return result{[]*table{shares, originals}, targets}
}
